/* run --trace: a timeline in the Trace Event format, which Perfetto opens. A device is a process,
 * and its queues are threads. */
#include "trace.h"

/* Takes the event over. */
static void put_event(trace_file *trace, json_t *event) {
    (void)fputs(trace->has_events ? ",\n" : "{\"traceEvents\": [\n", trace->stream);
    trace->has_events = true;

    /* In ASCII, as the file may be a terminal, and plugins name the devices. */
    json_dumpf(event, trace->stream, JSON_REAL_PRECISION(13) | JSON_ENSURE_ASCII);
    json_decref(event);
}

static int process_of(const trace_file *trace, const char *device) {
    uint32_t d = 0;
    while (strcmp(bp_session_usage(trace->session, d)->device, device) != 0)
        d++;
    return (int)d + 1;
}

static void put_span(void *user, const bp_span *span) {
    trace_file *trace = user;
    double start_us = (double)(span->start_ns - trace->start_ns) / 1e3;
    double duration_us = (double)(span->end_ns - span->start_ns) / 1e3;

    json_t *details = json_pack("{si si sI}", "first_node", (int)span->first_node, "nodes",
                                (int)span->node_count, "bytes", (json_int_t)span->bytes);
    put_event(trace, json_pack("{ss ss si si sf sf so}", "ph", "X", "name", span->action, "pid",
                               process_of(trace, span->device), "tid", (int)span->queue, "ts",
                               start_us, "dur", duration_us, "args", details));
}

static void put_name(trace_file *trace, const char *kind, int process, int thread,
                     const char *name) {
    put_event(trace, json_pack("{ss ss si si s{so}}", "ph", "M", "name", kind, "pid", process,
                               "tid", thread, "args", "name", json_text(name)));
}

bp_status start_trace(trace_file *trace, bp_session *session, FILE *stream, bp_error *error) {
    *trace = (trace_file){.stream = stream, .session = session, .start_ns = now_ns()};

    for (uint32_t d = 0; bp_session_usage(session, d); d++) {
        const char *device = bp_session_usage(session, d)->device;
        int process = process_of(trace, device);
        put_name(trace, "process_name", process, 0, device);
        put_name(trace, "thread_name", process, BP_QUEUE_COMPUTE, "compute queue");
        put_name(trace, "thread_name", process, BP_QUEUE_TRANSFER, "transfer queue");
    }

    bp_observer observer = {.size = sizeof observer, .span = put_span, .user = trace};
    return bp_session_observe(session, &observer, error);
}

void end_trace(trace_file *trace) {
    if (!trace->stream)
        return;

    bp_session_observe(trace->session, NULL, NULL);
    (void)fputs("\n]}\n", trace->stream);
}
