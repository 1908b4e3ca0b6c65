#include "compare.h"

#include <math.h>

/* A handful of values says little about their average, so errors are spread over at least this. */
#define LEAST_AVERAGED 32

tolerance tolerance_for(uint32_t precision) {
    static const tolerance by_precision[] = {
        [BP_PRECISION_F32] = {2e-5, 5e-6, 0.25},
        [BP_PRECISION_F16] = {4e-3, 1e-3, 0.25},
        [BP_PRECISION_Q8] = {3e-2, 1e-2, 0.25},
    };
    return by_precision[precision];
}

/* Of the finite values in an array. */
typedef struct {
    int64_t count;
    double root_mean_square;
} magnitude;

static magnitude magnitude_of(const double *values, int64_t count) {
    int64_t finite = 0;
    double squares = 0;
    for (int64_t i = 0; i < count; i++) {
        if (isfinite(values[i])) {
            finite++;
            squares += values[i] * values[i];
        }
    }
    return (magnitude){finite, sqrt(squares / (double)MAX(finite, 1))};
}

static bp_status blame_value(const bp_tensor *tensor, int64_t index, double expected, double actual,
                             double limit, bp_error *error) {
    const char *hint = "";
    if (isnan(actual))
        hint = " (never written, or made from memory that it mustn't read)";

    intmax_t row = index / tensor->shape[3], column = index % tensor->shape[3];
    return FAIL(error, BP_FAILED, "row %jd, column %jd is %.9g%s, but should be %.9g within %.2g",
                row, column, actual, hint, expected, limit);
}

static bp_status compare_values(const bp_tensor *tensor, const double *expected,
                                const double *actual, tolerance allowed, bp_error *error) {
    const int64_t count = bp_tensor_values(tensor);
    const magnitude size = magnitude_of(expected, count);
    const double scale = fmax(size.root_mean_square, allowed.floor);

    double squared_errors = 0;
    for (int64_t i = 0; i < count; i++) {
        if (expected[i] == actual[i] || (isnan(expected[i]) && isnan(actual[i])))
            continue;

        double difference = fabs(expected[i] - actual[i]);
        double limit = allowed.worst * (fabs(expected[i]) + scale);
        if (tensor->type == BP_TYPE_I32)
            limit = 0;
        if (!isfinite(difference) || difference > limit)
            return blame_value(tensor, i, expected[i], actual[i], limit, error);
        squared_errors += difference * difference;
    }

    double overall = sqrt(squared_errors / (double)MAX(size.count, LEAST_AVERAGED));
    if (overall > allowed.overall * scale)
        return FAIL(error, BP_FAILED, "the root mean square error is %.2g, past the limit of %.2g",
                    overall, allowed.overall * scale);
    return BP_OK;
}

/* The expected values and then the actual ones, in one heap array. Null if memory ran out. */
static double *decode_both(const bp_tensor *tensor, const void *expected, const void *actual) {
    const int64_t count = bp_tensor_values(tensor);
    double *values = NEW_ARRAY(double, 2 * count);
    if (!values)
        return NULL;

    reference_decode(tensor->type, expected, count, values);
    reference_decode(tensor->type, actual, count, values + count);
    return values;
}

bp_status compare_tensor(const bp_tensor *tensor, const void *expected, const void *actual,
                         tolerance allowed, bp_error *error) {
    if (memcmp(expected, actual, tensor->size) == 0)
        return BP_OK;

    double *values = decode_both(tensor, expected, actual);
    if (!values)
        return NO_MEMORY(error);

    const double *actual_values = values + bp_tensor_values(tensor);
    bp_status status = compare_values(tensor, values, actual_values, allowed, error);
    free(values);
    return status;
}

/* Overwrites `actual` with the differences. */
static tolerance least_tolerance(const double *expected, double *actual, int64_t count) {
    tolerance needed = {0};
    const double scale = magnitude_of(expected, count).root_mean_square;
    if (scale == 0)
        return needed;

    double *differences = actual;
    for (int64_t i = 0; i < count; i++) {
        differences[i] = fabs(actual[i] - expected[i]);
        needed.worst = fmax(needed.worst, differences[i] / (fabs(expected[i]) + scale));
    }
    needed.overall = magnitude_of(differences, count).root_mean_square / scale;
    return needed;
}

bp_status measure_difference(const bp_tensor *tensor, const void *expected, const void *actual,
                             tolerance *needed, bp_error *error) {
    double *values = decode_both(tensor, expected, actual);
    if (!values)
        return NO_MEMORY(error);

    const int64_t count = bp_tensor_values(tensor);
    *needed = least_tolerance(values, values + count, count);
    free(values);
    return BP_OK;
}
