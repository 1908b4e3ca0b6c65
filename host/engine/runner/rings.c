#include "rings.h"

state_ring *take_ring(state_ring *rings, uint32_t count) {
    uint32_t index = 0;
    while (index + 1 < count && rings[index].is_taken)
        index++;

    rings[index] = (state_ring){.is_taken = true, .first_row = index * RING_ROWS};
    return &rings[index];
}

/* -1 if the ring lacks the position. Null is allowed. */
static int32_t find_state(const state_ring *ring, int64_t position) {
    if (!ring || position < ring->from || position >= ring->end)
        return -1;
    return (int32_t)(ring->first_row + (position + ring->turn) % RING_ROWS);
}

static void note_states(state_ring *ring, uint32_t start, uint32_t count) {
    if (!ring)
        return;

    if (start < ring->from || start > ring->end)
        ring->from = start;
    ring->end = start + count;
    ring->from = MAX(ring->from, ring->end - MIN(ring->end, RING_ROWS));

    /* Of a long part only the last state is needed, and it mustn't land on the one before the part,
     * which the same graph reads. */
    if (count >= RING_ROWS) {
        ring->from = ring->end - 1;
        ring->turn += count % RING_ROWS == 0;
    }
}

/* The model gives every token's state, and the predictor reads each as the next token's. */
static void fill_for_model(step_inputs *inputs, const step_part *part, uint32_t first_token,
                           uint32_t first_spare_row) {
    const int64_t start = part->text->computed;
    int32_t row = find_state(part->ring, start - 1);
    note_states(part->ring, part->text->computed, part->count);

    for (uint32_t i = 0; i < part->count; i++) {
        uint32_t token = first_token + i;
        inputs->earlier_states[token] = row;
        row = find_state(part->ring, start + i);
        if (row < 0)
            row = (int32_t)(first_spare_row + token);
        inputs->own_states[token] = row;
    }
}

/* The predictor gives a state only for the last token. */
static void fill_for_predictor(step_inputs *inputs, const step_part *part, uint32_t first_token) {
    const int64_t start = part->text->computed;
    for (uint32_t i = 0; i < part->count; i++)
        inputs->earlier_states[first_token + i] = find_state(part->ring, start + i - 1);

    const uint32_t last = part->text->computed + part->count - 1;
    note_states(part->ring, last, 1);
    inputs->own_states[part->first_row] = find_state(part->ring, last);
}

void fill_state_rows(step_inputs *inputs, const step_plan *step, graph_shape shape,
                     uint32_t ring_count) {
    for (uint32_t token = 0; token < shape.tokens; token++)
        inputs->earlier_states[token] = inputs->own_states[token] = -1;

    uint32_t token = 0;
    for (const step_part *part = step->parts; part < step->parts + step->part_count; part++) {
        if (shape.predicts)
            fill_for_predictor(inputs, part, token);
        else
            fill_for_model(inputs, part, token, ring_count * RING_ROWS);
        token += part->count;
    }
}
