/* A weight as a graph or a GGUF file wants it, wherever and however its bytes are stored. */
#ifndef MODEL_WEIGHT_H
#define MODEL_WEIGHT_H

#include "files.h"

/* A weight may hold three matrices, and each of those may be cut to fit a device. */
#define MOST_CUTS 8
#define MOST_PIECES (3 * MOST_CUTS)

/* Deals out runs of `size` values, which are stored group by group, so that the first run of every
 * group comes first, then the second of every group, and so on. The `first` values before them stay
 * where they are. The pattern repeats to the weight's end. */
typedef struct {
    int64_t groups; /* 0 to leave the order as it is */
    int64_t runs;   /* in each group */
    int64_t size, first;
} run_order;

/* What turns a folder's tensor into GGUF's. */
typedef struct {
    bool transposed;     /* each matrix on its own */
    int64_t alternation; /* if set, runs of so many values alternate with another weight's */
    run_order dealt;
    /* A head's size, if RoPE's partner rows, half a head apart, are to become neighbours. */
    int64_t paired_head;
    /* These apply only to floats, and in this order. */
    bool negated_exp;
    float shift;
    float factor; /* 0 for none */
} folder_changes;

typedef struct {
    model_file *file;
    uint64_t offset;
} stored_part;

typedef struct weight weight;

/* Rows, or experts, that a session knows as one weight. It is the `user` of that weight's source.
 */
typedef struct {
    const weight *whole;
    uint64_t offset, bytes;
    bp_resource resource;
} weight_piece;

struct weight {
    char name[96]; /* GGUF's */
    uint32_t type; /* as it is read: the stored type, or f32 */
    uint32_t stored_type;
    bp_shape shape;
    folder_changes changes;
    fp8_rows fp8;
    const float *values; /* instead of parts, for one that is worked out from settings */
    weight_piece pieces[MOST_PIECES];
    /* State [matrices, columns + 1], if the network keeps it: for each column the sum of its
     * inputs' squares, and then how many inputs there were. */
    bp_resource squares;
    size_t part_count;   /* one for each expert, head or shard, or else just one */
    uint64_t part_bytes; /* of all parts but the last; 0 if that is as large as the others */
    stored_part parts[];
};

/* A tensor just as it is stored. The caller frees it. Null if memory ran out. */
weight *weight_of_tensor(const bp_model *model, const model_tensor *tensor);
/* The tensor that says how to reorder a matrix's input, or null if its columns are in their usual
 * order. See COLUMN_ORDER_SUFFIX. */
const model_tensor *find_column_order(const bp_model *model, const weight *matrix);
/* Where a matrix had a value before `paired_head` or `dealt` moved it to `place`. */
int64_t place_before_changes(const folder_changes *changes, int64_t columns, int64_t place);
uint64_t weight_bytes(const weight *whole);

/* A weight can be cut between its units: the matrices of a stack, or else its rows. */
static inline int axis_of_units(const weight *whole) {
    return whole->shape.dim[1] > 1 ? 1 : 2;
}

static inline int64_t count_units(const weight *whole) {
    return whole->shape.dim[axis_of_units(whole)];
}

static inline uint64_t bytes_of_unit(const weight *whole) {
    return weight_bytes(whole) / (uint64_t)MAX(count_units(whole), 1);
}

/* Null unless the file holds it in one run, just as it is wanted. See hold_files. */
const uint8_t *mapped_weight(const weight *whole);
/* Any thread may call it. Fails if a file has changed. With paired heads, read whole rows only. */
bp_status read_weight(const weight *whole, uint64_t offset, uint64_t bytes, void *target,
                      bp_error *error);

#endif
