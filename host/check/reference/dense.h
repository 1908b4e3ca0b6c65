/* What the reference's ops share. Each works on dense arrays of doubles, which run.c gathers from
 * the node's inputs and scatters to its output. */
#ifndef CHECK_REFERENCE_DENSE_H
#define CHECK_REFERENCE_DENSE_H

#include <math.h>

#include "reference.h"

typedef struct {
    const bp_tensor *tensor;
    const int64_t *shape;
    double *values; /* null for an absent input */
} dense;

typedef struct {
    uint32_t op;
    const bp_params *params;
    dense in[BP_MAX_INPUTS];
    dense y;           /* starts as zeros */
    double *spare_row; /* room for one row of the first input */
    void *const *bases;
} operands;

/* One row of the reference's table. */
typedef struct {
    uint32_t op;
    void (*compute)(const operands *node);
    enum {
        WRITES_OUTPUT,
        WRITES_OUTPUT_AND_FIRST_INPUT,
        STORES_ROWS_ITSELF /* so that the rest of its output keeps its very bytes */
    } writes;
} reference_op;

/* Each file's rows end with one of zeros. */
extern const reference_op reference_products[], reference_row_ops[], reference_orderings[],
    reference_movements[], reference_state_space[], reference_image_ops[];

/* elementwise.c. Null unless it lists the op. */
const reference_op *find_elementwise_op(uint32_t op);

/* run.c. Encodes one row of the output. */
void store_row(const operands *node, int64_t a, int64_t b, int64_t c, const double *values);

#define EACH(index, count) for (int64_t index = 0; (index) < (count); (index)++)

/* Loops `a`, `b` and `c` over the three outer axes. */
#define EACH_ROW(x)                                                                                \
    EACH (a, (x).shape[0])                                                                         \
        EACH (b, (x).shape[1])                                                                     \
            EACH (c, (x).shape[2])

/* An axis of size 1 broadcasts. */
static inline double *row(dense x, int64_t a, int64_t b, int64_t c) {
    int64_t matrix = a % x.shape[0] * x.shape[1] + b % x.shape[1];
    return x.values + (matrix * x.shape[2] + c % x.shape[2]) * x.shape[3];
}

/* A value of an optional vector. */
static inline double value_or(dense x, int64_t index, double otherwise) {
    return x.values ? x.values[index] : otherwise;
}

static inline bool in_range(double index, int64_t count) {
    return index >= 0 && index < (double)count;
}

static inline double silu(double x) {
    return x / (1 + exp(-x));
}

static inline double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static inline double softplus(double x) {
    if (x > 40)
        return x;
    return log1p(exp(x));
}

/* Below any score, but finite, so that subtracting it from -infinity gives no NaN. */
#define LOWEST_SCORE (-1e300)

#endif
