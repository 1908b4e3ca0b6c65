/* The plain reference of every op and type: slow, in double, and sharing no kernel or decoder with
 * any plugin. compare.h judges a device's results against it. Any thread may call these. */
#ifndef CHECK_REFERENCE_H
#define CHECK_REFERENCE_H

#include "support/util.h"

/* Ops ---------------------------------------------------------------------------------------- */

/* Whether the tables list the node's op, and the type of each of its operands. */
bool reference_knows(const bp_partition *partition, const bp_node *node);

/* Runs a valid node on host memory in GGUF's layout. `bases` gives each base tensor's bytes, by
 * tensor index. False if memory ran out, or if the reference doesn't know the node. */
bool reference_run(const bp_partition *partition, const bp_node *node, void *const *bases);

/* An elementwise op. Exactly one of its functions is set. */
typedef struct {
    uint32_t op;
    double (*unary)(double x);
    double (*with_params)(double x, const bp_params *params);
    double (*binary)(double a, double b);
    double (*binary_with_params)(double a, double b, const bp_params *params);
    double (*gate)(double a); /* the result is this times b */

    /* The rest says how to test it. */
    bp_params example;   /* parameters */
    bool needs_positive; /* its last input must be */
    bool never_cancels;  /* so even small results must be right in proportion */
    double widest;       /* the size of the largest inputs to try, if less than the usual */
} reference_formula;

/* The elementwise ops that take so many inputs, by index; null past the last. */
const reference_formula *reference_formula_at(int input_count, uint32_t index);

/* Types -------------------------------------------------------------------------------------- */

/* Where a block keeps its scale, so that tests can give random blocks a sane size. */
typedef struct {
    double reach;    /* about the largest weight, over the scale */
    int position;    /* in bytes */
    double centring; /* if an f16 minimum follows, the multiple of the scale that centres weights */
    enum {
        SCALE_F16,
        SCALE_F32,
        SCALE_EXPONENT, /* one byte: a power of two, biased by 127 */
        SCALE_NIBBLES,  /* an f16, cut into the top nibbles of four 16-bit words */
        SCALE_FP8S      /* four bytes, each a float that scales a quarter of the block */
    } form;
} block_scale;

/* Each function converts one block. */
typedef struct {
    uint32_t type;
    void (*decode)(const uint8_t *block, double *values);
    void (*encode)(const double *values, uint8_t *block); /* null unless ops can write the type */
    block_scale scale;
} reference_type;

/* Null if the reference lacks it. */
const reference_type *reference_find_type(uint32_t type);
/* The types that a weight may have, by index; null past the last. The first lists floats and the
 * basic block types, and the second those that came with version 1.1 of the ABI. */
const reference_type *reference_weight_type_at(uint32_t index);
const reference_type *reference_extra_type_at(uint32_t index);

/* Convert `count` values, from or to contiguous bytes. The type must have that function. */
void reference_decode(uint32_t type, const void *bytes, int64_t count, double *values);
void reference_encode(uint32_t type, const double *values, int64_t count, void *bytes);

#endif
