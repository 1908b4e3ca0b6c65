/* Writes a model as a GGUF file, with its weights in other types. bp_quantize is public; this
 * header has what downloads use besides. */
#ifndef MODEL_QUANTIZE_QUANTIZE_H
#define MODEL_QUANTIZE_QUANTIZE_H

#include "host/model/files/files.h"

/* Refuses what bp_quantize would, as far as that shows in a model that has no weights yet. */
bp_status check_quantizable(const bp_model *model, bp_error *error);

/* Writes a GGUF file with a GGUF model's keys, and no tensors. */
bp_status write_metadata_file(const bp_model *model, const char *path, bp_error *error);

#endif
