/* Finds each part's scale and minimum. It tries several ways to stretch the values over the levels,
 * refits each by least squares, and keeps the best. */
#include <math.h>

#include "parts.h"

/* Weighted sums over a part. A miss is a value less its level, counted in levels. Sums of misses
 * keep their precision where sums of values would cancel. */
typedef struct {
    floats levels, misses;
    floats squared_levels, levels_times_misses, squared_misses;
} trial_sums;

typedef struct {
    line best;
    floats error;
} line_search;

floats IN_THIS_BUILD(measure_line)(const block_parts *parts, line tried) {
    const floats inverse = inverse_or_zero(tried.scale);
    floats error = {0};
    for (int i = 0; i < parts->grid->part_values; i++) {
        const floats shifted = parts->values[i] + tried.minimum;
        const floats miss =
            shifted - nearest_levels(parts->levels, shifted * inverse) * tried.scale;
        error += parts->weights[i] * miss * miss;
    }
    return error;
}

/* It is inlined, so that each caller pays only for the sums that it uses. */
__attribute__((always_inline)) static inline trial_sums try_line(const block_parts *parts,
                                                                 line tried) {
    const floats inverse = inverse_or_zero(tried.scale);
    trial_sums sums = {0};
    for (int i = 0; i < parts->grid->part_values; i++) {
        const floats wanted = (parts->values[i] + tried.minimum) * inverse;
        const floats level = nearest_levels(parts->levels, wanted), miss = wanted - level;
        const floats weighted_level = parts->weights[i] * level;
        const floats weighted_miss = parts->weights[i] * miss;

        sums.levels += weighted_level;
        sums.misses += weighted_miss;
        sums.squared_levels += weighted_level * level;
        sums.levels_times_misses += weighted_level * miss;
        sums.squared_misses += weighted_miss * miss;
    }
    return sums;
}

static void keep_if_better(line_search *search, line tried, floats error) {
    const ints is_better = error < search->error;
    search->error = pick(is_better, error, search->error);
    search->best.scale = pick(is_better, tried.scale, search->best.scale);
    search->best.minimum = pick(is_better, tried.minimum, search->best.minimum);
}

/* Finds the least-squares scale for the levels that `scale` picks. */
static void refit_scale(const block_parts *parts, floats scale, line_search *search) {
    const trial_sums sums = try_line(parts, (line){.scale = scale});
    const floats growth = sums.levels_times_misses * inverse_or_zero(sums.squared_levels);
    const floats error = sums.squared_misses - growth * sums.levels_times_misses;
    keep_if_better(search, (line){.scale = scale + scale * growth}, error * scale * scale);
}

/* Likewise for a scale and a minimum. */
static void refit_line(const block_parts *parts, line start, line_search *search) {
    /* Added to the levels' spread, which is all rounding error if one value outweighs the rest. */
    const float caution = 1e-5F;

    const trial_sums sums = try_line(parts, start);
    const floats share = 1 / parts->weight_sum;
    const floats mean_level = sums.levels * share, mean_miss = sums.misses * share;
    const floats spread = (1 + caution) * sums.squared_levels - mean_level * sums.levels;
    const floats covariance = sums.levels_times_misses - mean_level * sums.misses;
    floats growth = covariance * inverse_or_zero(spread);
    floats minimum = start.minimum - start.scale * (mean_miss - growth * mean_level);
    floats error = sums.squared_misses - mean_miss * sums.misses - growth * covariance;

    /* The minimums of a block of several parts can't be negative, so there only the scale moves. */
    if (has_several_parts(parts->grid)) {
        const ints is_negative = minimum < 0;
        growth = pick(is_negative, sums.levels_times_misses * inverse_or_zero(sums.squared_levels),
                      growth);
        error = pick(is_negative, sums.squared_misses - growth * sums.levels_times_misses, error);
        minimum = pick(is_negative, start.minimum, minimum);
    }

    keep_if_better(search, (line){start.scale + start.scale * growth, minimum},
                   error * start.scale * start.scale);
}

/* How far apart the tries put the largest value, in levels. With many levels, a smaller stretch may
 * fit better by chance, so the search is wider. */
static float choose_search_step(const block_grid *grid) {
    if (grid->levels)
        return 3;
    return grid->highest_level < 16 ? 0.15F : 0.3F;
}

/* In each direction. Importance may make it worth clipping the largest value further. */
static int count_search_steps(const block_parts *parts) {
    const block_grid *grid = parts->grid;
    if (parts->has_importance && grid->method != FIT_ONCE)
        return grid->levels ? 7 : 11;
    if (grid->method == FIT_ONCE)
        return parts->has_importance ? 4 : 0;

    /* The simplest types are chosen for being quick, and more tries would gain them under 1%. */
    return grid->levels || has_several_parts(grid) ? 6 : 2;
}

/* The value of the largest size goes near the lowest level, which reaches further than the highest,
 * and in some tries near the highest. */
static line fit_without_minimum(const block_parts *parts) {
    const block_grid *grid = parts->grid;
    const floats extreme = pick(-parts->lowest > parts->highest, parts->lowest, parts->highest);
    const float lowest = parts->levels->lowest[0], highest = (float)grid->highest_level;
    const float step = choose_search_step(grid);
    const int steps_each_way = count_search_steps(parts);

    line_search search = {.best.scale = extreme / lowest, .error = splat(INFINITY)};
    for (int i = -steps_each_way; i <= steps_each_way; i++) {
        refit_scale(parts, extreme / (lowest + step * (float)i), &search);
        if (grid->method != FIT_ONCE && (i % 3 == 0 || parts->has_importance))
            refit_scale(parts, extreme / (highest + step * (float)i), &search);
    }
    return search.best;
}

static line fit_with_minimum(const block_parts *parts) {
    const block_grid *grid = parts->grid;
    const floats lowest = has_several_parts(grid) ? lesser(parts->lowest, splat(0)) : parts->lowest;
    const floats range = parts->highest - lowest;
    const float top_level = (float)grid->highest_level;

    /* By how many quarters of a level the least and the greatest value lie outside the levels. */
    int first = -1, last = 2;
    if (parts->has_importance) {
        first = -3;
        last = 4;
    } else if (!has_several_parts(grid)) {
        first = 0;
        last = 1;
    }

    line_search search = {.best = {range / top_level, -lowest}, .error = splat(INFINITY)};
    for (int below = first; below <= last; below++) {
        for (int above = first; above <= last; above++) {
            line start = {.scale = range / (top_level + 0.25F * (float)(below + above))};
            start.minimum = -lowest - 0.25F * (float)below * start.scale;
            if (has_several_parts(grid))
                start.minimum = greater(start.minimum, splat(0));
            refit_line(parts, start, &search);
        }
    }
    refit_line(parts, search.best, &search);
    return search.best;
}

/* The smaller of the two candidates may clip the largest value, but has finer steps. */
static line fit_power_of_two(const block_parts *parts) {
    const int32_t exponent_bits = 0x7f800000;
    const floats power = (floats)((ints)greater(-parts->lowest, parts->highest) & exponent_bits);
    const line smaller = {.scale = greater(power / 4, splat(0x1p-126F))};
    const line larger = {.scale = 2 * smaller.scale};

    line_search search = {smaller, IN_THIS_BUILD(measure_line)(parts, smaller)};
    keep_if_better(&search, larger, IN_THIS_BUILD(measure_line)(parts, larger));
    return search.best;
}

line IN_THIS_BUILD(fit_line)(const block_parts *parts) {
    if (parts->grid->method == FIT_POWER_OF_TWO)
        return fit_power_of_two(parts);
    if (parts->grid->method == FIT_WITH_MINIMUM)
        return fit_with_minimum(parts);
    return fit_without_minimum(parts);
}
