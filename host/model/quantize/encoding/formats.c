/* The table of weight types, and the ways from their bytes to floats and back. */
#include <float.h>

#include "blocks.h"
#include "support/half.h"

// clang-format off
static const float iq4_levels[LISTED_LEVELS] = {
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
static const float mxfp4_levels[LISTED_LEVELS] = {
    -6, -4, -3, -2, -1.5F, -1, -0.5F, -0.0F, 0, 0.5F, 1, 1.5F, 2, 3, 4, 6};

static const weight_format formats[] = {
    {BP_TYPE_F32,  BP_TYPE_F32,  NULL, {0}},
    {BP_TYPE_F16,  BP_TYPE_F16,  NULL, {0}},
    {BP_TYPE_BF16, BP_TYPE_BF16, NULL, {0}},

    /* type           substitute      layout           part  levels     scales */
    {BP_TYPE_Q4_0,    BP_TYPE_F16,    &q4_0_layout,    {32, -8, 7,     1, 1,      FIT_STRETCHED, NULL}},
    {BP_TYPE_Q4_1,    BP_TYPE_F16,    &q4_1_layout,    {32, 0, 15,     1, 1,      FIT_WITH_MINIMUM, NULL}},
    {BP_TYPE_Q5_0,    BP_TYPE_F16,    &q5_0_layout,    {32, -16, 15,   1, 1,      FIT_STRETCHED, NULL}},
    {BP_TYPE_Q5_1,    BP_TYPE_F16,    &q5_1_layout,    {32, 0, 31,     1, 1,      FIT_WITH_MINIMUM, NULL}},
    {BP_TYPE_Q8_0,    BP_TYPE_F16,    &q8_0_layout,    {32, -128, 127, 1, 1,      FIT_ONCE, NULL}},
    {BP_TYPE_Q2_K,    BP_TYPE_Q4_0,   &q2_k_layout,    {16, 0, 3,      0, 15,     FIT_WITH_MINIMUM, NULL}},
    {BP_TYPE_Q3_K,    BP_TYPE_Q4_0,   &q3_k_layout,    {16, -4, 3,     -32, 31,   FIT_STRETCHED, NULL}},
    {BP_TYPE_Q4_K,    BP_TYPE_Q5_0,   &q4_k_layout,    {32, 0, 15,     0, 63,     FIT_WITH_MINIMUM, NULL}},
    {BP_TYPE_Q5_K,    BP_TYPE_Q5_1,   &q5_k_layout,    {32, 0, 31,     0, 63,     FIT_WITH_MINIMUM, NULL}},
    {BP_TYPE_Q6_K,    BP_TYPE_Q8_0,   &q6_k_layout,    {16, -32, 31,   -128, 127, FIT_STRETCHED, NULL}},
    {BP_TYPE_IQ4_NL,  BP_TYPE_F16,    &q4_0_layout,    {32, -127, 113, 1, 1,      FIT_STRETCHED, iq4_levels}},
    {BP_TYPE_IQ4_XS,  BP_TYPE_IQ4_NL, &iq4_xs_layout,  {32, -127, 113, -32, 31,   FIT_STRETCHED, iq4_levels}},
    {BP_TYPE_MXFP4,   BP_TYPE_F16,    &mxfp4_layout,   {32, -6, 6,     1, 1,      FIT_POWER_OF_TWO, mxfp4_levels}},
    {BP_TYPE_IQ2_XXS, BP_TYPE_IQ4_NL, &iq2_xxs_layout, {32, -5, 5,     1, 31,     FIT_ENTRIES, NULL}},
    {BP_TYPE_IQ2_XS,  BP_TYPE_IQ4_NL, &iq2_xs_layout,  {16, -5, 5,     1, 31,     FIT_ENTRIES, NULL}},
    {BP_TYPE_IQ2_S,   BP_TYPE_IQ4_NL, &iq2_s_layout,   {16, -5, 5,     1, 31,     FIT_ENTRIES, NULL}},
    {BP_TYPE_IQ3_XXS, BP_TYPE_IQ4_NL, &iq3_xxs_layout, {32, -15, 15,   1, 31,     FIT_ENTRIES, NULL}},
    {BP_TYPE_IQ3_S,   BP_TYPE_IQ4_NL, &iq3_s_layout,   {32, -15, 15,   1, 31,     FIT_ENTRIES, NULL}},
};
// clang-format on

const weight_format *weight_format_at(size_t index) {
    return index < COUNT_OF(formats) ? &formats[index] : NULL;
}

const weight_format *find_weight_format(uint32_t type) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (formats[i].type == type)
            return &formats[i];
    return NULL;
}

static const vector_code *choose_vector_code(void) {
#ifdef WITH_X86_KERNELS
    /* This also asks whether the system saves the wide registers. */
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        return &vector_code_avx512;
    if (__builtin_cpu_supports("avx2"))
        return &vector_code_avx2;
#endif
    return &vector_code_plain;
}

static void decode_part(const block_grid *grid, const block_fields *fields, int part,
                        float *values) {
    float scale = fields->unit * (float)(fields->scales[part] + grid->lowest_scale);
    float minimum = fields->minimum_unit * (float)fields->minimums[part];
    const uint8_t *codes = fields->codes + (size_t)part * grid->part_values;

    for (int i = 0; i < grid->part_values; i++) {
        float level =
            grid->levels ? grid->levels[codes[i]] : (float)(codes[i] + grid->lowest_level);
        values[i] = scale * level - minimum;
    }
}

static void decode_entries(const weight_format *format, const block_fields *fields, float *values) {
    const codebook book = find_codebook(format->type);
    for (int first = 0; first < MOST_BLOCK_VALUES; first += book.entry_values) {
        const int scale = 2 * fields->scales[first / format->grid.part_values] + 1;
        const float *levels = book.levels + fields->entries[first / book.entry_values];

        for (int i = first; i < first + book.entry_values; i++, levels += book.entry_count) {
            const int signed_scale = fields->signs[i / 8] >> i % 8 & 1 ? -scale : scale;
            values[i] = fields->unit * (float)signed_scale * *levels;
        }
    }
}

static void decode_blocks(const weight_format *format, const uint8_t *bytes, size_t count,
                          float *values) {
    const block_grid *grid = &format->grid;
    size_t block_values = bp_block_values(format->type), block_bytes = bp_block_bytes(format->type);

    for (size_t done = 0; done < count; done += block_values, bytes += block_bytes) {
        block_fields fields = {0};
        format->layout->unpack(bytes, &fields);
        if (grid->method == FIT_ENTRIES) {
            decode_entries(format, &fields, values + done);
            continue;
        }

        for (int part = 0; part < (int)block_values / grid->part_values; part++)
            decode_part(grid, &fields, part, values + done + (size_t)part * grid->part_values);
    }
}

void decode_values(const weight_format *format, const uint8_t *bytes, size_t count, float *values) {
    if (format->layout)
        decode_blocks(format, bytes, count, values);
    else if (format->type == BP_TYPE_F32)
        memcpy(values, bytes, count * sizeof *values);
    else
        choose_vector_code()->widen_halves(format->type, bytes, count, values);
}

/* Rounds to the nearest, and from half way to the even one. */
static uint16_t round_to_bf16(float value) {
    uint32_t bits = bits_of_float(value);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static void encode_floats(uint32_t type, const float *values, size_t count, uint8_t *bytes) {
    if (type == BP_TYPE_F32) {
        memcpy(bytes, values, count * sizeof *values);
        return;
    }

    for (size_t i = 0; i < count; i++) {
        const uint16_t bits =
            type == BP_TYPE_F16 ? float_to_f16(values[i]) : round_to_bf16(values[i]);
        memcpy(bytes + i * sizeof bits, &bits, sizeof bits);
    }
}

bool encode_values(const weight_format *format, const float *values, const float *importance,
                   size_t count, uint8_t *bytes) {
    if (!format->layout) {
        encode_floats(format->type, values, count, bytes);
        return true;
    }

    memset(bytes, 0, (size_t)bp_row_bytes(format->type, (int64_t)count));
    if (format->grid.method == FIT_ENTRIES)
        return choose_vector_code()->encode_entries(format, values, importance, count, bytes);
    return choose_vector_code()->encode_levels(format, values, importance, count, bytes);
}

float largest_magnitude(const float *values, size_t count) {
    return choose_vector_code()->largest_magnitude(values, count);
}

float most_value(const weight_format *format) {
    switch (format->type) {
    case BP_TYPE_F32: return FLT_MAX;
    case BP_TYPE_F16: return MOST_FOR_F16;
    case BP_TYPE_BF16: return 0x1.fefffep127F; /* the largest that doesn't round to infinity */
    default: return 1e15F;                     /* fitting squares the values, and sums those */
    }
}

float least_value(const weight_format *format) {
    const float f16_step = 0x1p-24F;
    if (format->type == BP_TYPE_F16)
        return 8 * f16_step;

    const block_grid *grid = &format->grid;
    if (grid->method == FIT_POWER_OF_TWO)
        return 0;
    return f16_step * (float)(grid->highest_level * grid->highest_scale);
}

bool needs_importance(const weight_format *format) {
    return format->type == BP_TYPE_IQ2_XXS || format->type == BP_TYPE_IQ2_XS ||
           format->type == BP_TYPE_IQ2_S;
}
