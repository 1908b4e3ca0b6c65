/* Says which tokens a reply may go on with.
 *
 * A user's constraint or a required tool binds the whole reply by one grammar. Otherwise the model
 * is free, and only a call that has begun is bound, until it ends. A reply that may not call tools
 * is kept from the tokens that would begin a call. */
#ifndef REPLIES_BINDING_H
#define REPLIES_BINDING_H

#include "host/engine/constraints/constraints.h"
#include "host/engine/replies/parsing/parsing.h"

#define BITS_PER_WORD 32 /* of a mask */

/* Starts zeroed. */
typedef struct {
    matcher *place;
    bool is_whole;  /* it binds all of the reply, and not only calls */
    bool is_active; /* it binds the next token */

    uint32_t vocabulary_size;
    uint32_t *harmless; /* a bit for each token that begins no call by itself; null without a ban */
    uint32_t *allowed;
    reply_buffer trial;
} reply_binding;

/* binding.c */

typedef struct {
    constraint_store *store;
    uint32_t vocabulary_size;
    const bp_request_options *options;
    const json_t *tools;       /* the conversation's, as given */
    const offered_tool *named; /* the one that must be called, or null */
    text_span opening;         /* the start of the reply's text that the prompt holds */
    bool drops_space;          /* one space before the reply is no part of it */
} binding_request;

/* `parser` has been primed, or is null for a prompt that is no conversation. Free the binding even
 * after a failure. */
bp_status start_binding(reply_binding *binding, const binding_request *request,
                        reply_parser *parser, bp_error *error);
void free_binding(reply_binding *binding);

/* As find_allowed_tokens. */
bp_status find_bound_tokens(reply_binding *binding, const reply_parser *parser,
                            const uint32_t **allowed, bp_error *error);
/* Call this before the parser gets the token, and follow_parser afterwards. */
bp_status follow_token(reply_binding *binding, reply_parser *parser, int32_t id, bp_error *error);
/* Binds a call that has begun, and lets go of one that has ended. A grammar takes over from the
 * parser's text, so it must wait while the reply `is_within_character`. */
bp_status follow_parser(reply_binding *binding, reply_parser *parser, bool is_within_character,
                        bp_error *error);

/* reasoning_limit.c */

/* Starts zeroed. It counts the reasoning's tokens even where they have no limit. */
typedef struct {
    uint32_t tokens, most_tokens;
    int32_t *closing; /* the tokens of the marker that ends reasoning */
    size_t count, written;
    uint32_t *mask;
} reasoning_limit;

/* 0 tokens are no limit. Free it even after a failure. */
bp_status start_reasoning_limit(reasoning_limit *limit, const reply_parser *parser,
                                uint32_t most_tokens, uint32_t vocabulary_size, bp_error *error);
void free_reasoning_limit(reasoning_limit *limit);
void count_reasoning_token(reasoning_limit *limit, int32_t id, bool is_still_reasoning);
/* Within reasoning: a mask of the one token that must come next, or null if there is room left. */
const uint32_t *find_closing_token(reasoning_limit *limit);

#endif
