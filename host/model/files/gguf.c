/* Reads GGUF, versions 2 and 3. */
#include <limits.h>

#include "files.h"

#define MOST_NESTING 8

typedef struct {
    const model_file *file;
    uint64_t at;
    bp_error *error;
} reader;

static const uint8_t value_sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

#define DAMAGED(in, format, ...)                                                                   \
    FAIL((in)->error, BP_INVALID, "%s: " format ", so the file is damaged; download it again",     \
         (in)->file->path, __VA_ARGS__)

static bp_status skip(reader *in, uint64_t count, uint64_t each) {
    if (count > (in->file->size - in->at) / each)
        return refuse_cut_short(
            in->file, count > (UINT64_MAX - in->at) / each ? UINT64_MAX : in->at + count * each,
            in->error);
    in->at += count * each;
    return BP_OK;
}

static bp_status read_integer(reader *in, size_t bytes, uint64_t *value) {
    *value = 0;
    TRY(skip(in, bytes, 1));
    memcpy(value, in->file->bytes + in->at - bytes, bytes);
    return BP_OK;
}

static bp_status read_string(reader *in, text_span *text) {
    uint64_t length;
    TRY(read_integer(in, 8, &length));
    *text = (text_span){(const char *)in->file->bytes + in->at, length};
    return skip(in, length, 1);
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by MOST_NESTING
static bp_status skip_values(reader *in, uint64_t type, uint64_t count, int depth) {
    if (type >= COUNT_OF(value_sizes) || depth > MOST_NESTING)
        return DAMAGED(in, "a value has the type %ju at depth %d", (uintmax_t)type, depth);
    if (value_sizes[type])
        return skip(in, count, value_sizes[type]);
    for (uint64_t i = 0; i < count; i++) {
        text_span text;
        uint64_t inner_type, inner_count;
        if (type == GGUF_STRING) {
            TRY(read_string(in, &text));
            continue;
        }
        TRY(read_integer(in, 4, &inner_type));
        TRY(read_integer(in, 8, &inner_count));
        TRY(skip_values(in, inner_type, inner_count, depth + 1));
    }
    return BP_OK;
}

bool key_is_numeric(const model_key *key) {
    return key && key->data && value_sizes[key->type];
}

double key_number(const model_key *key, uint64_t index) {
    union {
        uint64_t whole;
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        float f32;
        double f64;
    } value = {0};
    memcpy(&value, key->data + index * value_sizes[key->type], value_sizes[key->type]);
    switch (key->type) {
    case GGUF_I8: return value.i8;
    case GGUF_I16: return value.i16;
    case GGUF_I32: return value.i32;
    case GGUF_I64: return (double)value.i64;
    case GGUF_F32: return value.f32;
    case GGUF_F64: return value.f64;
    default: return (double)value.whole;
    }
}

text_span next_string(const uint8_t **cursor) {
    uint64_t length;
    memcpy(&length, *cursor, sizeof length);
    *cursor += sizeof length + length;
    return (text_span){(const char *)*cursor - length, length};
}

const model_key *find_key(const bp_model *model, const char *name) {
    for (size_t i = 0; i < model->key_count; i++)
        if (strcmp(model->keys[i].report.key, name) == 0)
            return &model->keys[i];
    return NULL;
}

double number_or(const bp_model *model, const char *name, double fallback) {
    const model_key *key = find_key(model, name);
    return key_is_numeric(key) && key->count ? key_number(key, 0) : fallback;
}

void text_or(const bp_model *model, const char *name, const char *fallback, char *text,
             size_t size) {
    const model_key *key = find_key(model, name);
    format_into(text, size, "%s",
                key && key->type == GGUF_STRING && !key->is_array ? key->report.value : fallback);
}

static char *describe_value(const model_key *key) {
    const uint8_t *cursor = key->data;
    if (key->type == GGUF_STRING && !key->is_array) {
        text_span text = next_string(&cursor);
        return format_string("%.*s", (int)MIN(text.length, MIB), text.bytes);
    }
    char items[256] = "";
    for (uint64_t i = 0; key->type != GGUF_ARRAY && i < MIN(key->count, 4); i++) {
        char *end = items + strlen(items);
        const char *comma = i ? ", " : "";
        if (key->type == GGUF_STRING) {
            text_span text = next_string(&cursor);
            format_into(end, 60, "%s\"%.*s\"", comma, (int)MIN(text.length, 40), text.bytes);
        } else if (key->type == GGUF_BOOL) {
            format_into(end, 60, "%s%s", comma, key_number(key, i) != 0 ? "true" : "false");
        } else {
            format_into(end, 60, "%s%.*g", comma, key->type == GGUF_F32 ? 7 : 17,
                        key_number(key, i));
        }
    }
    return key->is_array ? format_string("[%s%s] (%ju items)", items, key->count > 4 ? ", ..." : "",
                                         (uintmax_t)key->count)
                         : strdup(items);
}

static bp_status read_key(reader *in, bp_model *model) {
    text_span name;
    uint64_t type;
    model_key parsed = {.count = 1}, *key;
    TRY(read_string(in, &name));
    TRY(read_integer(in, 4, &type));
    parsed.is_array = type == GGUF_ARRAY;
    if (parsed.is_array) {
        TRY(read_integer(in, 4, &type));
        TRY(read_integer(in, 8, &parsed.count));
    }
    parsed.type = (uint32_t)type;
    parsed.data = in->file->bytes + in->at;
    TRY(skip_values(in, type, parsed.count, 0));
    parsed.bytes = (uint64_t)(in->file->bytes + in->at - parsed.data);
    TRY(WITH_CONTEXT(add_key(model, name, describe_value(&parsed), &key, in->error), in->error,
                     "%s", in->file->path));
    parsed.report = key->report;
    *key = parsed;
    return BP_OK;
}

static bp_status read_tensor(reader *in, bp_model *model) {
    text_span name;
    uint64_t rank, type, values = 1;
    model_tensor *tensor;
    TRY(read_string(in, &name));
    TRY(WITH_CONTEXT(add_tensor(model, name, &tensor, in->error), in->error, "%s", in->file->path));
    TRY(read_integer(in, 4, &rank));
    if (rank > BP_RANK)
        return DAMAGED(in, "the tensor %s has %ju axes", tensor->report.name, (uintmax_t)rank);
    tensor->report.shape = bp_shape1(1);
    for (uint64_t axis = 0; axis < rank; axis++) {
        uint64_t size;
        TRY(read_integer(in, 8, &size));
        if (size > INT32_MAX || __builtin_mul_overflow(values, size, &values) || values >> 48)
            return DAMAGED(in, "the tensor %s has an impossible shape", tensor->report.name);
        tensor->report.shape.dim[BP_RANK - 1 - axis] = (int64_t)size;
    }
    TRY(read_integer(in, 4, &type));
    tensor->type = (uint32_t)type;
    tensor->report.type_name = bp_type_name(tensor->type) ? bp_type_name(tensor->type) : "unknown";
    if (bp_block_values(tensor->type) &&
        tensor->report.shape.dim[3] % bp_block_values(tensor->type))
        return DAMAGED(in, "the rows of the tensor %s aren't whole blocks of %s",
                       tensor->report.name, tensor->report.type_name);
    tensor->report.bytes = (uint64_t)bp_row_bytes(tensor->type, (int64_t)values);
    return read_integer(in, 8, &tensor->offset);
}

static bp_status read_preamble(reader *in, uint64_t *tensors, uint64_t *keys) {
    const model_file *file = in->file;
    uint64_t version;
    if (memcmp(file->bytes, "GGUF", MIN(file->size, 4)) != 0) {
        TRY(refuse_impostor(file, in->error));
        if (ends_with(file->path, ".safetensors") || ends_with(file->path, ".json"))
            return FAIL(
                in->error, BP_INVALID,
                "%s: this is one part of a Hugging Face model; name the folder that holds it",
                file->path);
        return FAIL(in->error, BP_INVALID, "%s: not a GGUF file: it doesn't start with \"GGUF\"",
                    file->path);
    }
    TRY(skip(in, 4, 1));
    TRY(read_integer(in, 4, &version));
    if (version && version % (1 << 24) == 0)
        return FAIL(in->error, BP_UNSUPPORTED,
                    "%s: this is a big-endian GGUF file; get the usual little-endian one",
                    file->path);
    if (version != 2 && version != 3)
        return FAIL(in->error, BP_UNSUPPORTED,
                    "%s: this is GGUF version %ju, but Backplane reads versions 2 and 3; %s",
                    file->path, (uintmax_t)version,
                    version < 2 ? "get a newer file" : "upgrade Backplane");
    TRY(read_integer(in, 8, tensors));
    TRY(read_integer(in, 8, keys));
    if (*tensors > MOST_TENSORS || *keys > MOST_KEYS)
        return DAMAGED(in, "it claims %ju tensors and %ju keys, past the limits of %d and %d",
                       (uintmax_t)*tensors, (uintmax_t)*keys, MOST_TENSORS, MOST_KEYS);
    return BP_OK;
}

static bp_status read_shard(bp_model *model, const char *path, bp_error *error) {
    TRY(add_file(model, path, error));
    reader in = {.file = &model->files[model->file_count - 1], .error = error};
    uint64_t tensors, keys;
    size_t first_key = model->key_count, first_tensor = model->tensor_count;
    double alignment = 32;
    TRY(read_preamble(&in, &tensors, &keys));
    for (uint64_t i = 0; i < keys; i++) {
        TRY(read_key(&in, model));
        const model_key *key = &model->keys[model->key_count - 1];
        if (strcmp(key->report.key, "general.alignment") == 0)
            alignment = key_is_numeric(key) && key->count ? key_number(key, 0) : 0;
    }
    /* Later shards only repeat the keys about the split. */
    while (model->file_count > 1 && model->key_count > first_key) {
        model_key *key = &model->keys[--model->key_count];
        free((void *)key->report.key);
        free((void *)key->report.value);
        *key = (model_key){0};
    }
    if (!(alignment >= 1 && alignment <= UINT32_MAX))
        return DAMAGED(&in, "its alignment is %g", alignment);
    for (uint64_t i = 0; i < tensors; i++)
        TRY(read_tensor(&in, model));
    uint64_t start = ROUND_UP(in.at, (uint64_t)alignment), needed = 0;
    for (size_t i = first_tensor; i < model->tensor_count; i++) {
        model_tensor *tensor = &model->tensors[i];
        if (tensor->offset >> 62)
            return DAMAGED(&in, "the tensor %s has an impossible offset", tensor->report.name);
        tensor->offset += start;
        needed = MAX(needed, tensor->offset + tensor->report.bytes);
    }
    return needed <= in.file->size ? BP_OK : refuse_cut_short(in.file, needed, error);
}

bool parse_shard_name(const char *path, size_t *stem, unsigned *count) {
    static const char pattern[] = "-#####-of-#####.gguf";
    size_t length = strlen(path), tail = sizeof pattern - 1;
    for (size_t i = 0; i < tail; i++) {
        const char *at = length < tail ? "" : path + length - tail + i;
        if (pattern[i] == '#' ? *at < '0' || *at > '9' : *at != pattern[i])
            return false;
    }
    *stem = length - tail + 1;
    *count = (unsigned)strtoul(path + length - 10, NULL, 10);
    return *count >= 1 && *count <= MOST_SHARDS;
}

bp_status open_gguf(bp_model *model, const char *path, bp_error *error) {
    size_t stem;
    unsigned shards = 1;
    if (parse_shard_name(path, &stem, &shards)) {
        for (unsigned i = 1; i <= shards; i++) {
            char name[PATH_MAX];
            format_into(name, sizeof name, "%.*s%05u-of-%05u.gguf", (int)stem, path, i, shards);
            bp_status status = read_shard(model, name, error);
            if (status == BP_NOT_FOUND)
                return FAIL(error, status,
                            "%s: shard %u of %u is missing; put all of them in one folder", name, i,
                            shards);
            TRY(status);
        }
    } else {
        TRY(read_shard(model, path, error));
    }
    if (number_or(model, "split.count", 1) > (double)model->file_count)
        return FAIL(
            error, BP_INVALID,
            "%s: this is one of %g shards; keep their names, which end like -00001-of-00003.gguf",
            path, number_or(model, "split.count", 1));
    text_or(model, "general.architecture", "", model->architecture, sizeof model->architecture);
    return BP_OK;
}
