/* Chooses a kernel for attention, and splits the cache among groups. */
#include "lowering.h"

/* Beyond this, reading the cache again for each FEW_ROWS costs more than the other kernels. */
#define MOST_FEW_ROWS 16
/* Threads that merge the same four values. */
#define MOST_MERGING_CREW 16

/* A cache of q8_0, or of f16 in aligned rows; one head size; and no mask. */
static bool suits_crews(const lowering *work, const bp_node *attention) {
    const bp_tensor *queries = tensor_of(work, attention->input[SLOT_QUERIES]);
    if (attention->input[SLOT_MASK] || !rows_are_aligned(queries) ||
        !rows_are_aligned(tensor_of(work, attention->output)))
        return false;

    const bp_tensor *keys = tensor_of(work, attention->input[SLOT_KEYS]);
    const bp_tensor *values = tensor_of(work, attention->input[SLOT_VALUES]);
    if (keys->type != values->type || keys->shape[3] != values->shape[3])
        return false;
    if (keys->type == BP_TYPE_Q8_0)
        return true;
    return keys->type == BP_TYPE_F16 && rows_are_aligned(keys) && rows_are_aligned(values);
}

bool suits_tensor_cores(const lowering *work, const bp_node *attention) {
    return attention->precision != BP_PRECISION_F32 && !attention->input[SLOT_MASK] &&
           rows_are_aligned(tensor_of(work, attention->input[SLOT_QUERIES])) &&
           rows_are_aligned(tensor_of(work, attention->output));
}

static int64_t count_tokens(const lowering *work, const bp_node *attention) {
    return tensor_of(work, attention->output)->shape[1];
}

static int64_t count_sequences(const lowering *work, const bp_node *attention) {
    return tensor_of(work, attention->input[SLOT_SEQUENCES])->shape[2];
}

static int64_t count_token_rows(const lowering *work, const bp_node *attention) {
    return tensor_of(work, attention->output)->shape[2] /
           tensor_of(work, attention->input[SLOT_KEYS])->shape[1];
}

int64_t likely_most_rows(const lowering *work, const bp_node *attention) {
    int64_t tokens = count_tokens(work, attention);
    int64_t others = MIN(count_sequences(work, attention), tokens) - 1;
    return (tokens - others) * count_token_rows(work, attention);
}

/* The most that cut_queries can make. A stretch of tokens ends only where some sequence starts or
 * ends, and only its last block is short. */
static int64_t count_row_blocks(const lowering *work, const bp_node *attention,
                                int64_t block_rows) {
    int64_t tokens = count_tokens(work, attention);
    int64_t token_rows = count_token_rows(work, attention);
    int64_t sequences = count_sequences(work, attention);
    int64_t whole_blocks = CEIL_DIV(tokens * token_rows, block_rows);
    if (sequences == 1)
        return whole_blocks;
    return MIN(whole_blocks + 2 * sequences, tokens * CEIL_DIV(token_rows, block_rows));
}

attention_arguments describe_attention(const lowering *work, const bp_node *attention,
                                       int64_t block_rows) {
    const bp_tensor *keys = tensor_of(work, attention->input[SLOT_KEYS]);
    const bp_tensor *sequences = tensor_of(work, attention->input[SLOT_SEQUENCES]);
    const bp_tensor *out = tensor_of(work, attention->output);
    const bp_attention_params *params = &attention->params.attention;

    /* A sequence's row has three numbers, and then its pages. */
    int64_t capacity = (sequences->shape[3] - 3) * keys->shape[2];
    return (attention_arguments){.scale = params->scale,
                                 .soft_cap = params->soft_cap,
                                 .is_causal = (int)params->causal,
                                 .window = (int)MIN(params->window, INT32_MAX),
                                 .capacity = (int)MIN(capacity, INT32_MAX),
                                 .row_blocks = (int)count_row_blocks(work, attention, block_rows),
                                 .value_blocks = (int)CEIL_DIV(out->shape[3], ATTENTION_VALUES)};
}

int64_t most_visible_keys(const lowering *work, const bp_node *attention) {
    attention_arguments arguments = describe_attention(work, attention, 1);
    if (!arguments.window)
        return arguments.capacity;

    return MIN(arguments.capacity, arguments.window + count_tokens(work, attention));
}

static bool cuts_alike(const launch *a, const launch *b) {
    const node_arguments *first = &a->arguments.node, *second = &b->arguments.node;
    return a->key.function == KERNEL_cut_queries &&
           a->tensors[SLOT_SEQUENCES] == b->tensors[SLOT_SEQUENCES] &&
           first->block_rows == second->block_rows &&
           first->operands[SLOT_KEYS].shape[1] == second->operands[SLOT_KEYS].shape[1] &&
           memcmp(first->operands[SLOT_OUT].shape, second->operands[SLOT_OUT].shape,
                  sizeof first->operands[SLOT_OUT].shape) == 0;
}

/* Gives the table of sequences with its list of blocks, which an earlier layer may have made. */
static bp_status cut_queries(lowering *work, uint32_t index, attention_arguments arguments,
                             int64_t block_rows, uint32_t *table) {
    const bp_node *node = node_of(work, index);
    launch call = {.written = 1U << SLOT_OUT,
                   .arguments.node = {.attention = arguments, .block_rows = (int)block_rows}};
    describe_operand(work, &call, SLOT_SEQUENCES, node->input[SLOT_SEQUENCES]);

    /* Of these two it needs only the shapes. */
    describe_operand(work, &call, SLOT_KEYS, node->input[SLOT_KEYS]);
    describe_operand(work, &call, SLOT_OUT, node->output);
    call.tensors[SLOT_KEYS] = 0;

    /* State may have been written since. */
    const bp_tensor sequences = *tensor_of(work, node->input[SLOT_SEQUENCES]);
    for (size_t i = 0; sequences.role != BP_ROLE_STATE && i < work->list->count; i++) {
        if (cuts_alike(&work->list->launches[i], &call)) {
            *table = work->list->launches[i].tensors[SLOT_OUT];
            return BP_OK;
        }
    }

    int64_t words = bp_tensor_values(&sequences) + (int64_t)arguments.row_blocks * BLOCK_WORDS;
    TRY(add_temporary(work, 4 * words, table));
    call.tensors[SLOT_OUT] = *table;

    kernel_key key = {.function = KERNEL_cut_queries};
    TRY(choose_plain(work, &key));
    return add_described(work, key, index, sequences.shape[2] + 1, &call);
}

static void estimate_work(const lowering *work, const bp_node *node, launch *call) {
    const bp_tensor *keys = tensor_of(work, node->input[SLOT_KEYS]);
    const bp_tensor *out = tensor_of(work, node->output);
    int64_t visible = most_visible_keys(work, node);
    call->multiply_adds =
        (uint64_t)(bp_tensor_rows(out) * visible * (keys->shape[3] + out->shape[3]));

    int64_t sequences = MIN(count_sequences(work, node), count_tokens(work, node));
    int64_t row_bytes = 2 * bp_row_bytes(keys->type, keys->shape[3]);
    call->bytes = (uint64_t)(sequences * visible * keys->shape[1] * row_bytes);
}

bp_status add_attention_launch(lowering *work, kernel_key key, uint32_t index,
                               attention_arguments arguments, int64_t block_rows, launch **added) {
    const bp_node *node = node_of(work, index);
    uint32_t table = 0;
    if (count_sequences(work, node) > 1)
        TRY(cut_queries(work, index, arguments, block_rows, &table));

    int64_t cache_heads = tensor_of(work, node->input[SLOT_KEYS])->shape[1];
    int64_t blocks = (int64_t)arguments.row_blocks * arguments.value_blocks * cache_heads;
    TRY(add_node_launch(work, key, index, blocks * arguments.splits, added));
    launch *call = *added;
    call->arguments.node.attention = arguments;
    estimate_work(work, node, call);

    if (table) {
        operand *sequences = &call->arguments.node.operands[SLOT_SEQUENCES];
        sequences->stride[2] = 4 * (uint)sequences->shape[3];
        call->tensors[SLOT_SEQUENCES] = table;
    }
    return BP_OK;
}

typedef struct {
    kernel_key key;
    int64_t rows; /* of queries, that a group takes */
    int64_t keys; /* the fewest that are worth a group */
} attention_choice;

static bool choose_few_rows(const lowering *work, const bp_node *node, attention_choice *chosen) {
    const gpu_backend *backend = work->backend;
    const bp_tensor *keys = tensor_of(work, node->input[SLOT_KEYS]);
    if (!backend->has_shuffles || !suits_crews(work, node) ||
        likely_most_rows(work, node) > MOST_FEW_ROWS || node->params.attention.soft_cap != 0)
        return false;

    /* A crew has a lane for each eight values, and lies within a team. */
    int64_t head_size = keys->shape[3];
    uint32_t threads = MIN(MOST_ATTENTION_THREADS, backend->most_threads);
    bool is_power_of_two = (head_size & (head_size - 1)) == 0;
    if (head_size < 32 || !is_power_of_two || head_size > 8 * (int64_t)MIN(backend->team, threads))
        return false;

    chosen->key = (kernel_key){.function = KERNEL_few_rows,
                               .threads = threads,
                               .team = backend->team,
                               .scale = (uint32_t)head_size,
                               .type = keys->type,
                               .shared_words = FEW_ROWS * threads / 2,
                               .shared_quads = FEW_ROWS * threads * 2};
    chosen->rows = FEW_ROWS;
    chosen->keys = (int64_t)CREW_KEYS * 8 * threads / head_size;
    return is_usable(backend, &chosen->key);
}

/* Two blocks of q8_0 are read together, as whole words. */
static bool suits_flash_tiles(const bp_tensor *cache) {
    if (cache->type == BP_TYPE_F16)
        return cache->shape[3] % 8 == 0 && rows_are_aligned(cache);

    int64_t bits = (int64_t)cache->offset | cache->stride[0] | cache->stride[1] | cache->stride[2];
    return cache->shape[3] % 64 == 0 && bits % 4 == 0;
}

static bool suits_build(const gpu_backend *backend, const flash_build *build, const bp_tensor *keys,
                        const bp_tensor *values) {
    if (keys->type != build->type || values->type != build->type)
        return false;
    if (backend->flash.takes_smaller_heads)
        return keys->shape[3] <= build->key_size && values->shape[3] <= build->value_size;
    return keys->shape[3] == build->key_size && values->shape[3] == build->value_size;
}

static bool choose_flash(const lowering *work, const bp_node *node, attention_choice *chosen) {
    const gpu_backend *backend = work->backend;
    const bp_tensor *keys = tensor_of(work, node->input[SLOT_KEYS]);
    const bp_tensor *values = tensor_of(work, node->input[SLOT_VALUES]);
    if (!suits_tensor_cores(work, node) || !suits_flash_tiles(keys) || !suits_flash_tiles(values))
        return false;

    for (int i = 0; i < MOST_FLASH_BUILDS; i++) {
        const flash_build *build = &backend->flash.builds[i];
        chosen->key = (kernel_key){.function = KERNEL_flash,
                                   .threads = build->threads,
                                   .team = backend->team,
                                   .scale = build->key_size,
                                   .type = build->type,
                                   .shared_quads = build->shared_quads};
        chosen->rows = build->rows;
        chosen->keys = build->keys;
        if (suits_build(backend, build, keys, values) && is_usable(backend, &chosen->key))
            return true;
    }
    return false;
}

static bp_status choose_general(const lowering *work, const bp_node *node,
                                attention_choice *chosen) {
    uint32_t key_type = tensor_of(work, node->input[SLOT_KEYS])->type;
    uint32_t value_type = tensor_of(work, node->input[SLOT_VALUES])->type;

    chosen->key = (kernel_key){.function = KERNEL_attention, .type = ANY_PLAIN_TYPE};
    if (key_type == BP_TYPE_F16 && value_type == BP_TYPE_F16)
        chosen->key.type = BP_TYPE_F16;
    else if (has_blocks(key_type) || has_blocks(value_type))
        chosen->key.type = ANY_TYPE;

    chosen->rows = ATTENTION_ROWS;
    chosen->keys = ATTENTION_KEYS;
    return choose_plain(work, &chosen->key);
}

static bp_status choose_attention(const lowering *work, const bp_node *node,
                                  attention_choice *chosen) {
    if (work->backend->flash.beats_few_rows && choose_flash(work, node, chosen))
        return BP_OK;
    if (choose_few_rows(work, node, chosen) || choose_flash(work, node, chosen))
        return BP_OK;
    return choose_general(work, node, chosen);
}

/* Each slice of the cache leaves a query's values, its largest score and its sum of weights. */
static int64_t count_partial_bytes(const bp_tensor *out, int64_t splits) {
    return bp_tensor_rows(out) * splits * ROUND_UP(out->shape[3] + 2, 4) * 4;
}

int choose_splits(const lowering *work, const bp_node *node, int64_t least_keys, int64_t wanted) {
    const gpu_backend *backend = work->backend;
    int64_t most_bytes = room_for_partials(backend);
    int64_t splits = MIN(wanted, CEIL_DIV(most_visible_keys(work, node), least_keys));
    splits = MIN(splits, most_bytes / count_partial_bytes(tensor_of(work, node->output), 1));
    splits = MIN(splits, (int64_t)MOST_MERGING_CREW * JOINED_SLICES);

    kernel_key merge = {.function = KERNEL_merge_splits};
    return splits > 1 && size_plain(backend, &merge) ? (int)splits : 1;
}

bp_status leave_slices(lowering *work, uint32_t index) {
    launch *attention = &work->list->launches[work->list->count - 1];
    const bp_tensor *out = tensor_of(work, node_of(work, index)->output);
    attention->written |= 1U << SLOT_PARTIALS;
    return add_partials(work, count_partial_bytes(out, attention->arguments.node.attention.splits),
                        &attention->tensors[SLOT_PARTIALS]);
}

bp_status add_merge(lowering *work, uint32_t index) {
    TRY(leave_slices(work, index));
    launch *attention = &work->list->launches[work->list->count - 1];
    const attention_arguments arguments = attention->arguments.node.attention;
    const uint32_t partials = attention->tensors[SLOT_PARTIALS];
    attention->written = 1U << SLOT_PARTIALS;

    kernel_key key = {.function = KERNEL_merge_splits};
    TRY(choose_plain(work, &key));
    int crew = 1;
    while (crew * JOINED_SLICES < arguments.splits)
        crew *= 2;

    const bp_tensor *out = tensor_of(work, node_of(work, index)->output);
    int64_t threads = bp_tensor_rows(out) * CEIL_DIV(out->shape[3], 4) * crew;
    launch *merge;
    TRY(add_node_launch(work, key, index, CEIL_DIV(threads, key.threads), &merge));
    merge->arguments.node.attention = arguments;
    merge->arguments.node.mixer.crew = crew;
    merge->tensors[SLOT_PARTIALS] = partials;
    merge->bytes = tensor_span(tensor_of(work, partials));
    return BP_OK;
}

bp_status lower_attention(lowering *work, uint32_t index) {
    if (work->backend->add_own_attention) {
        bp_status status = work->backend->add_own_attention(work, index);
        if (status != BP_UNSUPPORTED)
            return status;
    }

    const bp_node *node = node_of(work, index);
    attention_choice chosen;
    TRY(choose_attention(work, node, &chosen));
    attention_arguments arguments = describe_attention(work, node, chosen.rows);
    if (chosen.key.function != KERNEL_attention)
        arguments.value_blocks = 1;

    const bp_tensor *keys = tensor_of(work, node->input[SLOT_KEYS]);
    int64_t blocks = (int64_t)arguments.row_blocks * arguments.value_blocks * keys->shape[1];
    arguments.splits =
        choose_splits(work, node, chosen.keys, 2 * (int64_t)work->backend->processors / blocks);

    launch *call;
    TRY(add_attention_launch(work, chosen.key, index, arguments, chosen.rows, &call));
    if (arguments.splits == 1)
        return BP_OK;
    return add_merge(work, index);
}
