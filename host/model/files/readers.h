/* What the readers of each format share. Only this folder includes it. */
#ifndef MODEL_READERS_H
#define MODEL_READERS_H

#include "files.h"

/* file.c. Close a file even if opening it failed. */
bp_status open_file(model_file *file, const char *path, bp_error *error);
void close_file(model_file *file);
/* Opens and maps a file, as the last of the model's. */
bp_status add_file(bp_model *model, const char *path, bp_error *error);
bp_status read_exactly(const model_file *file, uint64_t offset, uint64_t bytes, void *target,
                       bp_error *error);
bp_status refuse_cut_short(const model_file *file, uint64_t needed, bp_error *error);

/* guard.c */
void start_watching(model_file *file);
bp_status check_unchanged(model_file *file, bp_error *error);

/* model.c. add_key takes over `value`, which may be null if memory ran out. */
bp_status add_key(bp_model *model, text_span name, char *value, model_key **key, bp_error *error);
/* The tensor belongs to the file that was added last. */
bp_status add_tensor(bp_model *model, text_span name, model_tensor **tensor, bp_error *error);

/* gguf.c */
bp_status open_gguf(bp_model *model, const char *path, bp_error *error);
bp_status read_gguf_header(bp_model *model, const char *path, bool *is_cut_short, bp_error *error);

/* gguf_values.c */
/* 0 for strings, arrays and unknown types. */
size_t gguf_value_size(uint64_t type);
/* A short text for `inspect`, on the heap; null if memory ran out. */
char *describe_gguf_value(const model_key *key);

/* json_file.c. `flags` are Jansson's. */
bp_status parse_json_object(const char *path, text_span text, size_t flags, json_t **root,
                            bp_error *error);

/* safetensors.c */
bp_status read_safetensors(bp_model *model, const char *path, bp_error *error);

/* folder.c */
bp_status open_folder(bp_model *model, bp_error *error);
bool is_file_at(const struct stat *file, const char *folder, const char *name);

/* modules.c */
#define MODULES_FILE "modules.json"
/* After the model's own weights, if it has any. */
bp_status read_modules(bp_model *model, bp_error *error);
bool is_module_config(const struct stat *file, const bp_model *model);

/* quantized/ */
/* Replaces the codes and scales of each quantized matrix with one tensor. It needs the index of
 * names, and leaves that out of date. */
bp_status assemble_tensors(bp_model *model, bp_error *error);
bp_status read_assembled(const assembly_list *list, uint64_t offset, uint64_t bytes, void *target,
                         bp_error *error);

/* non_models.c. Each fails, saying what it is, for something that people mistake for a model. */
bp_status refuse_by_first_bytes(const model_file *file, bp_error *error);
bp_status refuse_impostor(const model_file *file, bp_error *error);
bp_status refuse_foreign_folder(const char *folder, bp_error *error);

#endif
