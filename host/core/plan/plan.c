/* Cuts an assigned graph into stages, routes the values between them, and prepares each one. */
#include "host/core/run/session.h"

typedef struct {
    bp_session *session;
    const placement *work;
    uint32_t prepare_flags;
    candidate *job;
    graph_plan *plan;
    uint32_t *producer;     /* by tensor: the stage that makes it */
    bool *shared;           /* by tensor: seen outside that stage */
    layout_block *exchange; /* [device][tensor] */
    uint32_t *local;        /* by tensor: its index in the partition being built */
    bp_node *nodes;         /* of that partition */
    bp_tensor *tensors;
    bp_value *originals; /* by local index */
    bp_partition partition;
    uint32_t *streamed_in; /* by tensor: 1 + the last stage that streams it */
    uint32_t next_slot;
    uint64_t slot_used;
} builder;

/* By the weightiest reason among its nodes. */
static void explain_stage(const builder *build, stage *part) {
    static const char *const reasons[] = {
        [WHY_NEIGHBOUR] = "its values are here",
        [WHY_FIRST] = "the preferred device",
        [WHY_FULL] = "the devices before it have no room",
        [WHY_RARELY_READ] = "rarely read weights leave faster memory to the others",
        [WHY_STATE] = "its state is here",
        [WHY_PINNED] = "[placement] pins it here",
        [WHY_STREAMED] = "streaming the weights here is faster than computing where they are"};
    const candidate *job = build->job;
    uint32_t node = part->report.first_node;
    double seconds = 0;
    for (uint32_t n = node; n < part->report.first_node + part->report.node_count; n++) {
        node = job->nodes[n].why > job->nodes[node].why ? n : node;
        seconds += job->nodes[n].seconds;
    }
    const choice *chosen = &job->nodes[node];
    if (chosen->why == WHY_DECLINED)
        format_into(part->reason, sizeof part->reason, "%s declined %s: %s",
                    build->session->devices[chosen->wanted].usage.device,
                    bp_op_name(job->graph->nodes[node].op),
                    verdict_of(job, chosen->wanted, node)->reason);
    else
        format_into(part->reason, sizeof part->reason, "%s", reasons[chosen->why]);
    part->report.reason = part->reason;
    part->report.device = build->session->devices[part->device].usage.device;
    part->report.estimated_ns = (uint64_t)(seconds * 1e9);
}

/* The ring's room that a node needs, beyond what stage `s` streams already. */
static uint64_t add_streamed(builder *build, uint32_t node, uint32_t s) {
    const graph_plan *plan = build->plan;
    uint32_t device = build->job->nodes[node].device;
    uint64_t bytes = 0;
    for (int i = 0; i < BP_MAX_INPUTS; i++) {
        bp_value base = plan->tensors[plan->nodes[node].input[i]].base;
        if (plan->tensors[base].role != BP_ROLE_WEIGHT || build->streamed_in[base] == s + 1 ||
            find_residence(build->session, build->job, base, device))
            continue;
        build->streamed_in[base] = s + 1;
        bytes += ROUND_UP(plan->tensors[base].size, build->session->devices[device].alignment);
    }
    return bytes;
}

/* A stage ends with its device, or when its slot of the ring is full. */
static bp_status cut_stages(builder *build, bp_error *error) {
    graph_plan *plan = build->plan;
    const choice *nodes = build->job->nodes;
    size_t capacity = 0;
    uint64_t streamed = 0;
    for (uint32_t n = 0; n < plan->node_count; n++) {
        bool cuts = n == 0 || nodes[n].device != nodes[n - 1].device ||
                    build->session->observer.flags & BP_OBSERVE_EACH_NODE;
        if (cuts ||
            (streamed += add_streamed(build, n, plan->stage_count - 1)) > build->work->slot_bytes) {
            if (!RESERVE(plan->stages, capacity, plan->stage_count + 1))
                return NO_MEMORY(error);
            plan->stages[plan->stage_count].device = nodes[n].device;
            plan->stages[plan->stage_count].report.first_node = n;
            streamed = add_streamed(build, n, plan->stage_count++);
        }
        plan->stages[plan->stage_count - 1].report.node_count++;
        build->producer[plan->nodes[n].output] = plan->stage_count - 1;
    }
    for (uint32_t s = 0; s < plan->stage_count; s++)
        explain_stage(build, &plan->stages[s]);
    return BP_OK;
}

static layout_block *exchange_block(const builder *build, uint32_t device, bp_value base) {
    return &build->exchange[(size_t)device * build->plan->tensor_count + base];
}

/* Notes that a stage reads a value. Lifetimes count stages. A device's stages run in order, and end
 * before another device's start, which is what makes it safe to reuse memory. */
static void route_read(builder *build, bp_value base, uint32_t reader) {
    graph_plan *plan = build->plan;
    const bp_tensor *tensor = &plan->tensors[base];
    bool is_input = tensor->role == BP_ROLE_INPUT;
    uint32_t writer = build->producer[base], device = plan->stages[reader].device;
    if (!base || is_resource(tensor) || (!is_input && writer == reader))
        return;
    build->shared[base] = true;
    layout_block *made = exchange_block(build, plan->stages[writer].device, base);
    if (!is_input && !made->size)
        layout_touch(made, tensor->size, writer);
    layout_block *here = exchange_block(build, device, base);
    if (!here->size) {
        if (!plan->staged[base].size)
            layout_touch(&plan->staged[base], tensor->size, is_input ? 0 : writer);
        layout_touch(&plan->staged[base], tensor->size, reader);
    }
    layout_touch(here, tensor->size, reader);
}

static bp_status route_values(builder *build, bp_error *error) {
    graph_plan *plan = build->plan;
    for (uint32_t s = 0; s < plan->stage_count; s++) {
        const bp_partition_report *range = &plan->stages[s].report;
        for (uint32_t n = range->first_node; n < range->first_node + range->node_count; n++)
            for (int i = 0; i < BP_MAX_INPUTS; i++)
                route_read(build, plan->tensors[plan->nodes[n].input[i]].base, s);
    }
    for (bp_value t = 1; t < plan->tensor_count; t++) {
        const bp_tensor *tensor = &plan->tensors[t];
        if (tensor->role == BP_ROLE_INPUT && plan->staged[t].size)
            plan->inputs[plan->input_count++] = t;
        uint32_t writer = build->producer[t];
        if (tensor->role != BP_ROLE_OUTPUT || tensor->base != t || writer >= plan->stage_count)
            continue;
        layout_block *made = exchange_block(build, plan->stages[writer].device, t);
        if (!made->size)
            layout_touch(made, tensor->size, writer);
        build->shared[t] = true;
        plan->staged[t] =
            (layout_block){.size = tensor->size, .first = writer, .last = plan->stage_count};
    }
    bp_needs needs = {0};
    TRY(layout_blocks(plan->staged, plan->tensor_count, MIN_ALIGNMENT, &needs, error));
    plan->staging_bytes = needs.scratch_bytes[0];
    for (uint32_t d = 0; d < build->session->device_count; d++) {
        const session_device *device = &build->session->devices[d];
        needs.max_allocation = device->shared->max_allocation;
        TRY(WITH_CONTEXT(layout_blocks(exchange_block(build, d, 0), plan->tensor_count,
                                       device->alignment, &needs, error),
                         error, "%s", device->usage.device));
        memcpy(plan->pool_bytes[d][POOL_EXCHANGE], needs.scratch_bytes, sizeof needs.scratch_bytes);
    }
    return BP_OK;
}

static uint32_t add_local(builder *build, bp_value value) {
    if (value && !build->local[value]) {
        uint32_t index = build->partition.tensor_count++;
        build->local[value] = index;
        build->originals[index] = value;
        build->tensors[index] = build->plan->tensors[value];
        build->tensors[index].base = build->local[build->plan->tensors[value].base];
    }
    return build->local[value];
}

static uint32_t localize(builder *build, bp_value value) {
    add_local(build, build->plan->tensors[value].base);
    return add_local(build, value);
}

/* Neighbours on both sides, with only padding between them, travel as one copy. */
static void add_move(move *moves, uint32_t *count, move added) {
    for (uint32_t i = 0; i < *count; i++) {
        move *other = &moves[i];
        move low = other->host_offset < added.host_offset ? *other : added,
             high = other->host_offset < added.host_offset ? added : *other;
        uint64_t distance = ROUND_UP(low.bytes, MIN_ALIGNMENT);
        if (high.host_offset == low.host_offset + distance &&
            high.device_side.buffer == low.device_side.buffer &&
            high.device_side.offset == low.device_side.offset + distance) {
            low.bytes = distance + high.bytes;
            added = low;
            *other = moves[--*count];
            i = UINT32_MAX; /* The longer copy may now touch another. */
        }
    }
    moves[(*count)++] = added;
}

static void bind_resource(builder *build, stage *part, bp_tensor *tensor, bp_value value,
                          location *where) {
    const bp_session *session = build->session;
    *where = (location){.value = value,
                        .residence = find_residence(session, build->job, value, part->device)};
    if (where->residence) {
        tensor->layout = session->residences[where->residence].packing.layout;
        tensor->size = session->residences[where->residence].packing.size;
        return;
    }
    if (!part->report.streamed_bytes) {
        build->next_slot++;
        build->slot_used = 0;
    }
    where->pool = POOL_RING;
    where->buffer = (build->next_slot - 1) % RING_SLOTS;
    where->offset = build->slot_used;
    build->slot_used += ROUND_UP(tensor->size, session->devices[part->device].alignment);
    build->plan->pool_bytes[part->device][POOL_RING][where->buffer] = build->work->slot_bytes;
    part->report.streamed_bytes += tensor->size;
}

static void bind_base(builder *build, uint32_t s, bp_tensor *tensor, bp_value value) {
    stage *part = &build->plan->stages[s];
    location *where = &part->locations[part->binding_count];
    tensor->slot = part->binding_count++;
    if (is_resource(tensor)) {
        bind_resource(build, part, tensor, value, where);
        return;
    }
    const layout_block *block = exchange_block(build, part->device, value),
                       *staged = &build->plan->staged[value];
    bool made_here = tensor->role != BP_ROLE_INPUT && build->producer[value] == s;
    *where = (location){
        .value = value, .pool = POOL_EXCHANGE, .buffer = block->buffer, .offset = block->offset};
    tensor->role = made_here ? BP_ROLE_OUTPUT : BP_ROLE_INPUT;
    move copy = {*where, staged->offset, tensor->size};
    if (made_here && staged->size) {
        add_move(part->stores, &part->store_count, copy);
        part->report.bytes_out += copy.bytes;
    } else if (!made_here && block->first == s) {
        add_move(part->loads, &part->load_count, copy);
        part->report.bytes_in += copy.bytes;
    }
}

/* Builds the flat list that the stage's plugin sees, with only the tensors that it touches. */
static bp_status extract_partition(builder *build, uint32_t s, bp_error *error) {
    stage *part = &build->plan->stages[s];
    bp_partition *partition = &build->partition;
    for (uint32_t t = 1; t < partition->tensor_count; t++)
        build->local[build->originals[t]] = 0;
    partition->tensor_count = 1;
    partition->node_count = part->report.node_count;
    for (uint32_t n = 0; n < partition->node_count; n++) {
        bp_node *node = &build->nodes[n];
        *node = build->plan->nodes[part->report.first_node + n];
        for (int i = 0; i < BP_MAX_INPUTS; i++)
            node->input[i] = localize(build, node->input[i]);
        node->output = localize(build, node->output);
    }
    uint32_t shared = 0, resources = 0;
    for (uint32_t t = 1; t < partition->tensor_count; t++) {
        shared += build->shared[build->originals[t]];
        resources += is_resource(&build->tensors[t]);
    }
    part->locations = NEW_ARRAY(location, shared + resources);
    part->bindings = NEW_ARRAY(bp_binding, shared + resources);
    part->loads = NEW_ARRAY(move, shared);
    part->stores = NEW_ARRAY(move, shared);
    if (!part->locations || !part->bindings || !part->loads || !part->stores)
        return NO_MEMORY(error);
    for (uint32_t t = 1; t < partition->tensor_count; t++) {
        bp_tensor *tensor = &build->tensors[t];
        if (tensor->base == t && (is_resource(tensor) || build->shared[build->originals[t]]))
            bind_base(build, s, tensor, build->originals[t]);
        tensor->role = build->tensors[tensor->base].role;
        tensor->layout = build->tensors[tensor->base].layout;
    }
    partition->binding_count = part->binding_count;
    return BP_OK;
}

/* The plugin may now know which nodes it can't run. Otherwise the whole stage goes elsewhere. */
static void note_refusal(builder *build, const stage *part, const char *reason) {
    const session_device *device = &build->session->devices[part->device];
    bp_verdict *verdicts = verdict_of(build->job, part->device, part->report.first_node);
    uint32_t count = part->report.node_count, accepted = 0;
    memset(verdicts, 0, count * sizeof *verdicts);
    bp_error ignored;
    bool answered = DEVICE_CALL(device->shared, device->table->supports, &ignored,
                                &build->partition, verdicts, sizeof *verdicts) == BP_OK;
    for (uint32_t n = 0; n < count; n++) {
        accepted += verdicts[n].supported != 0;
        verdicts[n].reason[sizeof verdicts->reason - 1] = '\0';
    }
    for (uint32_t n = 0; (!answered || accepted == count) && n < count; n++) {
        verdicts[n].supported = 0;
        format_into(verdicts[n].reason, sizeof verdicts->reason, "%s", reason);
    }
}

static bp_status prepare_stage(builder *build, uint32_t s, bp_error *error) {
    stage *part = &build->plan->stages[s];
    const session_device *device = &build->session->devices[part->device];
    uint64_t cap = device->shared->max_allocation;
    TRY(extract_partition(build, s, error));
    part->needs = (bp_needs){.size = sizeof(bp_needs), .max_allocation = cap};
    TRY(WITH_CONTEXT(
        layout_partition(&build->partition, build->tensors, device->alignment, &part->needs, error),
        error, "%s", device->usage.device));
    bp_status status = DEVICE_CALL(device->shared, device->table->prepare, error, &build->partition,
                                   build->prepare_flags, &part->needs, &part->prepared);
    if (status == BP_UNSUPPORTED)
        note_refusal(build, part, error->message + strlen(device->usage.device) + 2);
    TRY(status);
    part->is_prepared = !(build->prepare_flags & BP_PREPARE_SIZES_ONLY);
    if (part->is_prepared && device->cancel)
        DEVICE_DO(device->shared, device->cancel->watch, part->prepared,
                  &build->session->cancelled);
    for (uint32_t i = 0; i < part->needs.scratch_count; i++) {
        if (i >= BP_MAX_SCRATCH_BUFFERS || part->needs.scratch_bytes[i] > cap)
            return FAIL(error, BP_FAILED,
                        "%s: its plugin asks for more or larger scratch buffers than it may",
                        device->usage.device);
        uint64_t *bytes = &build->plan->pool_bytes[part->device][POOL_SCRATCH][i];
        *bytes = MAX(*bytes, part->needs.scratch_bytes[i]);
    }
    return BP_OK;
}

static void link_streamed(graph_plan *plan) {
    uint32_t next = 0;
    plan->first_streamed = plan->stage_count;
    for (uint32_t s = plan->stage_count; s--;) {
        plan->stages[s].next_streamed = next;
        if (plan->stages[s].report.streamed_bytes)
            plan->first_streamed = next = s;
    }
}

/* Another run's leg may come between two of this run's on one device. So nothing may stay on a
 * device from one leg to the next, and each piece of state must belong to one leg. */
static bool can_overlap(builder *build) {
    const graph_plan *plan = build->plan;
    uint32_t *state_leg = memset(build->streamed_in, 0, plan->tensor_count * sizeof *state_leg);
    uint32_t legs = 0;
    for (uint32_t s = 0, leg_start = 0; s < plan->stage_count; s++) {
        const stage *part = &plan->stages[s];
        if (!s || part->device != part[-1].device)
            legs++, leg_start = s;
        for (uint32_t i = 0; i < part->binding_count; i++) {
            bp_value value = part->locations[i].value;
            uint32_t role = plan->tensors[value].role;
            if (role == BP_ROLE_STATE
                    ? state_leg[value] && state_leg[value] != legs
                    : role != BP_ROLE_WEIGHT &&
                          exchange_block(build, part->device, value)->first < leg_start)
                return false;
            state_leg[value] = legs;
        }
    }
    return legs > 1 && legs <= MOST_LANES && plan->first_streamed == plan->stage_count;
}

static bp_status fill_plan(builder *build, bp_error *error) {
    graph_plan *plan = build->plan;
    const bp_graph *graph = build->job->graph;
    if (!plan->nodes || !plan->tensors || !plan->staged || !plan->inputs || !plan->pool_bytes ||
        !build->producer || !build->shared || !build->exchange || !build->local || !build->nodes ||
        !build->tensors || !build->originals || !build->streamed_in)
        return NO_MEMORY(error);
    memcpy(plan->nodes, graph->nodes, plan->node_count * sizeof(bp_node));
    memcpy(plan->tensors, graph->tensors, plan->tensor_count * sizeof(bp_tensor));
    build->partition = graph->contents;
    build->partition.nodes = build->nodes;
    build->partition.tensors = build->tensors;
    build->partition.tensor_count = 1;
    TRY(cut_stages(build, error));
    TRY(route_values(build, error));
    for (uint32_t s = 0; s < plan->stage_count; s++)
        TRY(prepare_stage(build, s, error));
    link_streamed(plan);
    plan->overlaps = can_overlap(build);
    return BP_OK;
}

bp_status build_plan(const placement *work, candidate *job, uint32_t prepare_flags,
                     bp_error *error) {
    bp_session *session = work->session;
    uint32_t nodes = job->graph->contents.node_count, tensors = job->graph->contents.tensor_count;
    job->plan = NEW_ARRAY(graph_plan, 1);
    if (!job->plan)
        return NO_MEMORY(error);
    *job->plan =
        (graph_plan){.hash = job->graph->hash,
                     .node_count = nodes,
                     .tensor_count = tensors,
                     .nodes = NEW_ARRAY(bp_node, nodes),
                     .tensors = NEW_ARRAY(bp_tensor, tensors),
                     .staged = NEW_ARRAY(layout_block, tensors),
                     .inputs = NEW_ARRAY(bp_value, job->graph->input_count),
                     .pool_bytes = calloc(session->device_count, sizeof *job->plan->pool_bytes)};
    builder build = {.session = session,
                     .work = work,
                     .prepare_flags = prepare_flags,
                     .streamed_in = NEW_ARRAY(uint32_t, tensors),
                     .job = job,
                     .plan = job->plan,
                     .producer = NEW_ARRAY(uint32_t, tensors),
                     .shared = NEW_ARRAY(bool, tensors),
                     .exchange = NEW_ARRAY(layout_block, (size_t)session->device_count * tensors),
                     .local = NEW_ARRAY(uint32_t, tensors),
                     .nodes = NEW_ARRAY(bp_node, nodes),
                     .tensors = NEW_ARRAY(bp_tensor, tensors),
                     .originals = NEW_ARRAY(bp_value, tensors)};
    bp_status status = fill_plan(&build, error);
    free(build.producer);
    free(build.shared);
    free(build.exchange);
    free(build.local);
    free(build.nodes);
    free(build.tensors);
    free(build.originals);
    free(build.streamed_in);
    return status;
}

void destroy_plan(bp_session *session, graph_plan *plan) {
    if (!plan)
        return;
    for (uint32_t s = 0; s < plan->stage_count; s++) {
        stage *part = &plan->stages[s];
        const session_device *device = &session->devices[part->device];
        if (part->is_prepared)
            DEVICE_DO(device->shared, device->table->release, part->prepared);
        free(part->locations);
        free(part->bindings);
        free(part->loads);
        free(part->stores);
    }
    free(plan->stages);
    free(plan->nodes);
    free(plan->tensors);
    free(plan->staged);
    free(plan->inputs);
    free(plan->pool_bytes);
    free(plan);
}
