/* Requests: the engine's upper level, where the caller gives a prompt and reads a reply as events.
 * Programs include <backplane/engine.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_ENGINE_REQUESTS_H
#define BACKPLANE_ENGINE_REQUESTS_H

#include "engines.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct bp_request bp_request;

enum {
    BP_REQUEST_IGNORE_END = 1, /* an end token doesn't end the reply */
    BP_REQUEST_NO_REUSE = 2,   /* read all of the prompt, whatever the cache holds */
    BP_REQUEST_LOGPROBS = 4,   /* token events carry log-probabilities */
    BP_REQUEST_ONE_CALL = 8,   /* the reply ends after its first tool call */
    /* For a conversation: text and reasoning keep their markers and blanks, and calls come as text
     * too, so that those events join into all that the model wrote. Such markers in earlier replies
     * become their tokens again. */
    BP_REQUEST_VERBATIM = 16,
    BP_REQUEST_LOGITS = 32 /* token events carry their whole rows of logits, which are large */
};

/* What `constraint` is written in. docs/constraints.md says what each may hold. */
enum {
    BP_CONSTRAINT_NONE = 0,
    BP_CONSTRAINT_JSON_SCHEMA = 1,
    BP_CONSTRAINT_REGEX = 2,
    BP_CONSTRAINT_GRAMMAR = 3 /* GBNF */
};

/* Whether the reply to a conversation that has "tools" calls them. */
enum {
    BP_TOOLS_AUTO = 0,     /* the model chooses */
    BP_TOOLS_NONE = 1,     /* it sees them, but can't call them */
    BP_TOOLS_REQUIRED = 2, /* it must call one; `tool_name` may say which */
};

#define BP_MOST_ALTERNATIVES 20
#define BP_MOST_IMAGES 100 /* in a conversation */

/* Nothing that this points to is needed after bp_request_create. */
typedef struct bp_request_options {
    uint32_t size;  /* sizeof this struct */
    uint32_t flags; /* BP_REQUEST_* */

    /* The prompt is exactly one of these three. */
    const int32_t *ids;
    size_t count;
    const char *text; /* tokenized with BP_TOKENIZE_BOS and BP_TOKENIZE_SPECIAL */
    /* JSON, as for bp_chat_render. Only its reply is parted into reasoning, text and tool calls. */
    const char *conversation;

    /* Null picks the likeliest token. The prompt counts toward the repeat penalty. */
    const bp_sampler_options *sampling;
    uint32_t most_tokens;  /* in the reply; 0 for as many as the engine's length leaves */
    uint32_t alternatives; /* with BP_REQUEST_LOGPROBS: how many of the likeliest tokens to list */

    /* The reply ends before the first of these texts. Reasoning and tool calls aren't searched. */
    const char *const *stops;
    uint32_t stop_count;

    /* It binds the reply's text, so a model may still reason first, or call a tool instead. */
    uint32_t constraint_kind; /* a BP_CONSTRAINT_* */
    const char *constraint;

    uint32_t tool_choice; /* a BP_TOOLS_* */
    /* The model is made to end its reasoning after this many tokens; 0 for no limit. */
    uint32_t most_reasoning_tokens;
    const char *tool_name;

    /* Optional: called when bp_request_next has something new to give. It runs on any thread, with
     * the request locked, so it must be quick and call nothing of the engine's. */
    void (*wake)(void *user);
    void *user;

    const bp_adapter *adapter; /* one of the engine's, or null for the model as it is */

    /* A message's content may be a list of parts, with images among them. A part either holds its
     * image, as {"type": "image_url", "image_url": {"url": "data:image/png;base64,..."}} does, or
     * is just {"type": "image"} and takes the next of these. No URL is fetched, and no path opened.
     */
    const bp_image *images;
    uint32_t image_count;
    uint32_t reserved; /* 0 */
} bp_request_options;

/* Renders and tokenizes the prompt, decodes its images and compiles the constraint, on the caller's
 * thread. Nothing is computed until bp_engine_start. The caller destroys *request, which is null
 * after a failure.
 *
 * BP_INVALID: an option, the conversation, an image or the constraint is malformed, or the prompt
 * is empty. BP_UNSUPPORTED: the constraint or the choice of tool can't be enforced, an image has
 * another format, or the model takes none. The message says why. */
BP_EXPORT bp_status bp_request_create(bp_engine *engine, const bp_request_options *options,
                                      bp_request **request, bp_error *error);

/* Cancels it, and frees it without waiting. `wake` isn't called afterwards. Null is allowed. */
BP_EXPORT void bp_request_destroy(bp_request *request);

/* Its prompt, which belongs to it. The text is empty if the prompt was given as ids. */
BP_EXPORT const bp_prompt *bp_request_prompt(const bp_request *request);

/* Queues all of these requests at once, or none. They are served in order, so the same list gives
 * the same steps, and with seeds the same replies, in every run.
 *
 * BP_INVALID: a prompt is longer than the engine's length, or a request has
 * already been started or is another engine's. */
BP_EXPORT bp_status bp_engine_start(bp_engine *engine, bp_request *const *requests, uint32_t count,
                                    bp_error *error);

/* Ends it now, unless it has ended. Its work stops within the step in progress. */
BP_EXPORT void bp_request_cancel(bp_request *request);

enum {
    BP_EVENT_PROGRESS = 1,  /* more of the prompt has been read */
    BP_EVENT_TOKEN = 2,     /* a token was picked; the events that it completes follow */
    BP_EVENT_TEXT = 3,      /* more of the reply's text */
    BP_EVENT_REASONING = 4, /* more of the model's reasoning */
    BP_EVENT_CALL = 5,      /* a tool call begins; the text is the tool's name */
    BP_EVENT_ARGUMENTS = 6, /* more of its arguments, a JSON object unless the reply is cut short */
    BP_EVENT_END = 7        /* always the last */
};

enum {
    BP_END_TOKEN = 1,     /* the model ended its reply */
    BP_END_CALLS = 2,     /* likewise, having called tools */
    BP_END_STOP = 3,      /* the text is the stop string that was met */
    BP_END_LIMIT = 4,     /* it reached `most_tokens` */
    BP_END_FULL = 5,      /* it reached the engine's length */
    BP_END_CANCELLED = 6, /* by bp_request_cancel or bp_session_cancel */
    BP_END_FAILED = 7     /* the text is the error's message */
};

/* A log-probability is the model's own, before any penalty, bias, constraint or temperature. */
typedef struct bp_token_chance {
    int32_t id;
    float logprob;
} bp_token_chance;

typedef struct bp_request_event {
    uint32_t kind; /* a BP_EVENT_* */
    uint32_t call; /* for a call and its arguments: its place among the reply's calls, from 0 */
    /* Whole UTF-8 characters, and then a zero. Empty where the kind has no text. */
    const char *text;
    size_t length;

    /* For a token. The end token gets an event too. */
    bp_token_chance token;
    const bp_token_chance *alternatives; /* likeliest first */
    uint32_t alternative_count;
    uint32_t logit_count; /* the size of the vocabulary with BP_REQUEST_LOGITS, and otherwise 0 */
    const float *logits;

    /* For the end. */
    uint32_t reason;  /* a BP_END_* */
    bp_status status; /* BP_OK, unless it failed or was cancelled */

    /* For every kind: the counts so far. */
    uint32_t prompt_tokens;
    uint32_t cached_tokens;    /* of the prompt, that the cache already held */
    uint32_t read_tokens;      /* of the prompt, with the cached ones */
    uint32_t generated_tokens; /* with the end token */
    uint32_t reasoning_tokens; /* of those */
    uint32_t drafted_tokens;   /* guesses that were checked */
    uint32_t accepted_tokens;  /* of those, that were right */
    uint64_t waiting_ns;       /* from the start until its first step */
    uint64_t reading_ns;       /* from then until its first token */
    uint64_t generating_ns;    /* from then until its latest */
} bp_request_event;

/* The next event, or null if none comes within `timeout_ms`; a negative one waits for ever. After
 * the end it gives the end again. Events queue up, so a slow reader holds nobody else up.
 *
 * The event belongs to the request, and lasts until the next call. So only one thread at a time may
 * read a request. */
BP_EXPORT const bp_request_event *bp_request_next(bp_request *request, int32_t timeout_ms);

#ifdef __cplusplus
}
#endif
#endif
