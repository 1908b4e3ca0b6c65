/* Finds stop strings, which may start in one token and end in another. */
#ifndef REPLIES_STOPS_H
#define REPLIES_STOPS_H

#include "replies.h"

#define MOST_STOPS 256
#define LONGEST_STOP (64 * KIB)

typedef struct {
    char *text;
    size_t length;
    int32_t id; /* of the one token that spells it, or -1 */
} stop_string;

/* Starts zeroed. */
typedef struct {
    stop_string *stops;
    size_t count;
    char *held; /* text that may yet become a stop */
    size_t held_length, held_capacity;
    const char *met; /* null until a stop is met */
} stop_finder;

/* Free the finder even after a failure. */
bp_status start_stop_finder(stop_finder *finder, const bp_tokenizer *tokenizer,
                            const bp_request_options *options, bp_error *error);
void free_stop_finder(stop_finder *finder);

/* Gives the sink all of the text that is sure to come before every stop. */
bp_status pass_text(stop_finder *finder, const char *text, size_t length, reply_sink sink,
                    bp_error *error);
/* Gives it what was held back for a stop that never came. */
bp_status release_held_text(stop_finder *finder, reply_sink sink, bp_error *error);
/* For a control token, which has no text to search: meets the stop that spells it, if any. */
void pass_silent_token(stop_finder *finder, int32_t id);

#endif
