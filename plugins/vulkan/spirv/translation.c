/* The two extensions of SPIR-V for cooperative matrices match instruction for instruction. The
 * later one only adds a matrix's use to its type, gives a layout as a number rather than a truth
 * value, and can multiply element by element. shaders/kernel.comp has the shaders' side of this. */
#include "spirv.h"

/* The instructions of the two extensions. */
enum {
    OP_MATRIX_TYPE = 4456,
    OP_MATRIX_LOAD = 4457,
    OP_MATRIX_STORE = 4458,
    OP_MATRIX_PRODUCT = 4459,

    OP_OLD_TYPE = 5358,
    OP_OLD_LOAD = 5359,
    OP_OLD_STORE = 5360,
    OP_OLD_PRODUCT = 5361
};

enum { OLD_CAPABILITY = 5357, MATRIX_CAPABILITY = 6022 };

/* With their zero bytes, both names take seven words. */
#define OLD_NAME "SPV_NV_cooperative_matrix"
#define NEW_NAME "SPV_KHR_cooperative_matrix"

/* The constant_id of M and of N in the shaders. */
enum { M_CONSTANT = 7, N_CONSTANT = 8 };

/* The translation adds a constant for each of the numbers 0 to 2, which serve as both of these. */
enum { USE_LEFT, USE_RIGHT, USE_SUM, ADDED_CONSTANTS };
enum { LAYOUT_BY_ROWS, LAYOUT_BY_COLUMNS };

/* What is known of an id. */
typedef enum { ID_OTHER, ID_TRUE, ID_M, ID_N, ID_MATRIX_TYPE } id_kind;

typedef struct {
    uint32_t *words;
    size_t count;

    uint8_t *kinds;       /* by id */
    uint32_t first_added; /* the id of the constant 0 */
    bool has_constants;
} translation;

static void add_constants(translation *work, uint32_t integer_type) {
    for (uint32_t value = 0; value < ADDED_CONSTANTS; value++) {
        const uint32_t constant[CONSTANT_WORDS] = {first_word(OP_CONSTANT, CONSTANT_WORDS),
                                                   integer_type, work->first_added + value, value};
        memcpy(work->words + work->count, constant, sizeof constant);
        work->count += CONSTANT_WORDS;
    }
    work->has_constants = true;
}

/* The left matrix is M by K, the right one K by N, and the sum M by N. */
static void add_use(translation *work, uint32_t *type) {
    enum { RESULT = 1, ROWS = 4, COLUMNS = 5, USE = 6 };
    uint32_t use = USE_SUM;
    if (work->kinds[type[ROWS]] != ID_M)
        use = USE_RIGHT;
    else if (work->kinds[type[COLUMNS]] != ID_N)
        use = USE_LEFT;

    type[0] = first_word(OP_MATRIX_TYPE, USE + 1);
    type[USE] = work->first_added + use;
    work->kinds[type[RESULT]] = ID_MATRIX_TYPE;
    work->count++;
}

/* A stride and whether it is by columns become a layout and a stride. */
static void reorder_layout(const translation *work, uint32_t *operands) {
    bool is_by_columns = work->kinds[operands[1]] == ID_TRUE;
    operands[1] = operands[0];
    operands[0] = work->first_added + (is_by_columns ? LAYOUT_BY_COLUMNS : LAYOUT_BY_ROWS);
}

static void note_decoration(const translation *work, const uint32_t *instruction) {
    if (instruction[2] == DECORATION_SPEC_ID && instruction[3] == M_CONSTANT)
        work->kinds[instruction[1]] = ID_M;
    if (instruction[2] == DECORATION_SPEC_ID && instruction[3] == N_CONSTANT)
        work->kinds[instruction[1]] = ID_N;
}

/* Rewrites the instruction that was copied last. */
static void translate(translation *work, uint32_t *instruction) {
    uint32_t length = length_of(instruction);

    switch (op_of(instruction)) {
    case OP_CAPABILITY:
        if (instruction[1] == OLD_CAPABILITY)
            instruction[1] = MATRIX_CAPABILITY;
        break;
    case OP_EXTENSION:
        if (strcmp((const char *)&instruction[1], OLD_NAME) == 0)
            memcpy(&instruction[1], NEW_NAME, sizeof NEW_NAME);
        break;
    case OP_DECORATE: note_decoration(work, instruction); break;
    case OP_TYPE_INT:
        if (instruction[2] == 32 && !work->has_constants)
            add_constants(work, instruction[1]);
        break;
    case OP_CONSTANT_TRUE: work->kinds[instruction[2]] = ID_TRUE; break;

    case OP_OLD_TYPE: add_use(work, instruction); break;
    case OP_OLD_LOAD:
        instruction[0] = first_word(OP_MATRIX_LOAD, length);
        reorder_layout(work, &instruction[4]);
        break;
    case OP_OLD_STORE:
        instruction[0] = first_word(OP_MATRIX_STORE, length);
        reorder_layout(work, &instruction[3]);
        break;
    case OP_OLD_PRODUCT: instruction[0] = first_word(OP_MATRIX_PRODUCT, length); break;
    case OP_DIVIDE:
        if (work->kinds[instruction[1]] == ID_MATRIX_TYPE)
            instruction[0] = first_word(OP_MULTIPLY, length);
        break;
    default: break;
    }
}

uint32_t *translate_matrices(const uint32_t *words, size_t *count) {
    /* An instruction grows by at most a word, so this is ample. */
    size_t room = 2 * *count + (size_t)ADDED_CONSTANTS * CONSTANT_WORDS;
    translation work = {.words = NEW_ARRAY(uint32_t, room),
                        .count = HEADER_WORDS,
                        .kinds = NEW_ARRAY(uint8_t, words[BOUND_WORD]),
                        .first_added = words[BOUND_WORD]};
    if (!work.words || !work.kinds) {
        free(work.words);
        free(work.kinds);
        return NULL;
    }

    memcpy(work.words, words, HEADER_WORDS * sizeof *words);
    work.words[BOUND_WORD] += ADDED_CONSTANTS;
    for (size_t at = HEADER_WORDS; at < *count; at += length_of(&words[at])) {
        uint32_t *copy = work.words + work.count;
        memcpy(copy, &words[at], length_of(&words[at]) * sizeof *words);
        work.count += length_of(&words[at]);
        translate(&work, copy);
    }

    free(work.kinds);
    *count = work.count;
    return work.words;
}
