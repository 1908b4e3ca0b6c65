/* The steps of bp_quantize, in order: input.c lists the tensors and keys, imatrix_reader.c says
 * which columns matter, choices.c gives each tensor a type from mixes.c or budget.c, header.c
 * describes the file, and weights.c converts the weights with the code in encoding/. */
#ifndef MODEL_QUANTIZE_CONVERSION_H
#define MODEL_QUANTIZE_CONVERSION_H

#include "host/model/architectures/architectures.h"
#include "host/model/files/weight.h"
#include "support/output_file.h"

#define GGUF_ALIGNMENT 32
/* The type of a tensor that has none yet. */
#define UNDECIDED UINT32_MAX

typedef struct {
    const char *name; /* GGUF's */
    const weight *source;
    uint32_t type;
    uint64_t offset;   /* from the start of the file's data; make_header sets it */
    float *importance; /* around 1, for each column of each of its matrices; or null */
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
/* Each gives null if there is none. A model without an output matrix uses its embedding table. */
output_tensor *find_output_tensor(const tensor_list *tensors, const char *name);
output_tensor *find_output_matrix(const tensor_list *tensors);
/* False for vectors, and for the matrices that keep their type. */
bool is_quantized_matrix(const output_tensor *tensor);

/* imatrix_reader.c */

bp_status read_imatrix(model_input *input, const bp_quantize_options *options, bp_error *error);

/* mixes.c */

typedef struct weight_mix weight_mix;

/* What a mix's choices depend on. */
typedef struct {
    int64_t layers, heads, kv_heads, experts;
    bool has_imatrix;
} model_outline;

bp_status find_mix(const char *name, const weight_mix **mix, bp_error *error);
/* The value of general.file_type. */
uint32_t mix_file_type(const weight_mix *mix);
/* The mix whose main type takes most of the tensors' bytes. */
const weight_mix *find_nearest_mix(const tensor_list *tensors);
/* 0 for a tensor of no layer. */
int64_t layer_of(const char *name);
uint32_t mix_main_type(const weight_mix *mix);
uint32_t mix_type_for(const weight_mix *mix, const model_outline *model,
                      const output_tensor *matrix, bool is_output);

/* losses.c */

#define MOST_TYPE_OPTIONS 32

typedef struct {
    uint32_t type;
    uint64_t bytes; /* in the file */
    double loss;    /* an estimate of the KL divergence that it adds */
} type_option;

typedef struct {
    type_option items[MOST_TYPE_OPTIONS];
    size_t count;
} type_options;

/* Adds the type that the matrix has, and each smaller one that it could have. */
bp_status list_type_options(const model_input *input, const output_tensor *matrix,
                            type_options *options, bp_error *error);

/* budget.c */

/* Gives a type to each tensor that has none, so that the file has at most options->most_bytes. */
bp_status fit_to_size(model_input *input, const bp_quantize_options *options, bp_error *error);

/* choices.c */

/* Without a mix, it fits the model to the size. */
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
/* No type changes it, so the tensors needn't have one yet. */
bp_status count_header_bytes(const model_input *input, uint64_t *bytes, bp_error *error);

/* The steps for another kind of file. The header starts as zeros. */
void start_header(gguf_header *header, json_t *keys, size_t tensor_count);
void put_tensor(gguf_header *header, const char *name, bp_shape shape, uint32_t type,
                uint64_t offset);
bp_status finish_header(gguf_header *header, bp_error *error);

/* weights.c */

uint32_t count_threads(const bp_quantize_options *options);
/* Gives each value of some rows its column's importance. The tensor must have that. */
void spread_importance(const output_tensor *tensor, uint64_t first_row, uint64_t rows,
                       float *importance);
/* For one with a value that isn't finite. */
bp_status refuse_damaged_tensor(const output_tensor *tensor, bp_error *error);
bp_status write_weights(const model_input *input, const bp_quantize_options *options,
                        const output_file *file, uint64_t data_start, bp_error *error);

#endif
