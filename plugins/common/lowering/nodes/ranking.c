/* The launches of shortlists, and of the choice of experts or of blocks. */
#include "plugins/common/lowering/lowering.h"

_Static_assert(MOST_SHORTLIST == BP_MAX_SHORTLIST && MOST_RANKED == BP_MAX_ROUTED_EXPERTS,
               "the kernels' limits are those of the ops");

/* A shortlist's shared memory is sized for this count, or else for the most. */
#define USUAL_SHORTLIST 64
#define SLOT_SURVEY 2
#define SLOT_BLOCK_KEYS 3

bp_status lower_shortlist(lowering *work, uint32_t index) {
    const bp_node *node = node_of(work, index);
    const int64_t *x = tensor_of(work, node->input[0])->shape;
    const int64_t rows = x[2], length = x[3];

    kernel_key surveying = {.function = KERNEL_survey_parts};
    kernel_key listing = {.function = KERNEL_shortlist, .scale = USUAL_SHORTLIST};
    if (node->params.count > USUAL_SHORTLIST)
        listing.scale = MOST_SHORTLIST;
    TRY(choose_plain(work, &surveying));
    TRY(choose_plain(work, &listing));

    const int64_t parts = CEIL_DIV(length, (int64_t)surveying.threads * THREAD_ENTRIES);
    const int64_t part_words = 2 * (surveying.threads / SEGMENT_THREADS) + PART_SUMS + 1;
    const ranking_arguments ranking = {.count = (int)node->params.count,
                                       .parts = (int)parts,
                                       .part_threads = (int)surveying.threads};
    uint32_t survey;
    TRY(add_temporary(work, rows * parts * part_words * 4, &survey));

    launch *call;
    TRY(add_node_launch(work, surveying, index, rows * parts, &call));
    describe_operand(work, call, SLOT_OUT, survey);
    call->arguments.node.ranking = ranking;

    TRY(add_node_launch(work, listing, index, rows, &call));
    describe_operand(work, call, SLOT_SURVEY, survey);
    call->arguments.node.ranking = ranking;
    call->bytes = tensor_span(tensor_of(work, survey));
    return BP_OK;
}

bp_status lower_select_blocks(lowering *work, uint32_t index) {
    const bp_node *node = node_of(work, index);
    const int64_t *mask = tensor_of(work, node->output)->shape;
    const int64_t tokens = mask[2], blocks = MAX(mask[3] / node->params.selection.block, 1);

    kernel_key scoring = {.function = KERNEL_score_blocks},
               selecting = {.function = KERNEL_select_blocks};
    TRY(choose_plain(work, &scoring));
    TRY(choose_plain(work, &selecting));

    const int64_t groups = enough_groups(work->backend, tokens * CEIL_DIV(blocks, scoring.threads));
    const ranking_arguments ranking = {.count = (int)node->params.selection.count,
                                       .parts = (int)CEIL_DIV(groups, tokens),
                                       .block = (int)node->params.selection.block};
    uint32_t keys;
    TRY(add_temporary(work, tokens * blocks * 4, &keys));

    launch *call;
    TRY(add_node_launch(work, scoring, index, tokens * ranking.parts, &call));
    describe_operand(work, call, SLOT_OUT, keys);
    call->arguments.node.ranking = ranking;
    call->multiply_adds = (uint64_t)(blocks * bp_tensor_values(tensor_of(work, node->input[0])));

    TRY(add_node_launch(work, selecting, index, tokens, &call));
    describe_operand(work, call, SLOT_BLOCK_KEYS, keys);
    call->arguments.node.ranking = ranking;
    return BP_OK;
}

/* The next node, if it gives the shares of just the experts that this one picks. */
static const bp_node *shares_after(const lowering *work, uint32_t index) {
    if (!work->backend->fuses || index + 1 >= work->slice_count)
        return NULL;

    const bp_node *picking = node_of(work, index), *next = node_of(work, index + 1);
    if (next->op != BP_OP_EXPERT_SHARES || next->input[0] != picking->input[0] ||
        next->input[1] != picking->output)
        return NULL;
    if (memcmp(next->params.words, picking->params.words, sizeof next->params.words) != 0)
        return NULL;
    return next;
}

bp_status lower_routing(lowering *work, uint32_t index, uint32_t *taken) {
    const bp_node *node = node_of(work, index);
    kernel_key key = {.function = KERNEL_pick_experts};
    TRY(choose_plain(work, &key));

    launch *call;
    TRY(add_node_launch(work, key, index, tensor_of(work, node->output)->shape[2], &call));

    const bp_node *shares = NULL;
    if (node->op == BP_OP_EXPERT_SHARES) {
        shares = node;
        describe_operand(work, call, SLOT_PICKS, node->input[1]);
        call->tensors[SLOT_EXPERT_BIAS] = 0;
        call->arguments.node.operands[SLOT_EXPERT_BIAS] = (operand){0};
        call->written = 0;
    } else if (taken) {
        shares = shares_after(work, index);
        *taken = shares ? 2 : 1;
    }

    if (shares) {
        describe_operand(work, call, SLOT_EXPERT_SCALES, shares->input[2]);
        describe_operand(work, call, SLOT_SHARES, shares->output);
        call->written |= 1U << SLOT_SHARES;
    }
    return BP_OK;
}
