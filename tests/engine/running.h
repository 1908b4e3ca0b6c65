/* What the tests of a whole engine share. */
#ifndef TESTS_RUNNING_H
#define TESTS_RUNNING_H

#include <backplane/engine.h>

#include "tests/support/harness.h"

enum { VOCABULARY = 400, LENGTH = 256, MOST_REPLY = 48 };

typedef struct {
    bp_host *host;
    bp_model *model;
    bp_engine *engine;
} running_engine;

/* `name` is one of the tiny models. The engine computes in f32, and its length is LENGTH unless
 * the options say otherwise. */
running_engine start_engine(const char *name, const char *const *settings,
                            bp_engine_options options);
void stop_engine(running_engine run);
bp_engine_status status_of(bp_engine *engine);

/* A prompt, and the reply that it must get. */
typedef struct {
    int32_t ids[LENGTH];
    uint32_t count, reply_count;
    bp_sampler_options sampling;
    int32_t reply[MOST_REPLY];
} known_text;

void draw_tokens(uint64_t *random, int32_t *ids, uint32_t count);
/* Draws texts that often start alike, and finds their replies. */
void draw_texts(const char *name, uint64_t seed, known_text *texts, uint32_t count);
/* Has a fresh context on the CPU reply to each prompt alone. */
void find_replies(const char *name, known_text *texts, uint32_t count);

bp_request *make_request(bp_engine *engine, const known_text *text);
bp_request *start_request(bp_engine *engine, const known_text *text);
/* Reads events until `tokens` have come or the reply has ended, and gives the last one. Null if a
 * token wasn't the known one. */
const bp_request_event *follow_reply(bp_request *request, const known_text *text, uint32_t tokens);
/* Checks all of the reply, destroys the request, and gives its cached tokens. */
uint32_t finish_request(bp_request *request, const known_text *text);

#endif
