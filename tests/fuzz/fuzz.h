/* What the libFuzzer targets share. `run` builds and starts them. */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include <backplane/engine.h>

#include "support/util.h"

typedef struct {
    const char *bytes;
    size_t length;
} span;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Takes the bytes up to the next zero off the front of `rest`. */
span next_part(span *rest);
/* Writes a file in the working folder. */
void save(const char *name, span content);
/* Does all that can be done with a model short of running it. */
void exercise_model(const char *path, span text);
void exercise_template(const bp_tokenizer *tokenizer, const char *source, const char *messages);
/* `kind` is a BP_CONSTRAINT_*. */
void exercise_constraint(uint32_t kind, span input);

#endif
