/* Rewrites the plugin's own shaders as they load. They are trusted, so nothing is validated. */
#ifndef VULKAN_SPIRV_H
#define VULKAN_SPIRV_H

#include "support/util.h"

enum { BOUND_WORD = 3, HEADER_WORDS = 5, CONSTANT_WORDS = 4 };

enum {
    OP_EXTENSION = 10,
    OP_CAPABILITY = 17,
    OP_TYPE_INT = 21,
    OP_TYPE_FLOAT = 22,
    OP_TYPE_VECTOR = 23,
    OP_TYPE_ARRAY = 28,
    OP_TYPE_STRUCT = 30,
    OP_TYPE_POINTER = 32,
    OP_CONSTANT_TRUE = 41,
    OP_CONSTANT = 43,
    OP_FUNCTION = 54,
    OP_VARIABLE = 59,
    OP_LOAD = 61,
    OP_ACCESS_CHAIN = 65,
    OP_DECORATE = 71,
    OP_MEMBER_DECORATE = 72,
    OP_EXTRACT = 81,
    OP_MULTIPLY = 133,
    OP_DIVIDE = 136
};

enum { DECORATION_SPEC_ID = 1, DECORATION_ARRAY_STRIDE = 6, DECORATION_OFFSET = 35 };

static inline uint32_t first_word(uint32_t op, uint32_t length) {
    return length << 16 | op;
}

static inline uint32_t op_of(const uint32_t *instruction) {
    return instruction ? instruction[0] & 0xffff : 0;
}

static inline uint32_t length_of(const uint32_t *instruction) {
    return instruction[0] >> 16;
}

/* Both give a copy for the caller to free, and its `count` of words; null if memory ran out. */

/* From NVIDIA's cooperative matrices to everyone's. */
uint32_t *translate_matrices(const uint32_t *words, size_t *count);
/* Makes constants of what a shader reads from its uniform block, which holds `block`. */
uint32_t *fold_arguments(const uint32_t *words, size_t *count, const void *block);

#endif
