/* The input is a GGUF file. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char text[] = "a b</s> 12\xc3\xa9\xff";
    save("model.gguf", (span){(const char *)data, size});
    exercise_model("model.gguf", (span){text, sizeof text});
    return 0;
}
