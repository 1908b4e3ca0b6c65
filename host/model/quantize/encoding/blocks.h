/* What the files of this folder share. */
#ifndef MODEL_QUANTIZE_BLOCKS_H
#define MODEL_QUANTIZE_BLOCKS_H

#include "formats.h"

#define MOST_BLOCK_VALUES 256
#define MOST_BLOCK_PARTS 16
#define MOST_PART_VALUES 32

/* The largest float that doesn't round to an infinite f16. */
#define MOST_FOR_F16 0x1.ffdffep15F

/* A block, taken apart. Codes count from the lowest level, and scales from the lowest scale. */
typedef struct {
    float unit, minimum_unit;
    uint8_t scales[MOST_BLOCK_PARTS], minimums[MOST_BLOCK_PARTS];
    union {
        uint8_t codes[MOST_BLOCK_VALUES];
        struct {
            uint16_t entries[MOST_BLOCK_VALUES / 4];
            uint8_t signs[MOST_BLOCK_VALUES / 8]; /* a set bit is a minus */
        };
    };
} block_fields;

/* layouts.c. Whichever side a function writes must start as zeros. */

struct block_layout {
    void (*unpack)(const uint8_t *block, block_fields *fields);
    void (*pack)(block_fields *fields, uint8_t *block);
};

extern const block_layout q4_0_layout, q4_1_layout, q5_0_layout, q5_1_layout, q8_0_layout,
    q2_k_layout, q3_k_layout, q4_k_layout, q5_k_layout, q6_k_layout, iq4_xs_layout, mxfp4_layout,
    iq2_xxs_layout, iq2_xs_layout, iq2_s_layout, iq3_xxs_layout, iq3_s_layout;

/* codebooks.c */

typedef struct {
    int entry_count, entry_values;
    bool has_even_minuses; /* in each 8 values, as only seven signs are stored */
    float usual_level;     /* the root mean square of a part's levels, under a good scale */
    float peak_level;      /* the most that its largest value should come to */
    const float *levels;   /* [entry_values][entry_count] */
} codebook;

codebook find_codebook(uint32_t type);

/* The code that is compiled once for each instruction set. All sets give the same results. */
typedef struct {
    /* Both are as encode_values, but the bytes must start as zeros. */
    bool (*encode_levels)(const weight_format *format, const float *values, const float *importance,
                          size_t count, uint8_t *bytes);
    bool (*encode_entries)(const weight_format *format, const float *values,
                           const float *importance, size_t count, uint8_t *bytes);
    void (*widen_halves)(uint32_t type, const uint8_t *bytes, size_t count, float *values);
    float (*largest_magnitude)(const float *values, size_t count);
} vector_code;

extern const vector_code vector_code_plain, vector_code_avx2, vector_code_avx512;

#endif
