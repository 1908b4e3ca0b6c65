/* Writes an importance matrix in llama.cpp's GGUF form. */
#include "conversion.h"
#include "quantize.h"

static bp_shape shape_of_sums(const imatrix_entry *entry) {
    return bp_shape2(entry->matrices, entry->columns);
}

static uint64_t padded_bytes(int64_t floats) {
    return ROUND_UP((uint64_t)floats * sizeof(float), GGUF_ALIGNMENT);
}

static bp_status make_imatrix_header(const imatrix *matrix, gguf_header *header, bp_error *error) {
    json_t *keys = json_pack("{ss s[o] sI sI}", "general.type", "imatrix", "imatrix.datasets",
                             json_string_nocheck(matrix->dataset), "imatrix.chunk_count",
                             (json_int_t)matrix->chunk_count, "imatrix.chunk_size",
                             (json_int_t)matrix->chunk_length);
    if (!keys)
        return NO_MEMORY(error);
    start_header(header, keys, 2 * matrix->entry_count);
    json_decref(keys);

    uint64_t offset = 0;
    for (size_t i = 0; i < matrix->entry_count; i++) {
        const imatrix_entry *entry = &matrix->entries[i];
        char name[LONGEST_NAME];
        format_into(name, sizeof name, "%s" IMATRIX_SUMS, entry->name);
        put_tensor(header, name, shape_of_sums(entry), BP_TYPE_F32, offset);
        offset += padded_bytes(entry->matrices * entry->columns);

        format_into(name, sizeof name, "%s" IMATRIX_COUNTS, entry->name);
        put_tensor(header, name, bp_shape2(entry->matrices, 1), BP_TYPE_F32, offset);
        offset += padded_bytes(entry->matrices);
    }
    return finish_header(header, error);
}

/* Writes `count` numbers from each of the entry's rows, as one tensor. */
static void write_columns(const imatrix_entry *entry, int64_t first, int64_t count, FILE *stream) {
    for (int64_t i = 0; i < entry->matrices; i++)
        (void)fwrite(entry->rows + i * (entry->columns + 1) + first, sizeof(float), (size_t)count,
                     stream);

    static const char zeros[GGUF_ALIGNMENT];
    const int64_t floats = entry->matrices * count;
    (void)fwrite(zeros, 1, padded_bytes(floats) - (uint64_t)floats * sizeof(float), stream);
}

bp_status write_imatrix(const imatrix *matrix, FILE *stream, bp_error *error) {
    gguf_header header = {0};
    bp_status status = make_imatrix_header(matrix, &header, error);
    if (status == BP_OK)
        (void)fwrite(header.bytes, 1, header.length, stream);
    free(header.bytes);
    TRY(status);

    for (size_t i = 0; i < matrix->entry_count; i++) {
        const imatrix_entry *entry = &matrix->entries[i];
        write_columns(entry, 0, entry->columns, stream);
        write_columns(entry, entry->columns, 1, stream);
    }
    return BP_OK;
}
