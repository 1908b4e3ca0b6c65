#include <math.h>

#include "case.h"

static bp_status compare_values(const bp_tensor *tensor, const double *expected,
                                const double *actual, tolerance allowed, bp_error *error) {
    int64_t count = bp_tensor_values(tensor), finite = 0, columns = tensor->shape[3];
    double squares = 0, errors = 0;
    for (int64_t i = 0; i < count; i++) {
        finite += isfinite(expected[i]) != 0;
        squares += isfinite(expected[i]) ? expected[i] * expected[i] : 0;
    }
    double scale = fmax(sqrt(squares / (double)MAX(finite, 1)), allowed.floor);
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

bp_status compare_tensor(const bp_tensor *tensor, const void *expected, const void *actual,
                         tolerance allowed, bp_error *error) {
    int64_t count = bp_tensor_values(tensor);
    if (memcmp(expected, actual, tensor->size) == 0)
        return BP_OK;
    double *values = NEW_ARRAY(double, 2 * count);
    if (!values)
        return NO_MEMORY(error);
    reference_decode(tensor->type, expected, count, values);
    reference_decode(tensor->type, actual, count, values + count);
    bp_status status = compare_values(tensor, values, values + count, allowed, error);
    free(values);
    return status;
}
