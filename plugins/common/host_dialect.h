/* The declarations of kernels/README.md, for compiling some of those files as C. */
#ifndef COMMON_HOST_DIALECT_H
#define COMMON_HOST_DIALECT_H

#include <math.h>

#include "support/half.h"
#include "support/util.h"

typedef unsigned int uint;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define STRUCT(name)                                                                               \
    typedef struct name name;                                                                      \
    struct name
#define INT4(field) int field[4]
#define UINT4(field) uint field[4]

#define WITH_EXTRA_TYPES 1
#define CONSTANT_HALVES static const uint16_t
#define DEVICE static inline __attribute__((always_inline))
#define INT(x) ((int)(x))
#define UINT(x) ((uint)(x))
#define FLOAT(x) ((float)(x))
#define EXTENT(x) ((int64_t)(x))
#define float_bits bits_of_float
#define bits_float float_from_bits

/* Arrays stay in registers only if every loop over them is unrolled. */
#define UNROLLED(index, count)                                                                     \
    _Pragma("GCC unroll 17") for (int index = 0; (index) < (count); (index)++)
// NOLINTEND(bugprone-macro-parentheses)

#include "plugins/common/kernels/formats.h"

#include "plugins/common/kernels/extra_types/layouts.h"

#endif
