/* The sampling that a model's makers recommend. */
#ifndef MODEL_DESCRIPTION_SAMPLING_H
#define MODEL_DESCRIPTION_SAMPLING_H

#include "host/model/files/files.h"

/* Adds a folder's recommendation to `keys`, under GGUF's full names. `trained_length` stands for a
 * repeat penalty that looks at the whole text. */
bp_status add_sampling_keys(const bp_model *folder, int64_t trained_length, json_t *keys,
                            bp_error *error);

/* Appends the ids of the tokens that the model must never pick to the array `ids`. Each is from 0
 * to INT32_MAX, but may lie outside the vocabulary. */
bp_status add_suppressed_tokens(const bp_model *model, json_t *ids, bp_error *error);

#endif
