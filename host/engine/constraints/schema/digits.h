/* How numbers are written. A value or a bound is an integer or a double. */
#ifndef SCHEMA_DIGITS_H
#define SCHEMA_DIGITS_H

#include "host/engine/constraints/phrases/phrases.h"

/* The multiples of modulus * 10^exponent. */
typedef struct {
    uint32_t modulus; /* 0 if the number needn't be a multiple */
    int32_t exponent;
} number_step;

/* Those from `low` to `high` that need no sign. Both are included, and may be infinite. */
phrase unsigned_phrase(grammar *rules, long double low, long double high, bool is_integer,
                       number_step step);
/* The usual spellings of one number. An integer gets no point and no exponent. */
phrase exact_number_phrase(grammar *rules, long double value, bool is_integer);

#endif
