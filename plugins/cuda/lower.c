/* Chooses a kernel for each node, or for each group of nodes that fuse. */
#include "gpu.h"
#include "plugins/common/fusion.h"

/* Up to here, reading the weights again from L2 for each token beats a mostly empty tile. */
#define MOST_MATVEC_TOKENS 4
#define MOST_SHARED_BYTES (47 * 1024)
#define MOST_GRID_ROWS 65535

enum { CLASS_PLAIN, CLASS_MATVEC_BLOCKS, CLASS_MATVEC_FLOATS, CLASS_GEMM };

static const bp_tensor *tensor_of(const bp_plan *plan, uint32_t index) {
    return &plan->partition.tensors[index];
}

/* Room for it has been reserved. */
static launch *add_launch(bp_plan *plan, kernel function, uint32_t node, int64_t blocks,
                          uint32_t threads) {
    launch *added = &plan->launches[plan->launch_count++];
    *added = (launch){
        .function = function, .node = node, .grid = {(uint32_t)blocks, 1, 1}, .threads = threads};
    return added;
}

static void point_at(launch *call, device_address *field, uint32_t tensor) {
    if (tensor)
        call->patches[call->patch_count++] =
            (patch){(uint32_t)((char *)field - (char *)&call->arguments), tensor};
}

static uint32_t add_temporary(bp_plan *plan, int64_t bytes) {
    plan->scratch[plan->scratch_count] =
        (layout_block){.size = (uint64_t)bytes, .first = (uint32_t)plan->launch_count - 1};
    return plan->scratch_count++;
}

static void describe_operand(const bp_plan *plan, launch *call, operand *target, uint32_t index) {
    const bp_tensor *tensor = tensor_of(plan, index);
    int64_t packed_stride = row_bytes_of(tensor);
    *target = (operand){.type = tensor->type,
                        .layout = tensor->layout,
                        .stride[3] = tensor->stride[3],
                        .shape[3] = (int32_t)tensor->shape[3]};
    for (int axis = 2; axis >= 0; packed_stride *= tensor->shape[axis--]) {
        target->shape[axis] = (int32_t)tensor->shape[axis];
        target->stride[axis] = tensor->shape[axis] == 1 ? 0
                               : tensor->layout         ? packed_stride
                                                        : tensor->stride[axis];
    }
    point_at(call, &target->address, index);
}

/* Plain kernels loop over their work, so the grid needs only to fill the card. */
static launch *add_node_launch(bp_plan *plan, kernel function, uint32_t index, int64_t threads) {
    const bp_node *node = &plan->partition.nodes[index];
    launch *call = add_launch(
        plan, function, index,
        MIN(CEIL_DIV(threads, PLAIN_THREADS), 32 * (int64_t)plan->device->multiprocessors),
        PLAIN_THREADS);
    node_arguments *arguments = &call->arguments.node;
    for (int i = 0; i < BP_MAX_INPUTS; i++)
        describe_operand(plan, call, &arguments->in[i], node->input[i]);
    describe_operand(plan, call, &arguments->out, node->output);
    arguments->params = node->params;
    arguments->op = node->op;
    return call;
}

static bool rows_are_aligned(const bp_tensor *tensor) {
    uint64_t bits = tensor->offset;
    for (int axis = 0; !tensor->layout && axis < 3; axis++)
        bits |= tensor->shape[axis] > 1 || axis == 2 ? (uint64_t)tensor->stride[axis] : 0;
    return bits % 16 == 0;
}

static int class_of_product(const bp_partition *partition, const bp_node *node) {
    const bp_tensor *x = bp_tensor_at(partition, node->input[0]),
                    *w = bp_tensor_at(partition, node->input[1]);
    int64_t columns = w->shape[3], tokens = bp_tensor_rows(bp_tensor_at(partition, node->output));
    bool indexed = node->op == BP_OP_MATMUL_INDEXED, has_blocks = bp_block_values(w->type) > 1;
    /* Weights are read before earlier kernels have ended, so they must be constant. */
    if (w->role != BP_ROLE_WEIGHT || !rows_are_aligned(x) || !rows_are_aligned(w) ||
        !bp_tensor_is_contiguous(w) ||
        (indexed ? !bp_tensor_is_contiguous(x) : x->shape[0] * x->shape[1] > 1))
        return CLASS_PLAIN;
    if (has_blocks && (columns % 64 || (bp_block_bytes(w->type) % 16 && !w->layout)))
        return CLASS_PLAIN;
    bool tiles = !indexed && node->precision != BP_PRECISION_F32 && w->type != BP_TYPE_F32 &&
                 columns % GEMM_STEP == 0 && w->shape[2] < MOST_GRID_ROWS * GEMM_TILE / 4;
    bool rows = tokens <= MOST_GRID_ROWS &&
                (!has_blocks || (node->precision == BP_PRECISION_Q8 &&
                                 columns / 32 * MATVEC_GROUP_BYTES <= MOST_SHARED_BYTES));
    if (tiles && (tokens > MOST_MATVEC_TOKENS || !rows))
        return CLASS_GEMM;
    return !rows ? CLASS_PLAIN : has_blocks ? CLASS_MATVEC_BLOCKS : CLASS_MATVEC_FLOATS;
}

static void describe_input(const bp_plan *plan, launch *call, const product_group *group) {
    product_arguments *a = &call->arguments.product;
    const bp_tensor *x = tensor_of(plan, group->x);
    *a = (product_arguments){.x_stride = x->stride[2],
                             .columns = (int32_t)x->shape[3],
                             .tokens = (int32_t)x->shape[2],
                             .normed = group->norm != NULL,
                             .epsilon = group->norm ? group->norm->params.epsilon : 0,
                             .expert_count = 1,
                             .outputs_per_input = 1};
    point_at(call, &a->x, group->x);
    point_at(call, &a->norm_weight, group->norm ? group->norm->input[1] : 0);
}

static void describe_branch(const bp_plan *plan, launch *call, const product_group *group,
                            uint32_t index) {
    const product_branch *from = &group->branches[index];
    branch_arguments *branch = &call->arguments.product.branches[index];
    const bp_tensor *weight = tensor_of(plan, from->weight);
    *branch = (branch_arguments){.rows = (int32_t)weight->shape[2],
                                 .pairs = (int32_t)CEIL_DIV(weight->shape[2], group->gate ? 1 : 2),
                                 .type = weight->type,
                                 .turns = from->turns};
    for (int i = 0; i < 2; i++) {
        const bp_tensor *addend = tensor_of(plan, from->addends[i]);
        uint32_t source = group->gate ? group->branches[i].weight : from->weight;
        branch->row_bytes[i] = row_bytes_of(tensor_of(plan, source));
        branch->addend_stride[i] = addend->shape[2] > 1 ? addend->stride[2] : 0;
        point_at(call, &branch->weight[i], source);
        point_at(call, &branch->addends[i], from->addends[i]);
    }
    point_at(call, &branch->out,
             group->gate   ? group->gate->output
             : from->store ? from->store->output
                           : from->result);
    if (!from->store)
        return;
    const bp_tensor *cache = tensor_of(plan, from->store->output);
    point_at(call, &branch->rows_at, from->store->input[1]);
    branch->head_stride = cache->stride[1];
    branch->row_stride = cache->stride[2];
    branch->head_size = (int32_t)cache->shape[3];
    branch->cache_rows = (int32_t)cache->shape[2];
}

static launch *lower_group(bp_plan *plan, const product_group *group, uint32_t product) {
    int product_class = class_of_product(&plan->partition, &plan->partition.nodes[product]);
    const bp_tensor *x = tensor_of(plan, group->x);
    uint32_t halves = 0;
    if (product_class == CLASS_GEMM) {
        launch *convert = add_launch(plan, KERNEL_to_halves, product - (group->norm != NULL),
                                     x->shape[2], PLAIN_THREADS);
        describe_input(plan, convert, group);
        halves = add_temporary(plan, bp_tensor_values(x) * 2);
        point_at(convert, &convert->arguments.product.halves, halves);
    }
    launch *call = add_launch(plan,
                              halves                                 ? KERNEL_gemm
                              : product_class == CLASS_MATVEC_BLOCKS ? KERNEL_matvec_blocks
                                                                     : KERNEL_matvec_floats,
                              product, 0, halves ? PLAIN_THREADS : MATVEC_THREADS);
    product_arguments *a = &call->arguments.product;
    describe_input(plan, call, group);
    point_at(call, &a->halves, halves);
    a->gate = group->gate ? group->gate->op : 0;
    a->branch_count = group->gate ? 1 : (int32_t)group->branch_count;
    uint32_t pairs = 0, tiles = 0;
    for (uint32_t i = 0; i < (uint32_t)a->branch_count; i++) {
        describe_branch(plan, call, group, i);
        pairs += (uint32_t)a->branches[i].pairs;
        tiles += CEIL_DIV((uint32_t)a->branches[i].pairs, GEMM_TILE / 2);
    }
    if (group->rope) {
        a->rope = group->rope->params.rope;
        point_at(call, &a->positions, group->rope->input[1]);
        point_at(call, &a->factors, group->rope->input[2]);
        for (uint32_t pair = 0; pair < a->rope.dims / 2; pair++)
            a->frequencies[pair] = rope_frequency(&a->rope, pair);
    }
    call->grid[0] = halves ? CEIL_DIV((uint32_t)a->tokens, GEMM_TILE)
                           : MIN(CEIL_DIV(pairs, 4), (uint32_t)plan->device->multiprocessors);
    call->grid[1] = halves ? tiles : (uint32_t)a->tokens;
    call->shared_bytes = halves ? gemm_shared_bytes(plan->device)
                         : product_class == CLASS_MATVEC_BLOCKS
                             ? (uint32_t)a->columns / 32 * MATVEC_GROUP_BYTES
                             : 0;
    return call;
}

static void lower_indexed(bp_plan *plan, uint32_t index) {
    const bp_node *node = &plan->partition.nodes[index];
    const bp_tensor *experts = tensor_of(plan, node->input[1]),
                    *ids = tensor_of(plan, node->input[2]);
    product_group group = {.x = node->input[0],
                           .branches = {{.weight = node->input[1], .result = node->output}},
                           .branch_count = 1};
    launch *call = lower_group(plan, &group, index);
    product_arguments *a = &call->arguments.product;
    point_at(call, &a->experts, node->input[2]);
    a->expert_bytes = experts->shape[2] * row_bytes_of(experts);
    a->expert_count = (int32_t)experts->shape[1];
    a->expert_ids_stride = ids->stride[2];
    a->experts_used = (int32_t)ids->shape[3];
    a->outputs_per_input = (int32_t)(ids->shape[3] / tensor_of(plan, node->input[0])->shape[2]);
    call->grid[1] = (uint32_t)bp_tensor_values(ids);
    call->grid[0] =
        MIN(call->grid[0], CEIL_DIV((uint32_t)plan->device->multiprocessors, call->grid[1]));
}

static void lower_attention(bp_plan *plan, uint32_t index) {
    const bp_node *node = &plan->partition.nodes[index];
    const bp_tensor *q = tensor_of(plan, node->input[0]), *k = tensor_of(plan, node->input[1]),
                    *v = tensor_of(plan, node->input[2]), *table = tensor_of(plan, node->input[3]);
    int64_t size = q->shape[3], rows = bp_tensor_rows(q),
            tiles = CEIL_DIV(rows / k->shape[1], FLASH_TILE);
    if (node->precision == BP_PRECISION_F32 || node->input[4] ||
        node->params.attention.soft_cap > 0 || k->type != BP_TYPE_F16 || v->type != BP_TYPE_F16 ||
        v->shape[3] != size || (size != 64 && size != 128) || !rows_are_aligned(q) ||
        !rows_are_aligned(k) || !rows_are_aligned(v) ||
        MAX(tiles, table->shape[2]) > MOST_GRID_ROWS) {
        add_node_launch(plan, KERNEL_plain_attention, index, rows * 32);
        return;
    }
    /* The cache's length is known only on the device, so its capacity decides. */
    int64_t most_slices = MIN(CEIL_DIV((table->shape[3] - 3) * k->shape[2], FLASH_TILE), 32);
    int64_t splits = MAX(
        MIN(2 * (int64_t)plan->device->multiprocessors / (tiles * k->shape[1]), most_slices), 1);
    launch *call = add_node_launch(plan, size == 64 ? KERNEL_flash_64 : KERNEL_flash_128, index, 1);
    memcpy(
        call->grid,
        (uint32_t[]){(uint32_t)(splits * k->shape[1]), (uint32_t)tiles, (uint32_t)table->shape[2]},
        sizeof call->grid);
    call->threads = FLASH_THREADS;
    call->arguments.node.splits = (int32_t)splits;
    if (splits == 1)
        return;
    point_at(call, &call->arguments.node.partials,
             add_temporary(plan, rows * splits * (size + 2) * 4));
    launch *merge = &plan->launches[plan->launch_count++];
    *merge = *call;
    merge->function = KERNEL_merge_splits;
    merge->threads = (uint32_t)size;
    memcpy(merge->grid, (uint32_t[]){(uint32_t)rows, 1, 1}, sizeof merge->grid);
}

static void lower_rope(bp_plan *plan, uint32_t index) {
    const bp_node *node = &plan->partition.nodes[index];
    const bp_tensor *out = tensor_of(plan, node->output);
    for (int64_t first = 0, pairs = CEIL_DIV(out->shape[3], 2); first < pairs;
         first += ROPE_PAIRS) {
        rope_arguments *a =
            &add_node_launch(plan, KERNEL_rope, index, bp_tensor_rows(out) * MIN(pairs, ROPE_PAIRS))
                 ->arguments.rope;
        a->first_pair = (int32_t)first;
        for (int64_t i = 0; i < MIN(pairs - first, ROPE_PAIRS); i++)
            a->frequencies[i] = rope_frequency(&node->params.rope, (uint32_t)(first + i));
    }
}

static void lower_node(bp_plan *plan, uint32_t index) {
    const bp_node *node = &plan->partition.nodes[index];
    uint32_t op = node->op;
    const bp_tensor *out = tensor_of(plan, op == BP_OP_SET_ROWS ? node->input[0] : node->output);
    int64_t values = bp_tensor_values(out), rows = bp_tensor_rows(out);
    if (op == BP_OP_MATMUL_INDEXED && class_of_product(&plan->partition, node) != CLASS_PLAIN)
        lower_indexed(plan, index);
    else if (op < BP_OP_ATTENTION)
        add_node_launch(plan, KERNEL_plain_product, index, values * 32);
    else if (op == BP_OP_ATTENTION)
        lower_attention(plan, index);
    else if (op < BP_OP_RMS_NORM)
        add_node_launch(plan, KERNEL_elementwise, index, values);
    else if (op == BP_OP_CUMSUM)
        add_node_launch(plan, KERNEL_cumsum, index, rows * 32);
    else if (op < BP_OP_ARGSORT)
        add_node_launch(plan, op < BP_OP_CUMSUM ? KERNEL_row_sums : KERNEL_top_k, index,
                        rows * PLAIN_THREADS);
    else if (op == BP_OP_ROPE)
        lower_rope(plan, index);
    else if (op == BP_OP_SSM_SCAN)
        add_node_launch(plan, KERNEL_ssm_scan, index, values / out->shape[1] * 32);
    else
        add_node_launch(plan,
                        op == BP_OP_ARGSORT    ? KERNEL_argsort
                        : op == BP_OP_COPY     ? KERNEL_copy
                        : op == BP_OP_SET_ROWS ? KERNEL_set_rows
                                               : KERNEL_gather,
                        index, values);
}

/* The class of a product vouches for the norm's result, not for what the norm reads. */
static bool norm_is_aligned(const bp_plan *plan, const product_group *group) {
    return !group->norm || (rows_are_aligned(tensor_of(plan, group->x)) &&
                            rows_are_aligned(tensor_of(plan, group->norm->input[1])));
}

bool lower_partition(bp_plan *plan) {
    uint32_t *readers = count_readers(&plan->partition);
    fusion_rules rules = {&plan->partition, readers, class_of_product,
                          plan->device->instance->fusion};
    bool complete = readers != NULL;
    for (uint32_t index = 0; complete && index < plan->partition.node_count;) {
        const bp_node *node = &plan->partition.nodes[index];
        size_t most = 2 + (node->op == BP_OP_ROPE
                               ? (size_t)tensor_of(plan, node->output)->shape[3] / ROPE_PAIRS
                               : 0);
        product_group group;
        complete = RESERVE(plan->launches, plan->launch_capacity, plan->launch_count + most);
        if (complete && find_product_group(&rules, index, &group) &&
            norm_is_aligned(plan, &group)) {
            lower_group(plan, &group, index + (group.norm != NULL));
            index += group.node_count;
        } else if (complete) {
            lower_node(plan, index++);
        }
    }
    free(readers);
    return complete;
}
