/* run --trace: a timeline in the Trace Event format, which Perfetto opens. A device is a process,
 * and its queues are threads. */
#include "trace.h"

static void put_event(trace_file *trace, json_t *event) {
    (void)fputs(trace->has_events ? ",\n" : "{\"traceEvents\": [\n", trace->stream);
    json_dumpf(event, trace->stream, JSON_REAL_PRECISION(13));
    json_decref(event);
    trace->has_events = true;
}

static void on_span(void *user, const bp_span *span) {
    trace_file *trace = user;
    uint32_t device = 0;
    while (strcmp(bp_session_usage(trace->session, device)->device, span->device) != 0)
        device++;
    put_event(trace, json_pack("{ss ss si si sf sf s{si si sI}}", "ph", "X", "name", span->action,
                               "pid", (int)device + 1, "tid", (int)span->queue, "ts",
                               (double)(span->start_ns - trace->start_ns) / 1e3, "dur",
                               (double)(span->end_ns - span->start_ns) / 1e3, "args", "first_node",
                               (int)span->first_node, "nodes", (int)span->node_count, "bytes",
                               (json_int_t)span->bytes));
}

static void put_name(trace_file *trace, const char *kind, uint32_t device, int queue,
                     const char *name) {
    put_event(trace, json_pack("{ss ss si si s{ss}}", "ph", "M", "name", kind, "pid",
                               (int)device + 1, "tid", queue, "args", "name", name));
}

bp_status start_trace(trace_file *trace, bp_session *session, FILE *stream, bp_error *error) {
    *trace = (trace_file){.stream = stream, .session = session, .start_ns = now_ns()};
    const bp_usage *usage;
    for (uint32_t i = 0; (usage = bp_session_usage(trace->session, i)); i++) {
        put_name(trace, "process_name", i, 0, usage->device);
        put_name(trace, "thread_name", i, BP_QUEUE_COMPUTE, "compute queue");
        put_name(trace, "thread_name", i, BP_QUEUE_TRANSFER, "transfer queue");
    }
    return bp_session_observe(
        trace->session, &(bp_observer){.size = sizeof(bp_observer), .span = on_span, .user = trace},
        error);
}

void end_trace(trace_file *trace) {
    if (!trace->stream)
        return;

    bp_session_observe(trace->session, NULL, NULL);
    (void)fputs("\n]}\n", trace->stream);
}
