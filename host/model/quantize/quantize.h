/* Writing a model as GGUF: mixes.c picks each tensor's type, header.c and metadata.c describe the
 * file, fit.c and blocks.c encode the weights, and quantize.c drives them. */
#ifndef QUANTIZE_QUANTIZE_H
#define QUANTIZE_QUANTIZE_H

#include "host/model/architectures/architectures.h"

#define GGUF_ALIGNMENT 32

typedef struct {
    const char *name;
    const weight *source;
    uint32_t type;
    uint64_t offset, bytes; /* within the data */
} output_tensor;

typedef struct {
    const bp_model *model;
    bp_quantize_options options;
    gguf_listing listing; /* of a folder */
    output_tensor *tensors;
    size_t tensor_count;
    uint32_t file_type; /* GGUF's number for the mix */
} conversion;

/* blocks.c. A value is unit * scale * level(code) - minimum_unit * minimum, with the scale and
 * minimum of its part. Codes and scales count from the lowest. */
typedef struct {
    uint32_t type;
    int part; /* values that share a scale */
    int lowest_level, highest_level;
    int lowest_scale, highest_scale;
    bool has_minimum;
    const float *levels; /* 16 of them, rising, where they aren't evenly spaced */
} block_format;

typedef struct {
    float unit, minimum_unit;
    uint8_t scales[16], minimums[16];
    uint8_t codes[256];
} block_fields;

const block_format *format_of(uint32_t type);
void pack_block(const block_format *format, block_fields *fields, uint8_t *block);
/* Of any weight type. */
void decode_values(uint32_t type, const uint8_t *bytes, size_t count, float *values);

/* fit.c. False if a value is NaN, infinite, or too large for the type. */
bool encode_values(uint32_t type, const float *values, size_t count, uint8_t *bytes);

/* mixes.c. Sets each tensor's type, and the file's. */
bp_status choose_types(conversion *job, bp_error *error);
__attribute__((format(printf, 2, 3))) void warn(const conversion *job, const char *format, ...);

/* header.c. Adding needs no checks: `failed` says whether memory ran out. */
typedef struct {
    uint8_t *bytes;
    size_t length, capacity;
    uint64_t key_count;
    bool failed;
} gguf_header;

void put_bytes(gguf_header *header, const void *bytes, size_t length);
void put_word(gguf_header *header, uint32_t word);
void put_text(gguf_header *header, const char *bytes, size_t length);
/* The values follow. */
void start_key(gguf_header *header, const char *name, uint32_t type);
void start_array(gguf_header *header, const char *name, uint32_t type, uint64_t count);
void add_text_key(gguf_header *header, const char *name, const char *text);
void add_count_key(gguf_header *header, const char *name, uint32_t count);
void add_flag_key(gguf_header *header, const char *name, bool flag);
/* Everything up to the data. Also gives the tensors their offsets. Free the bytes in any case. */
bp_status make_header(conversion *job, gguf_header *header, bp_error *error);

/* metadata.c */
bp_status add_folder_metadata(const conversion *job, gguf_header *header, bp_error *error);

/* output_file.c. A file that gets its name only when it is whole. */
typedef struct {
    const char *name; /* as the caller gave it */
    char *path, *temporary;
    int descriptor;
} output_file;

/* Close it even after a failure. */
bp_status open_output(output_file *file, const char *name, uint64_t bytes, bp_error *error);
bp_status write_output(const output_file *file, uint64_t offset, const void *bytes, uint64_t count,
                       bp_error *error);
/* Keeps the file if `status` is BP_OK, and otherwise passes that on. */
bp_status close_output(output_file *file, bp_status status, bp_error *error);

#endif
