/* The keywords about numbers. */
#include <math.h>

#include "digits.h"
#include "reader.h"

#define LARGEST_MODULUS 1024
#define EXACT_INTEGERS 0x1p53L

/* `sign` is 1 for the low end and -1 for the high one. */
static void tighten(const schema_reader *reader, const json_t *schema, const char *keyword,
                    const char *exclusive_keyword, int sign, long double *bound, bool *excludes) {
    const json_t *exclusive = json_object_get(schema, exclusive_keyword);
    const json_t *limits[] = {json_object_get(schema, keyword), exclusive};

    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        if (!json_is_number(limits[i]))
            continue;

        /* In draft 4, the exclusive keyword is a flag on the other. */
        bool is_exclusive = limits[i] == exclusive || json_is_true(exclusive);
        long double limit = value_of_number(limits[i]);
        if (reader->has_rounded_integers && fabsl(limit) >= EXACT_INTEGERS)
            limit = nextafter((double)limit, sign * HUGE_VAL);

        if (limit * sign > *bound * sign || (limit == *bound && is_exclusive)) {
            *bound = limit;
            *excludes = is_exclusive;
        }
    }
}

number_range range_of(const schema_reader *reader, const conjunction *all) {
    number_range range = {.low = -HUGE_VALL, .high = HUGE_VALL};
    for (uint32_t i = 0; i < all->count; i++) {
        const json_t *schema = all->schemas[i];
        tighten(reader, schema, "minimum", "exclusiveMinimum", 1, &range.low, &range.excludes_low);
        tighten(reader, schema, "maximum", "exclusiveMaximum", -1, &range.high,
                &range.excludes_high);
    }
    return range;
}

/* The least value that is within a low bound. A reader rounds a fraction to a double, and any
 * decimal from this one's on rounds to no less. */
static long double least_within(long double bound, bool is_excluded, bool is_integer) {
    if (is_integer && fabsl(bound) < 0x1p64L)
        return is_excluded ? floorl(bound) + 1 : ceill(bound);

    double nearest = (double)bound;
    if (nearest < bound || (nearest == bound && is_excluded))
        return nextafter(nearest, HUGE_VAL);
    return nearest;
}

/* The least common multiple of two, in units of 10^-MULTIPLE_SCALE; 0 if that is too large. */
#define MULTIPLE_SCALE 6
#define UNITS_IN_ONE 1000000

static uint64_t common_multiple(uint64_t a, uint64_t b) {
    uint64_t divisor = a, multiple;
    for (uint64_t rest = b; rest;) {
        uint64_t next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    return __builtin_mul_overflow(a / divisor, b, &multiple) ? 0 : multiple;
}

static number_step step_of(schema_reader *reader, const conjunction *all) {
    uint64_t units = 1;
    number_step step = {0};
    for (uint32_t i = 0; i < all->count; i++) {
        double size = json_number_value(json_object_get(all->schemas[i], "multipleOf"));
        if (size <= 0)
            continue;

        /* To a validator, which divides doubles, 0.07 is no multiple of 0.01. */
        if (fmod(size, 1.0 / 64) != 0)
            refuse_keyword(reader, BP_UNSUPPORTED, all->schemas[i], "multipleOf",
                           "can't be enforced, as validators disagree on the multiples of a "
                           "fraction other than a half, a quarter and so on to 1/64");

        uint64_t joint = 0;
        if (size >= 1.0 / UNITS_IN_ONE && size <= 1e9)
            joint = common_multiple(units, (uint64_t)llround(size * UNITS_IN_ONE));

        uint64_t modulus = joint;
        int32_t exponent = -MULTIPLE_SCALE;
        for (; modulus && modulus % 10 == 0; modulus /= 10)
            exponent++;

        if (modulus == 0 || modulus > LARGEST_MODULUS || exponent > 9) {
            refuse_keyword(reader, BP_UNSUPPORTED, all->schemas[i], "multipleOf",
                           "is past the limit: its digits, without the zeros at their ends, may be "
                           "at most %d, and it may be at most a billion",
                           LARGEST_MODULUS);
        } else {
            units = joint;
            step = (number_step){(uint32_t)modulus, exponent};
        }
    }
    return step;
}

phrase number_phrase(schema_reader *reader, const conjunction *all, bool is_integer) {
    grammar *rules = reader->rules;
    number_range range = range_of(reader, all);
    long double low = least_within(range.low, range.excludes_low, is_integer);
    long double high = -least_within(-range.high, range.excludes_high, is_integer);
    number_step step = step_of(reader, all);
    if (has_failed(rules))
        return NO_PHRASE;

    phrase positive = unsigned_phrase(rules, low, high, is_integer, step), negative = NO_PHRASE;
    if (low < 0)
        negative = SEQUENCE(rules, literal_phrase(rules, "-"),
                            unsigned_phrase(rules, -high, -low, is_integer, step));

    if (positive != NO_PHRASE || negative != NO_PHRASE)
        return CHOICE(rules, positive, negative);
    if (step.modulus)
        return note_contradiction(reader, all,
                                  "no number between 'minimum' and 'maximum' fits 'multipleOf'");
    return note_contradiction(reader, all,
                              "no number of its type is between 'minimum' and 'maximum'");
}

phrase number_literal(schema_reader *reader, const json_t *number) {
    grammar *rules = reader->rules;
    long double value = value_of_number(number);
    if (reader->has_rounded_integers && fabsl(value) >= EXACT_INTEGERS)
        return fail_grammar(rules, BP_UNSUPPORTED,
                            "the schema has an integer past 64 bits, and a value of 'enum' or "
                            "'const' that is too large to be read exactly beside it");

    bool is_integer =
        json_is_integer(number) || (reader->has_rounded_integers && value == floorl(value));
    return exact_number_phrase(rules, value, is_integer);
}
