/* Encodes the types in which each value has a code of its own. lines.c fits each part. In a block
 * of several parts, their scales and minimums are then rounded to integers, again by trial. */
#include <math.h>

#include "parts.h"

/* Blocks are fitted in batches of this many parts, which is a whole number of any type's blocks. */
#define BATCH_PARTS MOST_BLOCK_PARTS
#define BATCH_VECTORS (BATCH_PARTS / LANES)

/* A number for each part of a batch. */
typedef union {
    floats vectors[BATCH_VECTORS];
    float items[BATCH_PARTS];
} by_part;

/* What a batch's blocks will hold, but for the codes. Each part has its block's units. */
typedef struct {
    by_part units, minimum_units, scales, minimums;
    by_part errors;
} batch_fields;

typedef struct {
    const block_grid *grid;
    size_t block_bytes;
    int block_parts;
    level_table levels;
    block_parts parts[BATCH_VECTORS];
    by_part wanted_scales, wanted_minimums;
} block_batch;

/* Turns LANES vectors into their columns, by shuffling them as one would a pack of cards. */
static inline void transpose(floats *rows) {
#pragma GCC unroll 4
    for (int size = 1; size < LANES; size *= 2) {
        floats mixed[LANES];
#pragma GCC unroll 8
        for (size_t i = 0; i < LANES / 2; i++) {
            const floats upper = rows[i], lower = rows[i + LANES / 2];
            mixed[2 * i] = (floats){ZIP(upper, lower, 0)};
            mixed[2 * i + 1] = (floats){ZIP(upper, lower, LANES / 2)};
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            rows[i] = mixed[i];
    }
}

static void load_parts(const float *values, int part_values, floats *by_position) {
    for (int first = 0; first < part_values; first += LANES) {
        for (int lane = 0; lane < LANES; lane++)
            by_position[first + lane] = load_floats(&values[lane * part_values + first]);
        transpose(by_position + first);
    }
}

static void describe_parts(const float *values, const float *importance, block_parts *parts) {
    const int count = parts->grid->part_values;
    parts->has_importance = importance != NULL;
    load_parts(values, count, parts->values);
    if (importance)
        load_parts(importance, count, parts->weights);

    floats lowest = parts->values[0], highest = lowest, squares = {0}, weight_sum = {0};
    for (int i = 0; i < count; i++) {
        lowest = lesser(lowest, parts->values[i]);
        highest = greater(highest, parts->values[i]);
        squares += parts->values[i] * parts->values[i];
    }

    const floats emphasis =
        emphasis_of_size(parts->has_importance) * (float)count * inverse_or_zero(squares);
    for (int i = 0; i < count; i++) {
        floats weight = 1 + emphasis * parts->values[i] * parts->values[i];
        if (importance)
            weight *= parts->weights[i];
        parts->weights[i] = weight;
        weight_sum += weight;
    }
    parts->lowest = lowest;
    parts->highest = highest;
    parts->weight_sum = weight_sum;
}

/* A sum with 2^13 times the value's power of two has no more bits of it than an f16 has. */
static floats round_to_f16(floats x) {
    const int32_t exponent_bits = 0x7f800000;
    const floats size = magnitude(x);
    const floats large = greater((floats)((ints)size & exponent_bits), splat(0x1p-14F)) * 0x1p13F;
    return (floats)((ints)(size + large - large) | ((ints)x & INT32_MIN));
}

static line line_of(const batch_fields *fields, int vector) {
    return (line){fields->units.vectors[vector] * fields->scales.vectors[vector],
                  fields->minimum_units.vectors[vector] * fields->minimums.vectors[vector]};
}

/* The units let the integers reach the largest scale and the largest minimum, with `spare` steps
 * left over. */
static void choose_units(const block_batch *batch, float spare, batch_fields *fields) {
    const block_grid *grid = batch->grid;
    const float top = (float)grid->highest_scale - spare;
    const float furthest = grid->lowest_scale < 0 ? (float)grid->lowest_scale + spare : top;

    for (int first = 0; first < BATCH_PARTS; first += batch->block_parts) {
        float scale = 0, minimum = 0;
        for (int i = first; i < first + batch->block_parts; i++) {
            if (fabsf(batch->wanted_scales.items[i]) > fabsf(scale))
                scale = batch->wanted_scales.items[i];
            minimum = MAX(minimum, batch->wanted_minimums.items[i]);
        }

        for (int i = first; i < first + batch->block_parts; i++) {
            fields->units.items[i] = scale / furthest;
            fields->minimum_units.items[i] = minimum / top;
        }
    }
}

/* Tries the integer scales and minimums next to those that one vector's parts want. */
static void round_lines(const block_batch *batch, int vector, batch_fields *fields) {
    const floats lowest = splat((float)batch->grid->lowest_scale);
    const floats highest = splat((float)batch->grid->highest_scale);
    const floats unit = round_to_f16(fields->units.vectors[vector]);
    const floats minimum_unit = round_to_f16(fields->minimum_units.vectors[vector]);
    const floats near_scale = batch->wanted_scales.vectors[vector] * inverse_or_zero(unit);
    const floats near_minimum =
        batch->wanted_minimums.vectors[vector] * inverse_or_zero(minimum_unit);

    const bool has_minimum = batch->grid->method == FIT_WITH_MINIMUM;
    const int minimum_reach = has_minimum ? 1 : 0;
    const int scale_reach = batch->parts->has_importance && !has_minimum ? 2 : 1;
    floats least = splat(INFINITY), best_scale = {0}, best_minimum = {0};
    for (int i = -scale_reach; i <= scale_reach; i++) {
        for (int j = -minimum_reach; j <= minimum_reach; j++) {
            const floats scale = nearest_integers(near_scale + (float)i, lowest, highest);
            const floats minimum = nearest_integers(near_minimum + (float)j, splat(0), highest);
            const floats error = IN_THIS_BUILD(measure_line)(
                &batch->parts[vector], (line){unit * scale, minimum_unit * minimum});

            best_scale = pick(error < least, scale, best_scale);
            best_minimum = pick(error < least, minimum, best_minimum);
            least = lesser(error, least);
        }
    }

    fields->units.vectors[vector] = unit;
    fields->minimum_units.vectors[vector] = minimum_unit;
    fields->scales.vectors[vector] = best_scale;
    fields->minimums.vectors[vector] = best_minimum;
    fields->errors.vectors[vector] = least;
}

static void keep_better_blocks(const block_batch *batch, const batch_fields *tried,
                               batch_fields *best) {
    for (int first = 0; first < BATCH_PARTS; first += batch->block_parts) {
        float gain = 0;
        for (int i = first; i < first + batch->block_parts; i++)
            gain += best->errors.items[i] - tried->errors.items[i];

        for (int i = first; gain > 0 && i < first + batch->block_parts; i++) {
            best->units.items[i] = tried->units.items[i];
            best->minimum_units.items[i] = tried->minimum_units.items[i];
            best->scales.items[i] = tried->scales.items[i];
            best->minimums.items[i] = tried->minimums.items[i];
            best->errors.items[i] = tried->errors.items[i];
        }
    }
}

/* Other units round every part's scale differently, and some are luckier. */
static void fit_several_parts(const block_batch *batch, batch_fields *best) {
    static const float spares[] = {0, 1, -0.5F, 2, 0.5F};
    const size_t tries = batch->parts->has_importance ? COUNT_OF(spares) : 2;

    for (size_t i = 0; i < tries; i++) {
        batch_fields other, *tried = i ? &other : best;
        choose_units(batch, spares[i], tried);
        for (int vector = 0; vector < BATCH_VECTORS; vector++)
            round_lines(batch, vector, tried);
        if (i)
            keep_better_blocks(batch, tried, best);
    }
}

static void fit_single_parts(const block_batch *batch, batch_fields *fields) {
    for (int i = 0; i < BATCH_VECTORS; i++) {
        const floats scale = batch->wanted_scales.vectors[i];
        fields->units.vectors[i] =
            batch->grid->method == FIT_POWER_OF_TWO ? scale : round_to_f16(scale);
        fields->minimum_units.vectors[i] = round_to_f16(batch->wanted_minimums.vectors[i]);
        fields->scales.vectors[i] = fields->minimums.vectors[i] = splat(1);
    }
}

static inline ints nearest_codes(const block_parts *parts, floats wanted) {
    if (parts->levels->listed)
        return nearest_listed(parts->levels, wanted);
    return __builtin_convertvector(nearest_levels(parts->levels, wanted), ints) -
           parts->grid->lowest_level;
}

/* A word of `codes` holds those of four neighbouring values. */
static void find_codes(const block_parts *parts, line chosen, ints *codes) {
    typedef uint32_t words __attribute__((vector_size(sizeof(ints))));
    const floats inverse = inverse_or_zero(chosen.scale);

    for (int i = 0; i < parts->grid->part_values / 4; i++) {
        words four = {0};
#pragma GCC unroll 4
        for (int j = 0; j < 4; j++) {
            const floats wanted = (parts->values[4 * i + j] + chosen.minimum) * inverse;
            four |= (words)nearest_codes(parts, wanted) << 8 * j;
        }
        codes[i] = (ints)four;
    }
}

static void find_all_codes(const block_batch *batch, const batch_fields *fields, uint8_t *codes) {
    for (int vector = 0; vector < BATCH_VECTORS; vector++) {
        ints words[MOST_PART_VALUES / 4];
        find_codes(&batch->parts[vector], line_of(fields, vector), words);

        const int count = batch->grid->part_values / 4;
        for (int lane = 0; lane < LANES; lane++)
            for (int i = 0; i < count; i++, codes += sizeof(int32_t))
                memcpy(codes, &(int32_t){words[i][lane]}, sizeof(int32_t));
    }
}

static bool pack_blocks(const weight_format *format, const block_batch *batch,
                        const batch_fields *fields, size_t block_count, uint8_t *bytes) {
    uint8_t codes[BATCH_PARTS * MOST_PART_VALUES];
    find_all_codes(batch, fields, codes);

    const block_grid *grid = batch->grid;
    block_fields block;
    for (size_t i = 0; i < block_count; i++) {
        const size_t first = i * (size_t)batch->block_parts;
        block.unit = fields->units.items[first];
        block.minimum_unit = fields->minimum_units.items[first];
        const bool fits =
            fabsf(block.unit) <= MOST_FOR_F16 && fabsf(block.minimum_unit) <= MOST_FOR_F16;
        if (!fits && grid->method != FIT_POWER_OF_TWO)
            return false;

        const uint8_t *own_codes = codes + first * (size_t)grid->part_values;
        if (has_several_parts(grid)) {
            memcpy(block.codes, own_codes, MOST_BLOCK_VALUES);
            for (int part = 0; part < batch->block_parts; part++) {
                block.scales[part] =
                    (uint8_t)((int)fields->scales.items[first + part] - grid->lowest_scale);
                block.minimums[part] = (uint8_t)fields->minimums.items[first + part];
            }
        } else {
            memcpy(block.codes, own_codes, MOST_PART_VALUES);
        }
        format->layout->pack(&block, bytes + i * batch->block_bytes);
    }
    return true;
}

/* It reads a whole batch, but writes only the first blocks. */
static bool encode_batch(const weight_format *format, block_batch *batch, const float *values,
                         const float *importance, size_t block_count, uint8_t *bytes) {
    for (size_t i = 0; i < BATCH_VECTORS; i++) {
        const size_t first = i * LANES * (size_t)batch->grid->part_values;
        describe_parts(values + first, importance ? importance + first : NULL, &batch->parts[i]);
        const line wanted = IN_THIS_BUILD(fit_line)(&batch->parts[i]);
        batch->wanted_scales.vectors[i] = wanted.scale;
        batch->wanted_minimums.vectors[i] = wanted.minimum;
    }

    batch_fields fields;
    if (has_several_parts(batch->grid))
        fit_several_parts(batch, &fields);
    else
        fit_single_parts(batch, &fields);
    return pack_blocks(format, batch, &fields, block_count, bytes);
}

static void set_up_batch(const weight_format *format, block_batch *batch) {
    const block_grid *grid = &format->grid;
    batch->grid = grid;
    batch->block_bytes = bp_block_bytes(format->type);
    batch->block_parts = (int)bp_block_values(format->type) / grid->part_values;

    /* q8_0 could hold -128, but some readers can't negate that. */
    batch->levels = (level_table){.lowest = splat((float)MAX(grid->lowest_level, -127)),
                                  .highest = splat((float)grid->highest_level),
                                  .listed = grid->levels};
    for (int i = 0; grid->levels && i < LISTED_LEVELS - 1; i++)
        batch->levels.midpoints[i] = (grid->levels[i] + grid->levels[i + 1]) / 2;

    for (int i = 0; i < BATCH_VECTORS; i++) {
        batch->parts[i].grid = grid;
        batch->parts[i].levels = &batch->levels;
    }
}

bool IN_THIS_BUILD(encode_levels)(const weight_format *format, const float *values,
                                  const float *importance, size_t count, uint8_t *bytes) {
    block_batch batch;
    set_up_batch(format, &batch);

    const size_t block_values = bp_block_values(format->type);
    const size_t batch_values = BATCH_PARTS * (size_t)format->grid.part_values;
    const size_t batch_blocks = batch_values / block_values;

    size_t done = 0;
    for (; done + batch_values <= count; done += batch_values) {
        if (!encode_batch(format, &batch, values + done, importance ? importance + done : NULL,
                          batch_blocks, bytes))
            return false;
        bytes += batch_blocks * batch.block_bytes;
    }
    if (done == count)
        return true;

    /* The last blocks are repeated to fill a batch. */
    float last_values[BATCH_PARTS * MOST_PART_VALUES], last_importance[COUNT_OF(last_values)];
    for (size_t i = 0; i < COUNT_OF(last_values); i++) {
        last_values[i] = values[done + i % (count - done)];
        last_importance[i] = importance ? importance[done + i % (count - done)] : 1;
    }
    return encode_batch(format, &batch, last_values, importance ? last_importance : NULL,
                        (count - done) / block_values, bytes);
}
