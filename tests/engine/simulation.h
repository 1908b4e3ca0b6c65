/* A simple model of the devices, to hold the scheduler and the cache's books against. Each row of a
 * page, and each slot, holds a hash of all that shaped it. A step is run from the very inputs that
 * a graph would get, and every query must find the hashes of its own text. */
#ifndef TESTS_SIMULATION_H
#define TESTS_SIMULATION_H

#include "host/engine/runner/inputs.h"

enum { MOST_PAGES = 64, MOST_SLOTS = 16, LONGEST = 400, MOST_PARTS = 6, MOST_BATCH = 96 };

typedef struct {
    text_cache cache;
    step_inputs inputs;
    uint64_t rows[PAGE_KINDS][MOST_PAGES * PAGE_TOKENS];
    uint64_t slots[MOST_SLOTS];

    /* What was written since the last step that is known to have ended well. */
    bool is_row_unsure[PAGE_KINDS][MOST_PAGES * PAGE_TOKENS];
    bool is_slot_unsure[MOST_SLOTS];
} simulation;

simulation *start_simulation(cache_sizes sizes);
/* Also checks that nothing is held any more. */
void stop_simulation(simulation *world);

/* Runs the step, and ends it in the cache. A failure spoils all that was unsure. */
void simulate_step(simulation *world, step_plan *step, step_outcome outcome);
/* Counts every unit's holders afresh. */
void assert_books_balance(const text_cache *cache);

#endif
