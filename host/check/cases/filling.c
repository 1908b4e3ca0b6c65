/* Draws the values of a case's feeds. */
#include "drawing.h"

static double uniform(check_case *c, double low, double high) {
    return low + (high - low) * (double)(next_random(&c->random) >> 11) * 0x1p-53;
}

static void fill_with_random_bytes(check_case *c, uint8_t *bytes, uint32_t count) {
    for (uint32_t i = 0; i < count; i += sizeof(uint64_t)) {
        uint64_t bits = next_random(&c->random);
        memcpy(bytes + i, &bits, MIN(count - i, sizeof bits));
    }
}

/* A few stretches stay random, or else small scales would cancel the lowest codes. */
static void make_codes_extreme(check_case *c, uint8_t *block, uint32_t bytes) {
    int repeated = (int)PICK_FROM(c, 0x00, 0xff, 0x77, 0x80);
    for (uint32_t i = 0; i < bytes; i += 16)
        if (!one_in(c, 8))
            memset(block + i, repeated, MIN(bytes - i, 16));
}

static void write_f16_scale(check_case *c, const block_scale *facts, double scale, uint8_t *field) {
    if (facts->centring != 0) {
        double minimum = scale * facts->centring;
        reference_encode(BP_TYPE_F16, &minimum, 1, field + 2);
    } else if (one_in(c, 2)) {
        scale = -scale;
    }
    reference_encode(BP_TYPE_F16, &scale, 1, field);
}

/* The lowest byte stays random, as some types keep their zero point there. */
static void write_f32_scale(double scale, uint8_t *field) {
    uint8_t lowest = field[0];
    reference_encode(BP_TYPE_F32, &scale, 1, field);
    field[0] = lowest;
}

static void write_scale_nibbles(double scale, uint8_t *words) {
    uint8_t half[2];
    reference_encode(BP_TYPE_F16, &scale, 1, half);
    for (int i = 0; i < 4; i++)
        words[2 * i + 1] = (uint8_t)(words[2 * i + 1] % 16 + (half[i / 2] >> i % 2 * 4) % 16 * 16);
}

/* Only their exponents are chosen. Small ones are subnormal. */
static void write_fp8_scales(check_case *c, double scale, uint8_t *scales) {
    for (int i = 0; i < 4; i++) {
        int64_t exponent = 6 + lround(log2(scale)) + pick(c, -1, 1);
        scales[i] = (uint8_t)(scales[i] % 8 + 8 * MAX(exponent, 0));
    }
}

/* Random bytes reach every code and sub-scale. Only the block's own scale is chosen, to give the
 * weights a sane size. */
static void fill_block(check_case *c, uint32_t type, filling fill, uint8_t *block) {
    fill_with_random_bytes(c, block, bp_block_bytes(type));
    if (fill.kind == FILL_EXTREME)
        make_codes_extreme(c, block, bp_block_bytes(type));

    const block_scale *facts = &reference_find_type(type)->scale;
    uint8_t *field = block + facts->position;
    double scale = fill.high / facts->reach * uniform(c, 0.5, 1.5);
    switch (facts->form) {
    case SCALE_F16: write_f16_scale(c, facts, scale, field); break;
    case SCALE_F32: write_f32_scale(scale, field); break;
    case SCALE_EXPONENT: *field = (uint8_t)(127 + lround(log2(scale))); break;
    case SCALE_NIBBLES: write_scale_nibbles(scale, field); break;
    case SCALE_FP8S: write_fp8_scales(c, scale, field); break;
    }
}

/* A random start, and a step that shares no factor with the range, visit each number once. */
static void draw_distinct(check_case *c, filling fill, double *values, int64_t count) {
    int64_t range = (int64_t)(fill.high - fill.low) + 1;
    int64_t start = pick(c, 0, range - 1);
    int64_t step = PICK_FROM(c, 1, 100003, 1000003);
    for (int64_t i = 0; i < count; i++)
        values[i] = fill.low + (double)((start + i * step) % range);
}

/* Each block starts with its largest code, so that its scale is a power of two. */
static void draw_codes(check_case *c, double *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int64_t code = 127;
        if (i % 32)
            code = pick(c, -127, 127);
        values[i] = (double)code / 128;
    }
}

/* Every other row has the largest size, which is the one that sets a case's tolerance. */
static void draw_sized_row(check_case *c, filling fill, int64_t row, double *values,
                           int64_t count) {
    double exponent = fill.high;
    if (row % 2)
        exponent = (double)pick(c, (int64_t)fill.low, (int64_t)fill.high);

    double size = exp2(exponent);
    for (int64_t i = 0; i < count; i++)
        values[i] = uniform(c, -size, size);
}

static void draw_extremes(check_case *c, filling fill, double *values, int64_t count) {
    bool is_low = false;
    for (int64_t i = 0; i < count; i++) {
        if (i % 32 == 0)
            is_low = one_in(c, 2);
        values[i] = is_low ? fill.low : fill.high;
    }
}

static void draw_row(check_case *c, filling fill, int64_t row, double *values, int64_t count) {
    switch (fill.kind) {
    case FILL_UNIFORM:
        for (int64_t i = 0; i < count; i++)
            values[i] = uniform(c, fill.low, fill.high);
        break;
    case FILL_WHOLE:
        for (int64_t i = 0; i < count; i++)
            values[i] = (double)pick(c, (int64_t)fill.low, (int64_t)fill.high);
        break;
    case FILL_DISTINCT: draw_distinct(c, fill, values, count); break;
    case FILL_CODES: draw_codes(c, values, count); break;
    case FILL_ROW_SIZES: draw_sized_row(c, fill, row, values, count); break;
    case FILL_EXTREME: draw_extremes(c, fill, values, count); break;
    }
}

static bp_status fill_feed(check_case *c, const feed *target, const bp_tensor *tensor,
                           bp_error *error) {
    uint8_t *bytes = target->bytes;
    if (bp_block_values(tensor->type) > 1) {
        for (uint64_t at = 0; at < tensor->size; at += bp_block_bytes(tensor->type))
            fill_block(c, tensor->type, target->fill, bytes + at);
        return BP_OK;
    }

    const int64_t columns = tensor->shape[3];
    double *values = NEW_ARRAY(double, columns);
    if (!values)
        return NO_MEMORY(error);

    for (int64_t row = 0; row < bp_tensor_rows(tensor); row++) {
        draw_row(c, target->fill, row, values, columns);
        reference_encode(tensor->type, values, columns, bytes + row * tensor->stride[2]);
    }
    free(values);
    return BP_OK;
}

bp_status refill_feeds(check_case *c, bool with_weights, bp_error *error) {
    for (size_t i = 0; i < c->feed_count; i++) {
        const bp_tensor *tensor = bp_tensor_at(bp_graph_contents(c->graph), c->feeds[i].base);
        if (with_weights || tensor->role != BP_ROLE_WEIGHT)
            TRY(fill_feed(c, &c->feeds[i], tensor, error));
    }

    if (c->adjust)
        c->adjust(c);
    if (c->out_of_memory)
        return NO_MEMORY(error);
    return BP_OK;
}
