/* Where the parts of a reply go. */
#ifndef PARSING_SINK_H
#define PARSING_SINK_H

#include <backplane/engine.h>

/* Takes each piece of a reply. `kind` is BP_EVENT_TEXT, _REASONING, _CALL or _ARGUMENTS. The
 * text is whole characters, with no zero after them. */
typedef struct {
    bp_status (*take)(void *user, uint32_t kind, uint32_t call, const char *text, size_t length,
                      bp_error *error);
    void *user;
} reply_sink;

#endif
