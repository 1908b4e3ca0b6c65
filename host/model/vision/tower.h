/* The encoder's graph, and its weights. Only this folder includes it. As in layers/, the first
 * failure is kept, and every later step gives 0. */
#ifndef VISION_TOWER_H
#define VISION_TOWER_H

#include "family.h"
#include "host/model/layers/builder.h"

/* What an encoder's graphs share. */
typedef struct {
    const vision_model *vision;
    network net; /* only its options, its table of weights, and a session that it borrows */
    weight **weights;
    size_t weight_count, weight_capacity;
    int64_t table_rows; /* of learned positions; known once a graph is built */
} tower_weights;

/* A graph takes the patches of its tiles in the order of their tokens. */
typedef struct {
    bp_graph *graph;
    int64_t tiles, tile_patches;

    bp_value pixels;
    bp_value table_rows, table_shares; /* taps_of_table for each patch */
    bp_value rows, columns;            /* each patch's, within its tile */
    bp_value sequences;                /* the attention op's; each tile is one, on one page */
    bp_value output;
} tower_graph;

/* tower.c */

/* The rows of the table of positions that a patch mixes. */
int64_t taps_of_table(table_kind table);
/* Fills an empty graph, whose sizes are set. */
bp_status build_tower(tower_weights *shared, tower_graph *ends, bp_error *error);

/* weights.c */

typedef struct {
    builder base; /* its layer is the encoder's, or for DeepStack's tensors their merger's number */
    tower_weights *shared;
    const tower_description *tower;
    const tower_graph *ends;
} tower_builder;

typedef struct {
    tower_role role;
    int64_t rows, columns; /* 0 rows takes as many as the tensor has */
    bool is_transposed;
    int frame; /* of a matrix for two frames, 1 or 2; otherwise 0 */
} tower_matrix;

bool tower_has(const tower_builder *b, tower_role role);
/* Null after a failure. */
weight *get_tower_matrix(tower_builder *b, tower_matrix matrix);
/* A norm's weights, or another vector, as f32. A folder's values get `shift` added. */
bp_value use_tower_vector(tower_builder *b, tower_role role, int64_t size, float shift);
/* 0 if there is none. */
bp_value use_tower_bias(tower_builder *b, tower_role role, int64_t size);
/* Applies the limits, if any, that a matrix has for its "input" or its "output". */
bp_value clip_for(tower_builder *b, bp_value x, tower_role role, const char *side);
/* A tensor of the encoder's that a graph left out shows that the encoder is another. */
bp_status refuse_unused_tower_tensors(const tower_weights *shared, bp_error *error);

#endif
