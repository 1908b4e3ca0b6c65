/* The engine, behind <backplane/engine.h>. Its folders, each of which uses only later ones:
 *
 *   this one       the public calls, and the threads that make them
 *   scheduler/     what goes into each step
 *   runner/        running a step on the devices
 *   cache/         which text holds which pages
 *   drafts/        guesses at a text's next tokens
 *   sampling/      from logits to a token
 *   replies/       from a request to a prompt, and from tokens to text and tool calls
 *   images/        the images of requests, and their encodings
 *   constraints/   which tokens may come next
 *
 * One thread at a time has the engine's turn, and with it the runner, the scheduler and the step.
 * The engine's lock guards the rest. It is held only briefly, and never while a device works. */
#ifndef ENGINE_H
#define ENGINE_H

#include "announcer.h"
#include "host/engine/drafts/drafter.h"
#include "host/engine/replies/replies.h"
#include "host/engine/runner/runner.h"
#include "host/engine/sampling/sampling.h"
#include "host/engine/scheduler/scheduler.h"
#include "support/threads.h"

TAILQ_HEAD(request_list, bp_request);

/* Turns go in order of arrival, or the engine's own thread would never give one up. */
typedef struct {
    uint64_t next_ticket, now_serving;
    pthread_cond_t has_passed;
} turn_order;

/* The engine's own thread, which serves requests. */
typedef struct {
    pthread_t thread;
    bool is_started, must_stop;
    pthread_cond_t has_work;

    struct request_list queue; /* started, but not yet handed to the scheduler */
    uint32_t queued_count;

    uint32_t stepping_count; /* requests in the step in progress that haven't been cancelled */
    bool is_interrupting;    /* it has cancelled the session, as that count fell to 0 */
} request_driver;

/* What others may read without a turn. */
typedef struct {
    bp_engine_status status;
    bp_engine_layout *layout;
    uint32_t layout_load; /* the runner's count of loads when that was made */
} engine_monitor;

struct bp_engine {
    bp_engine_report report;
    language *words;
    image_store *images; /* null for a context */
    announcer herald;

    /* With the turn. */
    model_runner *runner;
    scheduler planner;
    step_plan step;
    sampling_space *space;
    bp_sampler *greedy;
    drafter *small;            /* null without a smaller model */
    draft_order *draft_orders; /* room for one for each sequence */
    bp_engine_status totals;

    /* With the lock. */
    pthread_mutex_t lock;
    turn_order turns;
    request_driver driver;
    engine_monitor monitor;
};

struct bp_sequence {
    bp_engine *engine;
    cached_text text;

    /* During a feed. */
    bool is_fed;
    uint32_t next_result; /* the position of the first token that still needs one */
};

/* engine.c */

bp_status create_engine(runner_setup setup, bp_engine **engine, bp_error *error);
/* As cached_text has it. It fails if the engine lacks the adapter. */
bp_status number_adapter(const bp_engine *engine, const bp_adapter *adapter, uint32_t *number,
                         bp_error *error);
void take_turn(bp_engine *engine);
void end_turn(bp_engine *engine);
/* Runs the engine's step, and counts it. See run_step. */
bp_status run_engine_step(bp_engine *engine, uint32_t wanted, step_results *results,
                          bp_error *error);
/* Picks a token from one row of a step's results. */
bp_status pick_from_row(bp_engine *engine, const step_results *results, uint32_t row,
                        bp_sampler *sampler, pick_options options, picked_token *picked,
                        bp_error *error);

/* guessing.c */

bp_status open_guessing(bp_engine *engine, bp_error *error);
/* With the turn, before plan_step. */
void make_guesses(bp_engine *engine);

/* monitor.c */

/* With the turn, and without the lock. */
void update_monitor(bp_engine *engine);

/* feeding.c */

/* bp_engine_feed, for a caller that has the turn. If `lent` isn't null, it gets the runner's own
 * logits of the last feed, whose rows must all fit in one step and lie in one regime. */
bp_status feed_sequences(bp_engine *engine, const bp_feed *feeds, uint32_t count,
                         const float **lent, bp_error *error);

/* driver.c */

/* With the lock. It does nothing if the thread is running. */
bp_status start_driver(bp_engine *engine, bp_error *error);
/* With neither the lock nor the turn. */
void stop_driver(bp_engine *engine);

#endif
