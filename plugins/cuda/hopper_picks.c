/* Drops the launch that chooses a token's experts, where the products that stream them can do so
 * themselves. See kernels/hopper/stream_picks.cuh. */
#include "hopper.h"
#include "plugins/common/lowering/lowering.h"

#define SLOT_SCORES 0
#define SLOT_TOP_SHARES 1

/* In more than one wave of groups, choosing again and again would take longer than a launch. */
static bool can_pick(const lowering *work, const launch *call, uint32_t ids) {
    const product_arguments *product = &call->arguments.product;
    return call->key.function == (kernel)KERNEL_stream && call->tensors[SLOT_EXPERTS] == ids &&
           product->first_id == 0 && product->experts <= MOST_STREAM_EXPERTS &&
           product->experts_used <= MOST_STREAM_PICKS &&
           call->groups <= 2 * work->backend->processors;
}

/* Whether the two products, and the lookup of the shares, are all that needs the choice. */
static bool serves_only(const lowering *work, const launch *choice, const launch *up,
                        const launch *down) {
    uint32_t ids = choice->tensors[SLOT_OUT], shares = choice->tensors[SLOT_TOP_SHARES];
    uint32_t id_readers = up->arguments.product.gate ? 4 : 3;
    return tensor_of(work, ids)->role == BP_ROLE_SCRATCH && work->readers[ids] == id_readers &&
           shares == down->tensors[SLOT_EXPERT_SHARES] && is_read_once(work, shares);
}

static void have_it_pick(const lowering *work, uint32_t scores, launch *call) {
    call->tensors[SLOT_EXPERTS] = scores;
    call->tensors[SLOT_EXPERT_SHARES] = 0;
    call->arguments.product.ids_stride = (uint)row_step(tensor_of(work, scores));

    stream_shape shape;
    memcpy(&shape, call->own, sizeof shape);
    shape.picks_experts = 1;
    memcpy(call->own, &shape, sizeof shape);
}

void move_choice_into_streams(lowering *work) {
    launch_list *list = work->list;
    if (list->count < 3)
        return;

    launch *choice = &list->launches[list->count - 3], *up = choice + 1, *down = choice + 2;
    uint32_t ids = choice->tensors[SLOT_OUT];
    if (choice->key.function != KERNEL_short_top_k)
        return;
    if (!can_pick(work, up, ids) || !can_pick(work, down, ids) ||
        !serves_only(work, choice, up, down))
        return;

    /* Only scratch is sure to last for as long as a launch names it. */
    uint32_t scores = choice->tensors[SLOT_SCORES];
    const bp_tensor *table = tensor_of(work, scores);
    if (tensor_of(work, table->base)->role != BP_ROLE_SCRATCH || row_step(table) < 0 ||
        table->shape[3] != up->arguments.product.experts ||
        table->shape[3] != down->arguments.product.experts)
        return;

    have_it_pick(work, scores, up);
    have_it_pick(work, scores, down);
    memmove(choice, choice + 1, 2 * sizeof *choice);
    list->count--;
}
