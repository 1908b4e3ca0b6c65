/* The input is config.json, a zero, and model.safetensors. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    span rest = {(const char *)data, size};
    save("config.json", next_part(&rest));
    save("model.safetensors", rest);

    exercise_model(".", (span){"a", 1});
    return 0;
}
