/* The launches of recurrent layers: the convolution, the scans and the gated norm. */
#include "plugins/common/lowering/lowering.h"

/* Groups for each processor that are enough to hide the waits for memory. */
#define FILLING_GROUPS 16
/* A group of a scan takes no more runs than this, for the reason given at enough_groups. */
#define MOST_GROUP_RUNS 16
/* A row of the gated norm that is longer gets a whole group. */
#define MOST_TEAM_VALUES 512

enum { SCAN_STATE = 0, SCAN_RATES = 3, SCAN_RUNS = 6, CONV_RUNS = 3 };

/* Each run reads one slot and writes one, and the others aren't touched. */
static void charge_state(const lowering *work, launch *call, int64_t slots, int64_t runs) {
    uint64_t span = tensor_span(tensor_of(work, call->tensors[SCAN_STATE]));
    call->bytes += span / (uint64_t)slots * 2 * (uint64_t)runs - span;
    call->written |= 1U << SCAN_STATE;
}

bp_status lower_causal_conv(lowering *work, uint32_t index) {
    const bp_node *node = node_of(work, index);
    const int64_t *y = tensor_of(work, node->output)->shape;
    const int64_t tokens = y[2], runs = tensor_of(work, node->input[CONV_RUNS])->shape[2];
    kernel_key key = {.function = KERNEL_causal_conv};
    TRY(choose_plain(work, &key));

    int64_t blocks = CEIL_DIV(y[3], key.threads);
    int64_t tile_tokens =
        CEIL_DIV(tokens * blocks, FILLING_GROUPS * (int64_t)work->backend->processors);
    tile_tokens = MIN(tile_tokens, MOST_CONV_TOKENS);

    launch *call;
    TRY(add_node_launch(work, key, index, blocks * CEIL_DIV(tokens, tile_tokens), &call));
    call->arguments.node.mixer.blocks = (int)blocks;
    call->arguments.node.mixer.tile_tokens = (int)tile_tokens;
    charge_state(work, call, tensor_of(work, node->input[SCAN_STATE])->shape[1], MIN(runs, tokens));
    return BP_OK;
}

/* A scan's kernel, and how it cuts up a token's results. */
typedef struct {
    kernel_key key;
    int64_t crew, blocks;
} scan_choice;

/* False if a row of state is too long for a crew's registers. */
static bool choose_by_heads(const lowering *work, kernel function, const int64_t *state,
                            scan_choice *choice) {
    choice->key = (kernel_key){.function = function};
    choice->crew = LEAST_HEAD_CREW;
    while (choice->crew * LANE_COLUMNS < state[3])
        choice->crew *= 2;
    if (!size_plain(work->backend, &choice->key) ||
        choice->crew > MIN(choice->key.threads, MOST_HEAD_CREW))
        return false;

    choice->blocks = state[1] * CEIL_DIV(state[2], choice->key.threads / choice->crew * CREW_ROWS);
    return true;
}

static bp_status choose_scan(const lowering *work, const bp_node *node, scan_choice *choice) {
    const int64_t *state = tensor_of(work, node->input[SCAN_STATE])->shape;
    if (node->op == BP_OP_GATED_DELTA) {
        if (choose_by_heads(work, KERNEL_gated_delta, state, choice))
            return BP_OK;
        return FAIL(work->error, BP_UNSUPPORTED, "this device has no kernel for keys of %jd values",
                    (intmax_t)state[3]);
    }

    bool has_one_rate = tensor_of(work, node->input[SCAN_RATES])->shape[3] == 1;
    if (has_one_rate && choose_by_heads(work, KERNEL_head_scan, state, choice))
        return BP_OK;

    *choice = (scan_choice){.key.function = KERNEL_channel_scan, .crew = CHANNEL_CREW};
    TRY(choose_plain(work, &choice->key));
    choice->blocks = CEIL_DIV(state[1] * state[2] * CHANNEL_CREW, choice->key.threads);
    return BP_OK;
}

bp_status lower_scan(lowering *work, uint32_t index) {
    const bp_node *node = node_of(work, index);
    const bp_tensor *y = tensor_of(work, node->output);
    const int64_t *state = tensor_of(work, node->input[SCAN_STATE])->shape;
    scan_choice choice;
    TRY(choose_scan(work, node, &choice));

    int64_t runs = y->shape[0], padding_groups = 0;
    if (node->op != BP_OP_SSM_SCAN) {
        runs = tensor_of(work, node->input[SCAN_RUNS])->shape[2];
        padding_groups = CEIL_DIV(y->shape[1], PADDING_TOKENS);
    }
    if (runs * choice.blocks > INT32_MAX / 2)
        return FAIL(work->error, BP_UNSUPPORTED, "it has too many runs for one launch");

    /* A group keeps its block from run to run. Many rows may be unused, so it takes several. */
    int64_t most_used = MIN(runs, y->shape[0] * y->shape[1]);
    int64_t filling = CEIL_DIV(FILLING_GROUPS * (int64_t)work->backend->processors, choice.blocks);
    int64_t run_groups =
        MAX(MIN(most_used, filling), CEIL_DIV(most_used, MOST_GROUP_RUNS)) * choice.blocks;

    launch *call;
    TRY(add_node_launch(work, choice.key, index, run_groups + padding_groups, &call));
    mixer_arguments *mixer = &call->arguments.node.mixer;
    mixer->crew = (int)choice.crew;
    mixer->blocks = (int)choice.blocks;
    mixer->run_groups = (int)run_groups;
    call->multiply_adds = 3 * (uint64_t)(bp_tensor_values(y) * state[3]);
    charge_state(work, call, state[0], most_used);
    return BP_OK;
}

bp_status lower_gated_norm(lowering *work, uint32_t index) {
    const bp_tensor *y = tensor_of(work, node_of(work, index)->output);
    kernel_key key = {.function = KERNEL_gated_norm};
    TRY(choose_plain(work, &key));

    uint32_t crew = y->shape[3] <= MOST_TEAM_VALUES ? key.team : key.threads;
    int64_t groups = enough_groups(work->backend, CEIL_DIV(bp_tensor_rows(y), key.threads / crew));

    launch *call;
    TRY(add_node_launch(work, key, index, groups, &call));
    call->arguments.node.mixer.crew = (int)crew;
    return BP_OK;
}
