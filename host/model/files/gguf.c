/* Reads the header of GGUF files, versions 2 and 3. It is copied to the heap, rather than read
 * where it is mapped, so that a later change to the file can't reach it. */
#include <fnmatch.h>
#include <limits.h>

#include "readers.h"

#define MOST_NESTING 8
#define DEFAULT_ALIGNMENT 32
#define LEAST_READ (64 * KIB)
#define SO_IT_IS_DAMAGED ", so the file is damaged; download it again"

typedef struct {
    bp_model *model;
    model_file *file;
    uint64_t position;
    uint64_t loaded; /* bytes of file->header, which moves as it grows */
    double alignment;
    bool is_cut_short;
    bp_error *error;
} gguf_reader;

/* Makes sure that the next `count` items of `size` bytes are in the header's copy. */
static bp_status load_ahead(gguf_reader *in, uint64_t count, uint64_t size) {
    model_file *file = in->file;
    if (count > (LARGEST_HEADER - in->position) / size)
        return FAIL(in->error, BP_INVALID, "%s: its header passes the limit of %s" SO_IT_IS_DAMAGED,
                    file->path, format_size(LARGEST_HEADER).text);

    uint64_t needed = in->position + count * size;
    if (needed <= in->loaded)
        return BP_OK;
    if (needed > file->size) {
        in->is_cut_short = true;
        return refuse_cut_short(file, needed, in->error);
    }

    uint64_t wanted = MIN(needed + in->loaded / 4 + LEAST_READ, file->size);
    char *grown = realloc(file->header, wanted);
    if (!grown)
        return NO_MEMORY(in->error);

    file->header = grown;
    TRY(read_exactly(file, in->loaded, wanted - in->loaded, grown + in->loaded, in->error));
    in->loaded = wanted;
    return BP_OK;
}

static bp_status skip(gguf_reader *in, uint64_t count, uint64_t size) {
    TRY(load_ahead(in, count, size));
    in->position += count * size;
    return BP_OK;
}

static bp_status read_integer(gguf_reader *in, size_t bytes, uint64_t *value) {
    *value = 0;
    TRY(skip(in, bytes, 1));
    memcpy(value, in->file->header + in->position - bytes, bytes);
    return BP_OK;
}

/* The text is valid until the next read. */
static bp_status read_string(gguf_reader *in, text_span *text) {
    uint64_t length;
    TRY(read_integer(in, 8, &length));
    TRY(skip(in, length, 1));
    *text = (text_span){in->file->header + in->position - length, length};
    return BP_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by MOST_NESTING
static bp_status skip_values(gguf_reader *in, uint64_t type, uint64_t count, int depth) {
    if (gguf_value_size(type))
        return skip(in, count, gguf_value_size(type));
    if ((type != GGUF_STRING && type != GGUF_ARRAY) || depth > MOST_NESTING)
        return FAIL(in->error, BP_INVALID,
                    "%s: a value has the type %ju at depth %d" SO_IT_IS_DAMAGED, in->file->path,
                    (uintmax_t)type, depth);

    /* Each item has a length or a count, so an impossible number of them shows at once. */
    TRY(load_ahead(in, count, sizeof(uint64_t)));
    for (uint64_t i = 0; i < count; i++) {
        uint64_t inner_type = GGUF_U8, inner_count;
        if (type == GGUF_ARRAY)
            TRY(read_integer(in, 4, &inner_type));
        TRY(read_integer(in, 8, &inner_count));
        TRY(skip_values(in, inner_type, inner_count, depth + 1));
    }
    return BP_OK;
}

static bp_status read_value(gguf_reader *in, model_key *key) {
    uint64_t type;
    TRY(read_integer(in, 4, &type));
    key->is_array = type == GGUF_ARRAY;
    key->count = 1;
    if (key->is_array) {
        TRY(read_integer(in, 4, &type));
        TRY(read_integer(in, 8, &key->count));
    }

    key->type = (uint32_t)type;
    key->offset = in->position;
    TRY(skip_values(in, type, key->count, 0));
    key->bytes = in->position - key->offset;
    key->data = (const uint8_t *)in->file->header + key->offset;
    return BP_OK;
}

static bp_status read_key(gguf_reader *in) {
    text_span name;
    TRY(read_string(in, &name));
    uint64_t name_offset = in->position - name.length;

    model_key value = {0};
    TRY(read_value(in, &value));
    name.bytes = in->file->header + name_offset;

    static const char alignment[] = "general.alignment";
    if (name.length == strlen(alignment) && memcmp(name.bytes, alignment, name.length) == 0) {
        in->alignment = 0;
        if (key_is_numeric(&value) && value.count)
            in->alignment = key_number(&value, 0);
    }

    /* Later shards only repeat the keys about the split. */
    if (in->model->file_count > 1)
        return BP_OK;

    model_key *key;
    bp_status status = add_key(in->model, name, describe_gguf_value(&value), &key, in->error);
    if (status != BP_OK) {
        prefix_error(in->error, "%s", in->file->path);
        return status;
    }

    value.report = key->report;
    *key = value;
    return BP_OK;
}

static bp_status read_shape(gguf_reader *in, model_tensor *tensor, uint64_t *value_count) {
    uint64_t rank;
    TRY(read_integer(in, 4, &rank));
    if (rank > BP_RANK)
        return FAIL(in->error, BP_INVALID, "%s: the tensor %s has %ju axes" SO_IT_IS_DAMAGED,
                    in->file->path, tensor->report.name, (uintmax_t)rank);

    /* GGUF lists the innermost axis first. */
    tensor->report.shape = bp_shape1(1);
    *value_count = 1;
    for (uint64_t axis = 0; axis < rank; axis++) {
        uint64_t size;
        TRY(read_integer(in, 8, &size));
        if (size > INT32_MAX || __builtin_mul_overflow(*value_count, size, value_count) ||
            *value_count >> 48)
            return FAIL(in->error, BP_INVALID,
                        "%s: the tensor %s has an impossible shape" SO_IT_IS_DAMAGED,
                        in->file->path, tensor->report.name);
        tensor->report.shape.dim[BP_RANK - 1 - axis] = (int64_t)size;
    }
    return BP_OK;
}

static bp_status read_type(gguf_reader *in, model_tensor *tensor) {
    uint64_t type;
    TRY(read_integer(in, 4, &type));
    tensor->type = type < FIRST_OWN_TYPE ? (uint32_t)type : TYPE_FOREIGN;

    const char *name = bp_type_name(tensor->type);
    if (name)
        format_into(tensor->type_name, sizeof tensor->type_name, "%s", name);
    else
        format_into(tensor->type_name, sizeof tensor->type_name, "number %ju", (uintmax_t)type);

    int64_t block = bp_block_values(tensor->type);
    if (block && tensor->report.shape.dim[3] % block)
        return FAIL(in->error, BP_INVALID,
                    "%s: the rows of the tensor %s aren't whole blocks of %s" SO_IT_IS_DAMAGED,
                    in->file->path, tensor->report.name, tensor->type_name);
    return BP_OK;
}

static bp_status read_tensor(gguf_reader *in) {
    text_span name;
    TRY(read_string(in, &name));

    model_tensor *tensor;
    bp_status status = add_tensor(in->model, name, &tensor, in->error);
    if (status != BP_OK) {
        prefix_error(in->error, "%s", in->file->path);
        return status;
    }

    uint64_t value_count;
    TRY(read_shape(in, tensor, &value_count));
    TRY(read_type(in, tensor));
    tensor->report.bytes = (uint64_t)bp_row_bytes(tensor->type, (int64_t)value_count);
    if (tensor->type == GGUF_TYPE_FP8)
        tensor->report.bytes = value_count;

    TRY(read_integer(in, 8, &tensor->offset));
    if (tensor->offset >> 62)
        return FAIL(in->error, BP_INVALID,
                    "%s: the tensor %s has an impossible offset" SO_IT_IS_DAMAGED, in->file->path,
                    tensor->report.name);
    return BP_OK;
}

static bp_status read_magic(gguf_reader *in) {
    const model_file *file = in->file;
    size_t length = MIN(file->size, 4);
    TRY(load_ahead(in, length, 1));
    if (memcmp(file->header, "GGUF", length) == 0)
        return skip(in, 4, 1);

    TRY(refuse_impostor(file, in->error));
    if (ends_with(file->path, ".safetensors") || ends_with(file->path, ".json"))
        return FAIL(in->error, BP_INVALID,
                    "%s: this is one part of a Hugging Face model; name the folder that holds it",
                    file->path);
    return FAIL(in->error, BP_INVALID, "%s: not a GGUF file: it doesn't start with \"GGUF\"",
                file->path);
}

static bp_status read_version(gguf_reader *in) {
    uint64_t version;
    TRY(read_integer(in, 4, &version));

    if (version && version % (1 << 24) == 0)
        return FAIL(in->error, BP_UNSUPPORTED,
                    "%s: this is a big-endian GGUF file; get the usual little-endian one",
                    in->file->path);
    if (version != 2 && version != 3)
        return FAIL(in->error, BP_UNSUPPORTED,
                    "%s: this is GGUF version %ju, but Backplane reads versions 2 and 3; %s",
                    in->file->path, (uintmax_t)version,
                    version < 2 ? "get a newer file" : "upgrade Backplane");
    return BP_OK;
}

static bp_status read_lists(gguf_reader *in) {
    uint64_t tensor_count, key_count;
    TRY(read_integer(in, 8, &tensor_count));
    TRY(read_integer(in, 8, &key_count));
    if (tensor_count > MOST_TENSORS || key_count > MOST_KEYS)
        return FAIL(
            in->error, BP_INVALID,
            "%s: it claims %ju tensors and %ju keys, past the limits of %d and %d" SO_IT_IS_DAMAGED,
            in->file->path, (uintmax_t)tensor_count, (uintmax_t)key_count, MOST_TENSORS, MOST_KEYS);

    for (uint64_t i = 0; i < key_count; i++)
        TRY(read_key(in));
    if (!(in->alignment >= 1 && in->alignment <= UINT32_MAX))
        return FAIL(in->error, BP_INVALID, "%s: its alignment is %g" SO_IT_IS_DAMAGED,
                    in->file->path, in->alignment);

    for (uint64_t i = 0; i < tensor_count; i++)
        TRY(read_tensor(in));
    return BP_OK;
}

/* Adds the file, its keys and its tensors to the model. *data_end is the size that it must have. */
static bp_status read_header(gguf_reader *in, const char *path, uint64_t *data_end) {
    bp_model *model = in->model;
    TRY(add_file(model, path, in->error));
    in->file = &model->files[model->file_count - 1];
    in->alignment = DEFAULT_ALIGNMENT;

    size_t first_key = model->key_count, first_tensor = model->tensor_count;
    TRY(read_magic(in));
    TRY(read_version(in));
    TRY(read_lists(in));

    /* The copy has stopped moving. */
    for (size_t i = first_key; i < model->key_count; i++)
        model->keys[i].data = (const uint8_t *)in->file->header + model->keys[i].offset;
    text_or(model, "general.architecture", "", model->architecture, sizeof model->architecture);

    uint64_t data_start = ROUND_UP(in->position, (uint64_t)in->alignment);
    *data_end = 0;
    for (size_t i = first_tensor; i < model->tensor_count; i++) {
        model_tensor *tensor = &model->tensors[i];
        tensor->offset += data_start;
        *data_end = MAX(*data_end, tensor->offset + tensor->report.bytes);
    }
    return BP_OK;
}

bp_status read_gguf_header(bp_model *model, const char *path, bool *is_cut_short, bp_error *error) {
    gguf_reader in = {.model = model, .error = error};
    uint64_t data_end;
    bp_status status = read_header(&in, path, &data_end);
    *is_cut_short = in.is_cut_short;
    return status;
}

static bp_status read_shard(bp_model *model, const char *path, bp_error *error) {
    gguf_reader in = {.model = model, .error = error};
    uint64_t data_end;
    TRY(read_header(&in, path, &data_end));

    if (data_end > in.file->size)
        return refuse_cut_short(in.file, data_end, error);
    return BP_OK;
}

bool parse_shard_name(const char *path, size_t *stem, unsigned *count) {
    if (fnmatch("*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].gguf", path, 0) != 0)
        return false;

    size_t length = strlen(path);
    *stem = length - strlen("00002-of-00005.gguf");
    *count = (unsigned)strtoul(path + length - strlen("00005.gguf"), NULL, 10);
    return *count >= 1 && *count <= MOST_SHARDS;
}

static bp_status read_all_shards(bp_model *model, const char *path, bp_error *error) {
    size_t stem;
    unsigned count;
    if (!parse_shard_name(path, &stem, &count))
        return read_shard(model, path, error);

    for (unsigned i = 1; i <= count; i++) {
        char name[PATH_MAX];
        format_into(name, sizeof name, "%.*s%05u-of-%05u.gguf", (int)stem, path, i, count);
        bp_status status = read_shard(model, name, error);
        if (status == BP_NOT_FOUND)
            return FAIL(error, status,
                        "%s: shard %u of %u is missing; put all of them in one folder", name, i,
                        count);
        TRY(status);
    }
    return BP_OK;
}

bp_status open_gguf(bp_model *model, const char *path, bp_error *error) {
    TRY(read_all_shards(model, path, error));

    double stated_shards = number_or(model, "split.count", 1);
    if (stated_shards > (double)model->file_count)
        return FAIL(
            error, BP_INVALID,
            "%s: this is one of %g shards; keep their names, which end like -00001-of-00003.gguf",
            path, stated_shards);
    return BP_OK;
}
