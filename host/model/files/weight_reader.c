/* Reads a weight's bytes, gathering, reordering and widening them on the way. */
#include <math.h>

#include "readers.h"
#include "support/half.h"
#include "weight.h"

/* A transposed weight is read this many stored rows at a time, so that writes fill cache lines. */
#define BAND 16

weight *weight_of_tensor(const bp_model *model, const model_tensor *tensor) {
    weight *whole = calloc(1, sizeof *whole + sizeof *whole->parts);
    if (!whole)
        return NULL;

    format_into(whole->name, sizeof whole->name, "%s", tensor->report.name);
    whole->type = tensor->type;
    whole->stored_type = tensor->type;
    whole->shape = tensor->report.shape;
    whole->part_count = 1;
    whole->parts[0] = (stored_part){&model->files[tensor->file], tensor->offset};
    return whole;
}

static uint64_t bytes_as(const weight *whole, uint32_t type) {
    const int64_t *dim = whole->shape.dim;
    return (uint64_t)(dim[0] * dim[1] * dim[2] * bp_row_bytes(type, dim[3]));
}

uint64_t weight_bytes(const weight *whole) {
    return bytes_as(whole, whole->type);
}

static bool changes_values(const weight *whole) {
    const folder_changes *changes = &whole->changes;
    return whole->type != whole->stored_type || changes->negated_exp || changes->shift != 0 ||
           changes->factor != 0;
}

const uint8_t *mapped_weight(const weight *whole) {
    if (whole->part_count != 1 || whole->changes.transposed || whole->changes.paired_head ||
        changes_values(whole))
        return NULL;
    return whole->parts->file->bytes + whole->parts->offset;
}

static bp_status read_stored(const weight *whole, uint64_t offset, uint64_t bytes, char *target,
                             bp_error *error) {
    uint64_t part_bytes = bytes_as(whole, whole->stored_type) / whole->part_count;
    while (bytes) {
        const stored_part *part = &whole->parts[offset / part_bytes];
        uint64_t within = offset % part_bytes;
        uint64_t count = MIN(part_bytes - within, bytes);
        TRY(read_exactly(part->file, part->offset + within, count, target, error));

        offset += count;
        target += count;
        bytes -= count;
    }
    return BP_OK;
}

/* The values that are wanted of a transposed weight, and the rows that they lie in. */
typedef struct {
    uint64_t first, end;
    uint64_t first_row, row_count;
    uint64_t value_size;
} value_range;

/* Fills up to BAND columns, each of which is part of one stored row. `band` is scratch. */
static bp_status read_band(const weight *whole, value_range range, uint64_t first_column,
                           char *band, char *target, bp_error *error) {
    uint64_t rows = (uint64_t)whole->shape.dim[2], columns = (uint64_t)whole->shape.dim[3];
    uint64_t width = MIN(columns - first_column, BAND);
    uint64_t size = range.value_size;
    for (uint64_t column = 0; column < width; column++) {
        uint64_t stored = (first_column + column) * rows + range.first_row;
        TRY(read_stored(whole, stored * size, range.row_count * size,
                        band + column * range.row_count * size, error));
    }

    for (uint64_t row = 0; row < range.row_count; row++) {
        for (uint64_t column = 0; column < width; column++) {
            uint64_t at = (range.first_row + row) * columns + first_column + column;
            if (at < range.first || at >= range.end)
                continue;

            /* With a constant size, each copy is one instruction. */
            uint64_t from = column * range.row_count + row;
            if (size == 4)
                memcpy(target + (at - range.first) * 4, band + from * 4, 4);
            else
                memcpy(target + (at - range.first) * 2, band + from * 2, 2);
        }
    }
    return BP_OK;
}

static bp_status read_transposed(const weight *whole, uint64_t offset, uint64_t bytes, char *target,
                                 bp_error *error) {
    uint64_t columns = (uint64_t)whole->shape.dim[3];
    value_range range = {.value_size = bp_block_bytes(whole->stored_type)};
    range.first = offset / range.value_size;
    range.end = range.first + bytes / range.value_size;
    range.first_row = range.first / columns;
    range.row_count = CEIL_DIV(range.end, columns) - range.first_row;

    char *band = malloc(BAND * range.row_count * range.value_size);
    if (!band)
        return NO_MEMORY(error);

    bp_status status = BP_OK;
    for (uint64_t column = 0; status == BP_OK && column < columns; column += BAND)
        status = read_band(whole, range, column, band, target, error);
    free(band);
    return status;
}

static bp_status read_paired(const weight *whole, uint64_t offset, uint64_t bytes, char *target,
                             bp_error *error) {
    /* A bias has one value for each of its matrix's rows. */
    const int64_t *dim = whole->shape.dim;
    int64_t row_values = dim[2] > 1 ? dim[3] : 1;
    uint64_t row_bytes = (uint64_t)bp_row_bytes(whole->stored_type, row_values);
    uint64_t head = (uint64_t)whole->changes.paired_head;

    for (uint64_t row = offset / row_bytes; row < (offset + bytes) / row_bytes; row++) {
        uint64_t within = row % head;
        uint64_t stored = row - within + within / 2 + within % 2 * head / 2;
        TRY(read_stored(whole, stored * row_bytes, row_bytes, target, error));
        target += row_bytes;
    }
    return BP_OK;
}

static bp_status read_in_order(const weight *whole, uint64_t offset, uint64_t bytes, char *target,
                               bp_error *error) {
    if (whole->changes.transposed)
        return read_transposed(whole, offset, bytes, target, error);
    if (whole->changes.paired_head)
        return read_paired(whole, offset, bytes, target, error);
    return read_stored(whole, offset, bytes, target, error);
}

static float widen(uint32_t type, uint32_t bits) {
    if (type == BP_TYPE_F16)
        return f16_to_float(bits);
    if (type == BP_TYPE_BF16)
        return bf16_to_float(bits);
    return float_from_bits(bits);
}

static float change_value(const folder_changes *changes, float value) {
    if (changes->negated_exp)
        value = -expf(value);
    value += changes->shift;
    if (changes->factor != 0)
        value *= changes->factor;
    return value;
}

static bp_status read_as_floats(const weight *whole, uint64_t offset, uint64_t bytes, char *target,
                                bp_error *error) {
    uint64_t size = bp_block_bytes(whole->stored_type);
    uint64_t count = bytes / sizeof(float);
    TRY(read_in_order(whole, offset / sizeof(float) * size, count * size, target, error));

    /* From the end, so that widening in place overwrites nothing that is still to be read. */
    for (uint64_t i = count; i-- > 0;) {
        uint32_t bits = 0;
        memcpy(&bits, target + i * size, size);
        float value = change_value(&whole->changes, widen(whole->stored_type, bits));
        memcpy(target + i * sizeof value, &value, sizeof value);
    }
    return BP_OK;
}

bp_status read_weight(const weight *whole, uint64_t offset, uint64_t bytes, void *target,
                      bp_error *error) {
    if (whole->values) {
        memcpy(target, (const char *)whole->values + offset, bytes);
        return BP_OK;
    }

    bp_status status;
    if (changes_values(whole))
        status = read_as_floats(whole, offset, bytes, target, error);
    else
        status = read_in_order(whole, offset, bytes, target, error);

    for (size_t i = 0; i < whole->part_count; i++)
        if (i == 0 || whole->parts[i].file != whole->parts[i - 1].file)
            TRY(check_unchanged(whole->parts[i].file, error));
    return status;
}
