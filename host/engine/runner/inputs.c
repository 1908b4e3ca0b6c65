#include "inputs.h"

static size_t table_width(graph_shape shape) {
    return SEQUENCE_PAGES + (size_t)shape.table_pages;
}

bp_status allocate_inputs(step_inputs *inputs, graph_shape largest, bp_error *error) {
    inputs->ids = NEW_ARRAY(int32_t, largest.tokens);
    inputs->positions = NEW_ARRAY(int32_t, largest.tokens);
    inputs->runs = NEW_ARRAY(int32_t, (size_t)largest.sequences * BP_RUN_FIELDS);
    inputs->wanted = NEW_ARRAY(int32_t, largest.tokens);
    inputs->scales = NEW_ARRAY(float, largest.tokens);
    inputs->adapters = NEW_ARRAY(int32_t, largest.tokens);
    inputs->wanted_adapters = NEW_ARRAY(int32_t, largest.tokens);
    inputs->earlier_states = NEW_ARRAY(int32_t, largest.tokens);
    inputs->own_states = NEW_ARRAY(int32_t, largest.tokens);
    if (!inputs->ids || !inputs->positions || !inputs->runs || !inputs->wanted || !inputs->scales ||
        !inputs->adapters || !inputs->wanted_adapters || !inputs->earlier_states ||
        !inputs->own_states)
        return NO_MEMORY(error);

    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        inputs->cache_rows[kind] = NEW_ARRAY(int32_t, largest.tokens);
        inputs->page_tables[kind] = NEW_ARRAY(int32_t, largest.sequences * table_width(largest));
        inputs->wanted_tables[kind] = NEW_ARRAY(int32_t, largest.sequences * table_width(largest));
        if (!inputs->cache_rows[kind] || !inputs->page_tables[kind] || !inputs->wanted_tables[kind])
            return NO_MEMORY(error);
    }
    return BP_OK;
}

void free_inputs(step_inputs *inputs) {
    free(inputs->ids);
    free(inputs->positions);
    free(inputs->runs);
    free(inputs->wanted);
    free(inputs->scales);
    free(inputs->adapters);
    free(inputs->wanted_adapters);
    free(inputs->earlier_states);
    free(inputs->own_states);
    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        free(inputs->cache_rows[kind]);
        free(inputs->page_tables[kind]);
        free(inputs->wanted_tables[kind]);
    }
}

bp_status bind_matrix(bp_graph *graph, bp_value input, const void *data, bp_error *error) {
    bp_shape shape = bp_graph_shape(graph, input);
    return bp_graph_bind(graph, input, data, (uint64_t)(shape.dim[2] * shape.dim[3]) * 4, error);
}

bp_status bind_inputs(const step_inputs *inputs, const network_graph *ends, bp_error *error) {
    bp_graph *graph = ends->graph;
    TRY(bind_matrix(graph, ends->ids, inputs->ids, error));
    TRY(bind_matrix(graph, ends->positions, inputs->positions, error));
    TRY(bind_matrix(graph, ends->runs, inputs->runs, error));
    TRY(bind_matrix(graph, ends->wanted, inputs->wanted, error));
    TRY(bind_matrix(graph, ends->scales, inputs->scales, error));

    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        TRY(bind_matrix(graph, ends->cache_rows[kind], inputs->cache_rows[kind], error));
        TRY(bind_matrix(graph, ends->page_tables[kind], inputs->page_tables[kind], error));
        if (ends->wanted_tables[kind])
            TRY(bind_matrix(graph, ends->wanted_tables[kind], inputs->wanted_tables[kind], error));
    }

    if (ends->adapters) {
        TRY(bind_matrix(graph, ends->adapters, inputs->adapters, error));
        TRY(bind_matrix(graph, ends->wanted_adapters, inputs->wanted_adapters, error));
    }
    if (ends->own_states) {
        TRY(bind_matrix(graph, ends->earlier_states, inputs->earlier_states, error));
        TRY(bind_matrix(graph, ends->own_states, inputs->own_states, error));
    }
    if (!ends->rope_factors)
        return BP_OK;
    return bind_matrix(graph, ends->rope_factors, inputs->rope_factors, error);
}

bp_status bind_copier(const step_inputs *inputs, const page_copier *copier, bp_error *error) {
    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        TRY(bind_matrix(copier->graph, copier->from[kind], inputs->copied_from[kind], error));
        TRY(bind_matrix(copier->graph, copier->to[kind], inputs->copied_to[kind], error));
    }
    return BP_OK;
}

/* -1 where there is no page, which reads zeros and writes nothing. */
static int32_t row_in_page(int32_t page, uint32_t position) {
    return page == NO_UNIT ? -1 : page * PAGE_TOKENS + (int32_t)(position % PAGE_TOKENS);
}

static int32_t page_at(const page_list *pages, uint32_t index) {
    return index >= pages->first && index < pages->end ? pages->units[index] : NO_UNIT;
}

static void fill_tokens(step_inputs *inputs, const step_part *part, uint32_t first_token) {
    const cached_text *text = part->text;
    for (uint32_t i = 0; i < part->count; i++) {
        uint32_t token = first_token + i, position = text->computed + i;
        inputs->ids[token] = text->tokens[position];
        inputs->positions[token] = (int32_t)position;
        inputs->adapters[token] = (int32_t)text->adapter - 1;

        for (int kind = 0; kind < PAGE_KINDS; kind++) {
            int32_t page = page_at(&text->pages[kind], position / PAGE_TOKENS);
            inputs->cache_rows[kind][token] = row_in_page(page, position);
        }
    }
}

static void fill_tables(step_inputs *inputs, graph_shape shape, const step_part *part,
                        size_t sequence, uint32_t first_token) {
    const cached_text *text = part->text;
    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        int32_t *row = inputs->page_tables[kind] + sequence * table_width(shape);
        row[SEQUENCE_FIRST_QUERY] = (int32_t)first_token;
        row[SEQUENCE_QUERY_COUNT] = (int32_t)part->count;
        row[SEQUENCE_LENGTH] = (int32_t)(text->computed + part->count);
        for (uint32_t i = 0; i < shape.table_pages; i++)
            row[SEQUENCE_PAGES + i] = page_at(&text->pages[kind], i);
    }

    int32_t *run = inputs->runs + sequence * BP_RUN_FIELDS;
    run[BP_RUN_FIRST] = (int32_t)first_token;
    run[BP_RUN_TOKENS] = (int32_t)part->count;
    run[BP_RUN_START_SLOT] = text->slot;
    run[BP_RUN_END_SLOT] = part->end_slot;
}

static void fill_rows(step_inputs *inputs, const step_part *part, uint32_t first_wanted) {
    for (uint32_t i = 0; i < part->rows; i++) {
        inputs->wanted[part->first_row + i] = (int32_t)(first_wanted + i);
        inputs->scales[part->first_row + i] = part->scale;
        inputs->wanted_adapters[part->first_row + i] = (int32_t)part->text->adapter - 1;
    }
}

static void fill_wanted_tables(step_inputs *inputs, graph_shape shape, const step_part *part,
                               size_t sequence) {
    size_t start = sequence * table_width(shape);
    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        int32_t *row = inputs->wanted_tables[kind] + start;
        memcpy(row, inputs->page_tables[kind] + start, table_width(shape) * sizeof *row);
        row[SEQUENCE_FIRST_QUERY] = (int32_t)part->first_row;
        row[SEQUENCE_QUERY_COUNT] = (int32_t)part->rows;
    }
}

static void pad_inputs(step_inputs *inputs, const step_plan *step, graph_shape shape) {
    for (uint32_t token = step->tokens; token < shape.tokens; token++) {
        inputs->ids[token] = inputs->positions[token] = 0;
        inputs->adapters[token] = -1;
        for (int kind = 0; kind < PAGE_KINDS; kind++)
            inputs->cache_rows[kind][token] = -1;
    }

    for (size_t sequence = step->part_count; sequence < shape.sequences; sequence++) {
        memset(inputs->runs + sequence * BP_RUN_FIELDS, 0, BP_RUN_FIELDS * sizeof(int32_t));
        size_t start = sequence * table_width(shape);
        for (int kind = 0; kind < PAGE_KINDS; kind++) {
            memset(inputs->page_tables[kind] + start, 0, SEQUENCE_PAGES * sizeof(int32_t));
            memset(inputs->wanted_tables[kind] + start, 0, SEQUENCE_PAGES * sizeof(int32_t));
        }
    }

    memset(inputs->wanted, 0, shape.rows * sizeof *inputs->wanted);
    memset(inputs->wanted_adapters, 0, shape.rows * sizeof *inputs->wanted_adapters);
    memset(inputs->scales, 0, shape.rows * sizeof *inputs->scales);
}

void fill_inputs(step_inputs *inputs, step_plan *step, graph_shape shape) {
    pad_inputs(inputs, step, shape);

    uint32_t token = 0, row = 0;
    for (uint32_t i = 0; i < step->part_count; i++) {
        step_part *part = &step->parts[i];
        fill_tokens(inputs, part, token);
        fill_tables(inputs, shape, part, i, token);
        token += part->count;

        /* A graph with a row for every token doesn't look at `wanted`. */
        part->first_row = shape.rows == shape.tokens ? token - part->rows : row;
        fill_rows(inputs, part, token - part->rows);
        fill_wanted_tables(inputs, shape, part, i);
        row += part->rows;
    }
}

bool fill_copier(step_inputs *inputs, const step_part *part) {
    if (part->copied_from[FULL_PAGES] == NO_UNIT && part->copied_from[WINDOW_PAGES] == NO_UNIT)
        return false;

    const cached_text *text = part->text;
    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        int32_t from = part->copied_from[kind];
        int32_t to = page_at(&text->pages[kind], text->computed / PAGE_TOKENS);
        for (uint32_t row = 0; row < PAGE_TOKENS; row++) {
            bool is_copied = from != NO_UNIT && row < text->computed % PAGE_TOKENS;
            inputs->copied_from[kind][row] = is_copied ? row_in_page(from, row) : -1;
            inputs->copied_to[kind][row] = is_copied ? row_in_page(to, row) : -1;
        }
    }
    return true;
}
