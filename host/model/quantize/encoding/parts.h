/* Parts of blocks, side by side: each lane of a vector has a part of its own, so a search runs for
 * many at once, and needs no sums across lanes. */
#ifndef MODEL_QUANTIZE_PARTS_H
#define MODEL_QUANTIZE_PARTS_H

#include "lanes.h"

/* Gives a value as scale * level - minimum. */
typedef struct {
    floats scale, minimum;
} line;

/* A grid's levels, in the form that rounding needs. */
typedef struct {
    floats lowest, highest;
    const float *listed;            /* null if they are all the integers */
    float midpoints[LISTED_LEVELS]; /* between each listed one and the next */
} level_table;

typedef struct {
    const block_grid *grid;
    const level_table *levels;
    bool has_importance;
    floats values[MOST_PART_VALUES];
    floats weights[MOST_PART_VALUES]; /* how much an error in each counts */
    floats lowest, highest, weight_sum;
} block_parts;

static inline bool has_several_parts(const block_grid *grid) {
    return grid->highest_scale > 1;
}

static inline floats nearest_integers(floats x, floats lowest, floats highest) {
    /* A sum this large has no bits left for a fraction, so it rounds. */
    return lesser(greater(x, lowest), highest) + 0x1.8p23F - 0x1.8p23F;
}

/* A binary search. */
static inline ints nearest_listed(const level_table *levels, floats wanted) {
    ints index = (wanted > levels->midpoints[LISTED_LEVELS / 2 - 1]) & LISTED_LEVELS / 2;
#pragma GCC unroll 3
    for (int step = LISTED_LEVELS / 4; step; step /= 2)
        index |= (wanted > look_up(levels->midpoints, index | (step - 1))) & step;
    return index;
}

static inline floats nearest_levels(const level_table *levels, floats wanted) {
    if (levels->listed)
        return look_up(levels->listed, nearest_listed(levels, wanted));
    return nearest_integers(wanted, levels->lowest, levels->highest);
}

/* lines.c */

/* The weighted squared error of each part, with each value at its nearest level. */
floats IN_THIS_BUILD(measure_line)(const block_parts *parts, line tried);
/* The best line for each part, before it is rounded to what a block can hold. */
line IN_THIS_BUILD(fit_line)(const block_parts *parts);

#endif
