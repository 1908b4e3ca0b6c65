#include "peer.h"

/* Records wait for a computation or a question, up to this many bytes. */
#define MOST_HELD_BYTES (256 * KIB)
#define ECHO_BYTES (256 * KIB)

static bp_status check_line(const peer *other, bp_error *error) {
    if (other->end != BP_OK)
        return FAIL(error, other->end, "%s", other->end_message.message);
    return BP_OK;
}

/* `error` says why. */
static bp_status end_line(peer *other, bp_error *error) {
    other->end = other->line->abandon(other->line, error);
    other->end_message = *error;
    other->waiting = NULL;
    return other->end;
}

/* Receiving ---------------------------------------------------------------------------------- */

bp_status check_answer(peer *other, const reader *answer, bp_error *error) {
    if (!answer->failed)
        return BP_OK;

    bp_fail(error, BP_FAILED, "it sent a malformed answer");
    return end_line(other, error);
}

/* BP_PENDING if the caller's timeout comes before the end of the line's patience. */
static bp_status receive_frame(peer *other, uint64_t timeout_ns, bp_error *error) {
    channel *line = other->line;
    uint64_t waited_ns = now_ns() - other->asked_at_ns;
    uint64_t patience_left = line->patience_ns - MIN(line->patience_ns, waited_ns);

    bp_status status = line->receive(line, &other->in, MIN(timeout_ns, patience_left), error);
    if (status == BP_PENDING && timeout_ns < patience_left)
        return BP_PENDING;
    if (status == BP_PENDING)
        bp_fail(error, status, "it didn't answer within the timeout of %ju s",
                (uintmax_t)(line->patience_ns / SECOND_NS));
    if (status != BP_OK)
        return end_line(other, error);

    other->bytes_received += other->in.size;
    other->round_trips++;
    return BP_OK;
}

/* *outcome is the answer's own status. If that is a failure, `error` has its message. */
static bp_status receive_answer(peer *other, uint64_t timeout_ns, reader *answer,
                                bp_status *outcome, bp_error *error) {
    TRY(receive_frame(other, timeout_ns, error));

    wire_header header;
    reader whole = {.at = other->in.data, .left = other->in.size};
    take_record(&whole, &header, answer);
    if (header.kind != ANSWER || header.subject == BP_PENDING)
        whole.failed = true;
    TRY(check_answer(other, &whole, error));

    *outcome = (bp_status)header.subject;
    if (*outcome != BP_OK)
        bp_fail(error, *outcome, "%.*s", (int)MIN(answer->left, sizeof *error), answer->at);
    return BP_OK;
}

/* Takes the answer to an ASK_WAIT, if one is due. */
static bp_status finish_wait(peer *other, uint64_t timeout_ns, bp_error *error) {
    bp_device *device = other->waiting;
    if (!device)
        return BP_OK;

    reader answer = {0};
    bp_status outcome = BP_FAILED;
    TRY(receive_answer(other, timeout_ns, &answer, &outcome, error));
    other->waiting = NULL;

    for (size_t i = 0; outcome == BP_OK && i < device->read_count; i++)
        take_into(&answer, device->reads[i].target, device->reads[i].bytes);
    device->read_count = 0;
    device->uncollected_bytes = 0;

    /* The first failure is the one to report, unless a loss follows it. */
    if (outcome != BP_OK && (device->failure == BP_OK || outcome == BP_DEVICE_LOST)) {
        device->failure = outcome;
        device->failure_message = *error;
    }

    device->complete = device->awaited;
    if (device->failure == BP_OK)
        device->succeeded = device->awaited;
    return check_answer(other, &answer, error);
}

/* Sending ------------------------------------------------------------------------------------ */

static bp_status get_ready_to_send(peer *other, bp_error *error) {
    if (other->out.failed)
        return NO_MEMORY(error);
    TRY(check_line(other, error));

    /* The peer reads nothing until its answer has been taken. */
    return finish_wait(other, BP_WAIT_FOREVER, error);
}

/* Keeps the last record, or on a failure drops it. */
static bp_status accept_record(peer *other, bp_error *error) {
    bp_status status = get_ready_to_send(other, error);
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
    other->asked_at_ns = now_ns();

    if (status != BP_OK)
        return end_line(other, error);
    return BP_OK;
}

bp_status hold_record(peer *other, bp_error *error) {
    if (other->out.size > MOST_HELD_BYTES)
        return send_records(other, error);
    return accept_record(other, error);
}

bp_status ask(peer *other, reader *answer, bp_error *error) {
    bp_status outcome = BP_FAILED;
    TRY(send_records(other, error));
    TRY(receive_answer(other, BP_WAIT_FOREVER, answer, &outcome, error));
    return outcome;
}

bp_status collect(bp_device *device, uint64_t timeout_ns, bp_error *error) {
    peer *other = device->owner;
    TRY(check_line(other, error));

    /* An earlier call that timed out may have asked already. */
    if (other->waiting != device) {
        TRY(finish_wait(other, timeout_ns, error));
        begin_record(&other->out, ASK_WAIT, device->index);
        TRY(send_records(other, error));
        device->awaited = device->issued;
        other->waiting = device;
    }
    return finish_wait(other, timeout_ns, error);
}

/* Meeting and parting ------------------------------------------------------------------------ */

static bp_status learn_devices(peer *other, bp_error *error) {
    uint32_t version = PROTOCOL_VERSION;
    begin_record(&other->out, ASK_HELLO, 0);
    PUT(&other->out, version);
    reader answer = {0};
    TRY(ask(other, &answer, error));

    TAKE(&answer, other->hello);
    other->hello.machine[sizeof other->hello.machine - 1] = 0;
    if (other->hello.device_count > MOST_SERVED_DEVICES)
        answer.failed = true;
    TRY(check_answer(other, &answer, error));

    other->infos = NEW_ARRAY(bp_device_info, other->hello.device_count);
    if (!other->infos)
        return NO_MEMORY(error);
    take_into(&answer, other->infos, other->hello.device_count * sizeof *other->infos);
    return check_answer(other, &answer, error);
}

/* *least_ns is never 0. */
static bp_status time_echo(peer *other, size_t bytes, int attempts, uint64_t *least_ns,
                           bp_error *error) {
    *least_ns = UINT64_MAX;
    for (int i = 0; i < attempts; i++) {
        begin_record(&other->out, ASK_ECHO, 0);
        put(&other->out, NULL, bytes);

        reader answer = {0};
        uint64_t start = now_ns();
        TRY(ask(other, &answer, error));
        uint64_t taken = now_ns() - start + 1;
        *least_ns = MIN(*least_ns, taken);
    }
    return BP_OK;
}

/* The line comes before each device's own link. */
static bp_status add_cost_of_line(peer *other, bp_error *error) {
    uint64_t latency_ns, bulk_ns;
    TRY(time_echo(other, 0, 8, &latency_ns, error));
    TRY(time_echo(other, ECHO_BYTES, 2, &bulk_ns, error));
    uint64_t rate = ECHO_BYTES * SECOND_NS / (bulk_ns - MIN(latency_ns, bulk_ns / 2));

    for (uint32_t i = 0; i < other->hello.device_count; i++) {
        bp_device_info *info = &other->infos[i];
        if (!info->link_rate || rate < info->link_rate)
            info->link_rate = rate;
        info->link_latency += latency_ns;
    }
    return BP_OK;
}

static void name_devices(peer *other, const char *place, const char *machine) {
    bool is_here = strcmp(other->hello.machine, machine) == 0;

    for (uint32_t i = 0; i < other->hello.device_count; i++) {
        bp_device_info *info = &other->infos[i];
        char name[sizeof info->name] = "";
        if (place)
            format_into(name, sizeof name, "%s/%.47s", place, info->name);

        memcpy(info->name, name, sizeof name);
        format_into(info->machine, sizeof info->machine, "%s", is_here ? "" : other->hello.machine);
    }
}

bp_status meet_peer(peer *other, channel *line, const char *place, const char *machine,
                    bp_error *error) {
    *other = (peer){.line = line, .lock = PTHREAD_MUTEX_INITIALIZER};
    format_into(other->name, sizeof other->name, "%s", place ? place : "its worker");

    TRY(learn_devices(other, error));
    name_devices(other, place, machine);
    return add_cost_of_line(other, error);
}

void part_from_peer(peer *other, const bp_services *services) {
    if (!other->line)
        return;

    bp_error ignored;
    begin_record(&other->out, DO_PART, 0);
    send_records(other, &ignored);

    char totals[256];
    format_into(
        totals, sizeof totals,
        "%s: %ju bytes sent, %ju received, %ju round trips; its cache had %ju bytes of weights",
        other->name, (uintmax_t)other->bytes_sent, (uintmax_t)other->bytes_received,
        (uintmax_t)other->round_trips, (uintmax_t)other->bytes_recalled);
    services->log(services->context, BP_LOG_INFO, totals);

    free(other->infos);
    free(other->out.data);
    free(other->in.data);
    pthread_mutex_destroy(&other->lock);
}
