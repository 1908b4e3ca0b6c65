/* Picks the next token. Only the candidates that survive top-k and min-p are ever sorted. */
#include <backplane/model.h>
#include <math.h>

#include "support/util.h"

typedef struct {
    float logit;
    int32_t id;
} candidate;

struct bp_sampler {
    bp_sampler_options options;
    uint32_t vocabulary_size;
    uint64_t random;
    candidate *candidates;
    float *penalised; /* a copy of the logits; null without a repeat penalty */
    int32_t *recent;  /* a ring */
    uint64_t observed;
};

static bp_status set_up(bp_sampler *sampler, const bp_sampler_options *given, bp_error *error) {
    bp_sampler_options *options = &sampler->options;
    TRY(copy_sized(options, sizeof *options, given, error));
    if (options->reserved)
        return FAIL(error, BP_UNSUPPORTED, "the sampler's options use fields of a newer Backplane");
    if (!(options->temperature >= 0 && options->temperature < INFINITY &&
          options->repeat_penalty >= 0 && options->repeat_penalty < INFINITY))
        return FAIL(error, BP_INVALID,
                    "the temperature and the repeat penalty must be finite, and not negative");
    if (!(options->top_p >= 0 && options->top_p <= 1 && options->min_p >= 0 &&
          options->min_p <= 1) ||
        !sampler->vocabulary_size)
        return FAIL(error, BP_INVALID,
                    "top-p and min-p must be from 0 to 1, and the vocabulary can't be empty");
    if (!options->repeat_window)
        options->repeat_window = 64;
    bool penalises = options->repeat_penalty != 0 && options->repeat_penalty != 1;
    sampler->random = options->seed;
    sampler->candidates = NEW_ARRAY(candidate, sampler->vocabulary_size);
    sampler->recent = NEW_ARRAY(int32_t, options->repeat_window);
    sampler->penalised = penalises ? NEW_ARRAY(float, sampler->vocabulary_size) : NULL;
    return sampler->candidates && sampler->recent && (sampler->penalised || !penalises)
               ? BP_OK
               : NO_MEMORY(error);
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
    free(sampler->penalised);
    free(sampler->recent);
    free(sampler);
}

void bp_sampler_observe(bp_sampler *sampler, int32_t id) {
    if (id >= 0 && (uint32_t)id < sampler->vocabulary_size)
        sampler->recent[sampler->observed++ % sampler->options.repeat_window] = id;
}

static const float *penalise(bp_sampler *sampler, const float *logits) {
    if (!sampler->penalised)
        return logits;
    memcpy(sampler->penalised, logits, sampler->vocabulary_size * sizeof *logits);
    float penalty = sampler->options.repeat_penalty;
    for (uint64_t i = 0; i < MIN(sampler->observed, sampler->options.repeat_window); i++) {
        int32_t id = sampler->recent[i];
        sampler->penalised[id] = logits[id] > 0 ? logits[id] / penalty : logits[id] * penalty;
    }
    return sampler->penalised;
}

static int likeliest_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->logit != b->logit ? (a->logit < b->logit) - (a->logit > b->logit) : a->id - b->id;
}

/* Puts a candidate into a heap whose root is its least likely, and lets it sink from `at`. */
static void sink(candidate *heap, size_t size, size_t at, candidate placed) {
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && likeliest_first(&heap[child + 1], &heap[child]) > 0;
        if (likeliest_first(&heap[child], &placed) < 0)
            break;
        heap[at] = heap[child];
    }
    heap[at] = placed;
}

/* Logits that are tested together, and how far ahead they are prefetched. */
enum { BLOCK = 32, AHEAD = 2048 };

/* NaN passes too. */
static bool any_passes(const float *block, float bar) {
    typedef float four_floats __attribute__((vector_size(16), aligned(4)));
    typedef int32_t four_flags __attribute__((vector_size(16)));
    four_flags fail = {-1, -1, -1, -1};
#pragma GCC unroll 8
    for (int i = 0; i < BLOCK; i += 4)
        fail &= *(const four_floats *)(block + i) <= bar;
    uint64_t halves[2];
    memcpy(halves, &fail, sizeof halves);
    return (halves[0] & halves[1]) != UINT64_MAX;
}

/* Keeps the best `wanted`, unsorted. Once there are so many they form a heap, whose root is a bar
 * that nearly all later logits fail. Returns 0 on meeting NaN or +infinity. */
static size_t shortlist(const float *logits, size_t count, size_t wanted, candidate *kept) {
    size_t size = 0;
    float bar = -INFINITY;
    for (size_t start = 0; start < count; start += BLOCK) {
        bool passing = count - start < BLOCK || any_passes(logits + start, bar);
        /* Logits that a card has just written are in no cache. */
        for (size_t at = 0; count - start > AHEAD + BLOCK && at < BLOCK; at += 16)
            __builtin_prefetch(logits + start + AHEAD + at, 0, 2);
        for (size_t id = start; passing && id < MIN(start + BLOCK, count); id++) {
            if (!(logits[id] < INFINITY))
                return 0;
            if (logits[id] <= bar)
                continue;
            candidate next = {logits[id], (int32_t)id};
            if (size == wanted) {
                sink(kept, size, 0, next);
            } else {
                kept[size++] = next;
                for (size_t at = size == wanted && wanted < count ? size / 2 : 0; at-- > 0;)
                    sink(kept, size, at, kept[at]);
            }
            bar = size == wanted ? kept[0].logit : bar;
        }
    }
    return size;
}

static double total_weight(const candidate *candidates, size_t count, float best,
                           float temperature) {
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += expf((candidates[i].logit - best) / temperature);
    return total;
}

/* Applies top-p and min-p, both measured before the temperature. Returns how many are left. */
static size_t narrow(const bp_sampler_options *options, candidate *candidates, size_t count,
                     float best) {
    bool uses_top_p = options->top_p > 0 && options->top_p < 1;
    double allowance = uses_top_p ? options->top_p * total_weight(candidates, count, best, 1) : 0;
    float lowest = options->min_p > 0 ? best + logf(options->min_p) : -INFINITY;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (candidates[i].logit >= lowest)
            candidates[kept++] = candidates[i];
    if (!uses_top_p)
        return kept;
    qsort(candidates, kept, sizeof *candidates, likeliest_first);
    for (count = 0; count < kept && allowance > 0; count++)
        allowance -= expf(candidates[count].logit - best);
    return count;
}

bp_status bp_sample(bp_sampler *sampler, const float *logits, int32_t *id, bp_error *error) {
    const bp_sampler_options *options = &sampler->options;
    candidate *candidates = sampler->candidates;
    size_t wanted = options->temperature == 0 ? 1
                    : options->top_k          ? options->top_k
                                              : sampler->vocabulary_size;
    size_t count =
               shortlist(penalise(sampler, logits), sampler->vocabulary_size, wanted, candidates),
           chosen = 0;
    if (!count)
        return FAIL(error, BP_FAILED,
                    "the logits hold NaN or infinity, so the model's weights are damaged or a "
                    "device computes wrongly; try `backplane check`");
    /* So that a seed's tokens don't depend on the heap's order. */
    if (wanted < sampler->vocabulary_size)
        qsort(candidates, count, sizeof *candidates, likeliest_first);
    if (count > 1) {
        float best = -INFINITY;
        for (size_t i = 0; i < count; i++)
            best = MAX(best, candidates[i].logit);
        count = narrow(options, candidates, count, best);
        double left = (double)(next_random(&sampler->random) >> 11) * 0x1p-53 *
                      total_weight(candidates, count, best, options->temperature);
        for (; chosen + 1 < count; chosen++) {
            left -= expf((candidates[chosen].logit - best) / options->temperature);
            if (left < 0)
                break;
        }
    }
    *id = candidates[chosen].id;
    bp_sampler_observe(sampler, *id);
    return BP_OK;
}
