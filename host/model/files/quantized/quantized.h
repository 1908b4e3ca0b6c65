/* Quantized checkpoints keep a matrix in several tensors: its codes, its scales, and sometimes its
 * zero points. When a model opens, each such set becomes one tensor of a block type, whose bytes
 * are assembled as they are read. No code or scale changes its value on the way.
 *
 * readers.h declares what the rest of files/ calls. This header is for this folder. */
#ifndef MODEL_FILES_QUANTIZED_H
#define MODEL_FILES_QUANTIZED_H

#include "host/model/files/readers.h"

/* The part of a matrix that one scale serves. A side of 0 is the whole matrix's. */
typedef struct {
    int64_t rows, columns;
} scale_tile;

#define MOST_SCALE_TILES 16

typedef enum {
    METHOD_SCALED, /* codes lie row by row, beside a weight_scale or a weight_scale_inv */
    METHOD_MXFP4,
    METHOD_AWQ,
    METHOD_GPTQ
} packing_method;

/* How GPTQ's zero points are stored. */
typedef enum {
    ZEROS_AS_THEY_ARE,
    ZEROS_LESS_ONE,      /* each on its own */
    ZEROS_LESS_ONE_WORDS /* a whole word at once, so that a 0 borrows from its neighbour */
} zero_storage;

/* What quantization_config says. */
typedef struct {
    packing_method method;
    zero_storage zeros;
    bool has_int8; /* a weight of signed bytes holds integers, rather than pairs of small floats */
    scale_tile tiles[MOST_SCALE_TILES]; /* that its tensors may use */
    size_t tile_count;
} scheme;

/* schemes.c. A folder without a quantization_config gets scales by tensor or by row. */
bp_status read_scheme(const json_t *config, scheme *found, bp_error *error);

typedef enum {
    CODES_BY_ROW,  /* [rows, columns], from the lowest bits of each byte up */
    CODES_GPTQ,    /* [columns, rows]; a word holds neighbouring columns */
    CODES_AWQ,     /* [columns, rows]; a word holds neighbouring rows, the even ones first */
    CODES_IN_NVFP4 /* GGUF's blocks, which lack only the tensor's scale */
} code_layout;

/* A tensor that is a part of an assembly. Without a file, there is no such part. */
typedef struct {
    model_file *file;
    uint64_t offset;
    uint32_t type; /* a float's, or else TYPE_FOREIGN */
} source_tensor;

struct assembly {
    uint64_t offset, bytes; /* within the pretend file */
    uint32_t type;          /* of its blocks; i32 for a list of the columns in their new order */
    int64_t matrices, rows, columns;

    source_tensor codes;
    code_layout layout;
    int bits;
    bool is_biased; /* a byte of 128 stands for 0 */
    fp8_rows fp8;   /* if these are set, there are no scales */

    source_tensor scales;
    scale_tile tile;
    bool shares_scales; /* among its matrices */

    source_tensor zeros; /* packed in words, as AWQ's codes are or else in order of rows */
    zero_storage zero_form;

    source_tensor unit; /* NVFP4's scale of the scales, which the file may hold inverted */
    bool inverts_unit, shares_unit;

    source_tensor groups; /* each column's group, if those aren't runs of neighbours */
};

/* The bytes of a float, or 1 for a scale that is an FP8 or an exponent. */
static inline int64_t element_bytes(const source_tensor *source) {
    return source->type == TYPE_FOREIGN ? 1 : bp_block_bytes(source->type);
}

/* A search of a model's tensors for those that belong together. */
typedef struct {
    bp_model *model;
    scheme config;
    bool *is_taken; /* by tensor: it leaves the list */
    model_tensor *added;
    size_t added_count, added_capacity;
    bp_error *error;
} tensor_search;

/* parts.c */
/* The tensor whose name is another's, with `suffix` in place of `old_suffix`. Null if none. */
const model_tensor *find_sibling(const tensor_search *search, const model_tensor *tensor,
                                 const char *old_suffix, const char *suffix);
/* Takes a tensor off the list. It may be null. */
source_tensor take_tensor(tensor_search *search, const model_tensor *tensor);
bool has_dtype(const model_tensor *tensor, const char *name);
/* Checks a part's shape, in which axes of 1 don't count, and that it has so many bytes a value. */
bp_status check_part(const tensor_search *search, const model_tensor *part, bp_shape wanted,
                     int64_t value_bytes);
/* Finds which of the `tiles` the scales' shape means, and takes them. */
bp_status take_scales(tensor_search *search, const model_tensor *scales, const scale_tile *tiles,
                      size_t tile_count, assembly *parts);
/* Adds an assembly to the model, under a name that is made as find_sibling makes one. */
bp_status add_assembly(tensor_search *search, const model_tensor *codes, const char *old_suffix,
                       const char *suffix, assembly parts);

/* reading.c */
bp_status read_first_float(const source_tensor *source, float *value, bp_error *error);
/* Lists the columns group by group. Fails unless all groups are of the tile's size. */
bp_status order_columns(const assembly *parts, int32_t *order, bp_error *error);

#endif
