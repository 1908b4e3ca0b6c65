/* Chooses a block's scales and codes. Each part tries several ways to stretch its values over the
 * levels, refits each by least squares, and keeps the best. In a block of several parts, each
 * part's scale and minimum are then rounded to integers, again by trial. */
#include <math.h>

#include "formats.h"
#include "support/half.h"

#define LANES 4
typedef float float_vector __attribute__((vector_size(LANES * sizeof(float)), aligned(4)));
typedef int32_t int_vector __attribute__((vector_size(LANES * sizeof(int32_t))));

/* How much more an error counts in a value of average size than in a zero. */
#define EMPHASIS 0.25F

/* q8_0 could hold -128, but some readers can't negate that. */
#define LOWEST_USED_LEVEL (-127)

/* Gives a value as scale * level - minimum. */
typedef struct {
    float scale, minimum;
} line;

/* The values of one part, with how much an error in each counts. */
typedef struct {
    const block_grid *grid;
    const float_vector *values;
    float_vector weights[MOST_PART_VALUES / LANES];
    int vector_count;
    float lowest, highest;
    float weight_sum, value_sum; /* the second is weighted */
} block_part;

/* Weighted sums over a part, once a line has picked each value's level. */
typedef struct {
    float levels;
    float squared_levels;
    float levels_times_values;
    float squared_error;
} trial_sums;

/* The best line so far, and how much of the values' weighted squares it explains. */
typedef struct {
    line best;
    double gain;
} line_search;

static float sum_lanes(float_vector vector) {
    return (vector[0] + vector[1]) + (vector[2] + vector[3]);
}

/* Zeroes the lanes where a comparison was false. */
static float_vector keep_where(int_vector mask, float_vector vector) {
    return (float_vector)(mask & (int_vector)vector);
}

static float inverse_or_zero(float scale) {
    return fabsf(scale) > 1e-30F ? 1 / scale : 0;
}

static bool has_several_parts(const block_grid *grid) {
    return grid->highest_scale > 1;
}

static float lowest_used_level(const block_grid *grid) {
    return (float)MAX(grid->lowest_level, LOWEST_USED_LEVEL);
}

static float_vector nearest_levels(const block_grid *grid, float_vector wanted) {
    const float_vector zero = {0};
    float_vector lowest = zero + lowest_used_level(grid);

    /* Climb to the next listed level wherever the value is past the midpoint. */
    const float *levels = grid->levels;
    if (levels) {
        float_vector nearest = lowest;
        for (int i = 1; i < LISTED_LEVELS; i++)
            nearest += keep_where(wanted + wanted > levels[i - 1] + levels[i],
                                  zero + (levels[i] - levels[i - 1]));
        return nearest;
    }

    float_vector highest = zero + (float)grid->highest_level;
    float_vector clamped = lowest + keep_where(wanted > lowest, wanted - lowest);
    clamped = highest - keep_where(clamped < highest, highest - clamped);

    /* A sum this large has no bits left for a fraction, so it rounds. */
    return clamped + 0x1.8p23F - 0x1.8p23F;
}

static trial_sums try_line(const block_part *part, line tried) {
    float inverse = inverse_or_zero(tried.scale);
    float_vector levels = {0}, squares = {0}, products = {0}, errors = {0};
    for (int i = 0; i < part->vector_count; i++) {
        float_vector value = part->values[i];
        float_vector level = nearest_levels(part->grid, (value + tried.minimum) * inverse);
        float_vector weighted_level = part->weights[i] * level;
        float_vector miss = level * tried.scale - tried.minimum - value;

        levels += weighted_level;
        squares += weighted_level * level;
        products += weighted_level * value;
        errors += part->weights[i] * miss * miss;
    }
    return (trial_sums){sum_lanes(levels), sum_lanes(squares), sum_lanes(products),
                        sum_lanes(errors)};
}

/* Finds the least-squares line through the levels that `start` picks, and keeps it if it is best.
 */
static void refit(const block_part *part, line start, line_search *search) {
    trial_sums sums = try_line(part, start);
    double scale = sums.squared_levels > 0 ? sums.levels_times_values / sums.squared_levels : 0;
    double minimum = 0;

    double spread =
        (double)part->weight_sum * sums.squared_levels - (double)sums.levels * sums.levels;
    if (part->grid->method == FIT_WITH_MINIMUM && spread > 0) {
        double covariance = (double)part->weight_sum * sums.levels_times_values -
                            (double)sums.levels * part->value_sum;
        double slope = covariance / spread;
        double shift = (slope * sums.levels - part->value_sum) / part->weight_sum;

        /* The minimums of a block of several parts can't be negative. */
        if (shift >= 0 || !has_several_parts(part->grid)) {
            scale = slope;
            minimum = shift;
        }
    }

    double gain = scale * sums.levels_times_values - minimum * part->value_sum;
    if (gain > search->gain)
        *search = (line_search){{(float)scale, (float)minimum}, gain};
}

/* How far apart the tries put the largest value, in levels. With many levels, a smaller stretch may
 * fit better by chance, so the search is wider. */
static float choose_search_step(const block_grid *grid) {
    if (grid->levels)
        return 3;
    return grid->highest_level < 16 ? 0.15F : 0.3F;
}

/* The value of the largest size goes near the lowest level, which reaches further than the highest,
 * and in every third try near the highest. */
static line fit_without_minimum(const block_part *part) {
    const block_grid *grid = part->grid;
    float extreme = -part->lowest > part->highest ? part->lowest : part->highest;
    float lowest = lowest_used_level(grid), highest = (float)grid->highest_level;
    line_search search = {.best = {extreme / lowest, 0}};
    if (grid->method == FIT_ONCE) {
        refit(part, search.best, &search);
        return search.best;
    }

    enum { STEPS_EACH_WAY = 6 };
    float step = choose_search_step(grid);
    for (int i = -STEPS_EACH_WAY; i <= STEPS_EACH_WAY; i++) {
        refit(part, (line){extreme / (lowest + step * (float)i), 0}, &search);
        if (i % 3 == 0)
            refit(part, (line){extreme / (highest + step * (float)i), 0}, &search);
    }
    return search.best;
}

static line fit_with_minimum(const block_part *part) {
    float lowest = part->lowest;
    if (has_several_parts(part->grid))
        lowest = fminf(lowest, 0);

    float range = part->highest - lowest, top_level = (float)part->grid->highest_level;
    line_search search = {.best = {range / top_level, -lowest}};
    if (range <= 0)
        return search.best;

    /* By how many quarters of a level the least and the greatest value lie outside the levels. */
    for (int below = -1; below <= 2; below++) {
        for (int above = -1; above <= 2; above++) {
            float scale = range / (top_level + 0.25F * (float)(below + above));
            refit(part, (line){scale, -lowest - 0.25F * (float)below * scale}, &search);
        }
    }
    refit(part, search.best, &search);
    return search.best;
}

/* The smaller of the two candidates may clip the largest value, but has finer steps. */
static line fit_power_of_two(const block_part *part) {
    int exponent;
    (void)frexpf(fmaxf(-part->lowest, part->highest), &exponent);
    line smaller = {ldexpf(1, MAX(exponent - 3, -126)), 0};
    line larger = {2 * smaller.scale, 0};

    if (try_line(part, larger).squared_error < try_line(part, smaller).squared_error)
        return larger;
    return smaller;
}

static line fit_part(const block_part *part) {
    if (part->grid->method == FIT_POWER_OF_TWO)
        return fit_power_of_two(part);
    if (part->grid->method == FIT_WITH_MINIMUM)
        return fit_with_minimum(part);
    return fit_without_minimum(part);
}

static block_part describe_part(const block_grid *grid, const float *values) {
    block_part part = {.grid = grid,
                       .values = (const float_vector *)values,
                       .vector_count = grid->part_values / LANES,
                       .lowest = values[0],
                       .highest = values[0]};
    float squares = 0;
    for (int i = 0; i < grid->part_values; i++) {
        part.lowest = MIN(part.lowest, values[i]);
        part.highest = MAX(part.highest, values[i]);
        squares += values[i] * values[i];
    }

    /* Models lean on their largest weights, so an error in those counts for more. */
    float emphasis = EMPHASIS * inverse_or_zero(squares / (float)grid->part_values);
    for (int i = 0; i < part.vector_count; i++) {
        part.weights[i] = 1 + emphasis * part.values[i] * part.values[i];
        part.weight_sum += sum_lanes(part.weights[i]);
        part.value_sum += sum_lanes(part.weights[i] * part.values[i]);
    }
    return part;
}

static int_vector codes_of_levels(const block_grid *grid, float_vector levels) {
    if (!grid->levels)
        return __builtin_convertvector(levels, int_vector) - grid->lowest_level;

    /* A true comparison is -1. */
    int_vector codes = {0};
    for (int i = 1; i < LISTED_LEVELS; i++)
        codes -= levels >= grid->levels[i];
    return codes;
}

static void set_codes(const block_part *part, line chosen, uint8_t *codes) {
    float inverse = inverse_or_zero(chosen.scale);
    for (int i = 0; i < part->vector_count; i++) {
        float_vector levels =
            nearest_levels(part->grid, (part->values[i] + chosen.minimum) * inverse);
        int_vector vector = codes_of_levels(part->grid, levels);
        for (int lane = 0; lane < LANES; lane++)
            codes[i * LANES + lane] = (uint8_t)vector[lane];
    }
}

static int nearest_multiple(float value, float unit, int lowest, int highest) {
    float nearest = rintf(value * inverse_or_zero(unit));
    return (int)fminf(fmaxf(nearest, (float)lowest), (float)highest);
}

/* Tries the integer scales and minimums next to those of the wanted line. */
static void round_line(const block_part *part, line wanted, int index, block_fields *fields) {
    const block_grid *grid = part->grid;
    int lowest = grid->lowest_scale, highest = grid->highest_scale;
    int near_scale = nearest_multiple(wanted.scale, fields->unit, lowest, highest);
    int near_minimum = nearest_multiple(wanted.minimum, fields->minimum_unit, 0, highest);
    int reach = grid->method == FIT_WITH_MINIMUM ? 1 : 0;
    int first_minimum = MAX(near_minimum - reach, 0);
    int last_minimum = MIN(near_minimum + reach, highest);

    float least_error = INFINITY;
    line best = {0};
    for (int scale = MAX(near_scale - 1, lowest); scale <= MIN(near_scale + 1, highest); scale++) {
        for (int minimum = first_minimum; minimum <= last_minimum; minimum++) {
            line tried = {fields->unit * (float)scale, fields->minimum_unit * (float)minimum};
            float error = try_line(part, tried).squared_error;
            if (error >= least_error)
                continue;

            least_error = error;
            best = tried;
            fields->scales[index] = (uint8_t)(scale - lowest);
            fields->minimums[index] = (uint8_t)minimum;
        }
    }
    set_codes(part, best, fields->codes + (size_t)index * grid->part_values);
}

static float round_to_f16(float value) {
    return f16_to_float(float_to_f16(value));
}

/* The units let the integers just reach the largest scale and the largest minimum. */
static void choose_units(const block_grid *grid, const line *lines, int count,
                         block_fields *fields) {
    line largest = {0, lines[0].minimum};
    for (int i = 0; i < count; i++) {
        if (fabsf(lines[i].scale) > fabsf(largest.scale))
            largest.scale = lines[i].scale;
        if (i > 0)
            largest.minimum = fmaxf(largest.minimum, lines[i].minimum);
    }

    int furthest_scale = grid->lowest_scale < 0 ? grid->lowest_scale : grid->highest_scale;
    if (grid->method == FIT_POWER_OF_TWO)
        fields->unit = largest.scale;
    else
        fields->unit = round_to_f16(largest.scale / (float)furthest_scale);
    fields->minimum_unit = round_to_f16(largest.minimum / (float)grid->highest_scale);
}

bool fit_block(const block_grid *grid, const float *values, int count, block_fields *fields) {
    int part_count = count / grid->part_values;
    block_part parts[MOST_BLOCK_PARTS];
    line lines[MOST_BLOCK_PARTS] = {{0}};
    for (int i = 0; i < part_count; i++) {
        parts[i] = describe_part(grid, values + (size_t)i * grid->part_values);
        lines[i] = fit_part(&parts[i]);
    }

    choose_units(grid, lines, part_count, fields);
    if (!isfinite(fields->unit) || !isfinite(fields->minimum_unit))
        return false;

    if (part_count == 1) {
        set_codes(&parts[0], (line){fields->unit, fields->minimum_unit}, fields->codes);
        return true;
    }
    for (int i = 0; i < part_count; i++)
        round_line(&parts[i], lines[i], i, fields);
    return true;
}
