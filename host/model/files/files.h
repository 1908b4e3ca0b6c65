/* An opened model: its files, metadata and tensors, in either format. */
#ifndef MODEL_FILES_H
#define MODEL_FILES_H

#include <backplane/model.h>
#include <jansson.h>

#include "support/util.h"

/* Limits, far above any real file. They are checked before anything is allocated. */
#define MOST_TENSORS (1 << 20)
#define MOST_KEYS (1 << 16)
#define MOST_SHARDS 4096
#define MOST_TOKENS (1 << 22)
#define LONGEST_NAME 1024
#define LARGEST_JSON (256 * MIB)

/* A safetensors type that has no GGUF number. */
#define TYPE_FOREIGN UINT32_MAX

typedef struct {
    char *path;
    int descriptor;
    const uint8_t *bytes; /* the whole file, mapped */
    uint64_t size;
} model_file;

typedef struct {
    const char *bytes;
    size_t length;
} text_span;

enum {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64
};

/* A GGUF value lies in the mapping, and has been checked to end there. A single value counts as an
 * array of one. */
typedef struct {
    bp_metadata_report report; /* owns both strings */
    uint32_t type;
    bool is_array;
    uint64_t count;
    const uint8_t *data;
    uint64_t bytes;
} model_key;

typedef struct {
    bp_tensor_report report; /* owns the name */
    uint32_t type;
    uint32_t file;
    uint64_t offset;
} model_tensor;

struct bp_model {
    bp_model_report report;
    char *path;
    char architecture[64];
    json_t *config; /* of a Hugging Face folder; null for GGUF */
    model_file *files;
    size_t file_count, file_capacity;
    model_key *keys;
    size_t key_count, key_capacity;
    model_tensor *tensors;
    size_t tensor_count, tensor_capacity;
    const model_tensor **by_name;
};

/* files.c */
bp_status add_file(bp_model *model, const char *path, bp_error *error);
/* Says what a file is, if it is something that people mistake for a model. */
bp_status refuse_impostor(const model_file *file, bp_error *error);
bp_status refuse_cut_short(const model_file *file, uint64_t needed, bp_error *error);
bp_status read_exactly(const model_file *file, uint64_t offset, uint64_t bytes, void *target,
                       bp_error *error);
/* Takes over `value`, which may be null if memory ran out. */
bp_status add_key(bp_model *model, text_span name, char *value, model_key **key, bp_error *error);
bp_status add_tensor(bp_model *model, text_span name, model_tensor **tensor, bp_error *error);
const model_tensor *find_tensor(const bp_model *model, const char *name);

/* gguf.c */
bp_status open_gguf(bp_model *model, const char *path, bp_error *error);
const model_key *find_key(const bp_model *model, const char *name);
bool key_is_numeric(const model_key *key);
double key_number(const model_key *key, uint64_t index);
/* Reads the string at *cursor, which starts at a key's data, and moves on. */
text_span next_string(const uint8_t **cursor);
/* `fallback` if the key is missing or of another kind. */
double number_or(const bp_model *model, const char *name, double fallback);
void text_or(const bp_model *model, const char *name, const char *fallback, char *text,
             size_t size);
/* For a name like "x-00002-of-00005.gguf", the length of "x-" and the count; otherwise false. */
bool parse_shard_name(const char *path, size_t *stem, unsigned *count);

/* folder.c */
bp_status open_folder(bp_model *model, bp_error *error);
/* An object from a file of the folder. BP_NOT_FOUND if there is no such file. */
bp_status read_json(const char *folder, const char *name, json_t **root, bp_error *error);
/* The string under a key, or "". */
const char *json_text_at(const json_t *object, const char *key);

#endif
