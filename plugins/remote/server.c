/* Takes frames apart, and hands each record to its device. */
#include "server.h"

typedef struct {
    const bp_offer *offer;
    served_device *devices;
    wire_hello hello;
    bool has_met, has_parted;
} server;

static bp_status serve_open(served_device *device, reader *body, frame *answer, bp_error *error) {
    (void)body;
    const bp_offer *offer = device->offer;
    const bp_plugin *table;
    REFUSE_UNLESS(!device->table, "the device is open already");
    TRY(offer->acquire(offer->context, device->index, &table, &device->handle, error));
    device->table = table;
    uint32_t flags = (extension_of(device, BP_PACKING_EXTENSION) ? HAS_PACKING : 0) |
                     (extension_of(device, BP_LIMITS_EXTENSION) ? HAS_LIMITS : 0);
    PUT(answer, flags);
    return BP_OK;
}

static void close_device(served_device *device) {
    if (!device->table)
        return;
    drain(device);
    free_served_plans(device);
    free_served_memory(device);
    device->offer->release(device->offer->context, device->index);
    *device = (served_device){.offer = device->offer,
                              .index = device->index,
                              .info = device->info,
                              .cache = device->cache};
}

static bp_status serve_close(served_device *device, reader *body, frame *answer, bp_error *error) {
    (void)body, (void)answer, (void)error;
    close_device(device);
    return BP_OK;
}

static bp_status serve_limits(served_device *device, reader *body, frame *answer, bp_error *error) {
    (void)body;
    const bp_limits_extension *limits = extension_of(device, BP_LIMITS_EXTENSION);
    uint64_t rates[2];
    REFUSE_UNLESS(limits, "the device can't measure its limits");
    TRY(limits->measure(device->handle, &rates[0], &rates[1], error));
    PUT(answer, rates);
    return BP_OK;
}

static bp_status greet(server *self, reader *body, frame *answer, bp_error *error) {
    uint32_t version;
    TAKE(body, version);
    if (version != PROTOCOL_VERSION)
        return FAIL(error, BP_UNSUPPORTED,
                    "it speaks version %d of the protocol, not %u; install one release everywhere",
                    PROTOCOL_VERSION, version);
    self->has_met = true;
    PUT(answer, self->hello);
    for (uint32_t i = 0; i < self->hello.device_count; i++)
        PUT(answer, self->devices[i].info);
    return BP_OK;
}

static record_handler *handler_of(uint32_t kind) {
    static record_handler *const handlers[] = {
        [ASK_OPEN] = serve_open,     [ASK_ALLOC] = serve_alloc,     [ASK_SUPPORTS] = serve_supports,
        [ASK_CHOOSE] = serve_choose, [ASK_PREPARE] = serve_prepare, [ASK_RECALL] = serve_recall,
        [ASK_WAIT] = serve_wait,     [ASK_LIMITS] = serve_limits,   [DO_SET] = serve_set,
        [DO_GET] = serve_get,        [DO_BIND] = serve_bind,        [DO_COMPUTE] = serve_compute,
        [DO_FREE] = serve_free,      [DO_RELEASE] = serve_release,  [DO_CLOSE] = serve_close};
    return kind < COUNT_OF(handlers) ? handlers[kind] : NULL;
}

/* A bad request fails only itself. What can't be told apart or answered ends the conversation. */
static bp_status serve_record(server *self, wire_header header, reader *body, frame *answer,
                              bp_error *error) {
    bp_status status = BP_OK;
    bp_error cause = {"its plugin gave no reason"};
    bool is_question = header.kind < DO_SET;
    if (is_question)
        begin_record(answer, ANSWER, BP_OK);
    if (header.kind == ASK_HELLO) {
        status = greet(self, body, answer, &cause);
    } else if (header.kind == DO_PART) {
        self->has_parted = true;
    } else if (header.kind != ASK_ECHO) {
        REFUSE_UNLESS(self->has_met && handler_of(header.kind),
                      "a record of kind %u is out of place", header.kind);
        REFUSE_UNLESS(header.subject < self->hello.device_count &&
                          (self->devices[header.subject].table || header.kind == ASK_OPEN),
                      "a record names device %u, which isn't open", header.subject);
        served_device *device = &self->devices[header.subject];
        status = handler_of(header.kind)(device, body, answer, &cause);
        if (!is_question)
            note_failure(device, status, &cause);
    }
    REFUSE_UNLESS(!body->failed, "a record of kind %u is too short", header.kind);
    status = answer->failed ? NO_MEMORY(&cause) : status == BP_PENDING ? BP_FAILED : status;
    if (is_question && status != BP_OK) {
        *answer = (frame){.data = answer->data, .capacity = answer->capacity};
        begin_record(answer, ANSWER, (uint32_t)status);
        put(answer, cause.message, strnlen(cause.message, sizeof cause.message));
    }
    return answer->failed ? NO_MEMORY(error) : BP_OK;
}

static bp_status serve_frame(server *self, const frame *in, frame *answer, bp_error *error) {
    reader rest = {in->data, in->size, false}, body;
    answer->size = 0;
    for (wire_header header; rest.left && !self->has_parted;) {
        REFUSE_UNLESS(!answer->size, "a record follows a question");
        REFUSE_UNLESS(take_record(&rest, &header, &body), "a record is longer than its frame");
        TRY(serve_record(self, header, &body, answer, error));
    }
    return BP_OK;
}

bp_status serve_peer(channel *line, const bp_offer *offer, const char *machine, weight_cache *cache,
                     bp_error *error) {
    uint32_t count = MIN(offer->device_count, MOST_SERVED_DEVICES);
    server self = {.offer = offer,
                   .devices = NEW_ARRAY(served_device, count),
                   .hello = {.device_count = count, .caches_weights = cache->folder != NULL}};
    if (!self.devices)
        return NO_MEMORY(error);
    format_into(self.hello.machine, sizeof self.hello.machine, "%s", machine);
    for (uint32_t i = 0; i < count; i++) {
        self.devices[i] = (served_device){
            .offer = offer, .index = i, .info = {.size = sizeof(bp_device_info)}, .cache = cache};
        offer->describe(offer->context, i, &self.devices[i].info);
    }
    frame in = {0}, answer = {0};
    bp_status status = BP_OK;
    while (status == BP_OK && !self.has_parted) {
        status = line->receive(line, &in, BP_WAIT_FOREVER, error);
        if (status == BP_OK)
            status = serve_frame(&self, &in, &answer, error);
        if (status == BP_OK && answer.size)
            status = line->send(line, &answer, error);
    }
    for (uint32_t i = 0; i < count; i++)
        close_device(&self.devices[i]);
    free(self.devices);
    free(in.data);
    free(answer.data);
    return status;
}
