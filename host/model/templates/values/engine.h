/* The state of parsing or rendering one template. Templates come from strangers, so all work is
 * counted against limits. Memory comes from an arena, which lets a failure jump straight out: no
 * function under run_engine returns a status. */
#ifndef TEMPLATES_ENGINE_H
#define TEMPLATES_ENGINE_H

#include <setjmp.h>

#include "support/util.h"

#define MOST_DEPTH 400
#define MOST_STEPS 50000000
#define MOST_MEMORY (512 * MIB)
#define LONGEST_TEXT (1 << 24) /* characters */
#define LONGEST_RANGE 100000

typedef struct arena_block arena_block;

/* Set `error`, and zero the rest. */
typedef struct {
    bp_error *error;
    bp_status status;
    bool is_past_limit; /* that is why it failed */
    jmp_buf escape;
    arena_block *blocks;
    uint64_t memory, steps;
    uint32_t line, depth;
} template_engine;

/* Runs `work` in the C locale, and returns how it ended. The arena is left for the caller. */
bp_status run_engine(template_engine *engine, void (*work)(template_engine *engine, void *user),
                     void *user);
void free_arena(template_engine *engine);

/* Ends the work with BP_INVALID, and the current line in the message. */
__attribute__((noreturn, format(printf, 2, 3))) void fail(template_engine *engine,
                                                          const char *format, ...);

/* Zeroed. */
void *allocate(template_engine *engine, size_t count, size_t size);
#define NEW(engine, type) ((type *)allocate(engine, 1, sizeof(type)))

void spend(template_engine *engine, uint64_t steps);
/* Whatever recurses calls these two. */
void descend(template_engine *engine);
void ascend(template_engine *engine);

#endif
