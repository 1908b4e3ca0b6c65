/* Turns a shader's loads from its uniform block into constants. The driver then drops the branches
 * that a launch doesn't take, and a short kernel no longer starts by waiting for its arguments.
 *
 * Only scalars at constant places are folded. Any other load stays, and reads the same values. */
#include "spirv.h"

enum { STORAGE_UNIFORM = 2 };

/* A part of the block: a pointer to it, or a copy. */
typedef struct {
    uint32_t type; /* 0 for any other id */
    uint32_t offset;
} block_part;

typedef struct {
    const uint32_t *definition; /* of a type or a constant */
    const uint32_t *members;    /* a struct's first decoration of a member */
    uint32_t stride;            /* of an array */
    block_part part;
} known_id;

/* Every member of a struct in a block has an offset. */
static uint32_t offset_of_member(const known_id *ids, uint32_t type, uint32_t member) {
    const uint32_t *at = ids[type].members;
    while (op_of(at) != OP_MEMBER_DECORATE || at[1] != type || at[2] != member ||
           at[3] != DECORATION_OFFSET)
        at += length_of(at);
    return at[4];
}

static block_part step_into(const known_id *ids, block_part part, uint32_t index) {
    const uint32_t *type = ids[part.type].definition;
    switch (op_of(type)) {
    case OP_TYPE_STRUCT:
        return (block_part){type[2 + index], part.offset + offset_of_member(ids, part.type, index)};
    case OP_TYPE_ARRAY: return (block_part){type[2], part.offset + index * ids[part.type].stride};
    case OP_TYPE_VECTOR: return (block_part){type[2], part.offset + index * 4};
    default: return (block_part){0};
    }
}

/* An access chain names its indices by id, and an extraction has them as they are. */
static block_part follow_indices(const known_id *ids, const uint32_t *instruction) {
    block_part part = ids[instruction[3]].part;
    for (uint32_t i = 4; i < length_of(instruction) && part.type; i++) {
        uint32_t index = instruction[i];
        if (op_of(instruction) == OP_ACCESS_CHAIN) {
            if (op_of(ids[index].definition) != OP_CONSTANT)
                return (block_part){0};
            index = ids[index].definition[3];
        }
        part = step_into(ids, part, index);
    }
    return part;
}

static void learn_from(known_id *ids, const uint32_t *instruction) {
    switch (op_of(instruction)) {
    case OP_DECORATE:
        if (instruction[2] == DECORATION_ARRAY_STRIDE)
            ids[instruction[1]].stride = instruction[3];
        break;
    case OP_MEMBER_DECORATE:
        if (!ids[instruction[1]].members)
            ids[instruction[1]].members = instruction;
        break;

    case OP_TYPE_INT:
    case OP_TYPE_FLOAT:
    case OP_TYPE_VECTOR:
    case OP_TYPE_ARRAY:
    case OP_TYPE_STRUCT:
    case OP_TYPE_POINTER: ids[instruction[1]].definition = instruction; break;
    case OP_CONSTANT: ids[instruction[2]].definition = instruction; break;

    case OP_VARIABLE:
        if (instruction[3] == STORAGE_UNIFORM && ids[instruction[1]].definition)
            ids[instruction[2]].part.type = ids[instruction[1]].definition[3];
        break;
    case OP_LOAD: ids[instruction[2]].part = ids[instruction[3]].part; break;
    case OP_ACCESS_CHAIN:
    case OP_EXTRACT: ids[instruction[2]].part = follow_indices(ids, instruction); break;
    default: break;
    }
}

static bool reads_a_scalar(const known_id *ids, const uint32_t *instruction) {
    if (op_of(instruction) != OP_LOAD && op_of(instruction) != OP_EXTRACT)
        return false;

    uint32_t kind = op_of(ids[ids[instruction[2]].part.type].definition);
    return kind == OP_TYPE_INT || kind == OP_TYPE_FLOAT;
}

/* Each takes the id of the instruction that it replaces. Returns the end of what it wrote. */
static uint32_t *write_constants(const known_id *ids, const uint32_t *code, const uint32_t *end,
                                 const char *block, uint32_t *out) {
    for (const uint32_t *at = code; at < end; at += length_of(at)) {
        if (!reads_a_scalar(ids, at))
            continue;

        *out++ = first_word(OP_CONSTANT, CONSTANT_WORDS);
        *out++ = at[1];
        *out++ = at[2];
        memcpy(out++, block + ids[at[2]].part.offset, sizeof *out);
    }
    return out;
}

uint32_t *fold_arguments(const uint32_t *words, size_t *count, const void *block) {
    /* No constant is longer than what it replaces. */
    uint32_t *folded = NEW_ARRAY(uint32_t, *count);
    known_id *ids = NEW_ARRAY(known_id, words[BOUND_WORD]);
    if (!folded || !ids) {
        free(folded);
        free(ids);
        return NULL;
    }

    const uint32_t *end = words + *count, *code = end;
    for (const uint32_t *at = words + HEADER_WORDS; at < end; at += length_of(at)) {
        if (op_of(at) == OP_FUNCTION)
            code = MIN(code, at);
        learn_from(ids, at);
    }

    memcpy(folded, words, (size_t)(code - words) * sizeof *words);
    uint32_t *out = write_constants(ids, code, end, block, folded + (code - words));
    for (const uint32_t *at = code; at < end; at += length_of(at)) {
        if (reads_a_scalar(ids, at))
            continue;
        memcpy(out, at, length_of(at) * sizeof *at);
        out += length_of(at);
    }

    free(ids);
    *count = (size_t)(out - folded);
    return folded;
}
