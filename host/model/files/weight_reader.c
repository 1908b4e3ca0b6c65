/* Reads a weight's bytes, gathering, reordering and widening them on the way. */
#include <math.h>

#include "support/half.h"
#include "weight.h"

static uint64_t bytes_in(const weight *whole, uint32_t type) {
    const int64_t *dim = whole->shape.dim;
    return (uint64_t)(dim[0] * dim[1] * dim[2] * bp_row_bytes(type, dim[3]));
}

uint64_t weight_bytes(const weight *whole) {
    return bytes_in(whole, whole->type);
}

static bool changes_values(const folder_changes *changes) {
    return changes->negated_exp || changes->shift != 0 || changes->factor != 0;
}

const uint8_t *mapped_weight(const weight *whole) {
    const folder_changes *changes = &whole->changes;
    bool is_plain = whole->part_count == 1 && whole->type == whole->stored_type &&
                    !changes->transposed && !changes->paired_head && !changes_values(changes);
    return is_plain ? whole->parts->file->bytes + whole->parts->offset : NULL;
}

static bp_status read_stored(const weight *whole, uint64_t offset, uint64_t bytes, char *target,
                             bp_error *error) {
    uint64_t each = bytes_in(whole, whole->stored_type) / whole->part_count;
    for (uint64_t at = offset, count; at < offset + bytes; at += count) {
        const stored_part *part = &whole->parts[at / each];
        count = MIN(each - at % each, offset + bytes - at);
        TRY(read_exactly(part->file, part->offset + at % each, count, target + (at - offset),
                         error));
    }
    return BP_OK;
}

/* Each stored row gives one column. Sixteen are read at a time, so that writes fill cache lines. */
static bp_status read_transposed(const weight *whole, uint64_t offset, uint64_t bytes, char *target,
                                 bp_error *error) {
    enum { BAND = 16 };
    uint64_t size = bp_block_bytes(whole->stored_type), rows = (uint64_t)whole->shape.dim[2],
             columns = (uint64_t)whole->shape.dim[3];
    uint64_t first = offset / size, end = first + bytes / size, first_row = first / columns,
             count = CEIL_DIV(end, columns) - first_row;
    char *band = malloc(BAND * count * size);
    bp_status status = band ? BP_OK : NO_MEMORY(error);
    for (uint64_t start = 0; status == BP_OK && start < columns; start += BAND) {
        uint64_t width = MIN(columns - start, BAND);
        for (uint64_t c = 0; status == BP_OK && c < width; c++)
            status = read_stored(whole, ((start + c) * rows + first_row) * size, count * size,
                                 band + c * count * size, error);
        for (uint64_t r = 0; status == BP_OK && r < count; r++) {
            for (uint64_t c = 0, at = (first_row + r) * columns + start; c < width; c++, at++) {
                if (at >= first && at < end && size == 4)
                    memcpy(target + (at - first) * 4, band + (c * count + r) * 4, 4);
                else if (at >= first && at < end)
                    memcpy(target + (at - first) * 2, band + (c * count + r) * 2, 2);
            }
        }
    }
    free(band);
    return status;
}

/* A bias has one value for each of its matrix's rows. */
static bp_status read_paired(const weight *whole, uint64_t offset, uint64_t bytes, char *target,
                             bp_error *error) {
    const int64_t *dim = whole->shape.dim;
    uint64_t head = (uint64_t)whole->changes.paired_head,
             size = (uint64_t)bp_row_bytes(whole->stored_type, dim[2] > 1 ? dim[3] : 1);
    for (uint64_t row = offset / size; row < (offset + bytes) / size; row++, target += size) {
        uint64_t within = row % head, stored = row - within + within / 2 + within % 2 * head / 2;
        TRY(read_stored(whole, stored * size, size, target, error));
    }
    return BP_OK;
}

static bp_status read_ordered(const weight *whole, uint64_t offset, uint64_t bytes, char *target,
                              bp_error *error) {
    return (whole->changes.transposed    ? read_transposed
            : whole->changes.paired_head ? read_paired
                                         : read_stored)(whole, offset, bytes, target, error);
}

bp_status read_weight(const weight *whole, uint64_t offset, uint64_t bytes, void *target,
                      bp_error *error) {
    const folder_changes *changes = &whole->changes;
    if (whole->values) {
        memcpy(target, (const char *)whole->values + offset, bytes);
        return BP_OK;
    }
    if (whole->type == whole->stored_type && !changes_values(changes))
        return read_ordered(whole, offset, bytes, target, error);
    /* Floats widen in place, from the end. */
    uint64_t size = bp_block_bytes(whole->stored_type);
    TRY(read_ordered(whole, offset / 4 * size, bytes / 4 * size, target, error));
    for (uint64_t i = bytes / 4; i--;) {
        uint32_t bits = 0;
        memcpy(&bits, (char *)target + size * i, size);
        float value = whole->stored_type == BP_TYPE_F16    ? f16_to_float(bits)
                      : whole->stored_type == BP_TYPE_BF16 ? bf16_to_float(bits)
                                                           : float_from_bits(bits);
        value = (changes->negated_exp ? -expf(value) : value) + changes->shift;
        value *= changes->factor != 0 ? changes->factor : 1;
        memcpy((char *)target + 4 * i, &value, sizeof value);
    }
    return BP_OK;
}
