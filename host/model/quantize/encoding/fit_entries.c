/* Encodes the types that have a codebook. Each run of 4 or 8 values is compared with every entry,
 * under each of the scales near its part's likely one, so no better entry is ever missed.
 *
 * With weights w, magnitudes x and an entry's levels g, the error under a scale s is
 *
 *     sum(w x x) + s * (s * sum(w g g) - 2 * sum(w x g))
 *
 * The first sum is the same for all choices, and the other two serve every scale. */
#include <math.h>

#include "lanes.h"

#define SIGN_GROUP 8
#define STORED_SCALES 16
#define TRIED_SCALES 8
/* The most entries that the runs of one part are compared with, in all. */
#define MOST_COMPARISONS 4096

/* A run's sums for each entry. `fits` is 2 * sum(w x g), and `flipped_fits` is the same with the
 * wrong sign on the value where that costs least. */
typedef struct {
    floats *squares, *fits, *flipped_fits;
} run_sums;

typedef struct {
    codebook book;
    int part_values, vector_count;
    const float *values, *weights; /* the part's */

    /* For each sign group: the signs of its values, and whether one of them has to be wrong. */
    uint8_t signs[MOST_PART_VALUES / SIGN_GROUP];
    bool must_flip[MOST_PART_VALUES / SIGN_GROUP];

    floats sums[3][MOST_COMPARISONS / LANES];
} part_search;

static run_sums sums_of(part_search *search, int run) {
    const int first = run * search->vector_count;
    return (run_sums){search->sums[0] + first, search->sums[1] + first, search->sums[2] + first};
}

/* It is inlined, so that the loop over a run's values is unrolled. */
__attribute__((always_inline)) static inline void compare_run(part_search *search, int run,
                                                              int length, bool may_flip) {
    float weights[SIGN_GROUP], pulls[SIGN_GROUP];
    for (int i = 0; i < length; i++) {
        weights[i] = search->weights[run * length + i];
        pulls[i] = 2 * weights[i] * fabsf(search->values[run * length + i]);
    }

    const run_sums sums = sums_of(search, run);
    const float *levels = search->book.levels;
    const int count = search->vector_count;
    for (int vector = 0; vector < count; vector++) {
        floats square = {0}, fit = {0}, weakest = splat(INFINITY);
#pragma GCC unroll 8
        for (int i = 0; i < length; i++) {
            const floats level = load_floats(levels + (size_t)(i * count + vector) * LANES);
            const floats pull = pulls[i] * level;
            square += weights[i] * level * level;
            fit += pull;
            weakest = lesser(weakest, pull);
        }

        sums.squares[vector] = square;
        sums.fits[vector] = fit;
        if (may_flip)
            sums.flipped_fits[vector] = fit - weakest - weakest;
    }
}

static void compare_part(part_search *search) {
    for (int group = 0; group < search->part_values / SIGN_GROUP; group++) {
        unsigned signs = 0;
        for (int i = 0; i < SIGN_GROUP; i++)
            signs |= (unsigned)(search->values[group * SIGN_GROUP + i] < 0) << i;
        search->signs[group] = (uint8_t)signs;
        search->must_flip[group] = search->book.has_even_minuses && __builtin_parity(signs);
    }

    const int length = search->book.entry_values;
    for (int run = 0; run < search->part_values / length; run++) {
        const bool may_flip = search->must_flip[run * length / SIGN_GROUP];
        if (length == SIGN_GROUP && may_flip)
            compare_run(search, run, SIGN_GROUP, true);
        else if (length == SIGN_GROUP)
            compare_run(search, run, SIGN_GROUP, false);
        else if (may_flip)
            compare_run(search, run, SIGN_GROUP / 2, true);
        else
            compare_run(search, run, SIGN_GROUP / 2, false);
    }
}

/* Each step folds the upper half of the lanes onto the lower. */
static inline float least_lane(floats x) {
#pragma GCC unroll 4
    for (int size = 1; size < LANES; size *= 2)
        x = lesser((floats){ZIP(x, x, 0)}, (floats){ZIP(x, x, LANES / 2)});
    return x[0];
}

/* For each scale, the least that any entry adds to a run's error. */
static void find_costs(part_search *search, int run, bool is_flipped, const float *scales,
                       float *costs) {
    const run_sums sums = sums_of(search, run);
    const floats *fits = is_flipped ? sums.flipped_fits : sums.fits;
    floats least[TRIED_SCALES];
#pragma GCC unroll 8
    for (int i = 0; i < TRIED_SCALES; i++)
        least[i] = splat(INFINITY);

    for (int vector = 0; vector < search->vector_count; vector++) {
#pragma GCC unroll 8
        for (int i = 0; i < TRIED_SCALES; i++)
            least[i] = lesser(least[i], scales[i] * sums.squares[vector] - fits[vector]);
    }

#pragma GCC unroll 8
    for (int i = 0; i < TRIED_SCALES; i++)
        costs[i] = least_lane(least[i]);
}

/* What a sign group costs under each scale, and which of its runs then has the wrong sign. */
typedef struct {
    float costs[TRIED_SCALES];
    int flipped_runs[TRIED_SCALES]; /* -1 for none */
} group_costs;

static group_costs find_group_costs(part_search *search, int group, const float *scales) {
    const bool must_flip = search->must_flip[group];
    const int runs = SIGN_GROUP / search->book.entry_values, first = group * runs;
    float plain[2][TRIED_SCALES] = {{0}}, flipped[2][TRIED_SCALES] = {{0}};
    for (int run = 0; run < runs; run++) {
        if (!must_flip || runs > 1)
            find_costs(search, first + run, false, scales, plain[run]);
        if (must_flip)
            find_costs(search, first + run, true, scales, flipped[run]);
    }

    group_costs found;
    for (int i = 0; i < TRIED_SCALES; i++) {
        const float with_first = flipped[0][i] + plain[1][i];
        const float with_second = plain[0][i] + flipped[1][i];
        if (!must_flip) {
            found.costs[i] = plain[0][i] + plain[1][i];
            found.flipped_runs[i] = -1;
        } else if (runs > 1 && with_second < with_first) {
            found.costs[i] = with_second;
            found.flipped_runs[i] = first + 1;
        } else {
            found.costs[i] = with_first;
            found.flipped_runs[i] = first;
        }
    }
    return found;
}

/* The first of the best, whatever the number of lanes. */
static int find_entry(part_search *search, int run, bool is_flipped, float scale) {
    const run_sums sums = sums_of(search, run);
    const floats *fits = is_flipped ? sums.flipped_fits : sums.fits;
    floats entries, least = splat(INFINITY), best = {0};
    for (int lane = 0; lane < LANES; lane++)
        entries[lane] = (float)lane;

    for (int vector = 0; vector < search->vector_count; vector++, entries += LANES) {
        const floats cost = scale * sums.squares[vector] - fits[vector];
        best = pick(cost < least, entries, best);
        least = lesser(cost, least);
    }
    return (int)least_lane(pick(least == least_lane(least), best, splat(MOST_COMPARISONS)));
}

/* The value of a run whose sign matters least to an entry, counted within the part. */
static int find_weakest(const part_search *search, int run, int entry) {
    const codebook *book = &search->book;
    int weakest = run * book->entry_values;
    float least = INFINITY;
    for (int i = 0; i < book->entry_values; i++) {
        const int at = run * book->entry_values + i;
        const float pull = search->weights[at] * fabsf(search->values[at]) *
                           book->levels[i * book->entry_count + entry];
        if (pull < least) {
            least = pull;
            weakest = at;
        }
    }
    return weakest;
}

/* Weighted sums over a block, in which a step is a level times its part's integer scale. */
typedef struct {
    float squared_steps, steps_times_values;
} block_sums;

static void choose_entries(part_search *search, int part, const int *flipped_runs,
                           block_fields *fields, block_sums *totals) {
    const int length = search->book.entry_values, runs = search->part_values / length;
    const float multiple = (float)(2 * fields->scales[part] + 1);

    for (int run = 0; run < runs; run++) {
        const int group = run * length / SIGN_GROUP;
        const bool is_flipped = flipped_runs[group] == run;
        const int entry = find_entry(search, run, is_flipped, fields->unit * multiple);
        fields->entries[part * runs + run] = (uint16_t)entry;
        if (is_flipped)
            search->signs[group] ^= (uint8_t)(1U << find_weakest(search, run, entry) % SIGN_GROUP);

        const run_sums sums = sums_of(search, run);
        const floats *fits = is_flipped ? sums.flipped_fits : sums.fits;
        totals->squared_steps += multiple * multiple * sums.squares[entry / LANES][entry % LANES];
        totals->steps_times_values += multiple * fits[entry / LANES][entry % LANES] / 2;
    }

    const size_t groups = (size_t)search->part_values / SIGN_GROUP;
    memcpy(fields->signs + (size_t)part * groups, search->signs, groups);
}

static void fit_part(part_search *search, int part, float likely_scale, block_fields *fields,
                     block_sums *totals) {
    const float likely = fields->unit > 0 ? (likely_scale / fields->unit - 1) / 2 : 0;
    const int first =
        MIN(MAX((int)(likely + 1) - TRIED_SCALES / 2, 0), STORED_SCALES - TRIED_SCALES);
    float scales[TRIED_SCALES], errors[TRIED_SCALES] = {0};
    for (int i = 0; i < TRIED_SCALES; i++)
        scales[i] = fields->unit * (float)(2 * (first + i) + 1);

    compare_part(search);
    const int group_count = search->part_values / SIGN_GROUP;
    group_costs groups[MOST_PART_VALUES / SIGN_GROUP];
    for (int group = 0; group < group_count; group++) {
        groups[group] = find_group_costs(search, group, scales);
        for (int i = 0; i < TRIED_SCALES; i++)
            errors[i] += scales[i] * groups[group].costs[i];
    }

    int best = 0, flipped_runs[COUNT_OF(groups)] = {0};
    for (int i = 1; i < TRIED_SCALES; i++)
        if (errors[i] < errors[best])
            best = i;
    for (int group = 0; group < group_count; group++)
        flipped_runs[group] = groups[group].flipped_runs[best];

    fields->scales[part] = (uint8_t)(first + best);
    choose_entries(search, part, flipped_runs, fields, totals);
}

/* Sets a part's weights, and guesses its scale from the weighted size of its values, or from an
 * outlier that would be clipped under that. */
static float weigh_part(const part_search *search, const float *values, const float *importance,
                        float *weights) {
    float squares = 0, weight_sum = 0, weighted_squares = 0, peak = 0;
    for (int i = 0; i < search->part_values; i++) {
        squares += values[i] * values[i];
        peak = MAX(peak, fabsf(values[i]));
    }

    float emphasis = 0;
    if (squares > 1e-30F)
        emphasis = emphasis_of_size(importance != NULL) * (float)search->part_values / squares;

    for (int i = 0; i < search->part_values; i++) {
        weights[i] = (1 + emphasis * values[i] * values[i]) * (importance ? importance[i] : 1);
        weight_sum += weights[i];
        weighted_squares += weights[i] * values[i] * values[i];
    }

    float usual_scale = sqrtf(weighted_squares / weight_sum) / search->book.usual_level;
    return MAX(usual_scale, peak / search->book.peak_level);
}

static bool fit_block(part_search *search, const float *values, const float *importance,
                      block_fields *fields) {
    const int part_count = MOST_BLOCK_VALUES / search->part_values;
    float weights[MOST_BLOCK_VALUES], likely_scales[MOST_BLOCK_PARTS], largest = 0;
    for (int part = 0, first = 0; part < part_count; part++, first += search->part_values) {
        likely_scales[part] = weigh_part(search, values + first,
                                         importance ? importance + first : NULL, weights + first);
        largest = MAX(largest, likely_scales[part]);
    }

    fields->unit = largest / (2 * STORED_SCALES - 1);
    if (!(fields->unit <= MOST_FOR_F16))
        return false;

    block_sums totals = {0};
    for (int part = 0, first = 0; part < part_count; part++, first += search->part_values) {
        search->values = values + first;
        search->weights = weights + first;
        fit_part(search, part, likely_scales[part], fields, &totals);
    }

    /* Now that the entries are known, least squares give the best unit. */
    if (totals.squared_steps > 0)
        fields->unit = totals.steps_times_values / totals.squared_steps;
    return fields->unit <= MOST_FOR_F16;
}

bool IN_THIS_BUILD(encode_entries)(const weight_format *format, const float *values,
                                   const float *importance, size_t count, uint8_t *bytes) {
    part_search search;
    search.book = find_codebook(format->type);
    search.part_values = format->grid.part_values;
    search.vector_count = search.book.entry_count / LANES;

    for (size_t done = 0; done < count; done += MOST_BLOCK_VALUES) {
        block_fields fields = {0};
        if (!fit_block(&search, values + done, importance ? importance + done : NULL, &fields))
            return false;

        format->layout->pack(&fields, bytes);
        bytes += bp_block_bytes(format->type);
    }
    return true;
}
