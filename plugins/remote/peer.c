/* Exchanges frames with one serving process, and notices when it is gone. */
#include "client.h"

/* Records wait for a computation or a question, up to this many bytes. */
#define MOST_HELD_BYTES (256 * KIB)
#define ECHO_BYTES (256 * KIB)

static bp_status ended(const peer *other, bp_error *error) {
    return other->end ? FAIL(error, other->end, "%s", other->end_message.message) : BP_OK;
}

static bp_status end_line(peer *other, bp_error *error) {
    other->end = other->line->abandon(other->line, error);
    other->end_message = *error;
    other->waiting = NULL;
    return other->end;
}

bp_status check_answer(peer *other, const reader *answer, bp_error *error) {
    if (!answer->failed)
        return BP_OK;
    bp_fail(error, BP_FAILED, "it sent a malformed answer");
    return end_line(other, error);
}

/* `outcome` is the answer's own status. */
static bp_status receive_answer(peer *other, uint64_t timeout_ns, reader *answer,
                                bp_status *outcome, bp_error *error) {
    uint64_t patience = other->line->patience_ns,
             left = patience - MIN(patience, now_ns() - other->asked_at);
    bp_status status = other->line->receive(other->line, &other->in, MIN(timeout_ns, left), error);
    if (status == BP_PENDING && timeout_ns < left)
        return status;
    if (status == BP_PENDING)
        bp_fail(error, status, "it didn't answer within the timeout of %ju s",
                (uintmax_t)(patience / 1000000000));
    if (status != BP_OK)
        return end_line(other, error);
    other->bytes_received += other->in.size;
    other->round_trips++;
    wire_header header;
    reader whole = {other->in.data, other->in.size, false};
    whole.failed = !take_record(&whole, &header, answer) || header.kind != ANSWER ||
                   header.subject == BP_PENDING;
    TRY(check_answer(other, &whole, error));
    *outcome = (bp_status)header.subject;
    if (*outcome != BP_OK)
        bp_fail(error, *outcome, "%.*s", (int)MIN(answer->left, sizeof *error), answer->at);
    return BP_OK;
}

static bp_status finish_wait(peer *other, uint64_t timeout_ns, bp_error *error) {
    bp_device *device = other->waiting;
    reader answer = {0};
    bp_status outcome = BP_FAILED;
    if (!device)
        return BP_OK;
    TRY(receive_answer(other, timeout_ns, &answer, &outcome, error));
    other->waiting = NULL;
    for (size_t i = 0; outcome == BP_OK && i < device->read_count; i++)
        take_into(&answer, device->reads[i].target, device->reads[i].bytes);
    device->read_count = device->uncollected_bytes = 0;
    memcpy(device->complete, device->covered, sizeof device->complete);
    if (outcome != BP_OK && (device->failure == BP_OK || outcome == BP_DEVICE_LOST)) {
        device->failure = outcome;
        device->failure_message = *error;
    }
    if (device->failure == BP_OK)
        memcpy(device->sound, device->covered, sizeof device->sound);
    return check_answer(other, &answer, error);
}

static bp_status accept_record(peer *other, bp_error *error) {
    bp_status status = other->out.failed ? NO_MEMORY(error) : ended(other, error);
    /* The peer reads nothing until its answer has been taken. */
    if (status == BP_OK)
        status = finish_wait(other, BP_WAIT_FOREVER, error);
    if (status != BP_OK)
        other->out.size = other->out.record;
    other->out.failed = false;
    return status;
}

bp_status send_records(peer *other, bp_error *error) {
    TRY(accept_record(other, error));
    bp_status status = other->line->send(other->line, &other->out, error);
    other->bytes_sent += other->out.size;
    other->out.size = 0;
    other->asked_at = now_ns();
    return status == BP_OK ? BP_OK : end_line(other, error);
}

bp_status hold_record(peer *other, bp_error *error) {
    return (other->out.size > MOST_HELD_BYTES ? send_records : accept_record)(other, error);
}

bp_status ask(peer *other, reader *answer, bp_error *error) {
    bp_status outcome = BP_FAILED;
    TRY(send_records(other, error));
    TRY(receive_answer(other, BP_WAIT_FOREVER, answer, &outcome, error));
    return outcome;
}

bp_status collect(bp_device *device, uint64_t timeout_ns, bp_error *error) {
    peer *other = device->owner;
    TRY(ended(other, error));
    if (other->waiting != device) {
        TRY(finish_wait(other, timeout_ns, error));
        begin_record(&other->out, ASK_WAIT, device->index);
        TRY(send_records(other, error));
        memcpy(device->covered, device->issued, sizeof device->covered);
        other->waiting = device;
    }
    return finish_wait(other, timeout_ns, error);
}

static bp_status time_echo(peer *other, size_t bytes, int attempts, uint64_t *least_ns,
                           bp_error *error) {
    *least_ns = UINT64_MAX;
    while (attempts--) {
        reader answer = {0};
        begin_record(&other->out, ASK_ECHO, 0);
        put(&other->out, NULL, bytes);
        uint64_t start = now_ns();
        TRY(ask(other, &answer, error));
        uint64_t taken = now_ns() - start + 1;
        *least_ns = MIN(*least_ns, taken);
    }
    return BP_OK;
}

static bp_status learn_devices(peer *other, bp_error *error) {
    reader answer = {0};
    uint32_t version = PROTOCOL_VERSION;
    begin_record(&other->out, ASK_HELLO, 0);
    PUT(&other->out, version);
    TRY(ask(other, &answer, error));
    TAKE(&answer, other->hello);
    other->hello.machine[sizeof other->hello.machine - 1] = 0;
    answer.failed |= other->hello.device_count > MOST_SERVED_DEVICES;
    TRY(check_answer(other, &answer, error));
    other->infos = NEW_ARRAY(bp_device_info, other->hello.device_count);
    if (!other->infos)
        return NO_MEMORY(error);
    take_into(&answer, other->infos, other->hello.device_count * sizeof *other->infos);
    return check_answer(other, &answer, error);
}

bp_status meet_peer(peer *other, channel *line, const char *place, const char *machine,
                    bp_error *error) {
    *other = (peer){.line = line, .lock = PTHREAD_MUTEX_INITIALIZER};
    format_into(other->name, sizeof other->name, "%s", place ? place : "its worker");
    uint64_t latency, bulk;
    TRY(learn_devices(other, error));
    TRY(time_echo(other, 0, 8, &latency, error));
    TRY(time_echo(other, ECHO_BYTES, 2, &bulk, error));
    uint64_t rate = ECHO_BYTES * 1000000000 / (bulk - MIN(latency, bulk / 2));
    for (uint32_t i = 0; i < other->hello.device_count; i++) {
        bp_device_info *info = &other->infos[i], there = *info;
        info->link_rate = there.link_rate ? MIN(there.link_rate, rate) : rate;
        info->link_latency += latency;
        *info->name = 0;
        if (place)
            format_into(info->name, sizeof info->name, "%s/%.47s", place, there.name);
        format_into(info->machine, sizeof info->machine, "%s",
                    strcmp(other->hello.machine, machine) == 0 ? "" : other->hello.machine);
    }
    return BP_OK;
}

void part_from_peer(peer *other, const bp_services *services) {
    bp_error text;
    if (!other->line)
        return;
    begin_record(&other->out, DO_PART, 0);
    send_records(other, &text);
    bp_fail(&text, BP_OK,
            "%s: %ju bytes sent, %ju received, %ju round trips; its cache had %ju bytes of weights",
            other->name, (uintmax_t)other->bytes_sent, (uintmax_t)other->bytes_received,
            (uintmax_t)other->round_trips, (uintmax_t)other->bytes_recalled);
    services->log(services->context, BP_LOG_INFO, text.message);
    free(other->infos);
    free(other->out.data);
    free(other->in.data);
    pthread_mutex_destroy(&other->lock);
}
