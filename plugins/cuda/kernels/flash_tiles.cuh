/* Brings tiles of the KV cache into shared memory as f16, for flash.cuh. A loader's `start` only
 * asks for a tile, so that other work can go on until its `finish`. Rows that no query of the block
 * sees become zeros, and so does whatever a build has room for beyond a head's size. */

/* Rows are padded by one quad, so that ldmatrix meets no bank twice. */
template <int size> using tile_row_quads = uint4[size / 8 + 1];

/* A block's scale is an f16, so q8_0's values are within f16's range only as codes over this. */
constexpr float CODE_DIVISOR = 128;

/* Two of a word's codes, as f16 and over CODE_DIVISOR. `bytes` picks them, for __byte_perm. */
DEVICE uint shrink_codes(uint word, uint bytes) {
    /* A byte under 0x64 reads as the f16 1024 + byte, which is 1152 + code. */
    const uint codes = __byte_perm(word ^ 0x80808080, 0x64646464, bytes);
    const __half2 shrunk = __hfma2(*(const __half2 *)&codes, __float2half2_rn(1 / CODE_DIVISOR),
                                   __float2half2_rn(-1152 / CODE_DIVISOR));
    return *(const uint *)&shrunk;
}

DEVICE uint multiply_halves(uint a, uint b) {
    const __half2 product = __hmul2(*(const __half2 *)&a, *(const __half2 *)&b);
    return *(const uint *)&product;
}

/* The values were asked for after the keys. */
template <bool are_keys> DEVICE void await_tile() {
    await_copies<are_keys ? 1 : 0>();
}

template <uint type, int size, int keys, int threads> struct tile_loader;

template <int size, int keys, int threads> struct tile_loader<BP_TYPE_F16, size, keys, threads> {
    static constexpr float factor = 1; /* from the tile's values to the cache's */

    __device__ void start(context k, tile_row_quads<size> *tile, int slot,
                          const attention_block &block, int first) {
        constexpr int quads = size / 8;
        constexpr int row_threads = quads > 8 && quads <= 16 ? 16 : 8;
        constexpr int rows_at_once = threads / row_threads;

        /* Usually the tile lies in one page, which then needs looking up only once. */
        const row_index start = cache_row(k, block, first);
        const int count = min(block.keys.end - first, keys);
        const bool is_in_one_page = start.c + count <= SIZE(slot, 2);

        UNROLLED (i, keys / rows_at_once) {
            const int row = i * rows_at_once + THREAD / row_threads;
            row_index at = row_of(row < count ? start.a : -1, start.b, start.c + row);
            if (!is_in_one_page)
                at = cache_row(k, block, first + row);

            const place source = at.a >= 0 ? row_start(k, slot, at) : slot_start(k, slot);
            UNROLLED (j, (quads + row_threads - 1) / row_threads) {
                const int quad = j * row_threads + THREAD % row_threads;
                if (quad < quads)
                    start_copy(&tile[row][quad], (const uint4 *)source + quad,
                               at.a >= 0 && 8 * quad < SIZE(slot, 3));
            }
        }
        end_copy_group();
    }

    template <bool are_keys> __device__ void finish(tile_row_quads<size> *, float *) {
        await_tile<are_keys>();
    }
};

/* A thread takes two blocks of a row, as together they are whole words. They wait in the eight
 * quads that their values will fill, since the loop over keys has no registers to spare. */
template <int size, int keys, int threads> struct tile_loader<BP_TYPE_Q8_0, size, keys, threads> {
    static constexpr float factor = CODE_DIVISOR;
    static constexpr int pairs = keys * size / 64, passes = (pairs + threads - 1) / threads;
    static constexpr int pair_words = 17;

    __device__ void start(context k, tile_row_quads<size> *tile, int slot,
                          const attention_block &block, int first) {
        const row_index at = cache_row(k, block, first + THREAD % keys);
        const place row = at.a >= 0 ? row_start(k, slot, at) : slot_start(k, slot);
        UNROLLED (pass, passes) {
            const int pair = (pass * threads + THREAD) / keys;
            if (pair >= size / 64)
                break;

            uint *waiting = (uint *)&tile[THREAD % keys][8 * pair];
            UNROLLED (i, pair_words)
                start_word_copy(waiting + i, (const uint *)row + pair_words * pair + i,
                                at.a >= 0 && 64 * pair < SIZE(slot, 3));
        }
        end_copy_group();
    }

    /* Counting in halves of words, a block is its scale and then 16 pairs of codes. */
    static __device__ uint decode_pair(const uint (&pair)[pair_words], int block, int index,
                                       bool is_scaled) {
        const int scale_at = 17 * block, codes_at = scale_at + 1 + index;
        const uint scale = __byte_perm(pair[scale_at / 2], 0, scale_at % 2 ? 0x3232 : 0x1010);
        const uint shrunk = shrink_codes(pair[codes_at / 2], codes_at % 2 ? 0x4342 : 0x4140);
        return is_scaled ? multiply_halves(shrunk, scale) : shrunk;
    }

    /* Rounding the keys would show in the softmax, so their codes go into the tile as they are, and
     * their scales apart. */
    template <bool are_keys> __device__ void finish(tile_row_quads<size> *tile, float *scales) {
        await_tile<are_keys>();
        UNROLLED (pass, passes) {
            const int pair = (pass * threads + THREAD) / keys;
            if (pair >= size / 64)
                break;

            uint4 *const quads = &tile[THREAD % keys][8 * pair];
            uint words[pair_words];
            UNROLLED (i, pair_words)
                words[i] = word_of(quads[i / 4], i % 4);

            if (are_keys) {
                scales[2 * pair * keys + THREAD % keys] = f16_to_float(words[0]);
                scales[(2 * pair + 1) * keys + THREAD % keys] = f16_to_float(words[8] >> 16);
            }
            UNROLLED (quad, 8) {
                auto decode = [&](int i) {
                    return decode_pair(words, quad / 4, quad % 4 * 4 + i, !are_keys);
                };
                quads[quad] = {decode(0), decode(1), decode(2), decode(3)};
            }
        }
    }
};
