/* Picks the next token. Only the candidates that survive top-k and min-p are ever sorted. */
#include <backplane/model.h>
#include <float.h>
#include <math.h>

#include "host/model/description/sampling.h"
#include "support/util.h"

#define DEFAULT_REPEAT_WINDOW 64

/* Logits that are tested together, how far ahead they are prefetched, and a cache line of them. */
enum { BLOCK = 32, AHEAD = 2048, LINE = 16 };

typedef struct {
    float logit;
    int32_t id;
} candidate;

/* What the repeat penalty remembers. The arrays are null without a penalty. */
typedef struct {
    uint64_t count;      /* of tokens observed */
    uint64_t *last_seen; /* for each id, the count when it was last observed; 0 for never */
    int32_t *distinct;   /* each id that has been observed, once */
    size_t distinct_count;
    float *logits; /* room for a penalised copy */
} repeats;

struct bp_sampler {
    bp_sampler_options options;
    uint32_t vocabulary_size;
    uint64_t random;
    candidate *candidates;
    bool *is_suppressed; /* by id; null if none is */
    repeats repeats;
};

static bp_status check_options(const bp_sampler_options *options, uint32_t vocabulary_size,
                               bp_error *error) {
    if (options->reserved || options->flags & ~(uint64_t)BP_SAMPLER_UNMASKED)
        return FAIL(error, BP_UNSUPPORTED, "the sampler's options use fields of a newer Backplane");
    if (!(options->temperature >= 0 && options->temperature < INFINITY &&
          options->repeat_penalty >= 0 && options->repeat_penalty < INFINITY))
        return FAIL(error, BP_INVALID,
                    "the temperature and the repeat penalty must be finite, and not negative");
    if (!(options->top_p >= 0 && options->top_p <= 1 && options->min_p >= 0 && options->min_p <= 1))
        return FAIL(error, BP_INVALID, "top-p and min-p must be from 0 to 1");
    if (!vocabulary_size)
        return FAIL(error, BP_INVALID, "the vocabulary can't be empty");
    return BP_OK;
}

static bp_status set_up(bp_sampler *sampler, const bp_sampler_options *given, bp_error *error) {
    bp_sampler_options *options = &sampler->options;
    TRY(copy_sized(options, sizeof *options, given, error));
    TRY(check_options(options, sampler->vocabulary_size, error));
    if (!options->repeat_window)
        options->repeat_window = DEFAULT_REPEAT_WINDOW;

    sampler->random = options->seed;
    sampler->candidates = NEW_ARRAY(candidate, sampler->vocabulary_size);
    if (!sampler->candidates)
        return NO_MEMORY(error);
    if (options->repeat_penalty == 0 || options->repeat_penalty == 1)
        return BP_OK;

    repeats *seen = &sampler->repeats;
    seen->last_seen = NEW_ARRAY(uint64_t, sampler->vocabulary_size);
    seen->distinct = NEW_ARRAY(int32_t, sampler->vocabulary_size);
    seen->logits = NEW_ARRAY(float, sampler->vocabulary_size);
    if (!seen->last_seen || !seen->distinct || !seen->logits)
        return NO_MEMORY(error);
    return BP_OK;
}

bp_status bp_sampler_create(const bp_sampler_options *options, uint32_t vocabulary_size,
                            bp_sampler **sampler, bp_error *error) {
    *sampler = NEW_ARRAY(bp_sampler, 1);
    if (!*sampler)
        return NO_MEMORY(error);

    (*sampler)->vocabulary_size = vocabulary_size;
    bp_status status = set_up(*sampler, options, error);
    if (status != BP_OK) {
        bp_sampler_destroy(*sampler);
        *sampler = NULL;
    }
    return status;
}

void bp_sampler_destroy(bp_sampler *sampler) {
    if (!sampler)
        return;

    free(sampler->candidates);
    free(sampler->is_suppressed);
    free(sampler->repeats.last_seen);
    free(sampler->repeats.distinct);
    free(sampler->repeats.logits);
    free(sampler);
}

static bp_status suppress(bp_sampler *sampler, const json_t *ids, bp_error *error) {
    if (json_array_size(ids) && !sampler->is_suppressed) {
        sampler->is_suppressed = NEW_ARRAY(bool, sampler->vocabulary_size);
        if (!sampler->is_suppressed)
            return NO_MEMORY(error);
    }

    for (size_t i = 0; sampler->is_suppressed && i < json_array_size(ids); i++) {
        json_int_t id = json_integer_value(json_array_get(ids, i));
        if (id < sampler->vocabulary_size)
            sampler->is_suppressed[id] = true;
    }
    return BP_OK;
}

bp_status bp_sampler_suppress(bp_sampler *sampler, const bp_model *model, bp_error *error) {
    json_t *ids = json_array();
    if (!ids)
        return NO_MEMORY(error);

    bp_status status = add_suppressed_tokens(model, ids, error);
    if (status == BP_OK)
        status = suppress(sampler, ids, error);
    json_decref(ids);
    return status;
}

void bp_sampler_observe(bp_sampler *sampler, int32_t id) {
    repeats *seen = &sampler->repeats;
    if (!seen->last_seen || id < 0 || (uint32_t)id >= sampler->vocabulary_size)
        return;

    if (!seen->last_seen[id])
        seen->distinct[seen->distinct_count++] = id;
    seen->last_seen[id] = ++seen->count;
}

/* A logit that is finite stays so, and one that isn't stays as it is. */
static float penalise_one(float logit, float penalty) {
    if (!isfinite(logit))
        return logit;
    if (logit > 0)
        return fminf(logit / penalty, FLT_MAX);
    return fmaxf(logit * penalty, -FLT_MAX);
}

static const float *penalise(bp_sampler *sampler, const float *logits) {
    const repeats *seen = &sampler->repeats;
    if (!seen->logits)
        return logits;

    memcpy(seen->logits, logits, sampler->vocabulary_size * sizeof *logits);
    for (size_t i = 0; i < seen->distinct_count; i++) {
        int32_t id = seen->distinct[i];
        if (seen->count - seen->last_seen[id] < sampler->options.repeat_window)
            seen->logits[id] = penalise_one(logits[id], sampler->options.repeat_penalty);
    }
    return seen->logits;
}

static int likeliest_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->logit == b->logit)
        return a->id - b->id;
    return a->logit < b->logit ? 1 : -1;
}

/* The likeliest candidates so far, unsorted. Once there are `wanted` of them, they form a heap
 * whose root is the least likely: a bar that nearly all later logits fail. */
typedef struct {
    candidate *items;
    size_t count, wanted;
    float bar;
    const bool *is_suppressed; /* the sampler's */
} shortlist;

/* Puts a candidate into the heap at `at`, and lets it sink to its place. */
static void sink(shortlist *list, size_t at, candidate placed) {
    candidate *heap = list->items;
    for (size_t child = 2 * at + 1; child < list->count; child = 2 * at + 1) {
        if (child + 1 < list->count && likeliest_first(&heap[child + 1], &heap[child]) > 0)
            child++;
        if (likeliest_first(&heap[child], &placed) < 0)
            break;

        heap[at] = heap[child];
        at = child;
    }
    heap[at] = placed;
}

static void admit(shortlist *list, candidate next) {
    if (list->count == list->wanted) {
        sink(list, 0, next);
    } else {
        list->items[list->count++] = next;
        if (list->count < list->wanted)
            return;
        for (size_t at = list->count / 2; at-- > 0;)
            sink(list, at, list->items[at]);
    }
    list->bar = list->items[0].logit;
}

/* Whether all of a block lies from `lowest` to `bar`, and so needs no closer look. NaN doesn't. */
static bool block_is_dull(const float *block, float lowest, float bar) {
    typedef float four_floats __attribute__((vector_size(16), aligned(4)));
    typedef int32_t four_flags __attribute__((vector_size(16)));

    four_flags within = {-1, -1, -1, -1};
#pragma GCC unroll 8
    for (int i = 0; i < BLOCK; i += 4) {
        four_floats logits = *(const four_floats *)(block + i);
        within &= (logits <= bar) & (logits >= lowest);
    }

    uint64_t halves[2];
    memcpy(halves, &within, sizeof halves);
    return (halves[0] & halves[1]) == UINT64_MAX;
}

/* False on meeting NaN, +infinity or anything below `lowest`. */
static bool fill_shortlist(shortlist *list, const float *logits, size_t count, float lowest) {
    for (size_t start = 0; start < count; start += BLOCK) {
        /* Logits that a card has just written are in no cache. */
        for (size_t at = 0; count - start > AHEAD + BLOCK && at < BLOCK; at += LINE)
            __builtin_prefetch(logits + start + AHEAD + at, 0, 2);
        if (count - start >= BLOCK && block_is_dull(logits + start, lowest, list->bar))
            continue;

        for (size_t id = start; id < MIN(start + BLOCK, count); id++) {
            if (!(logits[id] >= lowest && logits[id] < INFINITY))
                return false;
            if (logits[id] > list->bar && !(list->is_suppressed && list->is_suppressed[id]))
                admit(list, (candidate){logits[id], (int32_t)id});
        }
    }
    return true;
}

static double total_weight(const shortlist *list, float best, float temperature) {
    double total = 0;
    for (size_t i = 0; i < list->count; i++)
        total += expf((list->items[i].logit - best) / temperature);
    return total;
}

static void apply_min_p(shortlist *list, float best, float min_p) {
    float lowest = best + logf(min_p);
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].logit >= lowest)
            list->items[kept++] = list->items[i];
    list->count = kept;
}

/* Keeps the likeliest candidates until their weights have used up the allowance. */
static void apply_top_p(shortlist *list, float best, double allowance) {
    qsort(list->items, list->count, sizeof *list->items, likeliest_first);

    size_t kept = 0;
    for (; kept < list->count && allowance > 0; kept++)
        allowance -= expf(list->items[kept].logit - best);
    list->count = kept;
}

/* Both top-p and min-p are measured on the whole shortlist, and before the temperature. */
static void narrow(shortlist *list, float best, const bp_sampler_options *options) {
    bool uses_top_p = options->top_p > 0 && options->top_p < 1;
    double allowance = 0;
    if (uses_top_p)
        allowance = options->top_p * total_weight(list, best, 1);

    if (options->min_p > 0)
        apply_min_p(list, best, options->min_p);
    if (uses_top_p)
        apply_top_p(list, best, allowance);
}

static int32_t draw(bp_sampler *sampler, shortlist *list) {
    float temperature = sampler->options.temperature;
    float best = -INFINITY;
    for (size_t i = 0; i < list->count; i++)
        best = MAX(best, list->items[i].logit);
    narrow(list, best, &sampler->options);

    double uniform = (double)(next_random(&sampler->random) >> 11) * 0x1p-53;
    double left = uniform * total_weight(list, best, temperature);
    size_t chosen = 0;
    for (; chosen + 1 < list->count; chosen++) {
        left -= expf((list->items[chosen].logit - best) / temperature);
        if (left < 0)
            break;
    }
    return list->items[chosen].id;
}

/* SIZE_MAX for all, so that they never form a heap. */
static size_t count_wanted(const bp_sampler *sampler) {
    if (sampler->options.temperature == 0)
        return 1;
    if (sampler->options.top_k && sampler->options.top_k < sampler->vocabulary_size)
        return sampler->options.top_k;
    return SIZE_MAX;
}

bp_status bp_sample(bp_sampler *sampler, const float *logits, int32_t *id, bp_error *error) {
    shortlist list = {.items = sampler->candidates,
                      .wanted = count_wanted(sampler),
                      .bar = -INFINITY,
                      .is_suppressed = sampler->is_suppressed};
    float lowest = sampler->options.flags & BP_SAMPLER_UNMASKED ? -FLT_MAX : -INFINITY;
    if (!fill_shortlist(&list, penalise(sampler, logits), sampler->vocabulary_size, lowest))
        return FAIL(error, BP_FAILED,
                    "the logits hold NaN or infinity, so the model's weights are damaged or a "
                    "device computes wrongly; try `backplane check`");
    if (!list.count)
        return FAIL(error, BP_FAILED,
                    "no token can be picked, as each is suppressed or has a logit of -infinity");

    /* So that a seed's tokens don't depend on the heap's order. */
    if (list.wanted != SIZE_MAX)
        qsort(list.items, list.count, sizeof *list.items, likeliest_first);

    *id = list.items[0].id;
    if (list.count > 1)
        *id = draw(sampler, &list);
    bp_sampler_observe(sampler, *id);
    return BP_OK;
}
