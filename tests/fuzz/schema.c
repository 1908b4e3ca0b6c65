/* The input is a JSON Schema, a zero, and the start of a reply. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    exercise_constraint(BP_CONSTRAINT_JSON_SCHEMA, (span){(const char *)data, size});
    return 0;
}
