/* Numbers within bounds. The digits are compared with those of the bounds as they are read. */
#include <float.h>
#include <math.h>

#include "digits.h"
#include "host/engine/constraints/patterns/automata.h"

/* Enough for any 64-bit integer and any double, and an end to a model that repeats a digit. */
#define USUAL_WHOLE_DIGITS 19
#define USUAL_FRACTION_DIGITS 20
#define LARGEST_EXPONENT 307
/* A multiple must be exact as a double. */
#define MULTIPLE_DIGITS 15

/* A number from 0, written out. Neither part has a zero at its outer end, so both may be empty. */
typedef struct {
    char whole[320], fraction[360];
} decimal;

#define SIGNIFICANT_ROOM (DBL_DECIMAL_DIG + 1)

/* The fewest that read back as the same. It gives the exponent of the first. */
static int find_significant_digits(double value, char digits[SIGNIFICANT_ROOM]) {
    char text[40];
    for (int precision = 0; precision < DBL_DECIMAL_DIG; precision++) {
        format_into(text, sizeof text, "%.*e", precision, value);
        if (strtod(text, NULL) == value)
            break;
    }

    /* The locale chooses the point. */
    memset(digits, 0, SIGNIFICANT_ROOM);
    const char *at = text;
    for (; *at != 'e'; at++)
        if (*at >= '0' && *at <= '9')
            *digits++ = *at;
    return (int)strtol(at + 1, NULL, 10);
}

/* `value` is an integer or a double. */
static decimal decimal_of(long double value) {
    decimal result = {0};
    if (value == floorl(value)) {
        if (value > 0)
            format_into(result.whole, sizeof result.whole, "%.0Lf", value);
        return result;
    }

    char digits[SIGNIFICANT_ROOM];
    int whole = find_significant_digits((double)value, digits) + 1;
    size_t zeros = (size_t)MAX(-whole, 0), before_point = (size_t)MAX(whole, 0);
    memcpy(result.whole, digits, before_point);
    memset(result.fraction, '0', zeros);
    format_into(result.fraction + zeros, sizeof result.fraction - zeros, "%s",
                digits + before_point);
    return result;
}

/* The automaton ------------------------------------------------------------------------------ */

typedef struct {
    grammar *rules;
    decimal low, high;
    bool has_high;
    uint32_t whole_digits, fraction_digits;

    /* The digits, as an integer with `scale` of them after the point, leave no remainder. */
    uint32_t modulus, scale;
    bool has_step;
} magnitudes;

typedef enum { AT_START, IN_WHOLE, AFTER_ZERO, IN_FRACTION } number_phase;

typedef struct {
    uint32_t phase, digits;  /* read in this phase */
    int32_t to_low, to_high; /* the sign of comparing with each bound so far */
    uint32_t remainder;
} number_state;

static int32_t compare_digit(int32_t so_far, uint32_t digit, const char *bound, uint32_t place) {
    uint32_t other = place < strlen(bound) ? (uint32_t)(bound[place] - '0') : 0;
    return so_far ? so_far : (digit > other) - (digit < other);
}

/* Once the whole part has ended, its length says more than its digits. */
static int32_t compare_whole(int32_t by_digits, uint32_t digits, const char *bound) {
    size_t length = strlen(bound);
    return digits == length ? by_digits : (digits > length) - (digits < length);
}

static number_state end_whole_part(const magnitudes *range, number_state state) {
    state.to_low = compare_whole(state.to_low, state.digits, range->low.whole);
    state.to_high =
        range->has_high ? compare_whole(state.to_high, state.digits, range->high.whole) : -1;
    state.phase = IN_FRACTION;
    state.digits = 0;
    return state;
}

static bool may_end_fraction(const magnitudes *range, number_state state) {
    for (uint32_t place = state.digits; place < range->scale; place++)
        state.remainder = state.remainder * 10 % range->modulus;

    bool reaches_low =
        state.to_low > 0 || (!state.to_low && state.digits >= strlen(range->low.fraction));
    return reaches_low && state.to_high <= 0 && state.remainder == 0;
}

static void add_digit(automaton_builder *builder, const magnitudes *range, number_state state,
                      uint32_t digit) {
    bool in_fraction = state.phase == IN_FRACTION;
    if (state.digits == (in_fraction ? range->fraction_digits : range->whole_digits))
        return;

    number_state next = {.phase = AFTER_ZERO};
    if (state.phase != AT_START || digit > 0) {
        const char *low = in_fraction ? range->low.fraction : range->low.whole;
        const char *high = in_fraction ? range->high.fraction : range->high.whole;
        next = (number_state){in_fraction ? IN_FRACTION : IN_WHOLE, state.digits + 1,
                              compare_digit(state.to_low, digit, low, state.digits),
                              compare_digit(state.to_high, digit, high, state.digits),
                              (state.remainder * 10 + digit) % range->modulus};
    }

    /* Past the scale of a step, only zeros may follow. */
    if (in_fraction && range->has_step && state.digits >= range->scale) {
        if (digit > 0)
            return;
        next.remainder = state.remainder;
    }

    /* Once the length has decided, the digits no longer matter. */
    if (!in_fraction && next.digits > strlen(range->low.whole))
        next.to_low = 1;
    if (!in_fraction && !range->has_high)
        next.to_high = -1;
    add_transition(builder, one_character(range->rules, '0' + digit), &next, WORDS_IN(next));
}

static bool expand_number(automaton_builder *builder, const uint32_t *key, size_t key_words,
                          void *user) {
    const magnitudes *range = user;
    number_state state;
    memcpy(&state, key, key_words * sizeof *key);
    if (state.phase == IN_FRACTION && (state.to_low < 0 || state.to_high > 0))
        return false;

    for (uint32_t digit = 0; digit < 10 && state.phase != AFTER_ZERO; digit++)
        add_digit(builder, range, state, digit);
    if (state.phase == AT_START)
        return false;
    if (state.phase == IN_FRACTION)
        return state.digits > 0 && may_end_fraction(range, state);

    state = end_whole_part(range, state);
    if (range->fraction_digits)
        add_transition(builder, one_character(range->rules, '.'), &state, WORDS_IN(state));
    return may_end_fraction(range, state);
}

/* The numbers from `low` to `high` without a sign or an exponent. Both bounds are included. */
static phrase magnitude_phrase(grammar *rules, long double low, long double high, bool is_integer,
                               number_step step) {
    low = MAX(low, 0);
    if (low > high || low > DBL_MAX)
        return NO_PHRASE;

    magnitudes range = {.rules = rules, .low = decimal_of(low), .modulus = MAX(step.modulus, 1)};
    uint32_t needed = (uint32_t)strlen(range.low.whole) + 1;
    range.whole_digits = MAX(USUAL_WHOLE_DIGITS, needed);
    range.fraction_digits = is_integer ? 0 : USUAL_FRACTION_DIGITS;

    if (high <= DBL_MAX) {
        range.high = decimal_of(high);
        uint32_t length = (uint32_t)strlen(range.high.whole);
        range.has_high = length <= range.whole_digits + 1;
        if (range.has_high)
            range.whole_digits = MAX(length, 1);
        if (!is_integer)
            range.fraction_digits =
                MAX(range.fraction_digits, (uint32_t)strlen(range.high.fraction));
    }

    if (step.modulus) {
        range.has_step = true;
        range.scale = (uint32_t)MAX(-step.exponent, 0);
        uint32_t room = MULTIPLE_DIGITS - range.scale - (uint32_t)MAX(step.exponent, 0);
        range.whole_digits = MIN(range.whole_digits, room);
        range.fraction_digits = MIN(range.fraction_digits, range.scale + 2);
    }

    automaton digits =
        explore_states(rules, &(number_state){0}, WORDS_IN(number_state), expand_number, &range);
    return spell_automaton(rules, digits, 0, 0, UNBOUNDED);
}

/* A multiple of 3600 is one of 36 and two zeros, which takes far fewer states. */
static phrase round_magnitude_phrase(grammar *rules, long double low, long double high,
                                     bool is_integer, number_step step) {
    long double unit = powl(10, step.exponent);
    phrase digits =
        magnitude_phrase(rules, MAX(ceill(low / unit), 1), floorl(high / unit), true, step);
    phrase zero = literal_phrase(rules, "0");
    phrase zeros = repeat_phrase(rules, zero, (uint32_t)step.exponent, (uint32_t)step.exponent);

    phrase whole =
        CHOICE(rules, SEQUENCE(rules, digits, zeros), low <= 0 && high >= 0 ? zero : NO_PHRASE);
    if (is_integer)
        return whole;
    return SEQUENCE(rules, whole, optional_phrase(rules, literal_phrase(rules, ".0")));
}

static double power_of_ten(int exponent) {
    char text[16];
    format_into(text, sizeof text, "1e%d", exponent);
    return strtod(text, NULL);
}

/* As in 2.5e-07, for each exponent with which all such numbers are within the bounds. */
static phrase scientific_phrase(grammar *rules, long double low, long double high) {
    if (high <= 0 || low > high)
        return NO_PHRASE;

    /* The logarithm may be a little off. */
    int first = (int)fmaxl(floorl(log10l(MAX(low, DBL_MIN))), -LARGEST_EXPONENT);
    int last = (int)fminl(floorl(log10l(high)), LARGEST_EXPONENT);
    while (first <= last && power_of_ten(first) < low)
        first++;
    while (first <= last && power_of_ten(last + 1) > high)
        last--;

    phrase padding = optional_phrase(rules, literal_phrase(rules, "0"));
    phrase up = SEQUENCE(rules, optional_phrase(rules, literal_phrase(rules, "+")), padding,
                         magnitude_phrase(rules, first, last, true, (number_step){0}));
    phrase down = SEQUENCE(rules, literal_phrase(rules, "-"), padding,
                           magnitude_phrase(rules, -last, -first, true, (number_step){0}));

    phrase fraction = repeat_phrase(rules, byte_between(rules, '0', '9'), 1, USUAL_FRACTION_DIGITS);
    return SEQUENCE(rules, byte_between(rules, '1', '9'),
                    optional_phrase(rules, SEQUENCE(rules, literal_phrase(rules, "."), fraction)),
                    one_byte_of(rules, "eE"), CHOICE(rules, up, down));
}

phrase unsigned_phrase(grammar *rules, long double low, long double high, bool is_integer,
                       number_step step) {
    if (step.exponent > 0)
        return round_magnitude_phrase(rules, low, high, is_integer, step);

    phrase plain = magnitude_phrase(rules, low, high, is_integer, step);
    if (is_integer || step.modulus)
        return plain;
    return CHOICE(rules, plain, scientific_phrase(rules, low, high));
}

/* Single numbers ----------------------------------------------------------------------------- */

/* As printers write numbers that are very large or small. */
static phrase scientific_literal(grammar *rules, double value) {
    char digits[SIGNIFICANT_ROOM], text[SIGNIFICANT_ROOM + 16];
    int exponent = find_significant_digits(value, digits);
    if (exponent >= -4 && exponent < 16)
        return NO_PHRASE;

    format_into(text, sizeof text, "%c%s%se%c", digits[0], digits[1] ? "." : "", digits + 1,
                exponent < 0 ? '-' : '+');
    phrase start = literal_phrase(rules, text);
    format_into(text, sizeof text, "%d", abs(exponent));
    return SEQUENCE(rules, start, optional_phrase(rules, literal_phrase(rules, "0")),
                    literal_phrase(rules, text));
}

phrase exact_number_phrase(grammar *rules, long double value, bool is_integer) {
    decimal digits = decimal_of(fabsl(value));
    phrase sign = literal_phrase(rules, value < 0 ? "-" : "");
    phrase whole = literal_phrase(rules, digits.whole[0] ? digits.whole : "0");
    if (is_integer)
        return SEQUENCE(rules, sign, whole);

    phrase fraction = SEQUENCE(rules, literal_phrase(rules, "."),
                               literal_phrase(rules, digits.fraction[0] ? digits.fraction : "0"));
    if (!digits.fraction[0])
        fraction = optional_phrase(rules, fraction);
    return SEQUENCE(rules, sign,
                    CHOICE(rules, SEQUENCE(rules, whole, fraction),
                           scientific_literal(rules, fabs((double)value))));
}
