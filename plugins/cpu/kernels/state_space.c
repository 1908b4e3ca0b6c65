/* Convolutions along the tokens, and the recurrence that the scans and the delta rule share. */
#include "level.h"

void LEVEL(convolve)(const convolution *window, float *y) {
    const int64_t channels = window->channels;
    EACH_VECTOR_OF (channels) {
        int64_t left = channels - i;
        vfloat sum = splat(0);
        if (window->bias)
            sum = load_some(window->bias + i, left, 0);

        for (int64_t tap = 0; tap < window->width; tap++) {
            vfloat weights = load_some(window->taps + tap * channels + i, left, 0);
            sum = fma_of(weights, load_some(window->inputs[tap] + i, left, 0), sum);
        }

        if (window->has_silu)
            sum = silu_of(sum);
        store_some(y + i, sum, left);
    }
}

/* A row at a time ---------------------------------------------------------------------------- */

INLINE float dot_of(const float *a, const float *b, int64_t count) {
    vfloat sums = splat(0);
    EACH_VECTOR_OF (count)
        sums = fma_of(load_some(a + i, count - i, 0), load_some(b + i, count - i, 0), sums);
    return sum_lanes(sums);
}

INLINE void advance_row(const state_change *change, const float *rates, int64_t size, int64_t row,
                        const float *before, float *after) {
    float input = change->gain * change->x[row];
    if (change->erasure != 0)
        input -= change->erasure * dot_of(before, change->into, size);

    vfloat decays = splat(change->decay), sums = splat(0);
    EACH_VECTOR_OF (size) {
        int64_t left = size - i;
        if (rates)
            decays = exp_of(load_some(rates + i, left, 0) * change->gain);

        vfloat kept = load_some(before + i, left, 0) * decays;
        vfloat state = fma_of(load_some(change->into + i, left, 0), splat(input), kept);
        store_some(after + i, state, left);
        sums = fma_of(state, load_some(change->out_of + i, left, 0), sums);
    }
    change->y[row] = change->out_scale * sum_lanes(sums);
}

void LEVEL(advance_rows)(const recurrence *job) {
    const int64_t size = job->size;
    const float *before = job->before;

    for (int64_t token = 0; token < job->tokens; token++) {
        const state_change change = job->changes[token];
        for (int64_t row = 0; row < job->rows; row++)
            advance_row(&change, job->rates, size, row, before + row * size,
                        job->after + row * size);
        before = job->after;
    }
}

/* A strip at a time -------------------------------------------------------------------------- */

#define STRIP_VECTORS (LANES == 16 ? 4 : 2)
#define STRIP_COLUMN(strip, n, v) ((strip) + ((n)*STRIP_VECTORS + (v)) * LANES)

/* One pass over the strip does all of a token's work. If the rule erases, `recalled` comes with
 * each row times this token's `into`, and leaves with the row times the next token's. */
INLINE void pass_token(const recurrence *job, const state_change *change, const float *next_into,
                       bool erases, float *strip, vfloat recalled[STRIP_VECTORS]) {
    vfloat inputs[STRIP_VECTORS], sums[STRIP_VECTORS];
    UNROLLED (v, STRIP_VECTORS) {
        int64_t first = MIN(v * LANES, job->rows);
        inputs[v] = load_some(change->x + first, job->rows - first, 0) * change->gain;
        if (erases)
            inputs[v] -= recalled[v] * change->erasure;
        sums[v] = recalled[v] = splat(0);
    }

    const float *into = change->into, *out_of = change->out_of;
    const vfloat decay = splat(change->decay);
    const int64_t size = job->size;
    for (int64_t n = 0; n < size; n++) {
        vfloat written = splat(into[n]), read = splat(out_of[n]), next = splat(next_into[n]);
        UNROLLED (v, STRIP_VECTORS) {
            vfloat state = fma_of(inputs[v], written, load(STRIP_COLUMN(strip, n, v)) * decay);
            store(STRIP_COLUMN(strip, n, v), state);
            sums[v] = fma_of(state, read, sums[v]);
            if (erases)
                recalled[v] = fma_of(state, next, recalled[v]);
        }
    }

    UNROLLED (v, STRIP_VECTORS) {
        int64_t first = MIN(v * LANES, job->rows);
        store_some(change->y + first, sums[v] * change->out_scale, job->rows - first);
    }
}

void LEVEL(advance_strip)(const recurrence *job, float *strip) {
    const state_change *changes = job->changes;
    bool erases = false;
    for (int64_t token = 0; token < job->tokens; token++)
        erases |= changes[token].erasure != 0;

    vfloat recalled[STRIP_VECTORS] = {0};
    if (!erases) {
        for (int64_t token = 0; token < job->tokens; token++)
            pass_token(job, &changes[token], changes[token].into, false, strip, recalled);
        return;
    }

    for (int64_t n = 0; n < job->size; n++)
        UNROLLED (v, STRIP_VECTORS)
            recalled[v] =
                fma_of(load(STRIP_COLUMN(strip, n, v)), splat(changes[0].into[n]), recalled[v]);

    for (int64_t token = 0; token < job->tokens; token++) {
        const float *next_into = changes[MIN(token + 1, job->tokens - 1)].into;
        pass_token(job, &changes[token], next_into, true, strip, recalled);
    }
}
