/* The input is a regular expression, a zero, and the start of a reply. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    exercise_constraint(BP_CONSTRAINT_REGEX, (span){(const char *)data, size});
    return 0;
}
