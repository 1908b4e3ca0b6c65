/* Reads the pretend file of assembled tensors: a band of rows at a time, from their parts. */
#include <math.h>

#include "quantized.h"
#include "support/half.h"

/* Codes that are stored by column take a read for each column and band. */
#define BAND_ROWS 1024
#define BAND_BYTES (4 * MIB)

/* Grids -------------------------------------------------------------------------------------- */

/* A stretch of one matrix of a part. Its lines run along the weight's rows, however it is stored.
 */
typedef struct {
    int64_t lines, across, size; /* of the whole matrix, whose elements have `size` bytes */
    bool is_transposed;
    int64_t first, count; /* the lines that are held */
    uint8_t *bytes;
} grid;

static bp_status read_grid(const source_tensor *source, int64_t matrix, grid *into,
                           bp_error *error) {
    const int64_t size = into->size;
    into->bytes = malloc((size_t)(into->count * into->across * size));
    if (!into->bytes)
        return NO_MEMORY(error);

    /* Each run lies in one piece in the file. */
    const bool is_one_run = !into->is_transposed || into->count == into->lines;
    const int64_t runs = is_one_run ? 1 : into->across;
    const int64_t run_bytes = into->count * into->across / runs * size;
    const int64_t start = matrix * into->lines * into->across +
                          into->first * (into->is_transposed ? 1 : into->across);
    for (int64_t run = 0; run < runs; run++)
        TRY(read_exactly(source->file,
                         source->offset + (uint64_t)((start + run * into->lines) * size),
                         (uint64_t)run_bytes, into->bytes + run * run_bytes, error));
    return check_unchanged(source->file, error);
}

static const uint8_t *element_at(const grid *from, int64_t line, int64_t along) {
    line -= from->first;
    if (from->is_transposed)
        return from->bytes + (along * from->count + line) * from->size;
    return from->bytes + (line * from->across + along) * from->size;
}

static uint32_t word_at(const grid *from, int64_t line, int64_t along) {
    uint32_t word;
    memcpy(&word, element_at(from, line, along), sizeof word);
    return word;
}

/* A scale of one byte is a power of two. */
static float float_at(uint32_t type, const uint8_t *bytes) {
    if (type == TYPE_FOREIGN)
        return ldexpf(1, *bytes - 127);

    uint32_t bits = 0;
    memcpy(&bits, bytes, bp_block_bytes(type));
    if (type == BP_TYPE_F32)
        return float_from_bits(bits);
    return type == BP_TYPE_F16 ? f16_to_float(bits) : bf16_to_float(bits);
}

bp_status read_first_float(const source_tensor *source, float *value, bp_error *error) {
    uint8_t bytes[sizeof(float)];
    TRY(read_exactly(source->file, source->offset, (uint64_t)element_bytes(source), bytes, error));
    *value = float_at(source->type, bytes);
    return BP_OK;
}

/* The order of columns ----------------------------------------------------------------------- */

static bp_status sort_by_group(const assembly *parts, const int32_t *groups, int64_t *filled,
                               int32_t *order, bp_error *error) {
    const int64_t size = parts->tile.columns;

    /* compressed-tensors writes -1 throughout where it has chosen no groups. */
    for (int64_t column = 0; column < parts->columns; column++) {
        int64_t group = groups[0] == -1 && groups[column] == -1 ? column / size : groups[column];
        bool exists = group >= 0 && group * size < parts->columns;
        if (!exists || filled[group] == MIN(size, parts->columns - group * size))
            return FAIL(error, BP_INVALID,
                        "it doesn't divide %jd columns into groups of %jd; the model is damaged or "
                        "wrongly converted, so get another copy",
                        (intmax_t)parts->columns, (intmax_t)size);
        order[group * size + filled[group]++] = (int32_t)column;
    }
    return BP_OK;
}

bp_status order_columns(const assembly *parts, int32_t *order, bp_error *error) {
    int64_t *filled = NEW_ARRAY(int64_t, CEIL_DIV(parts->columns, parts->tile.columns));
    if (!filled)
        return NO_MEMORY(error);

    grid groups = {.lines = 1, .across = parts->columns, .size = sizeof(int32_t), .count = 1};
    bp_status status = read_grid(&parts->groups, 0, &groups, error);
    if (status == BP_OK)
        status = sort_by_group(parts, (const void *)groups.bytes, filled, order, error);
    free(groups.bytes);
    free(filled);
    return status;
}

/* Bands -------------------------------------------------------------------------------------- */

/* Some rows of one matrix, with all that their blocks need. */
typedef struct {
    const assembly *parts;
    int64_t matrix, first, count;
    grid stored_codes, codes; /* the second is by rows, if the first isn't */
    grid scales, zeros, unit;
    int32_t *order;
    uint8_t *sorted, *blocks; /* one row of each */
} band;

static bool is_by_column(const assembly *parts) {
    return parts->layout == CODES_GPTQ || parts->layout == CODES_AWQ;
}

static int64_t code_bytes(const assembly *parts) {
    if (parts->layout == CODES_IN_NVFP4)
        return bp_row_bytes(BP_TYPE_NVFP4, parts->columns);
    if (parts->fp8.columns)
        return parts->fp8.columns;
    return parts->columns * parts->bits / 8;
}

/* The lines that serve the band, where each serves `height` rows. */
static grid grid_for(const band *rows, int64_t height, int64_t across, int64_t size) {
    const int64_t first = rows->first / height;
    return (grid){.lines = CEIL_DIV(rows->parts->rows, height),
                  .across = across,
                  .size = size,
                  .is_transposed = is_by_column(rows->parts),
                  .first = first,
                  .count = CEIL_DIV(rows->first + rows->count, height) - first};
}

/* Where in a word of AWQ's the nibble of a row lies. */
static int awq_shift(int64_t row) {
    return (int)(row % 2 * 16 + row % 8 / 2 * 4);
}

static void turn_awq_codes(const grid *stored, grid *codes) {
    for (int64_t line = 0; line < stored->count; line++) {
        uint8_t *rows = codes->bytes + 8 * line * codes->across;
        for (int64_t byte = 0; byte < codes->across; byte++) {
            uint32_t low = word_at(stored, stored->first + line, 2 * byte);
            uint32_t high = word_at(stored, stored->first + line, 2 * byte + 1);
            for (int row = 0; row < 8; row++)
                rows[row * codes->across + byte] =
                    (uint8_t)((low >> awq_shift(row) & 15) | high >> awq_shift(row) << 4);
        }
    }
}

/* A few rows at a time, so that each line of the cache is read once. */
static void turn_gptq_codes(const grid *stored, grid *codes) {
    for (int64_t first = 0; first < stored->count; first += 8)
        for (int64_t word = 0; word < stored->across; word++)
            for (int64_t row = first; row < MIN(first + 8, stored->count); row++)
                memcpy(codes->bytes + row * codes->across + 4 * word,
                       element_at(stored, stored->first + row, word), 4);
}

static bp_status read_codes(band *rows, bp_error *error) {
    const assembly *parts = rows->parts;
    if (!is_by_column(parts)) {
        rows->codes = grid_for(rows, 1, code_bytes(parts), 1);
        return read_grid(&parts->codes, rows->matrix, &rows->codes, error);
    }

    const bool is_awq = parts->layout == CODES_AWQ;
    const int64_t height = is_awq ? 8 : 1;
    grid *stored = &rows->stored_codes;
    *stored = grid_for(rows, height, is_awq ? parts->columns : code_bytes(parts) / 4, 4);
    TRY(read_grid(&parts->codes, 0, stored, error));

    rows->codes = (grid){.across = code_bytes(parts), .size = 1, .first = stored->first * height};
    rows->codes.bytes = malloc((size_t)(stored->count * height * rows->codes.across));
    if (!rows->codes.bytes)
        return NO_MEMORY(error);

    if (is_awq)
        turn_awq_codes(stored, &rows->codes);
    else
        turn_gptq_codes(stored, &rows->codes);
    return BP_OK;
}

static bp_status read_factors(band *rows, bp_error *error) {
    const assembly *parts = rows->parts;
    if (parts->unit.file) {
        rows->unit =
            (grid){.lines = 1, .across = 1, .size = element_bytes(&parts->unit), .count = 1};
        TRY(read_grid(&parts->unit, parts->shares_unit ? 0 : rows->matrix, &rows->unit, error));
    }
    if (!parts->scales.file)
        return BP_OK;

    const int64_t groups = CEIL_DIV(parts->columns, parts->tile.columns);
    rows->scales = grid_for(rows, parts->tile.rows, groups, element_bytes(&parts->scales));
    TRY(read_grid(&parts->scales, parts->shares_scales ? 0 : rows->matrix, &rows->scales, error));
    if (!parts->zeros.file)
        return BP_OK;

    rows->zeros = grid_for(rows, 32 / parts->bits, groups, 4);
    return read_grid(&parts->zeros, rows->matrix, &rows->zeros, error);
}

// NOLINTBEGIN(clang-analyzer-optin.portability.UnixAPI): no assembly that is read has empty rows
static bp_status read_band(band *rows, bp_error *error) {
    const assembly *parts = rows->parts;
    rows->blocks = malloc((size_t)bp_row_bytes(parts->type, parts->columns));
    if (!rows->blocks)
        return NO_MEMORY(error);

    if (parts->groups.file) {
        rows->order = NEW_ARRAY(int32_t, parts->columns);
        rows->sorted = malloc((size_t)code_bytes(parts));
        if (!rows->order || !rows->sorted)
            return NO_MEMORY(error);
        TRY(order_columns(parts, rows->order, error));
    }
    if (parts->type == BP_TYPE_I32)
        return BP_OK;

    TRY(read_codes(rows, error));
    return read_factors(rows, error);
}

// NOLINTEND(clang-analyzer-optin.portability.UnixAPI)

static void free_band(band *rows) {
    free(rows->stored_codes.bytes);
    free(rows->codes.bytes);
    free(rows->scales.bytes);
    free(rows->zeros.bytes);
    free(rows->unit.bytes);
    free(rows->order);
    free(rows->sorted);
    free(rows->blocks);
}

/* Blocks ------------------------------------------------------------------------------------- */

static const uint8_t *codes_of_row(const band *rows, int64_t row) {
    const uint8_t *codes = element_at(&rows->codes, row, 0);
    const int32_t *order = rows->order;
    if (!order)
        return codes;

    for (int64_t i = 0; i < rows->codes.across; i++) {
        if (rows->parts->bits == 8) {
            rows->sorted[i] = codes[order[i]];
            continue;
        }
        int32_t low = order[2 * i], high = order[2 * i + 1];
        rows->sorted[i] =
            (uint8_t)((codes[low / 2] >> low % 2 * 4 & 15) | codes[high / 2] >> high % 2 * 4 << 4);
    }
    return rows->sorted;
}

/* A checkpoint's byte holds two neighbours. A block's holds values that are half a run apart. */
static inline void regroup_nibbles(const uint8_t *restrict from, int64_t bytes, int run_bytes,
                                   uint8_t *restrict to) {
    for (int64_t run = 0; run < bytes; run += run_bytes) {
        for (int64_t i = 0; i < run_bytes / 2; i++) {
            uint8_t early = from[run + i], late = from[run + run_bytes / 2 + i];
            to[run + 2 * i] = (uint8_t)((early & 15) | late << 4);
            to[run + 2 * i + 1] = (uint8_t)(early >> 4 | (late & 0xf0));
        }
    }
}

static const uint8_t *stored_scale(const band *rows, int64_t row, int64_t column) {
    const scale_tile tile = rows->parts->tile;
    return element_at(&rows->scales, row / tile.rows, column / tile.columns);
}

static uint32_t zero_point(const band *rows, int64_t row, int64_t column) {
    const assembly *parts = rows->parts;
    const uint32_t largest = (1U << parts->bits) - 1;
    if (!parts->zeros.file)
        return largest / 2 + 1;

    const int64_t per_word = 32 / parts->bits;
    uint32_t word = word_at(&rows->zeros, row / per_word, column / parts->tile.columns);
    if (parts->zero_form == ZEROS_LESS_ONE_WORDS)
        word += UINT32_MAX / largest;

    int shift = parts->layout == CODES_AWQ ? awq_shift(row) : (int)(row % per_word) * parts->bits;
    return ((word >> shift) + (parts->zero_form == ZEROS_LESS_ONE ? 1 : 0)) & largest;
}

/* The f32 that a block starts with: the tensor's unit, or else the scale of its group. */
static uint32_t first_word(const band *rows, int64_t row, int64_t column) {
    const assembly *parts = rows->parts;
    float scale = 1;
    if (parts->unit.file)
        scale = float_at(parts->unit.type, rows->unit.bytes);
    else if (parts->scales.file)
        scale = float_at(parts->scales.type, stored_scale(rows, row, column));
    return bits_of_float(parts->inverts_unit ? 1 / scale : scale);
}

/* `codes` are the block's own. False if its type can't hold its zero point. */
static bool write_block(const band *rows, int64_t row, int64_t column, const uint8_t *codes,
                        uint8_t *block) {
    const assembly *parts = rows->parts;
    const int64_t values = bp_block_values(parts->type);
    if (parts->type == BP_TYPE_MXFP4) {
        block[0] = *stored_scale(rows, row, column);
        regroup_nibbles(codes, 16, 16, block + 1);
        return true;
    }

    uint32_t word = first_word(rows, row, column);
    if (parts->layout == CODES_IN_NVFP4) {
        memcpy(block + 4, codes, bp_block_bytes(BP_TYPE_NVFP4));
    } else if (parts->type == BP_TYPE_NVFP4_64) {
        memcpy(block + 4, stored_scale(rows, row, column), 4);
        regroup_nibbles(codes, 32, 8, block + 8);
    } else if (parts->bits == 4) {
        word = ((word + 8) & ~15U) | zero_point(rows, row, column);
        regroup_nibbles(codes, values / 2, 16, block + 4);
    } else {
        const int64_t scale_bytes = bp_block_bytes(parts->type) - values;
        const uint8_t flip = parts->is_biased ? 128 : 0;
        for (int64_t i = 0; i < values; i++)
            block[scale_bytes + i] = codes[i] ^ flip;

        if (parts->type == BP_TYPE_Q8_0)
            word = float_to_f16(float_from_bits(word));
        memcpy(block, &word, (size_t)scale_bytes);
        return zero_point(rows, row, column) == 128;
    }

    memcpy(block, &word, sizeof word);
    return true;
}

static void write_fp8_row(const assembly *parts, const uint8_t *codes, uint8_t *blocks) {
    const uint16_t one = (uint16_t)float_to_f16(1);
    const int64_t values = bp_block_values(parts->type);
    for (int64_t first = 0; first < parts->columns; first += values) {
        blocks = mempcpy(blocks, &one, sizeof one);
        for (int64_t column = first; column < first + values; column++)
            *blocks++ = column < parts->fp8.columns ? codes[column] ^ 128 : 0;
    }
}

static bp_status write_row(const band *rows, int64_t row, uint8_t *blocks, bp_error *error) {
    const assembly *parts = rows->parts;
    if (parts->type == BP_TYPE_I32) {
        memcpy(blocks, rows->order, parts->bytes);
        return BP_OK;
    }

    const uint8_t *codes = codes_of_row(rows, row);
    if (parts->fp8.columns) {
        write_fp8_row(parts, codes, blocks);
        return BP_OK;
    }

    const int64_t values = bp_block_values(parts->type), count = parts->columns / values;
    const int64_t block_codes = rows->codes.across / count;
    for (int64_t b = 0; b < count; b++)
        if (!write_block(rows, row, b * values, codes + b * block_codes,
                         blocks + b * bp_block_bytes(parts->type)))
            return FAIL(error, BP_UNSUPPORTED,
                        "%s: some weights of 8 bits have zero points, which isn't supported",
                        parts->codes.file->path);
    return BP_OK;
}

/* The pretend file --------------------------------------------------------------------------- */

/* Reads from `at` within an assembly, to the end of a band or of the `bytes`. */
static bp_status read_some(const assembly *parts, int64_t at, int64_t bytes, uint8_t *target,
                           int64_t *done, bp_error *error) {
    const int64_t row_bytes = bp_row_bytes(parts->type, parts->columns);
    int64_t skipped = at % row_bytes;
    band rows = {.parts = parts,
                 .matrix = at / row_bytes / parts->rows,
                 .first = at / row_bytes % parts->rows};
    rows.count = MIN(CEIL_DIV(skipped + bytes, row_bytes), parts->rows - rows.first);
    rows.count = MIN(rows.count, MIN(BAND_ROWS, CEIL_DIV((int64_t)BAND_BYTES, row_bytes)));

    *done = 0;
    bp_status status = read_band(&rows, error);
    for (int64_t i = 0; i < rows.count && status == BP_OK; i++) {
        const int64_t count = MIN(row_bytes - skipped, bytes - *done);
        status = write_row(&rows, rows.first + i, rows.blocks, error);
        memcpy(target + *done, rows.blocks + skipped, (size_t)count);
        *done += count;
        skipped = 0;
    }
    free_band(&rows);
    return status;
}

static int compare_offset(const void *wanted, const void *item) {
    const uint64_t offset = *(const uint64_t *)wanted;
    const assembly *parts = item;
    if (offset < parts->offset)
        return -1;
    return offset >= parts->offset + parts->bytes;
}

bp_status read_assembled(const assembly_list *list, uint64_t offset, uint64_t bytes, void *target,
                         bp_error *error) {
    for (uint64_t at = offset; at < offset + bytes;) {
        const assembly *parts =
            bsearch(&at, list->items, list->count, sizeof *list->items, compare_offset);
        if (!parts)
            return FAIL(error, BP_INVALID, "a read passes the end of a quantized tensor");

        int64_t done;
        TRY(read_some(parts, (int64_t)(at - parts->offset), (int64_t)(offset + bytes - at),
                      (uint8_t *)target + (at - offset), &done, error));
        at += (uint64_t)done;
    }
    return BP_OK;
}
