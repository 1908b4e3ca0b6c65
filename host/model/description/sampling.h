/* The sampling that a model's makers recommend. */
#ifndef MODEL_DESCRIPTION_SAMPLING_H
#define MODEL_DESCRIPTION_SAMPLING_H

#include "host/model/files/files.h"

/* Adds a folder's recommendation to `keys`, under GGUF's full names. `trained_length` stands for a
 * repeat penalty that looks at the whole text. */
bp_status add_sampling_keys(const bp_model *folder, int64_t trained_length, json_t *keys,
                            bp_error *error);

/* BP_UNSUPPORTED, if a folder recommends something that those keys can't hold. */
bp_status check_sampling_converts(const bp_model *folder, bp_error *error);

/* The model's biases for single tokens. An id may come more than once. */
typedef struct {
    bp_logit_bias *biases; /* -infinity for a token that it must never pick */
    size_t count, capacity;
    uint32_t vocabulary_size;
} token_rules;

/* Leaves out ids from `vocabulary_size` on. The caller frees rules->biases, even after a failure.
 */
bp_status read_token_rules(const bp_model *model, uint32_t vocabulary_size, token_rules *rules,
                           bp_error *error);

#endif
