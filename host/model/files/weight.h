/* A weight as a graph or a GGUF file wants it, wherever and however its bytes are stored. */
#ifndef MODEL_WEIGHT_H
#define MODEL_WEIGHT_H

#include "files.h"

#define MOST_PIECES 3

/* How a folder's tensor differs from GGUF's. */
typedef struct {
    bool transposed;
    int64_t paired_head; /* rows half a head of this size apart become neighbours */
    /* Only for floats, in this order. */
    bool negated_exp;
    float shift;
    float factor; /* 0 for none */
} folder_changes;

typedef struct {
    const model_file *file;
    uint64_t offset;
} stored_part;

typedef struct weight weight;

/* Rows that a session knows as one weight. It is the `user` of that weight's source. */
typedef struct {
    const weight *whole;
    uint64_t offset, bytes;
    bp_resource resource;
} weight_piece;

struct weight {
    char name[96]; /* GGUF's */
    uint32_t type, stored_type;
    bp_shape shape;
    folder_changes changes;
    const float *values; /* instead of parts */
    weight_piece pieces[MOST_PIECES];
    size_t part_count; /* of equal size: the experts, or else one */
    stored_part parts[];
};

uint64_t weight_bytes(const weight *whole);
/* Null unless the file holds it in one run, just as it is wanted. */
const uint8_t *mapped_weight(const weight *whole);
/* With paired heads, whole rows only. */
bp_status read_weight(const weight *whole, uint64_t offset, uint64_t bytes, void *target,
                      bp_error *error);

#endif
