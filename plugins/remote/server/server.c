/* Takes frames apart, and hands each record to its device. A bad request fails only itself. What
 * can't be told apart or answered ends the conversation. */
#include "server.h"

#include "memory.h"
#include "plans.h"

typedef struct {
    served_device *devices;
    wire_hello hello;
    bool has_met, has_parted;
    frame in, answer;
} server;

/* Devices ------------------------------------------------------------------------------------ */

static bp_status serve_open(request asked, bp_error *error) {
    served_device *device = asked.device;
    if (device->table)
        return FAIL(error, BP_INVALID, "the device is open already");

    const bp_offer *offer = device->offer;
    const bp_plugin *table;
    TRY(offer->acquire(offer->context, device->index, &table, &device->handle, error));
    device->table = table;

    uint32_t extensions = 0;
    if (extension_of(device, BP_PACKING_EXTENSION))
        extensions |= HAS_PACKING;
    if (extension_of(device, BP_LIMITS_EXTENSION))
        extensions |= HAS_LIMITS;
    PUT(asked.answer, extensions);
    return BP_OK;
}

static void close_device(served_device *device) {
    if (!device->table)
        return;

    await_all_work(device);
    free_served_plans(device);
    free_served_memory(device);
    device->offer->release(device->offer->context, device->index);

    *device = (served_device){.offer = device->offer,
                              .index = device->index,
                              .info = device->info,
                              .cache = device->cache};
}

static bp_status serve_close(request asked, bp_error *error) {
    (void)error;
    close_device(asked.device);
    return BP_OK;
}

static bp_status serve_limits(request asked, bp_error *error) {
    const bp_limits_extension *limits = extension_of(asked.device, BP_LIMITS_EXTENSION);
    if (!limits)
        return FAIL(error, BP_INVALID, "the device can't measure its limits");

    uint64_t rates[2];
    TRY(limits->measure(asked.device->handle, &rates[0], &rates[1], error));
    PUT(asked.answer, rates);
    return BP_OK;
}

static request_handler *const handlers[] = {
    [ASK_OPEN] = serve_open,     [ASK_ALLOC] = serve_alloc,     [ASK_SUPPORTS] = serve_supports,
    [ASK_CHOOSE] = serve_choose, [ASK_PREPARE] = serve_prepare, [ASK_RECALL] = serve_recall,
    [ASK_WAIT] = serve_wait,     [ASK_LIMITS] = serve_limits,   [DO_SET] = serve_set,
    [DO_GET] = serve_get,        [DO_BIND] = serve_bind,        [DO_COMPUTE] = serve_compute,
    [DO_FREE] = serve_free,      [DO_RELEASE] = serve_release,  [DO_CLOSE] = serve_close};

/* Records ------------------------------------------------------------------------------------ */

static bp_status greet(server *self, reader *body, bp_error *error) {
    uint32_t version;
    TAKE(body, version);
    if (version != PROTOCOL_VERSION)
        return FAIL(error, BP_UNSUPPORTED,
                    "it speaks version %d of the protocol, not %u; install one release everywhere",
                    PROTOCOL_VERSION, version);

    self->has_met = true;
    PUT(&self->answer, self->hello);
    for (uint32_t i = 0; i < self->hello.device_count; i++)
        PUT(&self->answer, self->devices[i].info);
    return BP_OK;
}

static bp_status check_header(const server *self, wire_header header, bp_error *error) {
    if (header.kind == ASK_HELLO || header.kind == ASK_ECHO || header.kind == DO_PART)
        return BP_OK;

    if (!self->has_met || header.kind >= COUNT_OF(handlers) || !handlers[header.kind])
        return FAIL(error, BP_INVALID, "a record of kind %u is out of place", header.kind);
    if (header.subject >= self->hello.device_count ||
        (!self->devices[header.subject].table && header.kind != ASK_OPEN))
        return FAIL(error, BP_INVALID, "a record names device %u, which isn't open",
                    header.subject);
    return BP_OK;
}

/* Returns the request's own outcome. */
static bp_status carry_out(server *self, wire_header header, reader *body, bp_error *cause) {
    switch (header.kind) {
    case ASK_HELLO: return greet(self, body, cause);
    case ASK_ECHO: return BP_OK;
    case DO_PART: self->has_parted = true; return BP_OK;
    default: break;
    }

    served_device *device = &self->devices[header.subject];
    bp_status outcome = handlers[header.kind]((request){device, body, &self->answer}, cause);
    if (!is_question(header.kind))
        note_failure(device, outcome, cause);
    return outcome;
}

/* Replaces whatever the answer held. */
static void answer_with_failure(frame *answer, bp_status status, const bp_error *cause) {
    *answer = (frame){.data = answer->data, .capacity = answer->capacity};

    /* The peer would take BP_PENDING for a timeout of its own. */
    begin_record(answer, ANSWER, (uint32_t)(status == BP_PENDING ? BP_FAILED : status));
    put(answer, cause->message, strnlen(cause->message, sizeof cause->message));
}

static bp_status serve_record(server *self, wire_header header, reader *body, bp_error *error) {
    TRY(check_header(self, header, error));
    if (is_question(header.kind))
        begin_record(&self->answer, ANSWER, BP_OK);

    bp_error cause = {"its plugin gave no reason"};
    bp_status outcome = carry_out(self, header, body, &cause);
    if (body->failed)
        return FAIL(error, BP_INVALID, "a record of kind %u is too short", header.kind);

    if (self->answer.failed)
        outcome = NO_MEMORY(&cause);
    if (is_question(header.kind) && outcome != BP_OK)
        answer_with_failure(&self->answer, outcome, &cause);

    if (self->answer.failed)
        return NO_MEMORY(error);
    return BP_OK;
}

static bp_status serve_frame(server *self, bp_error *error) {
    reader rest = {.at = self->in.data, .left = self->in.size};
    self->answer.size = 0;

    while (rest.left && !self->has_parted) {
        if (self->answer.size)
            return FAIL(error, BP_INVALID, "a record follows a question");

        wire_header header;
        reader body;
        if (!take_record(&rest, &header, &body))
            return FAIL(error, BP_INVALID, "a record is longer than its frame");
        TRY(serve_record(self, header, &body, error));
    }
    return BP_OK;
}

static bp_status converse(server *self, channel *line, bp_error *error) {
    while (!self->has_parted) {
        TRY(line->receive(line, &self->in, BP_WAIT_FOREVER, error));
        TRY(serve_frame(self, error));
        if (self->answer.size)
            TRY(line->send(line, &self->answer, error));
    }
    return BP_OK;
}

bp_status serve_peer(channel *line, const bp_offer *offer, const char *machine, weight_cache *cache,
                     bp_error *error) {
    uint32_t count = MIN(offer->device_count, MOST_SERVED_DEVICES);
    server self = {.devices = NEW_ARRAY(served_device, count),
                   .hello = {.device_count = count, .caches_weights = cache->folder != NULL}};
    if (!self.devices)
        return NO_MEMORY(error);

    format_into(self.hello.machine, sizeof self.hello.machine, "%s", machine);
    for (uint32_t i = 0; i < count; i++) {
        self.devices[i] = (served_device){
            .offer = offer, .index = i, .info = {.size = sizeof(bp_device_info)}, .cache = cache};
        offer->describe(offer->context, i, &self.devices[i].info);
    }

    bp_status status = converse(&self, line, error);

    for (uint32_t i = 0; i < count; i++)
        close_device(&self.devices[i]);
    free(self.devices);
    free(self.in.data);
    free(self.answer.data);
    return status;
}
