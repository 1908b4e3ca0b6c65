/* Decides what goes into each step. It knows only tokens and the cache's books, so a test can drive
 * it without a model.
 *
 * Jobs are served in order of age. Each that is generating gets a token at every step, and slices
 * of prompts fill the rest. When pages run out, the youngest is set aside and computed again later.
 * So the oldest always gets on. */
#ifndef ENGINE_SCHEDULER_H
#define ENGINE_SCHEDULER_H

#include "host/engine/cache/step.h"

/* Where a recurrent or windowed state is kept for later prompts, which can't go back to it. */
enum { FIRST_TURN_MARK, LAST_TURN_MARK, PROMPT_END_MARK, DIVERGENCE_MARK, MARK_COUNT };

typedef struct job {
    TAILQ_ENTRY(job) link;

    /* Its owner opens the text, and adds a token whenever a step has given it a row. */
    cached_text text;
    uint32_t marks[MARK_COUNT]; /* lengths of the text; 0 for none */
    bool may_reuse;
    uint32_t guesses; /* that its owner has written after the text, for the next step only */

    bool is_admitted;       /* otherwise it holds no pages */
    bool has_begun;         /* it has been admitted at some time */
    uint32_t cached_tokens; /* that it then didn't have to compute */
} job;

TAILQ_HEAD(job_list, job);

typedef struct {
    uint32_t batch;        /* the most tokens in a step */
    uint32_t busy_batch;   /* the same while some job is generating */
    uint32_t short_length; /* of LongRoPE; see settle_regime */
    /* The tokens of an image's tile see each other, so a part has all that is left of one tile, or
     * none. A step may pass both limits for that. */
    bool keeps_tiles_whole;
} step_limits;

typedef struct {
    text_cache *cache;
    step_limits limits;
    struct job_list jobs; /* the oldest first */
    uint32_t job_count;   /* at most `batch`, and a step's most parts */

    bool is_short_of_room; /* no job need try to come in until one leaves */
    uint32_t last_regime;
    uint64_t set_aside_count;
} scheduler;

void open_scheduler(scheduler *planner, text_cache *cache, step_limits limits);
void add_job(scheduler *planner, job *added);
/* Remembers its text, and closes it. */
void remove_job(scheduler *planner, job *removed);

/* Fills a step, which has a part if there is a job. Each part's owner is its job, and has a row if
 * it reaches the end of the text. It then also has the job's guesses, each with a row, if there is
 * room. */
void plan_step(scheduler *planner, step_plan *step);
/* Call it once that step has ended well. */
void take_snapshots(scheduler *planner, const step_plan *step);

bool is_generating(const job *asked);

#endif
