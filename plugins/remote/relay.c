/* The plugin table of a device in another process. Queued work is sent without waiting, so loading
 * a partition's inputs, computing it and reading its results take one round trip. */
#include "client.h"
#include "plugins/common/runtime/partition.h"

#define PIECE_BYTES (4 * MIB)
/* A smaller weight is sent sooner than it is asked about. */
#define LEAST_CACHED_BYTES (4 * KIB)

struct bp_buffer {
    uint32_t handle;
};

struct bp_plan {
    uint32_t handle, slot_count, count;
    wire_binding *bindings; /* as the peer has them; none is sound at first */
};

/* Evaluates `call` under the lock of a device's peer. */
#define LOCKED(device, call)                                                                       \
    __extension__({                                                                                \
        pthread_mutex_t *held = &(device)->owner->lock;                                            \
        pthread_mutex_lock(held);                                                                  \
        bp_status locked_status = (call);                                                          \
        pthread_mutex_unlock(held);                                                                \
        locked_status;                                                                             \
    })

static frame *begin(bp_device *device, uint32_t kind) {
    begin_record(&device->owner->out, kind, device->index);
    return &device->owner->out;
}

static bp_status ask_for(bp_device *device, void *result, size_t bytes, bp_error *error) {
    reader answer;
    TRY(ask(device->owner, &answer, error));
    take_into(&answer, result, bytes);
    return check_answer(device->owner, &answer, error);
}

static bp_status ask_about(bp_device *device, uint32_t kind, uint64_t number, void *result,
                           size_t bytes, bp_error *error) {
    PUT(begin(device, kind), number);
    return ask_for(device, result, bytes, error);
}

/* If this can't be sent, the peer frees the object when the device closes. */
static bp_status tell(bp_device *device, uint32_t kind, uint32_t handle) {
    PUT(begin(device, kind), handle);
    return send_records(device->owner, &(bp_error){""});
}

static peer *peer_of(bp_instance *instance, uint32_t *index) {
    peer *other = instance->peers;
    for (; *index >= other->hello.device_count; other++)
        *index -= other->hello.device_count;
    return other;
}

bp_status relay_info(bp_instance *instance, uint32_t index, bp_device_info *info, bp_error *error) {
    (void)error;
    const peer *other = peer_of(instance, &index);
    give_device_info(info, other->infos[index]);
    return BP_OK;
}

bp_status relay_open(bp_instance *instance, uint32_t index, bp_device **result, bp_error *error) {
    bp_device *device = NEW_ARRAY(bp_device, 1);
    if (!device)
        return NO_MEMORY(error);
    device->owner = peer_of(instance, &index);
    device->index = index;
    bp_status status = LOCKED(device, ask_about(device, ASK_OPEN, 0, &device->extensions,
                                                sizeof device->extensions, error));
    if (status == BP_OK)
        *result = device;
    else
        free(device);
    return status;
}

void relay_close(bp_device *device) {
    LOCKED(device, tell(device, DO_CLOSE, 0));
    free(device->reads);
    free(device);
}

bp_status relay_alloc(bp_device *device, uint64_t bytes, bp_buffer **result, bp_error *error) {
    bp_buffer *buffer = NEW_ARRAY(bp_buffer, 1);
    bp_status status = buffer ? LOCKED(device, ask_about(device, ASK_ALLOC, bytes, &buffer->handle,
                                                         sizeof buffer->handle, error))
                              : NO_MEMORY(error);
    if (status == BP_OK)
        *result = buffer;
    else
        free(buffer);
    return status;
}

void relay_free(bp_device *device, bp_buffer *buffer) {
    LOCKED(device, tell(device, DO_FREE, buffer->handle));
    free(buffer);
}

static bp_event next_event(bp_device *device, uint32_t queue) {
    return (bp_event){.count = ++device->issued[queue], .queue = queue};
}

static void put_transfer(frame *out, const wire_transfer *piece, const bp_tensor *packed) {
    PUT(out, *piece);
    if (packed)
        PUT(out, *packed);
}

static bp_status write_piece(bp_device *device, wire_transfer piece, const bp_transfer *transfer,
                             const char *source, bp_error *error) {
    bool is_weight =
        transfer->size > offsetof(bp_transfer, flags) && transfer->flags & BP_TRANSFER_WEIGHT;
    piece.flags = (source ? 0 : TRANSFER_ZEROS) | (transfer->packed ? TRANSFER_PACKED : 0);
    if (source && is_weight && device->owner->hello.caches_weights &&
        piece.bytes >= LEAST_CACHED_BYTES) {
        uint32_t was_cached;
        piece.flags |= TRANSFER_KEEP;
        piece.hash = hash_content(source, piece.bytes);
        put_transfer(begin(device, ASK_RECALL), &piece, transfer->packed);
        TRY(ask_for(device, &was_cached, sizeof was_cached, error));
        device->owner->bytes_recalled += was_cached ? piece.bytes : 0;
        if (was_cached)
            return BP_OK;
    }
    put_transfer(begin(device, DO_SET), &piece, transfer->packed);
    put(&device->owner->out, source, source ? piece.bytes : 0);
    return hold_record(device->owner, error);
}

static bp_status read_piece(bp_device *device, wire_transfer piece, char *target, bp_error *error) {
    while (device->uncollected_bytes + piece.bytes > MOST_UNCOLLECTED_BYTES)
        TRY(collect(device, BP_WAIT_FOREVER, error));
    if (!RESERVE(device->reads, device->read_capacity, device->read_count + 1))
        return NO_MEMORY(error);
    PUT(begin(device, DO_GET), piece);
    TRY(hold_record(device->owner, error));
    device->reads[device->read_count++] = (uncollected_read){target, piece.bytes};
    device->uncollected_bytes += piece.bytes;
    return BP_OK;
}

static bp_status queue_pieces(bp_device *device, const bp_transfer *transfer, const char *source,
                              char *target, bp_event *done, bp_error *error) {
    uint64_t step = transfer->packed || !(source || target) ? transfer->bytes : PIECE_BYTES;
    for (uint64_t at = 0; at < transfer->bytes; at += step) {
        wire_transfer piece = {.buffer = transfer->buffer->handle,
                               .queue = transfer->queue,
                               .after = transfer->after,
                               .offset = transfer->offset + at,
                               .bytes = MIN(step, transfer->bytes - at),
                               .packed_position = transfer->packed_position};
        bp_status status =
            target ? read_piece(device, piece, target + at, error)
                   : write_piece(device, piece, transfer, source ? source + at : NULL, error);
        /* A call that fails may leave nothing queued. */
        if (status != BP_OK && at)
            collect(device, BP_WAIT_FOREVER, &(bp_error){""});
        TRY(status);
        *done = next_event(device, transfer->queue);
    }
    return BP_OK;
}

bp_status relay_set(bp_device *device, const bp_transfer *transfer, const void *source,
                    bp_event *done, bp_error *error) {
    return LOCKED(device, queue_pieces(device, transfer, source, NULL, done, error));
}

bp_status relay_get(bp_device *device, const bp_transfer *transfer, void *target, bp_event *done,
                    bp_error *error) {
    if (transfer->packed)
        return FAIL(error, BP_UNSUPPORTED, "a packed weight can't be read back");
    return LOCKED(device, queue_pieces(device, transfer, NULL, target, done, error));
}

/* Fills an array from an answer that has `count` items of `size`. */
static bp_status ask_for_each(bp_device *device, uint32_t kind, const bp_partition *partition,
                              void *results, size_t count, size_t stride, size_t size,
                              bp_error *error) {
    reader answer;
    put_partition(begin(device, kind), partition);
    TRY(ask(device->owner, &answer, error));
    const char *items = take(&answer, count * size);
    for (size_t i = 0; items && i < count; i++)
        memcpy((char *)results + i * stride, items + i * size, MIN(stride, size));
    return check_answer(device->owner, &answer, error);
}

bp_status relay_supports(bp_device *device, const bp_partition *partition, bp_verdict *verdicts,
                         uint32_t stride, bp_error *error) {
    return LOCKED(device, ask_for_each(device, ASK_SUPPORTS, partition, verdicts,
                                       partition->node_count, stride, sizeof *verdicts, error));
}

static void relay_choose(bp_device *device, const bp_partition *graph, bp_packing *packings) {
    LOCKED(device, ask_for_each(device, ASK_CHOOSE, graph, packings, graph->tensor_count,
                                sizeof *packings, sizeof *packings, &(bp_error){""}));
}

static bp_status ask_to_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                                bp_needs *needs, bp_plan *plan, bp_error *error) {
    reader answer;
    bp_needs known = {0};
    memcpy(&known, needs, MIN(needs->size, sizeof known));
    frame *out = begin(device, ASK_PREPARE);
    PUT(out, flags);
    PUT(out, known);
    put_partition(out, partition);
    TRY(ask(device->owner, &answer, error));
    TAKE(&answer, known);
    TAKE(&answer, plan->handle);
    answer.failed |= known.scratch_count > BP_MAX_SCRATCH_BUFFERS;
    TRY(check_answer(device->owner, &answer, error));
    known.size = needs->size;
    memcpy(needs, &known, MIN(needs->size, sizeof known));
    plan->slot_count = partition->binding_count;
    plan->count = plan->slot_count + known.scratch_count;
    return BP_OK;
}

bp_status relay_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                        bp_needs *needs, bp_plan **result, bp_error *error) {
    bp_plan *plan = NEW_ARRAY(bp_plan, 1);
    wire_binding *bindings =
        NEW_ARRAY(wire_binding, (size_t)partition->binding_count + BP_MAX_SCRATCH_BUFFERS);
    bp_status status =
        plan && bindings
            ? LOCKED(device, ask_to_prepare(device, partition, flags, needs, plan, error))
            : NO_MEMORY(error);
    if (status == BP_OK && !(flags & BP_PREPARE_SIZES_ONLY)) {
        plan->bindings = bindings;
        *result = plan;
        return BP_OK;
    }
    free(bindings);
    free(plan);
    return status;
}

static bp_status queue_plan(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                            bp_event *done, bp_error *error) {
    bool has_changed = false;
    for (uint32_t i = 0; i < plan->count; i++) {
        const bp_binding *given =
            i < plan->slot_count ? bp_binding_at(dispatch, dispatch->bindings, i)
                                 : bp_binding_at(dispatch, dispatch->scratch, i - plan->slot_count);
        wire_binding binding = {given->buffer ? given->buffer->handle : 0, 0, given->offset};
        has_changed |= memcmp(&binding, &plan->bindings[i], sizeof binding) != 0;
        plan->bindings[i] = binding;
    }
    frame *out = &device->owner->out;
    if (has_changed) {
        PUT(begin(device, DO_BIND), plan->handle);
        put(out, plan->bindings, plan->count * sizeof *plan->bindings);
        bp_status status = hold_record(device->owner, error);
        if (status != BP_OK)
            memset(plan->bindings, 0, plan->count * sizeof *plan->bindings);
        TRY(status);
    }
    PUT(begin(device, DO_COMPUTE), plan->handle);
    PUT(out, dispatch->after);
    TRY(send_records(device->owner, error));
    *done = next_event(device, BP_QUEUE_COMPUTE);
    return BP_OK;
}

bp_status relay_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                        bp_event *done, bp_error *error) {
    return LOCKED(device, queue_plan(device, plan, dispatch, done, error));
}

void relay_release(bp_device *device, bp_plan *plan) {
    LOCKED(device, tell(device, DO_RELEASE, plan->handle));
    free(plan->bindings);
    free(plan);
}

static bp_status await_event(bp_device *device, bp_event event, uint64_t timeout_ns,
                             bp_error *error) {
    while (device->owner->end || event.count > device->complete[event.queue])
        TRY(collect(device, timeout_ns, error));
    bp_status failure = device->failure;
    if (failure == BP_OK ||
        (failure != BP_DEVICE_LOST && event.count <= device->sound[event.queue]))
        return BP_OK;
    *error = device->failure_message;
    device->failure = failure == BP_DEVICE_LOST ? failure : BP_OK;
    return failure;
}

bp_status relay_wait(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error) {
    return event.count ? LOCKED(device, await_event(device, event, timeout_ns, error)) : BP_OK;
}

static bp_status relay_limits(bp_device *device, uint64_t *memory_rate, uint64_t *compute_rate,
                              bp_error *error) {
    uint64_t rates[2];
    TRY(LOCKED(device, ask_about(device, ASK_LIMITS, 0, rates, sizeof rates, error)));
    *memory_rate = rates[0];
    *compute_rate = rates[1];
    return BP_OK;
}

const void *relay_extension(bp_device *device, const char *name) {
    static const bp_packing_extension packing = {relay_choose};
    static const bp_limits_extension limits = {relay_limits};
    const named_extension all[] = {
        {BP_PACKING_EXTENSION, device->extensions & HAS_PACKING ? &packing : NULL},
        {BP_LIMITS_EXTENSION, device->extensions & HAS_LIMITS ? &limits : NULL}};
    return find_extension(all, COUNT_OF(all), name);
}
