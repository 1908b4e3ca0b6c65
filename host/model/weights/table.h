/* What the files of this folder share. */
#ifndef MODEL_WEIGHTS_TABLE_H
#define MODEL_WEIGHTS_TABLE_H

#include "weights.h"

typedef struct {
    char text[192];
} short_text;

static inline bool is_folder(const weight_table *table) {
    return table->files->config != NULL;
}

/* names.c */

/* Whether it belongs to no layer. */
bool is_global(tensor_role role);
/* What stands before a layer's number. */
const char *layer_prefix(const weight_table *table);
short_text gguf_name(const weight_table *table, weight_request request);
/* Without a folder's root. Empty if this format has no such tensor. */
short_text stored_name(const weight_table *table, weight_request request);
/* Of the tensor that holds all experts, and of a folder's tensor for one. */
short_text stacked_name(const weight_table *table, weight_request request);
short_text expert_name(const weight_table *table, weight_request request, size_t expert);
/* Tries each root and spelling. Null if there is no such tensor. */
const model_tensor *locate(const weight_table *table, short_text name);
/* Likewise, among the keys of `index` and by a folder's name, whatever format the model is in. */
const json_t *find_by_folder_name(const weight_table *table, weight_request request,
                                  const json_t *index);

/* table.c */

bp_status check_type(const model_tensor *tensor, bp_error *error);
/* Finds a tensor that must be there, checks it, and counts it as used. */
bp_status claim_tensor(weight_table *table, short_text name, bp_shape shape,
                       const model_tensor **claimed, bp_error *error);
/* Null unless it has been added. */
weight *known_weight(const weight_table *table, weight_request request);
bp_status add_weight(weight_table *table, weight_request request, bp_shape shape, size_t part_count,
                     weight **added, bp_error *error);
void set_part(const weight_table *table, weight *whole, size_t index, const model_tensor *tensor,
              int64_t skipped_bytes);
/* Refuses changes that would have to take a quantized tensor's blocks apart. */
bp_status check_changes(const weight *whole, const model_tensor *tensor, bp_error *error);

#endif
