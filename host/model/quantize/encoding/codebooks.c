/* The codebooks of the IQ2 and IQ3 types, spread out as floats. */
#include <pthread.h>

#include "blocks.h"

/* The kernels' table is plain data, once these two are defined. */
#define WITH_EXTRA_TYPES
#define CONSTANT_HALVES static const uint16_t
#include "plugins/common/kernels/extra_types/codebooks.h"

#define MOST_ENTRY_VALUES 8
#define USED_ENTRIES 2560

/* The levels that an entry's digits stand for, under a scale that is an odd number. */
static const float iq2_levels[] = {1, 3.125F, 5.375F};
static const float iq3_xxs_levels[] = {1, 3, 5, 7, 9, 11, 13, 15.5F};
static const float iq3_s_levels[] = {1, 3, 5, 7, 9, 11, 13, 15};

typedef struct {
    uint32_t type;
    size_t first_entry; /* in the kernels' table */
    const float *digit_levels;
    codebook book;
} codebook_row;

static const codebook_row rows[] = {
    {BP_TYPE_IQ2_XXS, 0, iq2_levels, {256, 8, true, 3.1F, 6.2F, NULL}},
    {BP_TYPE_IQ2_XS, 256, iq2_levels, {512, 8, true, 3.1F, 6.2F, NULL}},
    {BP_TYPE_IQ2_S, 768, iq2_levels, {1024, 8, false, 3.1F, 6.2F, NULL}},
    {BP_TYPE_IQ3_XXS, 1792, iq3_xxs_levels, {256, 4, true, 6.5F, 15, NULL}},
    {BP_TYPE_IQ3_S, 2048, iq3_s_levels, {512, 4, false, 6.5F, 15, NULL}},
};

static _Alignas(64) float all_levels[USED_ENTRIES * MOST_ENTRY_VALUES];

static unsigned digit_of(unsigned entry, int entry_values, int index) {
    static const int nibbles[] = {0, 2, 1, 3};
    const unsigned nibble = entry >> 4 * nibbles[index % 4] & 15;
    return entry_values == 4 ? nibble : nibble >> 2 * (index / 4) & 3;
}

static void spread_codebooks(void) {
    for (const codebook_row *row = rows; row < rows + COUNT_OF(rows); row++) {
        const uint16_t *entries = codebooks + row->first_entry;
        float *level = all_levels + row->first_entry * MOST_ENTRY_VALUES;
        for (int i = 0; i < row->book.entry_values; i++)
            for (int entry = 0; entry < row->book.entry_count; entry++)
                *level++ = row->digit_levels[digit_of(entries[entry], row->book.entry_values, i)];
    }
}

codebook find_codebook(uint32_t type) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, spread_codebooks);

    const codebook_row *row = rows;
    while (row->type != type)
        row++;

    codebook found = row->book;
    found.levels = all_levels + row->first_entry * MOST_ENTRY_VALUES;
    return found;
}
