/* Finds stop strings, which may start in one token and end in another. */
#ifndef REPLIES_STOPS_H
#define REPLIES_STOPS_H

#include <jansson.h>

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
    char *held;     /* text that may yet become a stop */
    uint8_t *kinds; /* of event, for each byte of that */
    size_t held_length, held_capacity, kinds_capacity;
    const char *met; /* null until a stop is met */
} stop_finder;

/* Takes the request's stops, and the model's own: a list of strings, or null. Free the finder even
 * after a failure. */
bp_status start_stop_finder(stop_finder *finder, const bp_tokenizer *tokenizer,
                            const bp_request_options *options, const json_t *model_stops,
                            bp_error *error);
void free_stop_finder(stop_finder *finder);

/* Gives the sink all of the text that is sure to come before every stop. */
bp_status pass_text(stop_finder *finder, uint32_t kind, const char *text, size_t length,
                    reply_sink sink, bp_error *error);
/* Gives it what was held back for a stop that never came. */
bp_status release_held_text(stop_finder *finder, reply_sink sink, bp_error *error);
/* The stop that this one token spells, or null. */
const char *find_token_stop(const stop_finder *finder, int32_t id);

#endif
