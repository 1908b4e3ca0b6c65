/* Cases for attention. Each replay gets new lengths and pages, and NaN in every row of the KV cache
 * that it doesn't use. */
#include "drawing.h"

enum { QUERIES, KEYS, VALUES, SEQUENCES, MASK };

/* A row of the table of sequences. */
enum { FIRST_QUERY, QUERY_COUNT, CACHE_LENGTH, FIRST_PAGE };

#define FEW_SEQUENCES 3

/* Each replay -------------------------------------------------------------------------------- */

/* The sizes that a table of sequences must agree with. */
typedef struct {
    int64_t tokens, pages, page_rows, pages_each, window;
    bool has_strays; /* lengths and pages out of range, and queries of no sequence */
} cache_shape;

static int64_t pick_length(check_case *c, const cache_shape *cache, int64_t queries) {
    int64_t capacity = cache->pages_each * cache->page_rows;
    if (cache->has_strays)
        return PICK_FROM(c, -3, 0, 1, capacity, INT32_MAX);
    if (one_in(c, 3))
        return capacity;
    return pick(c, MIN(queries, capacity), capacity);
}

/* Among many sequences most are generating, some are idle, and now and then one reads a prompt. */
static int64_t pick_queries(check_case *c, int64_t tokens_left, int64_t sequences_left) {
    if (sequences_left <= FEW_SEQUENCES || one_in(c, sequences_left))
        return pick(c, 0, tokens_left);
    return one_in(c, 8) ? 0 : MIN(tokens_left, 1);
}

static void draw_sequence(check_case *c, const cache_shape *cache, int64_t first_query,
                          int64_t sequences_left, int32_t *sequence) {
    int64_t queries = cache->tokens - first_query;
    if (sequences_left > 1 || cache->has_strays)
        queries = pick_queries(c, queries, sequences_left);

    sequence[FIRST_QUERY] = (int32_t)first_query;
    sequence[QUERY_COUNT] = (int32_t)queries;
    sequence[CACHE_LENGTH] = (int32_t)pick_length(c, cache, queries);

    int64_t beyond = cache->has_strays ? 1 : 0;
    for (int64_t i = 0; i < cache->pages_each; i++)
        sequence[FIRST_PAGE + i] = (int32_t)pick(c, -beyond, cache->pages - 1 + beyond);
}

static void mark_used_rows(const cache_shape *cache, const int32_t *sequence, bool *used) {
    if (!sequence[QUERY_COUNT])
        return;

    int64_t length = MIN(sequence[CACHE_LENGTH], cache->pages_each * cache->page_rows);
    int64_t first = 0;
    if (cache->window)
        first = MAX(length - sequence[QUERY_COUNT] - cache->window + 1, 0);

    for (int64_t position = first; position < length; position++) {
        int32_t page = sequence[FIRST_PAGE + position / cache->page_rows];
        if (page >= 0 && page < cache->pages)
            used[page * cache->page_rows + position % cache->page_rows] = true;
    }
}

static void poison_unused_rows(check_case *c, bp_value side, const bool *used) {
    const bp_tensor *cache = bp_tensor_at(bp_graph_contents(c->graph), side);
    const int64_t page_rows = cache->shape[2];
    const size_t row_bytes = (size_t)bp_row_bytes(cache->type, cache->shape[3]);

    for (int64_t row = 0; row < cache->shape[0] * page_rows; row++) {
        if (used[row])
            continue;
        for (int64_t head = 0; head < cache->shape[1]; head++)
            memset(row_in_feed(c, side, row / page_rows, head, row % page_rows), 0xff, row_bytes);
    }
}

static void block_some_positions(check_case *c, bp_value mask) {
    bp_shape shape = bp_graph_shape(c->graph, mask);
    for (int64_t row = 0; row < shape.dim[1] * shape.dim[2]; row++) {
        float *values = row_in_feed(c, mask, 0, row / shape.dim[2], row % shape.dim[2]);
        bool blocks_all = one_in(c, 10);
        for (int64_t position = 0; position < shape.dim[3]; position++)
            if (one_in(c, blocks_all ? 1 : 5))
                values[position] = -INFINITY;
    }
}

static void write_sequences(check_case *c) {
    const bp_node *node = bp_node_at(bp_graph_contents(c->graph), 0);
    bp_shape table = bp_graph_shape(c->graph, node->input[SEQUENCES]);
    bp_shape keys = bp_graph_shape(c->graph, node->input[KEYS]);
    const cache_shape cache = {.tokens = bp_graph_shape(c->graph, node->input[QUERIES]).dim[1],
                               .pages = keys.dim[0],
                               .page_rows = keys.dim[2],
                               .pages_each = table.dim[3] - FIRST_PAGE,
                               .window = node->params.attention.window,
                               .has_strays = c->index % 7 == 6 ||
                                             (table.dim[2] > FEW_SEQUENCES && c->index % 4 == 3)};
    bool *used = NEW_ARRAY(bool, cache.pages *cache.page_rows);
    if (!used) {
        c->out_of_memory = true;
        return;
    }

    int64_t first_query = 0;
    for (int64_t s = 0; s < table.dim[2]; s++) {
        int32_t *sequence = row_in_feed(c, node->input[SEQUENCES], 0, 0, s);
        draw_sequence(c, &cache, first_query, table.dim[2] - s, sequence);
        mark_used_rows(&cache, sequence, used);
        first_query += sequence[QUERY_COUNT];

        /* A gap, or queries that two sequences claim. */
        if (cache.has_strays && table.dim[2] > FEW_SEQUENCES) {
            int64_t shifted = first_query + pick(c, -2, 1);
            first_query = MIN(MAX(shifted, 0), cache.tokens);
        }
    }

    poison_unused_rows(c, node->input[KEYS], used);
    poison_unused_rows(c, node->input[VALUES], used);
    free(used);

    if (node->input[MASK])
        block_some_positions(c, node->input[MASK]);
}

/* The graph ---------------------------------------------------------------------------------- */

typedef struct {
    int64_t tokens, cache_heads, group, key_size, value_size;
    int64_t sequences, pages, page_rows, pages_each;
    uint32_t key_type, value_type, precision;
    bool has_mask, has_sinks, has_views;
    bool is_loud;    /* queries beyond f16's range, and a cache near its end */
    bool is_by_head; /* the cache is stored as [heads, pages, rows, size], as the engine's is */
    bool is_latent;  /* the values are the start of the keys */
    bp_attention_params params;
} attention_case;

static bp_value operand(check_case *c, const attention_case *a, uint32_t role, uint32_t type,
                        bp_shape shape, filling fill) {
    if (a->has_views)
        return row_tensor(c, role, type, shape, fill);
    return whole_tensor(c, role, type, shape, fill);
}

static bp_value cache_side(check_case *c, const attention_case *a, uint32_t type, int64_t size,
                           double reach) {
    if (a->is_by_head) {
        bp_shape stored = bp_shape4(a->cache_heads, a->pages, a->page_rows, size);
        bp_value side = operand(c, a, BP_ROLE_STATE, type, stored, UNIFORM(-reach, reach));
        return bp_transpose(c->graph, side, 0, 1);
    }

    bp_shape shape = bp_shape4(a->pages, a->cache_heads, a->page_rows, size);
    return operand(c, a, BP_ROLE_STATE, type, shape, UNIFORM(-reach, reach));
}

/* It may end before the cache does, and may serve all heads. */
static bp_value optional_mask(check_case *c, const attention_case *a) {
    int64_t capacity = a->pages_each * a->page_rows;
    int64_t length = pick(c, CEIL_DIV(capacity, 2), capacity);
    if (!a->has_mask)
        return 0;

    bool is_by_head = one_in(c, 2);
    bp_shape shape = bp_shape3(is_by_head ? a->cache_heads * a->group : 1, a->tokens, length);
    return operand(c, a, BP_ROLE_INPUT, BP_TYPE_F32, shape, UNIFORM(-2, 2));
}

static void build(check_case *c, attention_case a) {
    const int64_t heads = a.cache_heads * a.group;
    const double cache_size = a.is_loud ? 0x1p14 : 1;
    const double query_size = a.is_loud ? 0x1p18 : 1;
    a.params.scale = 1 / sqrtf((float)a.key_size) / (float)(cache_size * query_size);

    bp_value q = operand(c, &a, BP_ROLE_INPUT, BP_TYPE_F32, bp_shape3(a.tokens, heads, a.key_size),
                         a.is_loud ? ROW_SIZES(17, 20) : UNIFORM(-3, 3));
    bp_value k = cache_side(c, &a, a.key_type, a.key_size, 2 * cache_size);
    bp_value v;
    if (a.is_latent)
        v = bp_slice(c->graph, k, 3, 0, a.value_size);
    else
        v = cache_side(c, &a, a.value_type, a.value_size, cache_size);
    bp_value table = operand(c, &a, BP_ROLE_INPUT, BP_TYPE_I32,
                             bp_shape2(a.sequences, FIRST_PAGE + a.pages_each), WHOLE(0, 0));
    c->adjust = write_sequences;

    bp_value mask = optional_mask(c, &a);
    bp_value sinks = 0;
    if (a.has_sinks)
        sinks = weight_vector(c, heads, UNIFORM(-2, 4));

    tolerance allowed = tolerance_for(a.precision);
    allowed.floor *= cache_size;
    expect_output(c, bp_attention(c->graph, q, k, v, table, mask, sinks, a.params, a.precision),
                  allowed);
}

/* The families ------------------------------------------------------------------------------- */

static void draw_any_heads(check_case *c, attention_case *a) {
    a->key_type = storable_type_at(c->variant);
    a->value_type = a->key_type;
    if (one_in(c, 4))
        a->value_type = storable_type_at((uint32_t)pick(c, 0, count_storable_types() - 1));

    if (bp_block_values(a->key_type) > 1)
        a->key_size = 32 * pick(c, 1, 3);
    else
        a->key_size = PICK_FROM(c, 1, 13, 40, 64, 80, 128, 300);

    if (bp_block_values(a->value_type) > 1)
        a->value_size = 32 * pick(c, 1, 3);
    else if (one_in(c, 2))
        a->value_size = a->key_size;
    else
        a->value_size = PICK_FROM(c, 7, 64, 96);
}

/* Small, but with everything that the op allows. The variant is the type of the keys. */
static attention_case draw_any_case(check_case *c) {
    attention_case a = {.has_views = true};
    draw_any_heads(c, &a);

    a.tokens = PICK_FROM(c, 1, 1, 2, 5, 19, 40);
    a.cache_heads = pick(c, 1, 3);
    if (a.tokens < 3)
        a.group = PICK_FROM(c, 1, 3, 8, 71);
    else
        a.group = pick(c, 1, 4);

    a.sequences = pick(c, 1, FEW_SEQUENCES);
    a.pages = pick(c, 1, 6);
    a.page_rows = PICK_FROM(c, 1, 7, 16, 33);
    a.pages_each = pick(c, 1, 5);

    a.precision = (uint32_t)pick(c, BP_PRECISION_F32, BP_PRECISION_F16);
    a.has_mask = one_in(c, 3);
    a.has_sinks = one_in(c, 3);
    a.params.causal = !one_in(c, 4);
    if (one_in(c, 3))
        a.params.window = (uint32_t)pick(c, 1, 40);
    if (one_in(c, 4))
        a.params.soft_cap = 3;
    return a;
}

/* Longer prompts get fewer heads, to keep the reference quick. */
static int64_t pick_model_group(check_case *c, int64_t tokens) {
    if (tokens > 200)
        return 1;
    if (tokens > 16)
        return pick(c, 1, 4);
    return PICK_FROM(c, 1, 3, 4, 8);
}

/* The shapes that language models use, which plugins have their fastest kernels for. */
static const struct {
    int64_t tokens, length;
} model_sizes[] = {{1, 70},   {1, 700},  {1, 2500},  {3, 300},
                   {16, 200}, {67, 150}, {130, 200}, {513, 513}};

static attention_case draw_model_layer(check_case *c, int64_t head_size, bool is_paged) {
    attention_case a = {.tokens = model_sizes[c->index % COUNT_OF(model_sizes)].tokens,
                        .key_size = head_size,
                        .value_size = head_size,
                        .key_type = BP_TYPE_F16,
                        .value_type = BP_TYPE_F16,
                        .precision = BP_PRECISION_F16,
                        .params.causal = 1};
    a.cache_heads = a.tokens > 100 ? 1 : 2;
    a.group = pick_model_group(c, a.tokens);

    const int64_t length = model_sizes[c->index % COUNT_OF(model_sizes)].length;
    a.sequences = is_paged ? 2 : 1;
    a.page_rows = is_paged ? 64 : length;
    a.pages = CEIL_DIV(length, a.page_rows);
    a.pages_each = a.pages;
    if (is_paged && one_in(c, 2))
        a.params.window = 100;
    return a;
}

/* Each pass through the sizes has its own size of head. The later ones are paged. */
static attention_case draw_model_case(check_case *c) {
    static const int64_t head_sizes[] = {64, 128, 64, 128, 256};
    const uint32_t pass = c->index / COUNT_OF(model_sizes);
    const bool is_longest_prompt = c->index % COUNT_OF(model_sizes) == COUNT_OF(model_sizes) - 1;
    return draw_model_layer(c, is_longest_prompt ? 64 : head_sizes[pass], pass >= 2);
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

/* Heads whose size is no power of two. */
static void odd_head_attention(check_case *c) {
    int64_t head_size = c->index < COUNT_OF(model_sizes) ? 80 : 96;
    attention_case a = draw_model_layer(c, head_size, c->index % 2);
    a.is_loud = c->index % 3 == 2;
    build(c, a);
}

/* Other sizes of head in use, with latent attention's; and the usual ones over a q8_0 cache. */
static const struct {
    uint32_t type;
    int64_t key_size, value_size;
} other_heads[] = {{BP_TYPE_F16, 72, 72},    {BP_TYPE_F16, 192, 128}, {BP_TYPE_F16, 512, 512},
                   {BP_TYPE_F16, 576, 512},  {BP_TYPE_Q8_0, 64, 64},  {BP_TYPE_Q8_0, 128, 128},
                   {BP_TYPE_Q8_0, 256, 256}, {BP_TYPE_Q8_0, 576, 512}};

static void other_head_attention(check_case *c) {
    static const int64_t token_counts[] = {1, 5, 45};
    const uint32_t pass = c->index / COUNT_OF(other_heads), kind = c->index % COUNT_OF(other_heads);
    attention_case a = draw_model_layer(c, other_heads[kind].key_size, true);
    a.key_type = a.value_type = other_heads[kind].type;
    a.value_size = other_heads[kind].value_size;
    a.tokens = token_counts[pass];
    a.cache_heads = pass == 0 ? 2 : 1;
    a.group = pass == 0 ? 20 : 3;
    a.pages = a.pages_each = pass == 0 ? 6 : 2;
    a.sequences = 1 + pass % 2;
    a.has_sinks = one_in(c, 3);
    a.is_loud = (pass + kind) % 3 == 0;
    build(c, a);
}

/* The widest heads, with a cache that is long enough to be sliced, or is seen through a window. */
static void wide_head_attention(check_case *c) {
    static const struct {
        uint32_t type;
        int64_t key_size;
    } heads[] = {{BP_TYPE_F16, 576}, {BP_TYPE_F16, 512}, {BP_TYPE_Q8_0, 512}};
    const bool is_prompt = c->index / COUNT_OF(heads) % 2;
    attention_case a = draw_model_layer(c, 512, true);
    a.key_type = a.value_type = heads[c->index % COUNT_OF(heads)].type;
    a.key_size = heads[c->index % COUNT_OF(heads)].key_size;
    a.is_latent = a.key_size > a.value_size;
    a.is_by_head = true;

    a.tokens = is_prompt ? 9 : 1;
    a.cache_heads = a.sequences = 1;
    a.group = 10;
    a.pages = a.pages_each = is_prompt ? 5 : 11;
    a.params.window = c->index < 2 * COUNT_OF(heads) ? 0 : 150;
    build(c, a);
}

/* The steps of a server: sequences that all generate, or do so beside slices of prompts. */
static const struct {
    int64_t sequences, tokens, length;
} batch_sizes[] = {{5, 5, 130},   {4, 4, 1200},   {17, 17, 300}, {64, 64, 200},
                   {16, 24, 200}, {16, 160, 200}, {300, 300, 70}};

static void batch_attention(check_case *c) {
    static const int64_t head_sizes[] = {64, 128, 256};
    const uint32_t size = c->index % COUNT_OF(batch_sizes), pass = c->index / COUNT_OF(batch_sizes);
    attention_case a = draw_model_layer(c, head_sizes[(size + pass) % COUNT_OF(head_sizes)], true);
    a.is_by_head = true;
    a.sequences = batch_sizes[size].sequences;
    a.tokens = batch_sizes[size].tokens;
    a.cache_heads = a.tokens > 100 ? 1 : 2;
    a.group = pick_model_group(c, a.tokens);
    a.pages_each = CEIL_DIV(batch_sizes[size].length, a.page_rows);
    a.pages = 2 * a.pages_each;

    /* That takes the kernel for any shape. */
    if (pass == 2)
        a.precision = BP_PRECISION_F32;
    build(c, a);
}

const case_family attention_families[] = {
    {"attention", any_attention, .rounds = 14, .count_variants = count_storable_types},
    {"model_attention", model_attention, .rounds = 36},
    {"loud_attention", loud_attention, .rounds = 2, .count_variants = count_storable_types},
    {"loud_model_attention", loud_model_attention, .rounds = 36},
    {"odd_head_attention", odd_head_attention, .rounds = 2 * COUNT_OF(model_sizes)},
    {"other_head_attention", other_head_attention, .rounds = 3 * COUNT_OF(other_heads)},
    {"wide_head_attention", wide_head_attention, .rounds = 12},
    {"batch_attention", batch_attention, .rounds = 3 * COUNT_OF(batch_sizes)},
    {0},
};
