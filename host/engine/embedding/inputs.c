/* Lays a batch's texts out as a graph's inputs. */
#include <math.h>

#include "embedding.h"

static void *allocate_words(size_t count, bool *has_failed) {
    void *words = NEW_ARRAY(int32_t, count);
    *has_failed |= !words;
    return words;
}

/* There is room for any batch, but pages that none touches cost nothing. */
bp_status allocate_batch_inputs(bp_embedder *embedder, bp_error *error) {
    batch_inputs *inputs = &embedder->inputs;
    const bp_embedder_report *sizes = &embedder->report;
    size_t tokens = power_of_two_from(MAX(sizes->batch, sizes->length)) + MOST_BATCH_TEXTS;
    size_t cells = CELLS_PER_TOKEN * tokens;
    size_t table_words = cells + (size_t)SEQUENCE_PAGES * MOST_BATCH_TEXTS;

    bool has_failed = false;
    inputs->ids = allocate_words(tokens, &has_failed);
    inputs->positions = allocate_words(tokens, &has_failed);
    inputs->types = allocate_words(tokens, &has_failed);
    inputs->wanted = allocate_words(MOST_BATCH_TEXTS, &has_failed);
    inputs->pooled = allocate_words(cells, &has_failed);
    for (int kind = 0; kind < TEXT_TABLES; kind++)
        inputs->tables[kind] = allocate_words(table_words, &has_failed);
    for (pooling_kind kind = 0; kind < POOLING_KINDS; kind++)
        if (is_weighted_sum(kind))
            inputs->shares[kind] = allocate_words(cells, &has_failed);

    return has_failed ? NO_MEMORY(error) : BP_OK;
}

void free_batch_inputs(batch_inputs *inputs) {
    free(inputs->ids);
    free(inputs->positions);
    free(inputs->types);
    free(inputs->wanted);
    free(inputs->pooled);
    for (int kind = 0; kind < TEXT_TABLES; kind++)
        free(inputs->tables[kind]);
    for (int kind = 0; kind < POOLING_KINDS; kind++)
        free(inputs->shares[kind]);
}

static bp_status bind_if_used(bp_graph *graph, bp_value input, const void *words, bp_error *error) {
    if (!input)
        return BP_OK;

    bp_shape shape = bp_graph_shape(graph, input);
    uint64_t bytes = (uint64_t)(shape.dim[2] * shape.dim[3]) * sizeof(int32_t);
    return bp_graph_bind(graph, input, words, bytes, error);
}

bp_status bind_batch_inputs(const batch_inputs *inputs, const network_graph *ends,
                            bp_error *error) {
    bp_graph *graph = ends->graph;
    TRY(bind_if_used(graph, ends->ids, inputs->ids, error));
    TRY(bind_if_used(graph, ends->positions, inputs->positions, error));
    TRY(bind_if_used(graph, ends->wanted, inputs->wanted, error));
    TRY(bind_if_used(graph, ends->texts.types, inputs->types, error));
    TRY(bind_if_used(graph, ends->texts.pooled, inputs->pooled, error));

    for (int kind = 0; kind < TEXT_TABLES; kind++)
        TRY(bind_if_used(graph, ends->texts.tables[kind], inputs->tables[kind], error));
    for (int kind = 0; kind < POOLING_KINDS; kind++)
        TRY(bind_if_used(graph, ends->texts.shares[kind], inputs->shares[kind], error));
    return BP_OK;
}

/* A text, and where it lies. A row that is only padding has a text of no tokens. */
typedef struct {
    const input_text *text;
    uint32_t row, first_token;
} placed_text;

static void fill_tokens(batch_inputs *inputs, placed_text at) {
    for (uint32_t i = 0; i < at.text->count; i++) {
        inputs->ids[at.first_token + i] = at.text->ids[i];
        inputs->positions[at.first_token + i] = (int32_t)i;
        inputs->types[at.first_token + i] = i >= at.text->first_type_count;
    }
}

static void fill_tables(bp_embedder *embedder, const network_graph *ends, placed_text at) {
    const uint32_t count = at.text->count, width = ends->shape.table_pages;
    const uint32_t in_end = (uint32_t)MIN(reach_of_windows(&embedder->model), count);
    const uint32_t queries[TEXT_TABLES][2] = {[WHOLE_TEXTS] = {0, count},
                                              [TEXT_STARTS] = {0, count - in_end},
                                              [TEXT_ENDS] = {count - in_end, in_end}};

    for (int kind = 0; kind < TEXT_TABLES && ends->texts.tables[kind]; kind++) {
        int32_t *row = embedder->inputs.tables[kind] + (size_t)at.row * (SEQUENCE_PAGES + width);
        row[SEQUENCE_FIRST_QUERY] = (int32_t)(at.first_token + queries[kind][0]);
        row[SEQUENCE_QUERY_COUNT] = (int32_t)queries[kind][1];
        row[SEQUENCE_LENGTH] = (int32_t)count;
        for (uint32_t i = 0; i < count; i++)
            row[SEQUENCE_PAGES + i] = (int32_t)(at.first_token + i);
    }
}

static void fill_shares(float *shares, uint32_t width, pooling_kind kind, const input_text *text) {
    const uint32_t count = text->count - text->first_pooled;
    const double position_sum = count * (text->first_pooled + 1.0 + text->count) / 2;
    memset(shares, 0, width * sizeof *shares);

    for (uint32_t i = 0; i < count; i++) {
        if (kind == POOL_WEIGHTED_MEAN)
            shares[i] = (float)((text->first_pooled + i + 1) / position_sum);
        else
            shares[i] = 1 / (kind == POOL_MEAN ? (float)count : sqrtf((float)count));
    }
}

static void fill_pooling(bp_embedder *embedder, const network_graph *ends, placed_text at) {
    batch_inputs *inputs = &embedder->inputs;
    const uint32_t first = at.first_token + at.text->first_pooled;
    const uint32_t last = at.first_token + MAX(at.text->count, 1) - 1;
    if (ends->wanted) {
        bool is_first = embedder->model.embedding.poolings[0] == POOL_FIRST;
        inputs->wanted[at.row] = (int32_t)(is_first ? first : last);
        return;
    }

    const uint32_t width = ends->shape.table_pages;
    const size_t start = (size_t)at.row * width;
    for (uint32_t i = 0; i < width; i++)
        inputs->pooled[start + i] = (int32_t)MIN(first + i, last);
    for (pooling_kind kind = 0; kind < POOLING_KINDS; kind++)
        if (ends->texts.shares[kind])
            fill_shares(inputs->shares[kind] + start, width, kind, at.text);
}

void fill_batch_inputs(bp_embedder *embedder, const text_batch *batch, const network_graph *ends) {
    static const input_text padding = {0};
    batch_inputs *inputs = &embedder->inputs;
    placed_text at = {0};
    for (; at.row < ends->shape.sequences; at.row++) {
        at.text = at.row < batch->count ? batch->texts[at.row] : &padding;
        fill_tokens(inputs, at);
        fill_tables(embedder, ends, at);
        fill_pooling(embedder, ends, at);
        at.first_token += at.text->count;
    }

    for (uint32_t token = batch->tokens; token < ends->shape.tokens; token++)
        inputs->ids[token] = inputs->positions[token] = inputs->types[token] = 0;
}
