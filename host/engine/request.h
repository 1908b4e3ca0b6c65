/* A request, which its caller and the engine's thread share. */
#ifndef ENGINE_REQUEST_H
#define ENGINE_REQUEST_H

#include "engine.h"
#include "events.h"
#include "host/engine/drafts/lookup.h"

typedef enum { REQUEST_UNSTARTED, REQUEST_QUEUED, REQUEST_SCHEDULED, REQUEST_DONE } request_stage;

struct bp_request {
    job scheduled; /* first, so that a job is its request */
    bp_engine *engine;
    bp_prompt *prompt;
    request_images images;
    uint32_t flags, most_tokens, alternatives, adapter;
    event_queue events;

    /* With the engine's lock. Whoever finds it both abandoned and unscheduled frees it. */
    TAILQ_ENTRY(bp_request) link;
    request_stage stage;
    bool is_abandoned; /* its caller has destroyed it */
    bool is_stepping;  /* it counts in the driver's stepping_count */

    /* Once it is started, only the engine's thread uses these. */
    bp_sampler *sampler;
    reply *answer;
    bp_request_event counts;
    uint64_t started_ns, first_step_ns, first_token_ns;
    text_lookup lookup;
    drafted_text drafted;
    state_ring *ring;
    bool has_model_guesses; /* its guesses in this step are a model's, not lookup's */
};

/* requests.c */

void free_request(bp_request *request);

/* generating.c, for the engine's thread with the turn */

/* Opens its job's text. */
bp_status open_job(bp_request *request, bp_error *error);
/* Call it before each step that has a part for the request. */
void begin_part(bp_request *request, step_part *part);
/* Reports how far the step got, and takes the tokens that its rows give. It may end the events. */
bp_status finish_part(bp_request *request, const step_part *part, const step_results *results,
                      bp_error *error);

/* guessing.c, likewise */

/* Call it for each token that is picked, before the text takes it. It says whether the step guessed
 * that token, and so has a row for the next. */
bool judge_guess(bp_request *request, int32_t id, bool was_guessed);

#endif
