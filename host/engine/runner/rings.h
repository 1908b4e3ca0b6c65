/* The predictor needs the hidden state before each token, which an earlier step may have made. So
 * each request keeps its last few in a ring of the network's kept_states. The rows after all rings
 * serve one step only. A state that no ring has counts as zeros, which only makes guesses worse. */
#ifndef ENGINE_RINGS_H
#define ENGINE_RINGS_H

#include "inputs.h"

/* With more tokens than these, a step has no time to spare for guesses. */
#define MOST_GUESSING_TOKENS 32
/* A text may return to the start of such a step, and then needs the state before it. */
#define RING_ROWS (MOST_GUESSING_TOKENS + 1)

typedef struct state_ring {
    bool is_taken;
    uint32_t first_row;
    uint32_t from, end; /* the positions that it has */
    uint32_t turn;      /* is added to a position to give its place */
} state_ring;

/* One of the `count` must be free. It starts empty. Clear is_taken to give it back. */
state_ring *take_ring(state_ring *rings, uint32_t count);

/* Call it after fill_inputs. It notes in the parts' rings what the graph will write there. */
void fill_state_rows(step_inputs *inputs, const step_plan *step, graph_shape shape,
                     uint32_t ring_count);

#endif
