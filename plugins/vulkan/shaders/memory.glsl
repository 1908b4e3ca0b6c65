/* A slot is a storage buffer, seen as words, pairs or quads. Choosing a descriptor at run time is an
 * optional feature, so each access is a switch, which folds away as slots are constants. */

struct place {
    int slot;
    uint offset;
};

#define DECLARE_SLOT(n) \
    layout(binding = 1 + n) buffer word_block_##n { uint words_##n[]; }; \
    layout(binding = 1 + n) buffer pair_block_##n { uvec2 pairs_##n[]; }; \
    layout(binding = 1 + n) readonly buffer quad_block_##n { uvec4 quads_##n[]; };

/* Drivers take long over code that they then drop, so each access lists only the slots that it meets. */
#ifdef FOR_PRODUCTS
#define EACH_SLOT(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9)
#ifdef ONLY_matrix_tiles
#define WORD_SLOTS(X) X(0) X(3) X(4) X(5) X(6) X(8)
#else
#define WORD_SLOTS(X) X(3) X(4) X(5) X(6) X(8)
#endif
#ifdef ONLY_finish_heads
#define QUAD_SLOTS(X) X(7) X(8)
#else
#define QUAD_SLOTS(X) X(0) X(1) X(2) X(7)
#endif
#define WEIGHT_SLOTS(X) X(2) X(7)
#define WRITTEN_SLOTS(X) X(9)
#else
#define EACH_SLOT(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
#define WORD_SLOTS EACH_SLOT
#ifdef ONLY_merge_splits
#define QUAD_SLOTS(X) X(6)
#else
#define QUAD_SLOTS WEIGHT_SLOTS
#endif
#define WEIGHT_SLOTS(X) X(0) X(1) X(2)
#if defined(ONLY_causal_conv) || defined(ONLY_channel_scan) || defined(ONLY_head_scan) || defined(ONLY_gated_delta)
#define WRITTEN_SLOTS(X) X(0) X(7)
#elif defined(ONLY_pick_experts)
#define WRITTEN_SLOTS(X) X(3) X(7)
#elif defined(ONLY_short_top_k)
#define WRITTEN_SLOTS(X) X(1) X(7)
#elif defined(ONLY_attention) || defined(ONLY_few_rows) || defined(ONLY_flash)
#define WRITTEN_SLOTS(X) X(6) X(7)
#else
#define WRITTEN_SLOTS(X) X(7)
#endif
#endif

EACH_SLOT(DECLARE_SLOT)

/* Drivers would copy an array of constants for each thread, so the codebooks come in a buffer. */
#ifdef WITH_EXTRA_TYPES
layout(binding = 1 + PRODUCT_SLOTS) readonly buffer codebook_block { uint codebooks[]; };
#define codebook_entry(index) codebooks[index]
#endif

place slot_start(context k, int slot) {
    return place(slot, skipped[slot >> 2][slot & 3]);
}

place after(place at, uint bytes) {
    return place(at.slot, at.offset + bytes);
}

#define LOAD_WORD(n) case n: value = words_##n[at.offset >> 2]; break;
#define LOAD_PAIR(n) case n: value = pairs_##n[at.offset >> 3]; break;
#define LOAD_QUAD(n) case n: value = quads_##n[at.offset >> 4]; break;
#define STORE_WORD(n) case n: words_##n[at.offset >> 2] = value; break;
#define STORE_PAIR(n) case n: pairs_##n[at.offset >> 3] = value; break;
/* Another thread may be writing the word's other half. */
#define STORE_HALF(n) case n: atomicAnd(words_##n[at.offset >> 2], ~(0xffffu << shift)); atomicOr(words_##n[at.offset >> 2], value << shift); break;

uint load_word(place at) {
    uint value = 0u;
    switch (at.slot) { WORD_SLOTS(LOAD_WORD) }
    return value;
}

uvec2 load_pair(place at) {
    uvec2 value = uvec2(0);
    switch (at.slot) { WEIGHT_SLOTS(LOAD_PAIR) }
    return value;
}

uvec4 load_quad(place at) {
    uvec4 value = uvec4(0);
    switch (at.slot) { QUAD_SLOTS(LOAD_QUAD) }
    return value;
}

uvec4 load_weight_quad(place at) {
    uvec4 value = uvec4(0);
    switch (at.slot) { WEIGHT_SLOTS(LOAD_QUAD) }
    return value;
}

uint load_weight_word(place at) {
    uint value = 0u;
    switch (at.slot) { WEIGHT_SLOTS(LOAD_WORD) }
    return value;
}

uint load_half(place at) {
    return load_weight_word(at) >> 8u * (at.offset & 2u) & 0xffffu;
}

/* A buffer's range is whole words, so the bytes around those that are wanted can be read too. */
#define HAS_LOOSE_LOADS 1
#define load_loose(type, at, bytes) load_bytes(at, bytes, block_bytes(type))
uint load_bytes(place at, int bytes, int grain) {
    uint shift = (grain & 3) == 0 ? 0u : 8u * (at.offset & 3u);
    uint value = load_weight_word(at) >> shift;

    /* Two shifts, since one of 32 is undefined, and under a condition the load would wait. */
    if ((grain & 3) != 0 && bytes > 2 - (grain & 1))
        value |= load_weight_word(after(at, uint(min(bytes, 4) - 1))) << 1 << (31u - shift);
    return value;
}

void store_word(place at, uint value) {
    switch (at.slot) { WRITTEN_SLOTS(STORE_WORD) }
}

void store_pair(place at, uvec2 value) {
    switch (at.slot) { WRITTEN_SLOTS(STORE_PAIR) }
}

void store_half(place at, uint value) {
    uint shift = 8u * (at.offset & 2u);
    switch (at.slot) { WRITTEN_SLOTS(STORE_HALF) }
}
