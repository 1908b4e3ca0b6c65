/* Attention. Each replay gets new lengths and pages, and NaN in every cache row that it doesn't
 * use. */
#include <math.h>

#include "case.h"

static void poison_unused_rows(check_case *c, const bp_node *node, const bool *used) {
    for (int side = 1; side <= 2; side++) {
        const bp_tensor *cache = bp_tensor_at(bp_graph_contents(c->graph), node->input[side]);
        for (int64_t row = 0; row < cache->shape[0] * cache->shape[2]; row++)
            for (int64_t head = 0; !used[row] && head < cache->shape[1]; head++)
                memset(element_of(c, node->input[side], row / cache->shape[2], head,
                                  row % cache->shape[2], 0),
                       0xff, (size_t)bp_row_bytes(cache->type, cache->shape[3]));
    }
}

static void block_some_positions(check_case *c, bp_value mask) {
    bp_shape shape = bp_graph_shape(c->graph, mask);
    for (int64_t row = 0; row < shape.dim[1] * shape.dim[2]; row++) {
        int64_t odds = one_in(c, 10) ? 1 : 5;
        for (int64_t position = 0; position < shape.dim[3]; position++)
            if (one_in(c, odds))
                *(float *)element_of(c, mask, 0, row / shape.dim[2], row % shape.dim[2], position) =
                    -INFINITY;
    }
}

static void write_sequences(check_case *c) {
    const bp_node *node = bp_node_at(bp_graph_contents(c->graph), 0);
    bp_shape table = bp_graph_shape(c->graph, node->input[3]),
             cache = bp_graph_shape(c->graph, node->input[1]);
    int64_t tokens = bp_graph_shape(c->graph, node->input[0]).dim[1], page_rows = cache.dim[2],
            capacity = (table.dim[3] - 3) * page_rows;
    int64_t window = node->params.attention.window, first = 0;
    bool *used = NEW_ARRAY(bool, cache.dim[0] * page_rows), stray = c->index % 7 == 6;
    c->out_of_memory |= !used;
    for (int64_t s = 0; used && s < table.dim[2]; s++) {
        int32_t *sequence = element_of(c, node->input[3], 0, 0, s, 0);
        int64_t count = s + 1 < table.dim[2] || stray ? pick(c, 0, tokens - first) : tokens - first;
        int64_t length = stray          ? PICK_FROM(c, -3, 0, 1, capacity, INT32_MAX)
                         : one_in(c, 3) ? capacity
                                        : pick(c, MIN(count, capacity), capacity);
        sequence[0] = (int32_t)first;
        sequence[1] = (int32_t)count;
        sequence[2] = (int32_t)length;
        for (int64_t page = 3; page < table.dim[3]; page++)
            sequence[page] = (int32_t)pick(c, -stray, cache.dim[0] - !stray);
        length = MIN(length, capacity);
        for (int64_t position = window ? MAX(length - count - window + 1, 0) : 0;
             count && position < length; position++) {
            int32_t page = sequence[3 + position / page_rows];
            if (page >= 0 && page < cache.dim[0])
                used[page * page_rows + position % page_rows] = true;
        }
        first += count;
    }
    if (used)
        poison_unused_rows(c, node, used);
    if (node->input[4])
        block_some_positions(c, node->input[4]);
    free(used);
}

typedef struct {
    int64_t tokens, cache_heads, group, key_size, value_size;
    int64_t sequences, pages, page_rows, pages_each;
    uint32_t key_type, value_type, precision;
    bool has_mask, has_sinks, has_views;
    bool is_loud; /* queries beyond f16's range, and a cache near its end */
    bp_attention_params params;
} attention_case;

static void build(check_case *c, attention_case a) {
    bp_value (*tensor)(check_case *, uint32_t, uint32_t, bp_shape, filling) =
        a.has_views ? row_tensor : whole_tensor;
    int64_t heads = a.cache_heads * a.group;
    double cache_size = a.is_loud ? 0x1p14 : 1;
    double query_size = a.is_loud ? 0x1p18 : 1;
    filling queries = a.is_loud ? ROW_SIZES(17, 20) : UNIFORM(-3, 3);

    bp_value q =
        tensor(c, BP_ROLE_INPUT, BP_TYPE_F32, bp_shape3(a.tokens, heads, a.key_size), queries);
    bp_value k = tensor(c, BP_ROLE_STATE, a.key_type,
                        bp_shape4(a.pages, a.cache_heads, a.page_rows, a.key_size),
                        UNIFORM(-2 * cache_size, 2 * cache_size));
    bp_value v = tensor(c, BP_ROLE_STATE, a.value_type,
                        bp_shape4(a.pages, a.cache_heads, a.page_rows, a.value_size),
                        UNIFORM(-cache_size, cache_size));
    bp_value table = tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape2(a.sequences, 3 + a.pages_each),
                            WHOLE(0, 0));
    int64_t masked = pick(c, CEIL_DIV(a.pages_each * a.page_rows, 2), a.pages_each * a.page_rows);
    bp_value mask =
        a.has_mask ? tensor(c, BP_ROLE_INPUT, BP_TYPE_F32,
                            bp_shape3(one_in(c, 2) ? heads : 1, a.tokens, masked), UNIFORM(-2, 2))
                   : 0;
    bp_value sinks =
        a.has_sinks ? whole_tensor(c, BP_ROLE_WEIGHT, BP_TYPE_F32, bp_shape1(heads), UNIFORM(-2, 4))
                    : 0;
    a.params.scale = 1 / sqrtf((float)a.key_size) / (float)(cache_size * query_size);
    bp_graph_output(c->graph,
                    bp_attention(c->graph, q, k, v, table, mask, sinks, a.params, a.precision));
    c->allowed = tolerance_for(a.precision);
    c->allowed.floor *= cache_size;
    c->adjust = write_sequences;
}

/* One statement for each draw: the order within an initializer is the compiler's to choose. */
static attention_case draw_any_case(check_case *c) {
    attention_case a = {.has_views = true};
    a.key_type = weight_types[c->index % 5];
    a.value_type = one_in(c, 4) ? weight_types[pick(c, 0, 4)] : a.key_type;
    a.key_size = bp_block_values(a.key_type) > 1 ? 32 * pick(c, 1, 3)
                                                 : PICK_FROM(c, 1, 13, 40, 64, 80, 128, 300);
    a.value_size = bp_block_values(a.value_type) > 1 ? 32 * pick(c, 1, 3)
                   : one_in(c, 2)                    ? a.key_size
                                                     : PICK_FROM(c, 7, 64, 96);
    a.tokens = PICK_FROM(c, 1, 1, 2, 5, 19, 40);
    a.cache_heads = pick(c, 1, 3);
    a.group = a.tokens < 3 ? PICK_FROM(c, 1, 3, 8, 71) : pick(c, 1, 4);
    a.sequences = pick(c, 1, 3);
    a.pages = pick(c, 1, 6);
    a.page_rows = PICK_FROM(c, 1, 7, 16, 33);
    a.pages_each = pick(c, 1, 5);
    a.precision = (uint32_t)pick(c, BP_PRECISION_F32, BP_PRECISION_F16);
    a.has_mask = one_in(c, 3);
    a.has_sinks = one_in(c, 3);
    a.params.causal = !one_in(c, 4);
    a.params.window = one_in(c, 3) ? (uint32_t)pick(c, 1, 40) : 0;
    a.params.soft_cap = one_in(c, 4) ? 3 : 0;
    return a;
}

/* The shapes that language models use, which plugins have their fastest kernels for. */
static attention_case draw_model_case(check_case *c) {
    static const int64_t sizes[][2] = {{1, 70},   {1, 700},  {1, 2500},  {3, 300},
                                       {16, 200}, {67, 150}, {130, 200}, {513, 513}};
    const int64_t *size = sizes[c->index % COUNT_OF(sizes)];
    attention_case a = {.tokens = size[0],
                        .sequences = 1,
                        .key_type = BP_TYPE_F16,
                        .value_type = BP_TYPE_F16,
                        .precision = BP_PRECISION_F16,
                        .params.causal = 1};
    a.key_size = a.value_size = c->index / COUNT_OF(sizes) % 2 && a.tokens < 513 ? 128 : 64;
    if (c->index >= 4 * COUNT_OF(sizes))
        a.key_size = a.value_size = 256;
    a.cache_heads = a.tokens > 100 ? 1 : 2;
    a.group = a.tokens > 200 ? 1 : a.tokens > 16 ? pick(c, 1, 4) : PICK_FROM(c, 1, 3, 4, 8);
    bool paged = c->index / COUNT_OF(sizes) >= 2;
    a.page_rows = paged ? 64 : size[1];
    a.pages = a.pages_each = CEIL_DIV(size[1], a.page_rows);
    a.sequences += paged;
    a.params.window = paged && one_in(c, 2) ? 100 : 0;
    return a;
}

static void any_attention(check_case *c) {
    build(c, draw_any_case(c));
}

static void model_attention(check_case *c) {
    build(c, draw_model_case(c));
}

static void loud_attention(check_case *c) {
    attention_case a = draw_any_case(c);
    a.is_loud = true;
    build(c, a);
}

static void loud_model_attention(check_case *c) {
    attention_case a = draw_model_case(c);
    a.is_loud = true;
    a.params.soft_cap = c->index % 3 == 2 ? 3 : 0;
    build(c, a);
}

const case_family attention_families[] = {{"attention", 70, any_attention},
                                          {"model_attention", 36, model_attention},
                                          {"loud_attention", 10, loud_attention},
                                          {"loud_model_attention", 36, loud_model_attention},
                                          {0}};
