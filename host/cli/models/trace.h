/* run --trace: a timeline of what each device does. */
#ifndef CLI_TRACE_H
#define CLI_TRACE_H

#include "host/cli/terminal/terminal.h"

typedef struct {
    FILE *stream;
    bp_session *session;
    uint64_t start_ns;
    bool has_events;
} trace_file;

/* The caller owns the stream, and checks it for errors when closing it. */
bp_status start_trace(trace_file *trace, bp_session *session, FILE *stream, bp_error *error);
/* Does nothing to a zeroed trace. */
void end_trace(trace_file *trace);

#endif
