/* Chooses between Hopper's two kernels for attention, and slices the cache among their groups. */
#include "hopper.h"
#include "plugins/common/lowering/lowering.h"

/* Beyond this, reading the cache once for each eight rows costs more than flash attention. */
#define MOST_FEW_QUERY_ROWS 64
/* The most values of a query's slices that one group joins sooner than a further kernel would. */
#define MOST_JOINED_VALUES 2048
#define SHORT_SLICE_TILES 2
#define FEW_QUERY_PIECE 16 /* keys, at most */
/* Of a slice. A second tile costs less than merging many rows. */
#define LEAST_MANY_QUERY_TILES 2

typedef struct {
    uint32_t type;
    int key_size, value_size;
} attention_build;

#define BUILD_ROW(type, key_size, value_size) {BP_TYPE_##type, key_size, value_size},
static const attention_build few_query_builds[] = {FEW_QUERY_BUILDS(BUILD_ROW)};
static const attention_build many_query_builds[] = {MANY_QUERY_BUILDS(BUILD_ROW)};

typedef struct {
    const bp_node *node;
    bp_tensor keys, values;
    bool has_one_page;
    bool values_are_keys; /* or the start of them */
} cache_layout;

static cache_layout describe_cache(const lowering *work, const bp_node *node) {
    cache_layout cache = {.node = node,
                          .keys = *tensor_of(work, node->input[SLOT_KEYS]),
                          .values = *tensor_of(work, node->input[SLOT_VALUES])};
    cache.has_one_page = describe_attention(work, node, 1).capacity <= cache.keys.shape[2];
    cache.values_are_keys = cache.keys.base == cache.values.base &&
                            cache.keys.offset == cache.values.offset &&
                            cache.values.shape[3] <= cache.keys.shape[3] &&
                            have_same_strides(&cache.keys, &cache.values);
    return cache;
}

/* One for each block of rows and each cache head. */
static int64_t count_blocks(const cache_layout *cache, const attention_arguments *attention) {
    return attention->row_blocks * cache->keys.shape[1];
}

/* Few queries ---------------------------------------------------------------------------------- */

/* Some rows are then one run of whole quads. */
static bool has_close_rows(const bp_tensor *side, int64_t row_bytes) {
    int64_t bits = (int64_t)side->offset;
    for (int axis = 0; axis < 2; axis++)
        bits |= side->shape[axis] > 1 ? side->stride[axis] : 0;
    return bits % 16 == 0 && side->stride[2] == row_bytes;
}

static bool suits_few_queries(const cache_layout *cache, const attention_build *build) {
    const bp_tensor *keys = &cache->keys, *values = &cache->values;
    if (keys->type != build->type || values->type != build->type ||
        keys->shape[3] != build->key_size || values->shape[3] != build->value_size)
        return false;
    if (build->key_size != build->value_size && !cache->values_are_keys)
        return false;

    int64_t row_bytes = bp_row_bytes(build->type, build->key_size);
    return (cache->has_one_page || keys->shape[2] % FEW_QUERY_PIECE == 0) &&
           has_close_rows(keys, row_bytes) && has_close_rows(values, row_bytes);
}

/* Where the slices that one group can join are short, more would only add a launch. */
static int64_t spare_merging(const lowering *work, const bp_node *node,
                             const attention_build *build, int64_t wanted_splits) {
    int64_t most_joined = MOST_JOINED_VALUES / build->value_size;
    int64_t short_keys = (int64_t)SHORT_SLICE_TILES * FEW_QUERY_KEYS(build->key_size);
    if (most_visible_keys(work, node) <= most_joined * short_keys)
        return MIN(wanted_splits, most_joined);
    return wanted_splits;
}

/* Shared memory is handed out in one piece. A streaming kernel that started beside a smaller group
 * would lie across the middle, and leave the next one no room. So these take a whole half too. */
static void take_whole_half(const lowering *work, launch *call) {
    uint32_t half_quads = (SMALLER_HALF_BYTES - 4 * call->key.shared_words) / 16;
    bool has_one_token = tensor_of(work, call->tensors[SLOT_QUERIES])->shape[1] == 1;
    if (has_one_token && call->groups <= 2 * work->backend->processors)
        call->key.shared_quads = MAX(call->key.shared_quads, half_quads);
}

static bp_status add_few_queries(lowering *work, uint32_t index, const cache_layout *cache,
                                 const attention_build *build) {
    attention_arguments attention = describe_attention(work, cache->node, FEW_QUERIES);
    int ring_bytes = FEW_QUERY_STAGES(build->type, build->key_size) *
                     FEW_QUERY_TILE_BYTES(build->type, build->key_size);
    int shared_bytes = FEW_QUERY_EXCHANGE_BYTES + ring_bytes;
    int64_t groups = MIN(
        (shared_bytes <= MOST_SHARED_BYTES / 2 ? 2 : 1) * work->backend->processors, MOST_MEETINGS);
    attention.value_blocks = 1;
    int64_t splits =
        spare_merging(work, cache->node, build, groups / count_blocks(cache, &attention));
    attention.splits = choose_splits(work, cache->node, FEW_QUERY_KEYS(build->key_size), splits);

    kernel_key key = hopper_key(KERNEL_few_queries, TEAM_THREADS * FEW_QUERY_WARPS, shared_bytes);
    key.type = (uint32_t)(build - few_query_builds);
    launch *call;
    TRY(add_attention_launch(work, key, index, attention, FEW_QUERIES, &call));
    take_whole_half(work, call);
    if (attention.splits == 1)
        return BP_OK;

    query_shape shape = {.is_merged_later =
                             attention.splits * build->value_size > MOST_JOINED_VALUES};
    memcpy(call->own, &shape, sizeof shape);
    if (!shape.is_merged_later)
        return leave_slices(work, index);

    TRY(add_merge(work, index));
    take_whole_half(work, &work->list->launches[work->list->count - 1]);
    return BP_OK;
}

/* Many queries --------------------------------------------------------------------------------- */

static bool fits_build(const bp_tensor *side, int size) {
    return side->type == BP_TYPE_F16 && side->shape[3] <= size && side->shape[3] % 8 == 0 &&
           rows_are_aligned(side);
}

static bool suits_many_queries(const cache_layout *cache, const attention_build *build) {
    return (cache->has_one_page || cache->keys.shape[2] % MANY_QUERY_RUN == 0) &&
           fits_build(&cache->keys, build->key_size) &&
           fits_build(&cache->values, build->value_size);
}

static bp_status add_many_queries(lowering *work, uint32_t index, const cache_layout *cache,
                                  const attention_build *build) {
    int rows = MANY_QUERY_ROWS(build->value_size), keys = MANY_QUERY_KEYS(build->key_size);
    attention_arguments attention = describe_attention(work, cache->node, rows);
    attention.value_blocks = 1;
    attention.splits = choose_splits(work, cache->node, (int64_t)LEAST_MANY_QUERY_TILES * keys,
                                     work->backend->processors / count_blocks(cache, &attention));

    /* The queries, the ring, and two barriers for each stage. */
    int stages = MANY_QUERY_STAGES(build->value_size);
    int shared_bytes = 2 * build->key_size * (rows + stages * keys) + 16 * stages;
    kernel_key key = hopper_key(KERNEL_many_queries, MANY_QUERY_THREADS, shared_bytes);
    key.type = (uint32_t)(build - many_query_builds);
    launch *call;
    TRY(add_attention_launch(work, key, index, attention, rows, &call));

    query_shape shape = {.values_are_keys = cache->values_are_keys};
    memcpy(call->own, &shape, sizeof shape);
    return attention.splits > 1 ? add_merge(work, index) : BP_OK;
}

bp_status add_hopper_attention(lowering *work, uint32_t index) {
    const bp_node *node = node_of(work, index);
    if (!suits_tensor_cores(work, node))
        return BP_UNSUPPORTED;

    const cache_layout cache = describe_cache(work, node);
    if (likely_most_rows(work, node) <= MOST_FEW_QUERY_ROWS) {
        for (size_t i = 0; i < COUNT_OF(few_query_builds); i++)
            if (suits_few_queries(&cache, &few_query_builds[i]))
                return add_few_queries(work, index, &cache, &few_query_builds[i]);
        return BP_UNSUPPORTED;
    }

    for (size_t i = 0; i < COUNT_OF(many_query_builds); i++)
        if (suits_many_queries(&cache, &many_query_builds[i]))
            return add_many_queries(work, index, &cache, &many_query_builds[i]);
    return BP_UNSUPPORTED;
}
