#include "tiles.h"

span LEVEL(visible_to)(const attention_job *job, int64_t token) {
    int64_t position = job->first_position + token;
    span seen = {0, job->length};
    if (job->params.window)
        seen.start = MAX(position - job->params.window + 1, 0);
    if (job->params.causal)
        seen.end = MIN(position + 1, job->length);

    int64_t size = MAX(seen.end - seen.start, 0);
    return (span){seen.start + size * job->part / job->parts,
                  seen.start + size * (job->part + 1) / job->parts};
}

buffers LEVEL(start_buffers)(const attention_job *job, int64_t queries) {
    const int64_t key_size = job->keys.tensor->shape[3], value_size = job->values.tensor->shape[3];
    buffers b = {.key_width = ROUND_UP(key_size, LANES),
                 .value_width = ROUND_UP(value_size, LANES),
                 .key_pitch = attention_pitch(key_size),
                 .value_pitch = attention_pitch(value_size),
                 .keys = job->workspace};
    b.values = b.keys + ATTENTION_KEYS * b.key_pitch;

    float *blank = b.values + ATTENTION_KEYS * b.value_pitch;
    b.blank = (const char *)blank;
    b.queries = blank + MAX(b.key_width, b.value_width);
    b.sums = b.queries + queries * b.key_width;
    b.scores = b.sums + queries * b.value_width;
    b.largest = b.scores + queries * ATTENTION_KEYS;
    b.total = b.largest + queries;

    memset(blank, 0, (size_t)(b.scores - blank) * sizeof(float));
    for (int64_t q = 0; q < queries; q++) {
        b.largest[q] = LOWEST_SCORE;
        b.total[q] = 0;
    }
    return b;
}

/* Finding rows ------------------------------------------------------------------------------- */

static void locate_rows(const attention_job *job, const buffers *b, span wanted, tile_rows *found) {
    const bp_tensor *keys = job->keys.tensor, *values = job->values.tensor;
    const int64_t count = MIN(wanted.end - wanted.start, ATTENTION_KEYS);
    const int64_t key_step = keys->stride[2], value_step = values->stride[2];
    const int32_t *page = job->pages + wanted.start / keys->shape[2];
    int64_t row = wanted.start % keys->shape[2];

    int64_t i = 0;
    for (; i < count; page++, row = 0) {
        const int64_t end = MIN(i + keys->shape[2] - row, count);
        if (*page < 0 || *page >= keys->shape[0]) {
            for (; i < end; i++)
                found->keys[i] = found->values[i] = b->blank;
            continue;
        }

        const char *key = job->keys.head + *page * keys->stride[0];
        const char *value = job->values.head + *page * values->stride[0];
        for (; i < end; i++, row++) {
            found->keys[i] = key + row * key_step;
            found->values[i] = value + row * value_step;
        }
    }

    for (; i < ATTENTION_KEYS; i++)
        found->keys[i] = found->values[i] = b->blank;
}

void LEVEL(start_tiles)(const attention_job *job, const buffers *b, span seen, tile_cursor *at) {
    at->end = seen.end;
    at->first = MIN(seen.start, seen.end);
    at->count = 0;
    at->next = at->both;
    locate_rows(job, b, (span){at->first, at->end}, at->both);
}

bool LEVEL(next_tile)(const attention_job *job, const buffers *b, tile_cursor *at) {
    at->first += at->count;
    at->count = MIN(at->end - at->first, ATTENTION_KEYS);
    if (!at->count)
        return false;

    tile_rows *spare = at->next == at->both ? at->both + 1 : at->both;
    locate_rows(job, b, (span){at->first + at->count, at->end}, spare);
    at->rows = at->next;
    at->next = spare;
    return true;
}

/* Decoding them ------------------------------------------------------------------------------ */

INLINE void decode_halves(uint32_t type, const char *row, int64_t size, float *out) {
    int64_t d = 0;
    for (; d + LANES <= size; d += LANES)
        store(out + d, type == BP_TYPE_F16 ? load_f16(row + 2 * d) : load_bf16(row + 2 * d));
    if (d == size)
        return;

    uint16_t rest[LANES] = {0};
    memcpy(rest, row + 2 * d, (size_t)(size - d) * sizeof *rest);
    store(out + d, type == BP_TYPE_F16 ? load_f16(rest) : load_bf16(rest));
}

INLINE void decode_q8_0(const char *row, int64_t size, float *out) {
    for (int64_t d = 0; d < size; d += GROUP_VALUES, row += Q8_0_BYTES) {
        vfloat scale = scale_of_block(row);
        UNROLLED (v, GROUP_VALUES / LANES)
            store(out + d + v * LANES, load_q8_0_codes(row, v * LANES) * scale);
    }
}

INLINE void decode_q4_0(const char *row, int64_t size, float *out) {
    const int64_t half = GROUP_VALUES / 2;
    for (int64_t d = 0; d < size; d += GROUP_VALUES, row += 2 + half) {
        vfloat scale = scale_of_block(row);
        UNROLLED (v, GROUP_VALUES / 2 / LANES) {
            vint pairs = (vint)load_bytes(row + 2 + v * LANES);
            store(out + d + v * LANES, to_float((pairs & 15) - 8) * scale);
            store(out + d + half + v * LANES, to_float((pairs >> 4) - 8) * scale);
        }
    }
}

INLINE void decode_row(uint32_t type, const char *row, int64_t size, float *out) {
    if (type == BP_TYPE_F16) {
        decode_halves(BP_TYPE_F16, row, size, out);
    } else if (type == BP_TYPE_BF16) {
        decode_halves(BP_TYPE_BF16, row, size, out);
    } else if (type == BP_TYPE_Q8_0) {
        decode_q8_0(row, size, out);
    } else if (type == BP_TYPE_Q4_0) {
        decode_q4_0(row, size, out);
    } else {
        store(out + ROUND_UP(size, LANES) - LANES, splat(0));
        LEVEL(decode)(type, row, out, size);
    }
}

static void decode_side(const bp_tensor *cache, const char *const *rows, const char *const *next,
                        int64_t count, int64_t pitch, float *out) {
    const uint32_t type = cache->type;
    const int64_t size = cache->shape[3];
    const int64_t row_bytes = bp_row_bytes(type, size);

    for (int64_t i = 0; i < count; i++) {
        for (int64_t byte = 0; byte < row_bytes; byte += CACHE_LINE)
            __builtin_prefetch(next[i] + byte);
        decode_row(type, rows[i], size, out + i * pitch);
    }
}

void LEVEL(decode_tile)(const attention_job *job, const buffers *b, const tile_cursor *at,
                        int64_t count) {
    decode_side(job->keys.tensor, at->rows->keys, at->next->keys, count, b->key_pitch, b->keys);
    decode_side(job->values.tensor, at->rows->values, at->next->values, count, b->value_pitch,
                b->values);
}
