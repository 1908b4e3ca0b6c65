/* The memory that every graph of a runner reads its inputs from. */
#ifndef ENGINE_INPUTS_H
#define ENGINE_INPUTS_H

#include "host/engine/cache/step.h"

/* See network_graph and page_copier. */
typedef struct {
    int32_t *ids, *positions;
    int32_t *cache_rows[PAGE_KINDS], *page_tables[PAGE_KINDS];
    int32_t *runs, *wanted, *wanted_tables[PAGE_KINDS];
    int32_t *adapters, *wanted_adapters;
    int32_t *earlier_states, *own_states;
    float *scales;
    float rope_factors[MOST_ROPE_PAIRS];
    int32_t copied_from[PAGE_KINDS][PAGE_TOKENS], copied_to[PAGE_KINDS][PAGE_TOKENS];
} step_inputs;

/* See image_ends. */
typedef struct {
    float *rows, *is_text;
    int32_t *grid[GRID_AXES], *tables[PAGE_KINDS];
} image_inputs;

/* Makes room for any shape up to `largest`. Free them even after a failure. */
bp_status allocate_inputs(step_inputs *inputs, graph_shape largest, bp_error *error);
void free_inputs(step_inputs *inputs);

/* Every input is a matrix of four-byte values. */
bp_status bind_matrix(bp_graph *graph, bp_value input, const void *data, bp_error *error);
bp_status bind_inputs(const step_inputs *inputs, const network_graph *ends, bp_error *error);
bp_status bind_copier(const step_inputs *inputs, const page_copier *copier, bp_error *error);

/* Describes a step to a graph of this shape, and gives each part its first_row. */
void fill_inputs(step_inputs *inputs, step_plan *step, graph_shape shape);
/* Describes to the copier what a part needs copied. False if that is nothing. */
bool fill_copier(step_inputs *inputs, const step_part *part);

#endif
