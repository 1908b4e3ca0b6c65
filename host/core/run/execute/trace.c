#include "trace.h"

#include <sched.h>

static bp_status note_ends(work_trace *trace, const session_devices *devices, bp_error *error) {
    /* A queue runs in order, so nothing after unfinished work is worth asking about. */
    device_set busy[2] = {0};

    for (size_t i = trace->first_unfinished; i < trace->count; i++) {
        traced_work *work = &trace->work[i];
        if (work->span.end_ns || set_has(busy[work->span.queue], work->device))
            continue;

        bp_status status = device_wait(devices->all[work->device].shared, work->done, 0, error);
        if (status == BP_PENDING) {
            busy[work->span.queue] |= device_bit(work->device);
            continue;
        }
        TRY(status);
        work->span.end_ns = now_ns();
    }

    while (trace->first_unfinished < trace->count &&
           trace->work[trace->first_unfinished].span.end_ns)
        trace->first_unfinished++;
    return BP_OK;
}

bp_status trace_work(work_trace *trace, const session_devices *devices, const stage *part,
                     traced_work work, bp_error *error) {
    if (!RESERVE(trace->work, trace->capacity, trace->count + 1))
        return NO_MEMORY(error);

    work.device = part->device;
    work.span.device = part->report.device;
    work.span.first_node = part->report.first_node;
    work.span.node_count = part->report.node_count;
    if (!work.done.count)
        work.span.end_ns = now_ns();

    trace->work[trace->count++] = work;
    return note_ends(trace, devices, error);
}

bp_status traced_wait(work_trace *trace, const session_devices *devices, uint32_t device,
                      bp_event event, bp_error *error) {
    for (;;) {
        bp_status status = device_wait(devices->all[device].shared, event, 0, error);
        if (status != BP_OK && status != BP_PENDING)
            return status;

        TRY(note_ends(trace, devices, error));
        if (status == BP_OK)
            return BP_OK;
        sched_yield();
    }
}

/* Work starts once it is queued, its queue is free, and what it waits for has ended. */
static uint64_t start_of(const work_trace *trace, size_t index) {
    const traced_work *work = &trace->work[index];
    uint64_t start_ns = work->span.start_ns;
    bool seeks_previous = true;
    bool seeks_awaited = work->after.count != 0;

    for (size_t i = index; i-- && (seeks_previous || seeks_awaited);) {
        const traced_work *earlier = &trace->work[i];
        bool is_previous = earlier->span.queue == work->span.queue;
        bool is_awaited =
            earlier->done.count == work->after.count && earlier->done.queue == work->after.queue;
        if (earlier->device != work->device || !(is_previous || is_awaited))
            continue;

        start_ns = MAX(start_ns, earlier->span.end_ns);
        seeks_previous &= !is_previous;
        seeks_awaited &= !is_awaited;
    }
    return MIN(start_ns, work->span.end_ns);
}

void report_trace(work_trace *trace, const bp_observer *observer) {
    for (size_t i = 0; i < trace->count; i++) {
        bp_span span = trace->work[i].span;
        span.start_ns = start_of(trace, i);
        if (span.end_ns)
            observer->span(observer->user, &span);
    }

    trace->count = 0;
    trace->first_unfinished = 0;
}
