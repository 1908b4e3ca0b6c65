/* Reads a weight's bytes, gathering, reordering and widening them on the way. */
#include <math.h>

#include "readers.h"
#include "support/half.h"
#include "weight.h"

/* A transposed weight is read this many stored rows at a time, so that writes fill cache lines. */
#define BAND 16
#define PAIRED_HEADS 8
/* Short runs are picked out of a window, as each read of a quantized tensor has much to prepare. */
#define WINDOW_BYTES (2 * MIB)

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

const model_tensor *find_column_order(const bp_model *model, const weight *matrix) {
    if (matrix->part_count != 1 || !matrix->parts->file->assemblies)
        return NULL;
    if (matrix->changes.dealt.groups && matrix->changes.dealt.size % matrix->shape.dim[3])
        return NULL; /* its columns move again, so the order stays unused, and is refused */

    /* Assembled tensors end the list, by offset, and an order comes right after its matrix. */
    const model_tensor *next = NULL;
    for (size_t i = model->tensor_count; model->tensors[i - 1].offset > matrix->parts->offset; i--)
        next = &model->tensors[i - 1];
    return next && next->type == BP_TYPE_I32 ? next : NULL;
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
    const folder_changes *changes = &whole->changes;
    if (whole->part_count != 1 || whole->parts->file->assemblies || changes->transposed ||
        changes->alternation || changes->dealt.groups || changes->paired_head ||
        changes_values(whole))
        return NULL;
    return whole->parts->file->bytes + whole->parts->offset;
}

/* A weight that alternates has one part, which starts at its first value. */
static bp_status read_alternate_runs(const weight *whole, uint64_t offset, uint64_t bytes,
                                     char *target, bp_error *error) {
    char *window = malloc(WINDOW_BYTES);
    if (!window)
        return NO_MEMORY(error);

    const uint64_t run = (uint64_t)bp_row_bytes(whole->stored_type, whole->changes.alternation);
    const uint64_t end = offset + bytes, stored_end = end + (end - 1) / run * run;
    bp_status status = BP_OK;
    for (uint64_t at = offset, start = 0, held = 0; at < end && status == BP_OK;) {
        uint64_t stored = at + at / run * run;
        if (stored >= start + held) {
            start = stored;
            held = MIN(WINDOW_BYTES, stored_end - start);
            status =
                read_exactly(whole->parts->file, whole->parts->offset + start, held, window, error);
        }

        uint64_t count = MIN(run - at % run, start + held - stored);
        memcpy(target + (at - offset), window + (stored - start), count);
        at += count;
    }
    free(window);
    return status;
}

static bp_status read_alternate_values(const weight *whole, uint64_t offset, uint64_t bytes,
                                       char *target, bp_error *error) {
    uint64_t size = bp_block_bytes(whole->stored_type);
    char both[8 * KIB];
    for (uint64_t done = 0; done < bytes; done += sizeof both / 2) {
        uint64_t count = MIN(bytes - done, sizeof both / 2);
        TRY(read_exactly(whole->parts->file, whole->parts->offset + 2 * (offset + done),
                         2 * count - size, both, error));

        for (uint64_t at = 0; at < count; at += size)
            memcpy(target + done + at, both + 2 * at, size);
    }
    return BP_OK;
}

static bp_status read_stored(const weight *whole, uint64_t offset, uint64_t bytes, char *target,
                             bp_error *error) {
    if (whole->changes.alternation == 1)
        return read_alternate_values(whole, offset, bytes, target, error);
    if (whole->changes.alternation)
        return read_alternate_runs(whole, offset, bytes, target, error);

    uint64_t part_bytes = whole->part_bytes;
    if (!part_bytes)
        part_bytes = bytes_as(whole, whole->stored_type) / whole->part_count;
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

/* The values that are wanted of a transposed matrix, and the rows that they lie in. */
typedef struct {
    uint64_t matrix_start; /* the values of earlier matrices */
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
        uint64_t stored = range.matrix_start + (first_column + column) * rows + range.first_row;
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

static bp_status read_transposed_matrix(const weight *whole, value_range range, char *target,
                                        bp_error *error) {
    uint64_t columns = (uint64_t)whole->shape.dim[3];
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

static bp_status read_transposed(const weight *whole, uint64_t offset, uint64_t bytes, char *target,
                                 bp_error *error) {
    uint64_t size = bp_block_bytes(whole->stored_type);
    uint64_t matrix = (uint64_t)(whole->shape.dim[2] * whole->shape.dim[3]);
    uint64_t end = (offset + bytes) / size;

    for (uint64_t at = offset / size; at < end;) {
        value_range range = {
            .matrix_start = at - at % matrix, .first = at % matrix, .value_size = size};
        range.end = MIN(end - range.matrix_start, matrix);
        TRY(read_transposed_matrix(whole, range, target, error));

        at += range.end - range.first;
        target += (range.end - range.first) * size;
    }
    return BP_OK;
}

static int64_t run_before_dealing(const run_order *order, int64_t run) {
    return run % order->groups * order->runs + run / order->groups;
}

static int64_t row_before_pairing(int64_t head, int64_t row) {
    int64_t within = row % head;
    return row - within + within / 2 + within % 2 * head / 2;
}

int64_t place_before_changes(const folder_changes *changes, int64_t columns, int64_t place) {
    if (changes->paired_head)
        return row_before_pairing(changes->paired_head, place / columns) * columns +
               place % columns;

    const run_order *order = &changes->dealt;
    int64_t within = place % (order->first + order->groups * order->runs * order->size);
    if (within < order->first)
        return place;

    int64_t run = (within - order->first) / order->size;
    return place + (run_before_dealing(order, run) - run) * order->size;
}

/* The bytes after which the order of runs repeats. */
static uint64_t dealt_period(const weight *whole) {
    const run_order *order = &whole->changes.dealt;
    return (uint64_t)bp_row_bytes(whole->stored_type,
                                  order->first + order->groups * order->runs * order->size);
}

/* `window` is null, or holds the stored bytes from the start of the first period that is wanted. */
static bp_status deal_runs(const weight *whole, const char *window, uint64_t offset, uint64_t bytes,
                           char *target, bp_error *error) {
    const run_order *order = &whole->changes.dealt;
    uint64_t first = (uint64_t)bp_row_bytes(whole->stored_type, order->first);
    uint64_t run_bytes = (uint64_t)bp_row_bytes(whole->stored_type, order->size);
    uint64_t period = dealt_period(whole);

    for (uint64_t at = offset; at < offset + bytes;) {
        uint64_t within = at % period;
        uint64_t stored = at, count = first - within;
        if (within >= first) {
            uint64_t run = (within - first) / run_bytes;
            stored = at + ((uint64_t)run_before_dealing(order, (int64_t)run) - run) * run_bytes;
            count = run_bytes - (within - first) % run_bytes;
        }

        count = MIN(count, offset + bytes - at);
        if (window)
            memcpy(target + (at - offset), window + (stored - offset / period * period), count);
        else
            TRY(read_stored(whole, stored, count, target + (at - offset), error));
        at += count;
    }
    return BP_OK;
}

static bp_status read_dealt(const weight *whole, uint64_t offset, uint64_t bytes, char *target,
                            bp_error *error) {
    const uint64_t period = dealt_period(whole), end = offset + bytes;
    if (period > WINDOW_BYTES)
        return deal_runs(whole, NULL, offset, bytes, target, error);

    char *window = malloc(WINDOW_BYTES);
    if (!window)
        return NO_MEMORY(error);

    bp_status status = BP_OK;
    for (uint64_t at = offset; at < end && status == BP_OK;) {
        uint64_t start = at / period * period;
        uint64_t held = MIN(WINDOW_BYTES / period * period, ROUND_UP(end, period) - start);
        uint64_t count = MIN(start + held, end) - at;
        status = read_stored(whole, start, held, window, error);
        if (status == BP_OK)
            status = deal_runs(whole, window, at, count, target + (at - offset), error);
        at += count;
    }
    free(window);
    return status;
}

/* Heads are read whole, several at once, since a read of a quantized row costs nearly as much. */
static bp_status read_paired(const weight *whole, uint64_t offset, uint64_t bytes, char *target,
                             bp_error *error) {
    /* A bias has one value for each of its matrix's rows. */
    const int64_t *dim = whole->shape.dim;
    int64_t row_values = dim[2] > 1 ? dim[3] : 1;
    uint64_t row_bytes = (uint64_t)bp_row_bytes(whole->stored_type, row_values);
    uint64_t head = (uint64_t)whole->changes.paired_head;

    uint64_t row = offset / row_bytes, end = (offset + bytes) / row_bytes;
    uint64_t most_rows = MIN(ROUND_UP(end, head) - row / head * head, PAIRED_HEADS * head);
    char *heads = NEW_ARRAY(char, most_rows *row_bytes);
    if (!heads)
        return NO_MEMORY(error);

    bp_status status = BP_OK;
    while (row < end && status == BP_OK) {
        uint64_t first = row - row % head, count = MIN(most_rows, ROUND_UP(end, head) - first);
        status = read_stored(whole, first * row_bytes, count * row_bytes, heads, error);

        for (; row < MIN(first + count, end); row++, target += row_bytes) {
            uint64_t stored = (uint64_t)row_before_pairing((int64_t)head, (int64_t)(row - first));
            memcpy(target, heads + stored * row_bytes, row_bytes);
        }
    }
    free(heads);
    return status;
}

static bp_status read_in_order(const weight *whole, uint64_t offset, uint64_t bytes, char *target,
                               bp_error *error) {
    if (whole->changes.transposed)
        return read_transposed(whole, offset, bytes, target, error);
    if (whole->changes.dealt.groups)
        return read_dealt(whole, offset, bytes, target, error);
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
