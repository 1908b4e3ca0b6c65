/* Opens a GGUF file or a Hugging Face folder, and offers its metadata and its list of tensors.
 * weight.h reads the tensors' bytes. This folder knows no architecture. */
#ifndef MODEL_FILES_H
#define MODEL_FILES_H

#include <backplane/model.h>
#include <jansson.h>
#include <pthread.h>
#include <sys/stat.h>

#include "support/text_file.h"
#include "support/util.h"

/* Limits, far above any real file. They are checked before anything is read or allocated. */
#define MOST_TENSORS (1 << 20)
#define MOST_KEYS (1 << 16)
#define MOST_SHARDS 4096
#define MOST_TOKENS (1 << 22)
#define LONGEST_NAME 1024
#define LARGEST_JSON (256 * MIB)
#define LARGEST_HEADER (256 * MIB)

/* A safetensors type that has no GGUF number. */
#define TYPE_FOREIGN UINT32_MAX

/* What guard.c compares a file with, to tell that it has changed. */
typedef struct {
    struct timespec modified;
    uint64_t fingerprint;
    bool can_lease;
    int64_t accepted_ctime_ns; /* atomic */
    bool has_changed;          /* atomic */
} file_watch;

/* GGUF's number for bytes of FP8, which become blocks when a model opens. */
#define GGUF_TYPE_FP8 43
/* The types from here up are Backplane's own, and no GGUF file holds them. */
#define FIRST_OWN_TYPE BP_TYPE_INT4_32
/* Where a matrix's columns have been sorted, a tensor of i32 whose name adds this to the matrix's
 * says which column of the input each one takes. */
#define COLUMN_ORDER_SUFFIX ".column_order"

/* The quantized matrices whose codes and scales a model keeps in separate tensors. They lie one
 * after another in a pretend file, as blocks. See quantized/quantized.h. */
typedef struct assembly assembly;
typedef struct {
    assembly *items;
    size_t count, capacity;
} assembly_list;

typedef struct {
    const assembly_list *assemblies; /* set only in the pretend file, which has no other field */
    char *path;
    int descriptor;
    uint64_t size;
    const uint8_t *bytes; /* the whole file, mapped; read it only under hold_files */
    char *header;         /* a GGUF file's start, which its keys point into */
    file_watch watch;
} model_file;

typedef struct {
    const char *bytes;
    size_t length;
} text_span;

/* The types of GGUF's values. */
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

/* An entry of the metadata. A folder's have only the report. A single GGUF value counts as an array
 * of one, and its bytes have been checked to hold `count` values. */
typedef struct {
    bp_metadata_report report; /* owns both strings */
    uint32_t type;
    bool is_array;
    uint64_t count;
    const uint8_t *data;
    uint64_t offset, bytes; /* of the data, within the header */
} model_key;

/* A table of FP8 whose rows are only looked up, and needn't be whole blocks of fp8_64. It is held
 * as q8_0 with scales of 1, and its rows are padded to that type's blocks. A value is then its code
 * less 128, and whoever looks it up must decode it. */
typedef struct {
    int64_t columns; /* before the padding; 0 for any other tensor */
    float scale;
} fp8_rows;

typedef struct {
    bp_tensor_report report; /* owns the name */
    uint32_t type;
    char type_name[24]; /* what the report points to */
    uint32_t file;      /* an index into the model's files */
    uint64_t offset;
    fp8_rows fp8;
} model_tensor;

/* How many callers are between hold_files and release_files. */
typedef struct {
    pthread_mutex_t lock;
    uint32_t count;
} file_holders;

struct bp_model {
    bp_model_report report;
    char *path;
    char architecture[64]; /* general.architecture, or a folder's model_type */
    json_t *config;        /* a folder's config.json; null for GGUF */
    /* What its modules.json lists, or null. Each module also has its "kind", such as "Pooling", and
     * its "config" if that file is there. The tensors of dense layers are among the model's, with
     * names that start as in "dense_2.". */
    json_t *modules;
    model_file *files; /* those that hold tensors; the pretend file follows, uncounted */
    size_t file_count, file_capacity;
    model_key *keys;
    size_t key_count, key_capacity;
    model_tensor *tensors;
    size_t tensor_count, tensor_capacity;
    const model_tensor **by_name;
    file_holders *holders;
    assembly_list assemblies;
};

/* Opening. BP_NOT_FOUND means that a file is missing, and BP_INVALID that one is damaged. */

/* bp_model_open, for a path on this machine. */
bp_status open_model_files(const char *path, bp_model **model, bp_error *error);
/* Opens one such file, which has no config. */
bp_status open_safetensors_file(const char *path, bp_model **model, bp_error *error);
/* Reads only the keys and the list of tensors of one GGUF file, whose data needn't be there yet.
 * *is_cut_short says that it failed because the file ends within them. */
bp_status open_gguf_header(const char *path, bp_model **model, bool *is_cut_short, bp_error *error);
/* For a name like "x-00002-of-00005.gguf", gives the length of "x-" and the count of shards. */
bool parse_shard_name(const char *path, size_t *stem, unsigned *count);
/* Fails, saying what it is, for an adapter, an image encoder or another runtime's folder. */
bp_status refuse_non_model(const bp_model *model, bp_error *error);
/* Fails, naming it, for a scheme in a folder's quantization_config that Backplane lacks. */
bp_status check_quantization(const bp_model *model, bp_error *error);

/* Files that change. */

/* Fails if a file has changed since it was opened. Otherwise keeps writers waiting until
 * release_files, where the kernel allows it, so that the mappings are safe to read. Holds may nest,
 * and threads may hold at once. */
bp_status hold_files(const bp_model *model, bp_error *error);
/* Ends a hold, and passes on the `status` of the work done under it, unless a file has changed. */
bp_status release_files(const bp_model *model, bp_status status, bp_error *error);

/* Looking things up. Each find gives null if there is no such entry. */

const model_tensor *find_tensor(const bp_model *model, const char *name);
const model_key *find_key(const bp_model *model, const char *name);
/* False for null. */
bool key_is_numeric(const model_key *key);
double key_number(const model_key *key, uint64_t index);
/* Reads the string at *cursor, which starts at a key's data, and moves on to the next. */
text_span next_string(const uint8_t **cursor);
/* Both give `fallback` if the GGUF key is missing or of another kind. */
double number_or(const bp_model *model, const char *name, double fallback);
void text_or(const bp_model *model, const char *name, const char *fallback, char *text,
             size_t size);

/* A folder's other files. Both readers return BP_NOT_FOUND if there is no such file. */

bool folder_has(const char *folder, const char *name);
/* The caller frees text->bytes. */
bp_status read_folder_text(const char *folder, const char *name, uint64_t limit, utf8_text *text,
                           bp_error *error);
/* Gives an object, which the caller owns. All its numbers are reals. One that isn't finite becomes
 * an object like {"__float__": "NaN"}, which is how Transformers saves those. */
bp_status read_json(const char *folder, const char *name, json_t **root, bp_error *error);
/* The same, but a file that isn't there reads as an empty object. */
bp_status read_optional_json(const char *folder, const char *name, json_t **root, bp_error *error);
/* The object that a GGUF key holds as text. Null if there is no such key. Release it even after a
 * failure. */
bp_status read_json_key(const bp_model *model, const char *name, json_t **object, bp_error *error);
/* The value for such a key. Null if memory ran out. */
json_t *json_as_string(const json_t *object);
/* The string under a key, or "". */
const char *json_text_at(const json_t *object, const char *key);

#endif
