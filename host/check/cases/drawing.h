/* What families draw their cases with.
 *
 * Give each draw a statement of its own, unless one is an argument of the next. The order of a
 * call's arguments, and of an initializer's, is the compiler's to choose, and a seed must mean the
 * same case on every machine. */
#ifndef CHECK_CASES_DRAWING_H
#define CHECK_CASES_DRAWING_H

#include <math.h>

#include "cases.h"

/* Each list ends with a null name. */
extern const case_family elementwise_families[], row_families[], ordering_families[],
    movement_families[], state_space_families[], image_families[], product_families[],
    attention_families[], chain_families[], layer_end_families[], extra_type_families[];

#define UNIFORM(low, high) ((filling){FILL_UNIFORM, low, high})
#define WHOLE(low, high) ((filling){FILL_WHOLE, (double)(low), (double)(high)})
#define DISTINCT(low, high) ((filling){FILL_DISTINCT, (double)(low), (double)(high)})
#define ROW_SIZES(low, high) ((filling){FILL_ROW_SIZES, low, high})

#define EXACT ((tolerance){0, 0, 0})

/* Choices */

bool one_in(check_case *c, int64_t odds);

#define PICK_FROM(c, ...)                                                                          \
    ((const int64_t[]){                                                                            \
        __VA_ARGS__}[pick(c, 0, (int64_t)COUNT_OF(((const int64_t[]){__VA_ARGS__})) - 1)])

/* Small, with rows of awkward lengths. */
bp_shape pick_shape(check_case *c);
/* The same, but sometimes rows are as long as a real model's. */
bp_shape pick_row_shape(check_case *c);

/* Types, as the reference lists them. A storable one is a weight type that ops can write. */

uint32_t count_weight_types(void);
uint32_t weight_type_at(uint32_t index);
uint32_t count_storable_types(void);
uint32_t storable_type_at(uint32_t index);

/* Feeds */

bp_value whole_tensor(check_case *c, uint32_t role, uint32_t type, bp_shape shape, filling fill);
/* Half the time these are views of something larger: with contiguous rows, or with any strides. */
bp_value row_tensor(check_case *c, uint32_t role, uint32_t type, bp_shape shape, filling fill);
bp_value strided_tensor(check_case *c, uint32_t role, uint32_t type, bp_shape shape, filling fill);

/* The same three, for an input of f32. */
bp_value whole_input(check_case *c, bp_shape shape, filling fill);
bp_value row_input(check_case *c, bp_shape shape, filling fill);
bp_value strided_input(check_case *c, bp_shape shape, filling fill);

/* An f32 weight of one row. The second is sometimes absent. */
bp_value weight_vector(check_case *c, int64_t size, filling fill);
bp_value optional_vector(check_case *c, int64_t size, filling fill);

/* Weights that give products of about 1 from activations of about 1. */
filling weight_filling(int64_t columns);

/* The values in the first feed, with those that its view leaves out. */
int64_t count_first_feed(const check_case *c);
/* Where a row of a feed, or of a view of one, lies in the host's copy. */
void *row_in_feed(const check_case *c, bp_value value, int64_t a, int64_t b, int64_t row);

/* Makes `result` an output, and sets the case's tolerance. */
void expect_output(check_case *c, bp_value result, tolerance allowed);

#endif
