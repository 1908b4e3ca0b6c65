/* The steps of bp_quantize, in order: input.c lists the tensors and keys, choices.c and mixes.c
 * give each tensor a type, header.c describes the file, and weights.c converts the weights. */
#ifndef MODEL_QUANTIZE_CONVERSION_H
#define MODEL_QUANTIZE_CONVERSION_H

#include "host/model/architectures/architectures.h"
#include "host/model/files/weight.h"
#include "support/output_file.h"

#define GGUF_ALIGNMENT 32

typedef struct {
    const char *name; /* GGUF's */
    const weight *source;
    uint32_t type;
    uint64_t offset; /* from the start of the file's data; make_header sets it */
} output_tensor;

typedef struct {
    output_tensor *items;
    size_t count;
} tensor_list;

static inline int64_t count_columns(const output_tensor *tensor) {
    return tensor->source->shape.dim[3];
}

static inline int64_t count_rows(const output_tensor *tensor) {
    const int64_t *dim = tensor->source->shape.dim;
    return dim[0] * dim[1] * dim[2];
}

static inline uint64_t count_output_bytes(const output_tensor *tensor) {
    return (uint64_t)(count_rows(tensor) * bp_row_bytes(tensor->type, count_columns(tensor)));
}

/* input.c */

typedef struct {
    const bp_model *model;
    tensor_list tensors; /* each with its source's type at first */
    json_t *keys;        /* a folder's metadata, by GGUF's names; null if the model is GGUF */

    /* One of these owns the weights. */
    gguf_listing folder;
    weight **stored; /* ends with a null */
} model_input;

/* The input must not be moved. Close it even after a failure. */
bp_status open_input(const bp_model *model, model_input *input, bp_error *error);
void close_input(model_input *input);
/* A count under the architecture's name, such as "block_count"; 0 if there is none. */
int64_t read_input_count(const model_input *input, const char *key);

/* mixes.c */

typedef struct weight_mix weight_mix;

/* What a mix's choices depend on. */
typedef struct {
    int64_t layers, heads, kv_heads;
} model_outline;

bp_status find_mix(const char *name, const weight_mix **mix, bp_error *error);
/* The value of general.file_type. */
uint32_t mix_file_type(const weight_mix *mix);
uint32_t mix_main_type(const weight_mix *mix);
uint32_t mix_type_for(const weight_mix *mix, const model_outline *model,
                      const output_tensor *matrix, bool is_output);

/* choices.c */

bp_status choose_types(model_input *input, const weight_mix *mix,
                       const bp_quantize_options *options, bp_error *error);
__attribute__((format(printf, 2, 3))) void warn_of_conversion(const bp_quantize_options *options,
                                                              const char *format, ...);

/* caveats.c */

bp_status warn_of_caveats(const model_input *input, const bp_quantize_options *options,
                          bp_error *error);

/* header.c */

/* All that comes before the data. The caller frees the bytes, even after a failure. */
typedef struct {
    char *bytes;
    size_t length, capacity;
    bool is_out_of_memory;
} gguf_header;

bp_status make_header(model_input *input, uint32_t file_type, gguf_header *header, bp_error *error);

/* weights.c */

bp_status write_weights(const model_input *input, const bp_quantize_options *options,
                        const output_file *file, uint64_t data_start, bp_error *error);

#endif
