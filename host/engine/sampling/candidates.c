#include "candidates.h"

#include <float.h>

/* Logits that are tested together, how far ahead they are prefetched, and a cache line of them. */
enum { BLOCK = 32, AHEAD = 2048, LINE = 16 };

void sort_likeliest_first(candidate_list list) {
    /* By insertion, as most lists are in order already, and qsort may allocate. */
    for (size_t i = 1; i < list.count; i++) {
        candidate next = list.items[i];
        size_t at = i;
        for (; at && is_likelier(next, list.items[at - 1]); at--)
            list.items[at] = list.items[at - 1];
        list.items[at] = next;
    }
}

/* Scanning a row ----------------------------------------------------------------------------- */

/* NaN isn't within any bounds. */
static bool block_is_within(const float *block, float lowest, float highest) {
    typedef float four_floats __attribute__((vector_size(16), aligned(4)));
    typedef int32_t four_flags __attribute__((vector_size(16)));

    four_flags within = {-1, -1, -1, -1};
#pragma GCC unroll 8
    for (int i = 0; i < BLOCK; i += 4) {
        four_floats logits = *(const four_floats *)(block + i);
        within &= (logits <= highest) & (logits >= lowest);
    }

    uint64_t halves[2];
    memcpy(halves, &within, sizeof halves);
    return (halves[0] & halves[1]) == UINT64_MAX;
}

bool row_is_sound(const float *row, size_t count, float lowest) {
    size_t start = 0;
    for (; count - start >= BLOCK; start += BLOCK) {
        /* Logits that a card has just written are in no cache. */
        for (size_t at = 0; count - start > AHEAD + BLOCK && at < BLOCK; at += LINE)
            __builtin_prefetch(row + start + AHEAD + at, 0, 2);
        if (!block_is_within(row + start, lowest, FLT_MAX))
            return false;
    }

    for (; start < count; start++)
        if (!(row[start] >= lowest && row[start] <= FLT_MAX))
            return false;
    return true;
}

/* Puts a candidate at `at` in a heap whose root is the least likely, and lets it sink. */
static void sink(candidate_list heap, size_t at, candidate placed) {
    for (size_t child = 2 * at + 1; child < heap.count; child = 2 * at + 1) {
        if (child + 1 < heap.count && is_likelier(heap.items[child], heap.items[child + 1]))
            child++;
        if (is_likelier(heap.items[child], placed))
            break;

        heap.items[at] = heap.items[child];
        at = child;
    }
    heap.items[at] = placed;
}

candidate_list gather_likeliest(const float *row, size_t count, size_t wanted, candidate *room) {
    candidate_list list = {.items = room};
    size_t next = 0;
    while (next < count && list.count < wanted) {
        /* A constraint may leave only a few tokens in the whole row. */
        bool starts_block = next % BLOCK == 0 && count - next >= BLOCK;
        if (starts_block && block_is_within(row + next, -INFINITY, -INFINITY)) {
            next += BLOCK;
            continue;
        }

        if (row[next] > -INFINITY)
            room[list.count++] = (candidate){.logit = row[next], .id = (int32_t)next};
        next++;
    }
    if (next == count || !wanted)
        return list;

    /* The heap's root is a bar that nearly all later logits fail. */
    for (size_t at = list.count / 2; at-- > 0;)
        sink(list, at, room[at]);

    for (; next < count; next += BLOCK) {
        if (count - next >= BLOCK && block_is_within(row + next, -INFINITY, room[0].logit))
            continue;

        for (size_t id = next; id < MIN(next + BLOCK, count); id++)
            if (row[id] > room[0].logit)
                sink(list, 0, (candidate){.logit = row[id], .id = (int32_t)id});
    }
    return list;
}

/* Drawing ------------------------------------------------------------------------------------ */

static void swap(candidate *a, candidate *b) {
    candidate held = *a;
    *a = *b;
    *b = held;
}

/* Gives the total. */
static double weigh(candidate_list list, float best, float temperature) {
    double total = 0;
    for (size_t i = 0; i < list.count; i++) {
        list.items[i].weight = weight_of(list.items[i].logit, best, temperature);
        total += list.items[i].weight;
    }
    return total;
}

static void drop_lighter_than(candidate_list *list, double least) {
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].weight >= least)
            list->items[kept++] = list->items[i];
    list->count = kept;
}

/* Moves those that are likelier than the last item to the front, and it right behind them. Gives
 * its new place, and their total weight. */
static size_t partition(candidate *items, size_t count, double *weight_before) {
    size_t place = 0;
    *weight_before = 0;
    for (size_t i = 0; i + 1 < count; i++) {
        if (!is_likelier(items[i], items[count - 1]))
            continue;

        *weight_before += items[i].weight;
        swap(&items[place++], &items[i]);
    }
    swap(&items[place], &items[count - 1]);
    return place;
}

/* Keeps the fewest of the likeliest whose chances add up to `share`, which is below 1, and leaves
 * the least likely of those last. It is quickselect, by weight rather than by rank. */
static void keep_share(candidate_list *list, double share, float best, float temperature) {
    double total = weigh(*list, best, temperature);
    double wanted = share * total;

    /* Even together, such light ones make up only half of what is left over. */
    drop_lighter_than(list, (1 - share) * total / (double)(2 * list->count));

    uint64_t pivots = 0;
    size_t start = 0, end = list->count;
    while (end - start > 1) {
        candidate *items = list->items + start;
        size_t count = end - start;
        swap(&items[next_random(&pivots) % count], &items[count - 1]);

        double before;
        size_t place = partition(items, count, &before);
        if (place && before >= wanted) {
            end = start + place;
        } else if (before + items[place].weight >= wanted || place == count - 1) {
            end = start + place + 1;
            break;
        } else {
            wanted -= before + items[place].weight;
            start += place + 1;
        }
    }
    list->count = end;
}

static void apply_min_p(candidate_list *list, float best, float min_p) {
    float lowest = best + logf(min_p);
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].logit >= lowest)
            list->items[kept++] = list->items[i];
    list->count = kept;
}

int32_t draw_candidate(candidate_list list, const bp_sampler_options *options, double uniform) {
    float best = -INFINITY;
    for (size_t i = 0; i < list.count; i++)
        best = MAX(best, list.items[i].logit);

    /* Both of these are measured before the temperature. */
    if (options->top_p < 1)
        keep_share(&list, options->top_p, best, 1);
    if (options->min_p > 0)
        apply_min_p(&list, best, options->min_p);

    if (list.count > 1)
        keep_share(&list, uniform, best, options->temperature);
    return list.items[list.count - 1].id;
}
