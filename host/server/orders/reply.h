/* A reply gathers the engine's events for an order. An API writes it out whole, or is told of each
 * change and streams it. Both ways read the same reply, so they can't differ. */
#ifndef SERVER_REPLY_H
#define SERVER_REPLY_H

#include "orders.h"

#define ID_LENGTH 24

typedef enum { PART_REASONING, PART_TEXT, PART_CALL } part_kind;

/* A stretch of one kind. Only a choice's last part is still growing. */
typedef struct {
    part_kind kind;
    buffer text; /* of a call, its arguments */
    size_t first_token, end_token;

    /* For a call. */
    char *name;
    char id[ID_LENGTH + 1];
    uint32_t call; /* its place among the choice's calls */
} reply_part;

/* What one of the engine's requests gives. */
typedef struct {
    uint32_t index;
    reply_part *parts;
    size_t part_count, part_capacity;

    /* With log-probabilities: each token but the end token, followed by its alternatives. */
    bp_token_chance *chances;
    size_t token_count, chance_capacity;
    size_t told_tokens;     /* that the API has been told of; those after are new */
    size_t told_characters; /* for the API to count in */

    bp_request_event counts; /* of the latest event, without its pointers */
    uint32_t reason;         /* a BP_END_*, or 0 until it ends */
    char *stop;              /* the stop string that ended it */
} reply_choice;

typedef struct api api;

typedef struct {
    const api *speaks;
    const order *asked;
    const char *model;
    const bp_tokenizer *tokenizer;
    char id[ID_LENGTH + 1];
    int64_t created;            /* seconds since 1970 */
    uint64_t start_ns, load_ns; /* when the request came, and how long it waited for its model */

    reply_choice *choices;
    uint32_t choice_count, ended_count;

    buffer *out; /* where a stream goes; null for a whole reply */
    bool has_begun;
    uint32_t sent_count; /* for an API that numbers its events */
} reply;

/* How a family of APIs words its errors. */
typedef struct {
    json_t *(*write)(bp_status status, const char *message);
    /* Gives SERVER_TOO_LONG, in the words that its clients look for. */
    bp_status (*refuse_length)(size_t tokens, uint32_t most, bp_error *error);
} error_style;

struct api {
    const error_style *errors;
    bp_status (*read)(order *asked, bp_error *error);
    json_t *(*write_whole)(const reply *answer);
    void (*keep)(const reply *answer); /* optional; called once it is complete */

    /* A stream. These write to `out`, in this order, and the middle ones are optional. */
    const char *stream_type;
    void (*begin)(reply *answer);
    void (*progress)(reply *answer, reply_choice *choice);
    void (*open_part)(reply *answer, reply_choice *choice, const reply_part *part);
    void (*grow_part)(reply *answer, reply_choice *choice, const reply_part *part, json_t *text);
    void (*close_part)(reply *answer, reply_choice *choice, const reply_part *part);
    void (*end_choice)(reply *answer, reply_choice *choice);
    void (*finish)(reply *answer);
    /* At any time: the first ends the stream, and the second keeps an idle one from timing out. */
    void (*fail)(reply *answer, bp_status status, const char *message);
    void (*keep_alive)(reply *answer);
};

/* Building: reply.c */

/* Set `model` and `tokenizer` before the first event. Free it even after a failure. */
bp_status start_reply(reply *answer, const api *speaks, const order *asked, bp_error *error);
void free_reply(reply *answer);

/* It fails if the event says that the request did. */
bp_status take_event(reply *answer, uint32_t choice, const bp_request_event *event,
                     bp_error *error);
/* Once every choice has ended. */
void finish_reply(reply *answer);
void fail_stream(reply *answer, bp_status status, const char *message);
void keep_stream_alive(reply *answer);

/* Reading: usage.c */

typedef struct {
    uint32_t prompt, cached; /* each prompt counts once, however many choices it has */
    uint32_t generated, reasoning;
    uint64_t waiting_ns, reading_ns, generating_ns; /* of the slowest choice */
} reply_usage;

reply_usage usage_of(const reply *answer);
/* Whether a limit on tokens ended it. */
bool was_cut(const reply_choice *choice);
/* All of its parts of one kind. */
json_t *joined_text(const reply_choice *choice, part_kind kind);

static inline bool wants_logprobs(const reply *answer) {
    return answer->asked->options.flags & BP_REQUEST_LOGPROBS;
}

/* A list of {"token", "logprob", "bytes", "top_logprobs"} for a range of tokens. */
json_t *write_logprobs(const reply *answer, const reply_choice *choice, size_t first, size_t end);

/* One server-sent event. `name` may be null. It takes the data over. */
void send_event(reply *answer, const char *name, json_t *data);

#endif
