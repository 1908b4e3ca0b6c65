/* Products through Arm's i8mm. One instruction multiplies eight codes of two rows by eight of two
 * tokens, which is twice what a dot product does. A vector of sums is then a square: both rows for
 * the first token, and then for the second. */
#include "plugins/cpu/kernels/products/tile.h"

#define TOKEN_PAIRS (TILE_TOKENS / 2)
#define ROW_PAIRS (STRIP_PANELS * LANES / 2)
/* An octet is the eight codes that an instruction takes of a row. */
#define GROUP_OCTETS (GROUP_VALUES / 8)

/* Each two steps of a panel become an octet of its first two rows, and one of its other two. */
static void arrange(const unpacking *form, int64_t columns, char *unpacked) {
    for (int64_t group = 0; group < columns / GROUP_VALUES; group++) {
        UNROLLED (octet, GROUP_OCTETS) {
            EACH_PANEL (p) {
                char *first = unpacked + unpacked_position(2 * octet, p);
                char *second = unpacked + unpacked_position(2 * octet + 1, p);
                const vuint early = load_words(first), late = load_words(second);
                store(first, (vfloat)vzip1q_u32(early, late));
                store(second, (vfloat)vzip2q_u32(early, late));
            }
        }
        unpacked += form->group_bytes;
    }
}

/* The activation_blocks of two tokens. Each of their numbers is there twice, as a square needs. */
typedef struct {
    int8_t octets[GROUP_OCTETS][2][8];
    float scales[2][2], scaled_sums[2][2];
    int32_t extras[2][2][2]; /* by half */
} token_pair;

static void pair_up(const activation_block *blocks, int64_t groups, int64_t which, void *pairs) {
    for (int64_t group = 0; group < groups; group++) {
        const activation_block *block = &blocks[group];
        token_pair *pair = (token_pair *)pairs + group;
        UNROLLED (octet, GROUP_OCTETS)
            memcpy(pair->octets[octet][which], block->codes + 8 * octet, 8);

        UNROLLED (row, 2) {
            pair->scales[which][row] = block->scale;
            pair->scaled_sums[which][row] = block->scaled_sum;
            UNROLLED (half, 2)
                pair->extras[half][which][row] = block->bias[half];
        }
    }
}

/* A factor of each of two rows, for both tokens. `row` is the unpacked group's. */
INLINE vfloat load_factors(const char *group, int64_t row, int64_t row_pair) {
    const char *factors = group + unpacked_position(row, row_pair / 2) + 8 * (row_pair % 2);
    return (vfloat)vld1q_dup_u64((const uint64_t *)factors);
}

/* The facts of an unpacking that the inner loop has as constants. */
typedef struct {
    int halves;
    bool has_offsets, has_biases;
} dot_form;

/* Adds a half of a group, or all of one that has a single scale, as add_dot of groups.h would. */
INLINE void add_part(dot_form form, const char *group, const token_pair *const x[TOKEN_PAIRS],
                     int64_t half, vfloat sums[ROW_PAIRS][TOKEN_PAIRS]) {
    const int octets = GROUP_OCTETS / form.halves;
    int8x16_t inputs[TOKEN_PAIRS][GROUP_OCTETS];
    UNROLLED (t, TOKEN_PAIRS)
        UNROLLED (i, octets)
            inputs[t][i] = (int8x16_t)load_words(x[t]->octets[half * octets + i]);

    UNROLLED (r, ROW_PAIRS) {
        /* The tokens' factors are cheaper to load again than to spill. */
        COMPILER_BARRIER();
        vint dots[TOKEN_PAIRS];
        UNROLLED (t, TOKEN_PAIRS)
            dots[t] = form.has_biases ? (vint)load_words(x[t]->extras[half]) : splat_int(0);
        UNROLLED (i, octets) {
            const int64_t row = 2 * (half * octets + i) + r % 2;
            const int8x16_t codes = (int8x16_t)load_words(group + unpacked_position(row, r / 2));
            UNROLLED (t, TOKEN_PAIRS)
                dots[t] = vmmlaq_s32(dots[t], inputs[t][i], codes);
        }

        const vfloat scales = load_factors(group, GROUP_STEPS + half, r);
        UNROLLED (t, TOKEN_PAIRS)
            sums[r][t] = fma_of(to_float(dots[t]), scales * load(x[t]->scales), sums[r][t]);
        if (!form.has_offsets)
            continue;

        const vfloat offsets = load_factors(group, GROUP_STEPS + form.halves + half, r);
        UNROLLED (t, TOKEN_PAIRS) {
            vfloat input_sums =
                form.halves == 2 ? load(x[t]->extras[half]) : load(x[t]->scaled_sums);
            sums[r][t] = fma_of(offsets, input_sums, sums[r][t]);
        }
    }
}

INLINE void store_squares(const product_tile *tile, vfloat sums[ROW_PAIRS][TOKEN_PAIRS]) {
    vfloat by_token[TILE_TOKENS][STRIP_PANELS];
    UNROLLED (t, TOKEN_PAIRS) {
        EACH_PANEL (p) {
            const vpairs early = (vpairs)sums[2 * p][t], late = (vpairs)sums[2 * p + 1][t];
            by_token[2 * t][p] = (vfloat)vzip1q_u64(early, late);
            by_token[2 * t + 1][p] = (vfloat)vzip2q_u64(early, late);
        }
    }
    store_tile(tile, TILE_TOKENS, by_token);
}

INLINE void multiply_as(const unpacking *unpacks, dot_form form, const product_tile *tile) {
    const int64_t groups = tile->columns / GROUP_VALUES;
    const token_pair *x[TOKEN_PAIRS];
    vfloat sums[ROW_PAIRS][TOKEN_PAIRS];
    UNROLLED (t, TOKEN_PAIRS) {
        x[t] = (const token_pair *)((const activation_block *)tile->x[2 * t] + groups);
        UNROLLED (r, ROW_PAIRS)
            sums[r][t] = splat(0);
    }

    ROLLED (at, groups) {
        if (tile->ahead.share)
            prefetch_share(&tile->ahead, at * unpacks->packed_bytes, unpacks->packed_bytes);
        UNROLLED (half, form.halves)
            add_part(form, tile->unpacked + at * unpacks->group_bytes, x, half, sums);
        UNROLLED (t, TOKEN_PAIRS)
            x[t]++;
    }
    store_squares(tile, sums);
}

static void multiply(const unpacking *form, const product_tile *tile) {
    const int wanted = (form->halves - 1) | form->has_offsets << 1 | form->has_biases << 2;
    UNROLLED (bits, 8)
        if (bits == wanted)
            multiply_as(form, (dot_form){bits & 1 ? 2 : 1, bits & 2, bits & 4}, tile);
}

const matrix_unit matrices_i8mm = {.tokens = TILE_TOKENS,
                                   .multiply = multiply,
                                   .arrange = arrange,
                                   .pair_up = pair_up,
                                   .pair_bytes = sizeof(token_pair)};
