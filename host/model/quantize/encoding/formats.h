/* The weight types that can be converted from and to floats. formats.c has a row for each, and
 * layouts.c says where a block's fields lie. fit.c and fit_entries.c choose those fields.
 *
 * A block is cut into parts of 16 or 32 values. Every block type stores a value as
 *
 *     unit * scale * level - minimum_unit * minimum
 *
 * where the units are the block's, and the scale and the minimum are small integers of the value's
 * part. In a block of one part, they are 1. The value's own code picks the level, or else an entry
 * of a codebook gives the levels of several values, which then have a sign each. */
#ifndef MODEL_QUANTIZE_FORMATS_H
#define MODEL_QUANTIZE_FORMATS_H

#include "support/util.h"

#define LISTED_LEVELS 16

/* How a part's scale is found. */
typedef enum {
    FIT_STRETCHED,    /* tries several stretches of the values over the levels */
    FIT_ONCE,         /* the levels are so many that the first try will do */
    FIT_WITH_MINIMUM, /* tries several stretches and shifts */
    FIT_POWER_OF_TWO, /* the unit is only an exponent */
    FIT_ENTRIES       /* tries every entry of a codebook, under several scales */
} fit_method;

/* The numbers that a block type can hold. With a codebook, the scales are the odd ones. */
typedef struct {
    int part_values;
    int lowest_level, highest_level;
    int lowest_scale, highest_scale;
    fit_method method;
    const float *levels; /* LISTED_LEVELS of them, rising; null if they are all the integers */
} block_grid;

typedef struct block_layout block_layout;

typedef struct {
    uint32_t type;
    /* For rows that aren't whole blocks: a type with smaller blocks, and no fewer bits. */
    uint32_t substitute;
    const block_layout *layout; /* null for plain floats */
    block_grid grid;
} weight_format;

/* Each gives null if there is none. */
const weight_format *find_weight_format(uint32_t type);
const weight_format *weight_format_at(size_t index);

/* `count` is a whole number of blocks. */
void decode_values(const weight_format *format, const uint8_t *bytes, size_t count, float *values);
/* `importance` says how much an error counts in each value, from about 1e-6 to 1e6, or is null.
 * No value may pass most_value. False if one turns out too large all the same. */
bool encode_values(const weight_format *format, const float *values, const float *importance,
                   size_t count, uint8_t *bytes);

/* NaN if any value is. */
float largest_magnitude(const float *values, size_t count);
float most_value(const weight_format *format);
/* A tensor whose values are all smaller than this loses most of its precision. */
float least_value(const weight_format *format);
/* Whether it has so few bits that a model is ruined unless they are spent by importance. */
bool needs_importance(const weight_format *format);

#endif
