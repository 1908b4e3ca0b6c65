/* Writes all of a GGUF file that comes before its data. */
#include "quantize.h"

#define GGUF_VERSION 3
#define QUANTIZATION_VERSION 2

void put_bytes(gguf_header *header, const void *bytes, size_t length) {
    header->failed |= !RESERVE(header->bytes, header->capacity, header->length + length + 1);
    if (header->failed)
        return;
    memcpy(header->bytes + header->length, bytes, length);
    header->length += length;
}

void put_word(gguf_header *header, uint32_t word) {
    put_bytes(header, &word, sizeof word);
}

static void put_size(gguf_header *header, uint64_t size) {
    put_bytes(header, &size, sizeof size);
}

void put_text(gguf_header *header, const char *bytes, size_t length) {
    put_size(header, length);
    put_bytes(header, bytes, length);
}

void start_key(gguf_header *header, const char *name, uint32_t type) {
    put_text(header, name, strlen(name));
    put_word(header, type);
    header->key_count++;
}

void start_array(gguf_header *header, const char *name, uint32_t type, uint64_t count) {
    start_key(header, name, GGUF_ARRAY);
    put_word(header, type);
    put_size(header, count);
}

void add_text_key(gguf_header *header, const char *name, const char *text) {
    start_key(header, name, GGUF_STRING);
    put_text(header, text, strlen(text));
}

void add_count_key(gguf_header *header, const char *name, uint32_t count) {
    start_key(header, name, GGUF_U32);
    put_word(header, count);
}

void add_flag_key(gguf_header *header, const char *name, bool flag) {
    start_key(header, name, GGUF_BOOL);
    put_bytes(header, &flag, 1);
}

static void copy_keys(const bp_model *model, gguf_header *header) {
    for (size_t i = 0; i < model->key_count; i++) {
        const model_key *key = &model->keys[i];
        const char *name = key->report.key;
        if (starts_with(name, "split.") || strcmp(name, "general.alignment") == 0 ||
            strcmp(name, "general.file_type") == 0 ||
            strcmp(name, "general.quantization_version") == 0)
            continue;
        if (key->is_array)
            start_array(header, name, key->type, key->count);
        else
            start_key(header, name, key->type);
        put_bytes(header, key->data, key->bytes);
    }
}

static void list_tensors(conversion *job, gguf_header *header) {
    uint64_t offset = 0;
    for (output_tensor *t = job->tensors; t < job->tensors + job->tensor_count; t++) {
        const int64_t *dim = t->source->shape.dim;
        uint32_t rank = BP_RANK;
        while (rank > 1 && dim[BP_RANK - rank] == 1)
            rank--;
        t->offset = offset;
        t->bytes = (uint64_t)(dim[0] * dim[1] * dim[2] * bp_row_bytes(t->type, dim[3]));
        offset += ROUND_UP(t->bytes, GGUF_ALIGNMENT);
        put_text(header, t->name, strlen(t->name));
        put_word(header, rank);
        for (uint32_t axis = 0; axis < rank; axis++)
            put_size(header, (uint64_t)dim[BP_RANK - 1 - axis]);
        put_word(header, t->type);
        put_size(header, t->offset);
    }
}

bp_status make_header(conversion *job, gguf_header *header, bp_error *error) {
    static const uint8_t padding[GGUF_ALIGNMENT];
    put_bytes(header, "GGUF", 4);
    put_word(header, GGUF_VERSION);
    put_size(header, job->tensor_count);
    size_t count_at = header->length;
    put_size(header, 0);
    if (job->model->config)
        TRY(add_folder_metadata(job, header, error));
    else
        copy_keys(job->model, header);
    add_count_key(header, "general.quantization_version", QUANTIZATION_VERSION);
    add_count_key(header, "general.file_type", job->file_type);
    list_tensors(job, header);
    put_bytes(header, padding, -header->length % GGUF_ALIGNMENT);
    if (header->failed)
        return NO_MEMORY(error);
    memcpy(header->bytes + count_at, &header->key_count, sizeof header->key_count);
    return BP_OK;
}
