#include <math.h>

#include "case.h"

static double root_mean_square(const double *values, int64_t count, int64_t *finite) {
    double squares = 0;
    for (int64_t i = 0; i < count; i++) {
        *finite += isfinite(values[i]) != 0;
        squares += isfinite(values[i]) ? values[i] * values[i] : 0;
    }
    return sqrt(squares / (double)MAX(*finite, 1));
}

static bp_status compare_values(const bp_tensor *tensor, const double *expected,
                                const double *actual, tolerance allowed, bp_error *error) {
    int64_t count = bp_tensor_values(tensor), finite = 0, columns = tensor->shape[3];
    double errors = 0, scale = fmax(root_mean_square(expected, count, &finite), allowed.floor);
    for (int64_t i = 0; i < count; i++) {
        if (expected[i] == actual[i] || (isnan(expected[i]) && isnan(actual[i])))
            continue;
        double difference = fabs(expected[i] - actual[i]),
               limit =
                   tensor->type == BP_TYPE_I32 ? 0 : allowed.worst * (fabs(expected[i]) + scale);
        if (!isfinite(difference) || difference > limit)
            return FAIL(
                error, BP_FAILED, "row %jd, column %jd is %.9g%s, but should be %.9g within %.2g",
                (intmax_t)(i / columns), (intmax_t)(i % columns), actual[i],
                isnan(actual[i]) ? " (never written, or made from memory that it mustn't read)"
                                 : "",
                expected[i], limit);
        errors += difference * difference;
    }
    /* A handful of values says little about their average. */
    double overall = sqrt(errors / (double)MAX(finite, 32));
    if (overall > allowed.overall * scale)
        return FAIL(error, BP_FAILED, "the root mean square error is %.2g, past the limit of %.2g",
                    overall, allowed.overall * scale);
    return BP_OK;
}

/* One after the other, or null. */
static double *decode_both(const bp_tensor *tensor, const void *expected, const void *actual) {
    int64_t count = bp_tensor_values(tensor);
    double *values = NEW_ARRAY(double, 2 * count);
    if (values) {
        reference_decode(tensor->type, expected, count, values);
        reference_decode(tensor->type, actual, count, values + count);
    }
    return values;
}

bp_status compare_tensor(const bp_tensor *tensor, const void *expected, const void *actual,
                         tolerance allowed, bp_error *error) {
    if (memcmp(expected, actual, tensor->size) == 0)
        return BP_OK;
    double *values = decode_both(tensor, expected, actual);
    if (!values)
        return NO_MEMORY(error);
    bp_status status =
        compare_values(tensor, values, values + bp_tensor_values(tensor), allowed, error);
    free(values);
    return status;
}

bp_status measure_difference(const bp_tensor *tensor, const void *expected, const void *actual,
                             tolerance *needed, bp_error *error) {
    int64_t count = bp_tensor_values(tensor), finite = 0;
    double *values = decode_both(tensor, expected, actual);
    if (!values)
        return NO_MEMORY(error);
    double scale = root_mean_square(values, count, &finite), *differences = values + count;
    *needed = (tolerance){0};
    for (int64_t i = 0; scale > 0 && i < count; i++) {
        differences[i] = fabs(differences[i] - values[i]);
        needed->worst = fmax(needed->worst, differences[i] / (fabs(values[i]) + scale));
    }
    finite = 0;
    needed->overall = scale > 0 ? root_mean_square(differences, count, &finite) / scale : 0;
    free(values);
    return BP_OK;
}
