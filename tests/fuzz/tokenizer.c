/* The input is tokenizer.json, a zero, and a text. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    span rest = {(const char *)data, size};
    save("tokenizer.json", next_part(&rest));
    exercise_model(".", rest);
    return 0;
}
