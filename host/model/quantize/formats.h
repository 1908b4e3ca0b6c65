/* The weight types that can be converted from and to floats. formats.c has a row for each, with the
 * layout of its block, and fit.c chooses a block's scales and codes.
 *
 * A block is cut into parts of 16 or 32 values. Every block type stores a value as
 *
 *     unit * scale * level - minimum_unit * minimum
 *
 * where the units are the block's, the scale and the minimum are small integers of the value's
 * part, and the value's code picks the level. In a block of one part, the scale and the minimum
 * are 1. */
#ifndef MODEL_QUANTIZE_FORMATS_H
#define MODEL_QUANTIZE_FORMATS_H

#include "support/util.h"

#define MOST_BLOCK_VALUES 256
#define MOST_BLOCK_PARTS 16
#define MOST_PART_VALUES 32
#define LISTED_LEVELS 16

/* A block, taken apart. Codes count from the lowest level, and scales from the lowest scale. */
typedef struct {
    float unit, minimum_unit;
    uint8_t scales[MOST_BLOCK_PARTS], minimums[MOST_BLOCK_PARTS];
    uint8_t codes[MOST_BLOCK_VALUES];
} block_fields;

/* How fit.c finds a part's scale. */
typedef enum {
    FIT_STRETCHED,    /* tries several stretches of the values over the levels */
    FIT_ONCE,         /* the levels are so many that the first try will do */
    FIT_WITH_MINIMUM, /* tries several stretches and shifts */
    FIT_POWER_OF_TWO  /* the unit is only an exponent */
} fit_method;

/* The numbers that a block type can hold. */
typedef struct {
    int part_values;
    int lowest_level, highest_level;
    int lowest_scale, highest_scale;
    fit_method method;
    const float *levels; /* LISTED_LEVELS of them, rising; null if they are all the integers */
} block_grid;

typedef struct weight_format weight_format;

struct weight_format {
    uint32_t type;
    /* For rows that aren't whole blocks: a type with smaller blocks, and no fewer bits. */
    uint32_t substitute;
    float most_value; /* that `encode` may be given */

    /* `count` is a whole number of blocks. Encoding is false if a value turns out too large. */
    void (*decode)(const weight_format *format, const uint8_t *bytes, size_t count, float *values);
    bool (*encode)(const weight_format *format, const float *values, size_t count, uint8_t *bytes);

    /* Only for block types. Whichever side these write must start as zeros. */
    void (*unpack)(const uint8_t *block, block_fields *fields);
    void (*pack)(block_fields *fields, uint8_t *block);
    block_grid grid;
};

/* Each gives null if there is none. */
const weight_format *find_weight_format(uint32_t type);
const weight_format *weight_format_at(size_t index);

/* NaN if any value is. */
float largest_magnitude(const float *values, size_t count);
/* A tensor whose values are all smaller than this loses most of its precision. */
float least_value(const weight_format *format);

/* fit.c. False if a unit is too large for f16. */
bool fit_block(const block_grid *grid, const float *values, int count, block_fields *fields);

#endif
