/* What the files behind launches.h share, and what a plugin needs to add launches of its own.
 * Functions take a node by its index among the slices. */
#ifndef COMMON_LOWERING_H
#define COMMON_LOWERING_H

#include "fusion.h"

/* The slot of a tensor of partial sums, until scratch is laid out. */
#define AMONG_PARTIALS UINT32_MAX
/* The most partial sums that are alive together, for each processor: two of the largest tiles. */
#define MOST_PARTIAL_BYTES (128 * KIB)

/* One partition on its way to a launch_list. */
struct lowering {
    const gpu_backend *backend;
    launch_list *list;
    node_slice *slices;
    size_t slice_count, slice_capacity;
    uint32_t *readers; /* from count_readers */
    bool has_tiles;
    bp_error *error;
};

/* Valid until a tensor is added. */
static inline const bp_tensor *tensor_of(const lowering *work, uint32_t index) {
    return &work->list->tensors[index];
}

static inline const bp_node *node_of(const lowering *work, uint32_t index) {
    return &work->slices[index].node;
}

/* The most that one launch's partial sums may take. */
static inline int64_t room_for_partials(const gpu_backend *backend) {
    return (int64_t)MIN(backend->most_span, backend->processors * MOST_PARTIAL_BYTES);
}

static inline fusion_rules rules_of(const lowering *work) {
    return (fusion_rules){.slices = work->slices,
                          .slice_count = work->slice_count,
                          .tensors = work->list->tensors,
                          .readers = work->readers,
                          .user = work,
                          .fuses = work->backend->fuses};
}

static inline uint32_t class_of_type(uint32_t type) {
    if (is_extra_type(type))
        return ANY_EXTRA_TYPE;
    return bp_block_values(type) > 1 ? ANY_TYPE : ANY_PLAIN_TYPE;
}

/* Adding to the list (launches.c) -------------------------------------------------------------- */

bp_status add_tensor(lowering *work, bp_tensor tensor, uint32_t *index);
bp_status add_temporary(lowering *work, int64_t bytes, uint32_t *index);
/* A temporary for the partial sums of groups that split a tile or a cache. */
bp_status add_partials(lowering *work, int64_t bytes, uint32_t *index);

/* An empty launch, which stays where it is until the next one is added. */
bp_status add_launch(lowering *work, kernel_key key, uint32_t index, int64_t groups,
                     launch **added);
/* A copy of a launch whose tensors and arguments are filled in. */
bp_status add_described(lowering *work, kernel_key key, uint32_t index, int64_t groups,
                        const launch *described);
/* A launch with the node's operands and parameters. */
bp_status add_node_launch(lowering *work, kernel_key key, uint32_t index, int64_t groups,
                          launch **added);
/* Puts another tensor in a slot of such a launch. */
void describe_operand(const lowering *work, launch *call, int slot, uint32_t tensor);

/* Whether each row starts on 16 bytes. */
bool rows_are_aligned(const bp_tensor *tensor);
/* Whether one input is all that reads a node's result. */
bool is_read_once(const lowering *work, uint32_t result);

/* That of an axis with one index means nothing. */
static inline bool have_same_strides(const bp_tensor *a, const bp_tensor *b) {
    for (int axis = 0; axis < BP_RANK; axis++)
        if (MAX(a->shape[axis], b->shape[axis]) > 1 && a->stride[axis] != b->stride[axis])
            return false;
    return true;
}

static inline bool have_one_shape(const bp_tensor *a, const bp_tensor *b) {
    return memcmp(a->shape, b->shape, sizeof a->shape) == 0;
}

/* Kernels (kernel_table.c) --------------------------------------------------------------------- */

/* False if the device has refused this kernel, or lacks the threads or shared memory for it. */
bool is_usable(const gpu_backend *backend, const kernel_key *key);
/* Gives a plain kernel's key as many threads as the device takes. False if it takes none. */
bool size_plain(const gpu_backend *backend, kernel_key *key);
/* The same, but failing with a message. */
bp_status choose_plain(const lowering *work, kernel_key *key);
/* Builds a kernel, unless the driver has been asked for it before. A refusal is no failure: it
 * leaves *is_built false, and rules the kernel out for good. */
bp_status build_once(gpu_backend *backend, launch *call, bool *is_built, bp_error *error);

/* The steps, in order -------------------------------------------------------------------------- */

/* slices.c. Adds a node, in as many slices as the device needs. */
bp_status add_slices(lowering *work, node_slice whole);

/* These two take a run of nodes that fuse, and count them: none, if they have no kernel for the
 * first. They are in products/ and in lower_nodes.c. */
bp_status lower_products(lowering *work, uint32_t first, uint32_t *taken);
bp_status lower_short_top_k(lowering *work, uint32_t first, uint32_t *taken);
/* Any node, by itself. */
bp_status lower_node(lowering *work, uint32_t index);
/* The grid of a kernel that loops over `wanted` groups' worth of work. */
int64_t enough_groups(const gpu_backend *backend, int64_t wanted);

/* In nodes/. Each takes a run of nodes that fuse, and counts them: none, if it isn't one. */
bp_status lower_biased(lowering *work, uint32_t first, uint32_t *taken);
bp_status lower_heads(lowering *work, uint32_t first, uint32_t *taken);
bp_status lower_norm(lowering *work, uint32_t first, uint32_t *taken);

/* nodes/recurrent.c */
bp_status lower_causal_conv(lowering *work, uint32_t index);
bp_status lower_scan(lowering *work, uint32_t index);
bp_status lower_gated_norm(lowering *work, uint32_t index);

/* nodes/ranking.c */
bp_status lower_shortlist(lowering *work, uint32_t index);
bp_status lower_select_blocks(lowering *work, uint32_t index);
/* Unless `taken` is null, it takes the shares that follow a picking too, and counts the nodes. */
bp_status lower_routing(lowering *work, uint32_t index, uint32_t *taken);

/* scratch.c. Gives each scratch tensor its place, once all launches are known. */
bp_status lay_out_scratch(const lowering *work, bp_needs *needs);

/* Attention (lower_attention.c) ---------------------------------------------------------------- */

bp_status lower_attention(lowering *work, uint32_t index);
/* It may round to f16, and has aligned queries and results, and no mask. */
bool suits_tensor_cores(const lowering *work, const bp_node *attention);
/* The query rows of the largest sequence, for each cache head, if each other one has a token. */
int64_t likely_most_rows(const lowering *work, const bp_node *attention);
/* All but the splits. */
attention_arguments describe_attention(const lowering *work, const bp_node *attention,
                                       int64_t block_rows);
/* A launch with a group for each block of rows, block of values, cache head and split. */
bp_status add_attention_launch(lowering *work, kernel_key key, uint32_t index,
                               attention_arguments arguments, int64_t block_rows, launch **added);
/* As many of the `wanted` slices of the cache as have enough keys, and can be merged. */
int choose_splits(const lowering *work, const bp_node *node, int64_t least_keys, int64_t wanted);
/* Gives the last launch room for its slices' results. The second also has them merged. */
bp_status leave_slices(lowering *work, uint32_t index);
bp_status add_merge(lowering *work, uint32_t index);
/* The cache's length is known only on the device, so its capacity decides. */
int64_t most_visible_keys(const lowering *work, const bp_node *attention);

#endif
