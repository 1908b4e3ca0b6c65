/* Finds the tensor that plays a role, checks it, and keeps it as a weight under GGUF's name. */
#ifndef MODEL_WEIGHTS_H
#define MODEL_WEIGHTS_H

#include "host/model/description/tensors.h"
#include "host/model/files/weight.h"

typedef struct {
    const bp_model *files;
    const tensor_layout *layout;
    weight **weights; /* in the order of their first use */
    size_t count, capacity;
    json_t *index; /* from a weight's name to its place in `weights` */
    bool *is_used; /* for each of the files' tensors */
    bool embedding_is_stored_as_output;
    int64_t predictor_layer; /* its number, which follows those of the model's own layers */
} weight_table;

/* A tensor that some files store in place of several weights. */
typedef struct {
    tensor_role role;
    int64_t first; /* the first of its rows that are this weight's */
    int64_t rows;  /* all that it has; 0 if there is no such tensor */
} joined_tensor;

typedef struct {
    tensor_role role;
    int64_t layer; /* ignored for the model's own tensors */
    bool is_bias;
    int64_t rows, columns; /* 0 rows takes as many as the tensor has */
    bool is_optional;
    bool as_floats;
    bool may_be_flat;    /* its rows may be stored as one */
    bool is_first_table; /* of the model's tables of n-grams */
    joined_tensor joined;
    folder_changes changes; /* ignored for GGUF */
    float scale;            /* multiplies floats in either format; 0 for none */
    const float *values;    /* if set, these are the weight, and no tensor is looked for */
} weight_request;

/* Close it even after a failure. */
bp_status open_weight_table(weight_table *table, const bp_model *files, const tensor_layout *layout,
                            bp_error *error);
void close_weight_table(weight_table *table);

bool has_tensor(const weight_table *table, weight_request request);
/* The table owns *found, which is null for an optional weight that is missing. */
bp_status find_weight(weight_table *table, weight_request request, weight **found, bp_error *error);
/* The matrices of `count` experts as one weight, whether they are stored together or one by one.
 * Their biases are [count, rows], and optional. */
bp_status find_experts(weight_table *table, weight_request request, int64_t count, weight **found,
                       bp_error *error);
/* A matrix for each head. A folder keeps them in `joined`, whose rows count for one head. GGUF has
 * them already transposed, if the changes ask for that. */
bp_status find_head_matrices(weight_table *table, weight_request request, int64_t heads,
                             weight **found, bp_error *error);
/* A table that a folder may keep in shards. It may be in FP8: see fp8_rows. */
bp_status find_sharded_table(weight_table *table, weight_request request, weight **found,
                             bp_error *error);
/* Makes the request's weight of those `rows` of another matrix, for find_weight to give. */
bp_status pick_rows(weight_table *table, weight_request request, tensor_role matrix,
                    const int32_t *rows, bp_error *error);
/* Rows that are no part of the model. If they are new, the caller fills in the zeros at *to_fill,
 * which is otherwise null. */
bp_status find_constants(weight_table *table, const char *name, uint32_t type, bp_shape shape,
                         weight **found, void **to_fill, bp_error *error);

/* Says whether the logits come from TENSOR_OUTPUT or from TENSOR_EMBEDDING. With `compares`, it
 * reads both to see whether the first is a mere copy. */
bp_status choose_output(weight_table *table, bool may_tie, bool compares, tensor_role *role,
                        bp_error *error);
/* These let tensors go unused. */
void excuse_tensor(weight_table *table, weight_request request);
void excuse_layers(weight_table *table, int64_t first, int64_t count);
/* Once a graph has been built, a tensor that it left out shows that the model is another. */
bp_status refuse_unused_tensors(const weight_table *table, bp_error *error);
/* Needs only the list of tensors, and not all of it. */
bp_status refuse_unsupported_types(const bp_model *files, const tensor_layout *layout,
                                   bp_error *error);

#endif
