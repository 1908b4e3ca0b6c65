#include "adjustments.h"

#include <float.h>
#include <math.h>

enum { FIRST_SLOT_COUNT = 64, MASK_BITS = 32 };

/* Biases ------------------------------------------------------------------------------------- */

static int lowest_id_first(const void *left, const void *right) {
    const bp_logit_bias *a = left, *b = right;
    return (a->id > b->id) - (a->id < b->id);
}

static float keep_finite(double value) {
    return (float)fmax(fmin(value, FLT_MAX), -FLT_MAX);
}

static float add_bias(float logit, float bias) {
    if (logit == -INFINITY || bias == -INFINITY)
        return -INFINITY;
    return keep_finite((double)logit + bias);
}

bp_status set_biases(bias_list *list, const bp_logit_bias *biases, size_t count, bp_error *error) {
    bias_list merged = {0};
    if (count) {
        merged.items = NEW_ARRAY(bp_logit_bias, count);
        if (!merged.items)
            return NO_MEMORY(error);

        memcpy(merged.items, biases, count * sizeof *biases);
        qsort(merged.items, count, sizeof *biases, lowest_id_first);
        merged.count = 1;
    }

    for (size_t i = 1; i < count; i++) {
        bp_logit_bias *last = &merged.items[merged.count - 1];
        if (last->id == merged.items[i].id)
            last->bias = add_bias(last->bias, merged.items[i].bias);
        else
            merged.items[merged.count++] = merged.items[i];
    }

    free(list->items);
    *list = merged;
    return BP_OK;
}

static const bp_logit_bias *find_bias(const bias_list *list, int32_t id) {
    if (!list->count)
        return NULL;

    const bp_logit_bias key = {.id = id};
    return bsearch(&key, list->items, list->count, sizeof key, lowest_id_first);
}

/* The history -------------------------------------------------------------------------------- */

/* The token's slot, or the empty one that it would take. */
static seen_token *find_slot(const token_history *history, int32_t id) {
    uint64_t state = (uint64_t)id;
    size_t last = history->slot_count - 1;
    size_t at = next_random(&state) & last;
    while (history->slots[at].last_seen && history->slots[at].id != id)
        at = (at + 1) & last;
    return &history->slots[at];
}

bool reserve_history(token_history *history) {
    if (history->distinct < history->slot_count / 4 * 3)
        return true;

    token_history grown = *history;
    grown.slot_count = MAX(2 * history->slot_count, FIRST_SLOT_COUNT);
    grown.slots = NEW_ARRAY(seen_token, grown.slot_count);
    if (!grown.slots)
        return false;

    for (size_t i = 0; i < history->slot_count; i++)
        if (history->slots[i].last_seen)
            *find_slot(&grown, history->slots[i].id) = history->slots[i];
    free(history->slots);
    *history = grown;
    return true;
}

void add_to_history(token_history *history, int32_t id, bool is_picked) {
    seen_token *token = find_slot(history, id);
    history->distinct += !token->last_seen;
    history->distinct_picks += is_picked && !token->picks;

    token->id = id;
    token->last_seen = ++history->length;
    token->picks += is_picked;
}

/* Applying them ------------------------------------------------------------------------------ */

static float penalise(const adjustments *changes, int32_t id, float logit) {
    if (!changes->history->distinct || logit == -INFINITY)
        return logit;

    const bp_sampler_options *options = changes->options;
    const seen_token *token = find_slot(changes->history, id);
    if (token->last_seen && changes->history->length - token->last_seen < options->repeat_window) {
        if (logit > 0)
            logit = keep_finite(logit / options->repeat_penalty);
        else
            logit = keep_finite(logit * options->repeat_penalty);
    }

    if (!token->picks)
        return logit;
    double penalty = options->presence_penalty + (double)options->frequency_penalty * token->picks;
    return keep_finite(logit - penalty);
}

float adjust_logit(const adjustments *changes, int32_t id, float logit) {
    if (changes->allowed && !(changes->allowed[id / MASK_BITS] >> (id % MASK_BITS) & 1))
        return -INFINITY;

    logit = penalise(changes, id, logit);
    for (size_t list = 0; list < BIAS_LISTS; list++) {
        const bp_logit_bias *found = find_bias(changes->biases[list], id);
        if (found)
            logit = add_bias(logit, found->bias);
    }
    return logit;
}

/* Most words of a mask allow all of their tokens or none, and the others nearly so. */
static void copy_allowed(const uint32_t *allowed, const float *row, uint32_t count, float *copy) {
    uint32_t start = 0;
    for (; count - start >= MASK_BITS; start += MASK_BITS) {
        uint32_t word = allowed[start / MASK_BITS];
        if (word & 1) {
            memcpy(copy + start, row + start, MASK_BITS * sizeof *row);
            for (uint32_t barred = ~word; barred; barred &= barred - 1)
                copy[start + (uint32_t)__builtin_ctz(barred)] = -INFINITY;
            continue;
        }

        float *block = copy + start;
        for (int bit = 0; bit < MASK_BITS; bit++)
            block[bit] = -INFINITY;
        for (; word; word &= word - 1)
            block[__builtin_ctz(word)] = row[start + (uint32_t)__builtin_ctz(word)];
    }

    for (uint32_t id = start; id < count; id++)
        copy[id] = allowed[id / MASK_BITS] >> (id % MASK_BITS) & 1 ? row[id] : -INFINITY;
}

const float *adjust_row(const adjustments *changes, const float *row, uint32_t count, float *copy) {
    if (!changes->allowed && !most_adjusted(changes))
        return row;

    if (changes->allowed)
        copy_allowed(changes->allowed, row, count, copy);
    else
        memcpy(copy, row, count * sizeof *row);

    for (size_t i = 0; i < changes->history->slot_count; i++) {
        const seen_token *token = &changes->history->slots[i];
        if (token->last_seen)
            copy[token->id] = adjust_logit(changes, token->id, row[token->id]);
    }
    for (size_t list = 0; list < BIAS_LISTS; list++) {
        for (size_t i = 0; i < changes->biases[list]->count; i++) {
            int32_t id = changes->biases[list]->items[i].id;
            copy[id] = adjust_logit(changes, id, row[id]);
        }
    }
    return copy;
}

size_t most_adjusted(const adjustments *changes) {
    const bp_sampler_options *options = changes->options;
    size_t count = changes->biases[OWN_BIASES]->count + changes->biases[MODEL_BIASES]->count;
    if (options->repeat_penalty != 1)
        count += MIN(changes->history->distinct, options->repeat_window);
    if (options->presence_penalty != 0 || options->frequency_penalty != 0)
        count += changes->history->distinct_picks;
    return count;
}

void visit_favoured(const adjustments *changes, void (*visit)(void *user, int32_t id), void *user) {
    const bp_sampler_options *options = changes->options;
    bool favours_repeats = options->repeat_penalty < 1 || options->presence_penalty < 0 ||
                           options->frequency_penalty < 0;
    for (size_t i = 0; favours_repeats && i < changes->history->slot_count; i++)
        if (changes->history->slots[i].last_seen)
            visit(user, changes->history->slots[i].id);

    for (size_t list = 0; list < BIAS_LISTS; list++)
        for (size_t i = 0; i < changes->biases[list]->count; i++)
            if (changes->biases[list]->items[i].bias > 0)
                visit(user, changes->biases[list]->items[i].id);
}
