/* One request's reply. Only this folder's own files include this header. */
#ifndef REPLIES_REPLY_H
#define REPLIES_REPLY_H

#include "language.h"
#include "stops.h"

struct reply {
    language *words;
    bool ignores_end;
    bp_text_stream *stream; /* null without a tokenizer */
    stop_finder stops;
    reply_binding binding;

    /* Only the reply to a conversation has these. */
    request_images *images; /* the caller's, and only while it is created */
    reply_parser *parser;
    json_t *offered; /* the conversation's tools, which `tools` points into */
    tool_list tools;
    reasoning_limit reasoning;
};

#endif
