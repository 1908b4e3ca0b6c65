/* Writes all of a GGUF file that comes before its data: counts, keys, and the list of tensors. */
#include "conversion.h"
#include "quantize.h"

#define GGUF_VERSION 3
#define QUANTIZATION_VERSION 2

/* Callers need no checks, since the header remembers a failure. */
static void put_bytes(gguf_header *header, const void *bytes, size_t length) {
    header->is_out_of_memory |= !RESERVE(header->bytes, header->capacity, header->length + length);
    if (header->is_out_of_memory || !length)
        return;

    memcpy(header->bytes + header->length, bytes, length);
    header->length += length;
}

static void put_u32(gguf_header *header, uint32_t value) {
    put_bytes(header, &value, sizeof value);
}

static void put_u64(gguf_header *header, uint64_t value) {
    put_bytes(header, &value, sizeof value);
}

static void put_string(gguf_header *header, const char *bytes, size_t length) {
    put_u64(header, length);
    put_bytes(header, bytes, length);
}

static void put_preamble(gguf_header *header, uint64_t tensor_count, uint64_t key_count) {
    put_bytes(header, "GGUF", strlen("GGUF"));
    put_u32(header, GGUF_VERSION);
    put_u64(header, tensor_count);
    put_u64(header, key_count);
}

static void start_key(gguf_header *header, const char *name, uint32_t type) {
    put_string(header, name, strlen(name));
    put_u32(header, type);
}

static void start_array(gguf_header *header, const char *name, uint32_t type, uint64_t count) {
    start_key(header, name, GGUF_ARRAY);
    put_u32(header, type);
    put_u64(header, count);
}

/* These describe the old file's layout and types, not the model. */
static bool is_about_the_file(const char *name) {
    return starts_with(name, "split.") || starts_with(name, "quantize.imatrix.") ||
           strcmp(name, "general.alignment") == 0 || strcmp(name, "general.file_type") == 0 ||
           strcmp(name, "general.quantization_version") == 0;
}

static size_t count_model_keys(const bp_model *model) {
    size_t count = 0;
    for (size_t i = 0; i < model->key_count; i++)
        count += !is_about_the_file(model->keys[i].report.key);
    return count;
}

static void put_model_keys(gguf_header *header, const bp_model *model) {
    for (size_t i = 0; i < model->key_count; i++) {
        const model_key *key = &model->keys[i];
        if (is_about_the_file(key->report.key))
            continue;

        if (key->is_array)
            start_array(header, key->report.key, key->type, key->count);
        else
            start_key(header, key->report.key, key->type);
        put_bytes(header, key->data, key->bytes);
    }
}

/* llama.cpp insists on each key's type: lone integers are unsigned, and those in arrays signed. */
static uint32_t gguf_type_of(const json_t *value, bool is_in_array) {
    if (json_is_boolean(value))
        return GGUF_BOOL;
    if (json_is_real(value))
        return GGUF_F32;
    if (json_is_integer(value))
        return is_in_array || json_integer_value(value) < 0 ? GGUF_I32 : GGUF_U32;
    return GGUF_STRING;
}

static void put_json_value(gguf_header *header, const json_t *value) {
    if (json_is_boolean(value))
        put_bytes(header, &(uint8_t){json_is_true(value)}, sizeof(uint8_t));
    else if (json_is_real(value))
        put_bytes(header, &(float){(float)json_real_value(value)}, sizeof(float));
    else if (json_is_integer(value))
        put_u32(header, (uint32_t)json_integer_value(value));
    else
        put_string(header, json_string_value(value), json_string_length(value));
}

/* The constants of Qwen 4's hashes. */
static bool has_long_integers(const char *name) {
    return strstr(name, ".ple.head_") || ends_with(name, ".ple.layer_multipliers");
}

static void put_json_keys(gguf_header *header, json_t *keys) {
    const char *name;
    const json_t *value;
    json_object_foreach (keys, name, value) {
        if (!json_is_array(value)) {
            start_key(header, name, gguf_type_of(value, false));
            put_json_value(header, value);
            continue;
        }

        size_t count = json_array_size(value);
        if (ends_with(name, ".precompiled_charsmap")) {
            start_array(header, name, GGUF_U8, count);
            for (size_t i = 0; i < count; i++)
                put_bytes(header, &(uint8_t){(uint8_t)json_integer_value(json_array_get(value, i))},
                          1);
            continue;
        }
        if (has_long_integers(name)) {
            start_array(header, name, GGUF_U64, count);
            for (size_t i = 0; i < count; i++)
                put_u64(header, (uint64_t)json_integer_value(json_array_get(value, i)));
            continue;
        }

        start_array(header, name, gguf_type_of(json_array_get(value, 0), true), count);
        for (size_t i = 0; i < count; i++)
            put_json_value(header, json_array_get(value, i));
    }
}

void start_header(gguf_header *header, json_t *keys, size_t tensor_count) {
    put_preamble(header, tensor_count, json_object_size(keys));
    put_json_keys(header, keys);
}

void put_tensor(gguf_header *header, const char *name, bp_shape shape, uint32_t type,
                uint64_t offset) {
    const int64_t *dim = shape.dim;
    uint32_t rank = BP_RANK;
    while (rank > 1 && dim[BP_RANK - rank] == 1)
        rank--;

    /* GGUF lists the innermost axis first. */
    put_string(header, name, strlen(name));
    put_u32(header, rank);
    for (uint32_t axis = 0; axis < rank; axis++)
        put_u64(header, (uint64_t)dim[BP_RANK - 1 - axis]);
    put_u32(header, type);
    put_u64(header, offset);
}

bp_status finish_header(gguf_header *header, bp_error *error) {
    static const uint8_t zeros[GGUF_ALIGNMENT];
    put_bytes(header, zeros, ROUND_UP(header->length, GGUF_ALIGNMENT) - header->length);

    if (header->is_out_of_memory)
        return NO_MEMORY(error);
    return BP_OK;
}

static void put_all_keys(gguf_header *header, const model_input *input, uint32_t file_type) {
    enum { OWN_KEYS = 2 };
    if (input->keys) {
        put_preamble(header, input->tensors.count, json_object_size(input->keys) + OWN_KEYS);
        put_json_keys(header, input->keys);
    } else {
        put_preamble(header, input->tensors.count, count_model_keys(input->model) + OWN_KEYS);
        put_model_keys(header, input->model);
    }

    start_key(header, "general.quantization_version", GGUF_U32);
    put_u32(header, QUANTIZATION_VERSION);
    start_key(header, "general.file_type", GGUF_U32);
    put_u32(header, file_type);
}

bp_status make_header(model_input *input, uint32_t file_type, gguf_header *header,
                      bp_error *error) {
    *header = (gguf_header){0};
    put_all_keys(header, input, file_type);

    uint64_t offset = 0;
    for (size_t i = 0; i < input->tensors.count; i++) {
        output_tensor *tensor = &input->tensors.items[i];
        tensor->offset = offset;
        offset += ROUND_UP(count_output_bytes(tensor), GGUF_ALIGNMENT);
        put_tensor(header, tensor->name, tensor->source->shape, tensor->type, tensor->offset);
    }
    return finish_header(header, error);
}

bp_status count_header_bytes(const model_input *input, uint64_t *bytes, bp_error *error) {
    gguf_header header = {0};
    put_all_keys(&header, input, 0);
    for (size_t i = 0; i < input->tensors.count; i++) {
        const output_tensor *tensor = &input->tensors.items[i];
        put_tensor(&header, tensor->name, tensor->source->shape, 0, 0);
    }

    bp_status status = finish_header(&header, error);
    *bytes = header.length;
    free(header.bytes);
    return status;
}

bp_status write_metadata_file(const bp_model *model, const char *path, bp_error *error) {
    gguf_header header = {0};
    put_preamble(&header, 0, count_model_keys(model));
    put_model_keys(&header, model);
    bp_status status = finish_header(&header, error);

    output_file file = {0};
    if (status == BP_OK)
        status = open_sized_output_file(&file, path, header.length, error);
    if (status == BP_OK)
        status = write_output_file_at(&file, 0, header.bytes, header.length, error);
    free(header.bytes);
    return close_output_file(&file, status, error);
}
