/* Writes a model as a GGUF file, with its weights in other types. bp_quantize is public; this
 * header has what downloads and the engine use besides. */
#ifndef MODEL_QUANTIZE_QUANTIZE_H
#define MODEL_QUANTIZE_QUANTIZE_H

#include <stdio.h>

#include "host/model/files/files.h"

/* Refuses what bp_quantize would, as far as that shows in a model that has no weights yet. */
bp_status check_quantizable(const bp_model *model, bp_error *error);

/* Writes a GGUF file with a GGUF model's keys, and no tensors. */
bp_status write_metadata_file(const bp_model *model, const char *path, bp_error *error);

/* Fails if writing `path` would replace a file of the model's. */
bp_status refuse_own_file(const bp_model *model, const char *path, bp_error *error);

/* An importance matrix has two tensors for each of a model's, whose names end with these. */
#define IMATRIX_SUMS ".in_sum2"
#define IMATRIX_COUNTS ".counts"

typedef struct {
    const char *name;
    int64_t matrices, columns;
    float *rows; /* as in weight.squares */
} imatrix_entry;

typedef struct {
    const char *dataset;
    uint32_t chunk_count, chunk_length;
    imatrix_entry *entries;
    size_t entry_count;
} imatrix;

/* A failure to write shows only when the stream is closed. */
bp_status write_imatrix(const imatrix *matrix, FILE *stream, bp_error *error);

#endif
