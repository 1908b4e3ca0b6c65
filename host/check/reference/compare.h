/* Judges a device's results against the reference's. docs/ops.md lists each op's tolerance. */
#ifndef CHECK_REFERENCE_COMPARE_H
#define CHECK_REFERENCE_COMPARE_H

#include "reference.h"

/* Let `scale` be the expected tensor's root mean square, but at least `floor`. Each value must be
 * within worst * (|expected| + scale), and the errors' root mean square within overall * scale. */
typedef struct {
    double worst, overall, floor;
} tolerance;

/* Of a product or of attention. */
tolerance tolerance_for(uint32_t precision);

/* Both arrays hold the whole of a base tensor. BP_FAILED says where they differ. */
bp_status compare_tensor(const bp_tensor *tensor, const void *expected, const void *actual,
                         tolerance allowed, bp_error *error);

/* Finds the least tolerance under which they would compare as equal. */
bp_status measure_difference(const bp_tensor *tensor, const void *expected, const void *actual,
                             tolerance *needed, bp_error *error);

#endif
