/* Matches adapters' pairs to a model's matrices, and stacks those of each matrix as two weights.
 *
 * The stacks hold a matrix for each adapter, as if it were an expert. So one product serves a batch
 * whose tokens have different adapters, and a token reads only its own. */
#ifndef MODEL_ADAPTED_H
#define MODEL_ADAPTED_H

#include "host/model/adapters/adapters.h"
#include "weights.h"

typedef struct {
    const bp_adapter *const *items;
    uint32_t count;
} adapter_list;

/* A matrix of the model, or the part of it that one product takes. */
typedef struct {
    weight_request matrix; /* its changes are those that a conversion to GGUF would make */
    int64_t first, count;  /* of its rows */
    bool is_embedding;     /* its `columns` count the tokens, and its `rows` their features */
} adapted_part;

typedef struct {
    const adapter_pair *pair; /* null if this adapter leaves the matrix alone */
    int64_t first_row;        /* where the pair is for several matrices joined */
    bool is_foreign;          /* it is in the other format than the model */
} matched_pair;

typedef struct {
    char name[96];
    adapted_part part;
    int64_t rank; /* the largest, rounded up; 0 if no adapter changes the part */
    /* [adapters, rank, inputs] and [adapters, outputs, rank]. An embedding is looked up for all
     * adapters at once, so it has [tokens, adapters * rank] and [adapters, outputs, the same]. */
    bp_shape down_shape, up_shape;
    bp_resource down, up; /* for the caller */

    int32_t *foreign_rows, *foreign_columns; /* where a foreign pair has each; null for in order */
    uint32_t adapter_count;
    matched_pair matches[];
} adapter_stacks;

typedef struct {
    bool *is_used; /* for each pair */
    bool has_changed_role[TENSOR_ROLE_COUNT];
} adapter_use;

typedef struct {
    const weight_table *weights;
    adapter_list adapters;
    adapter_use *uses; /* for each adapter */
    adapter_stacks **stacks;
    size_t count, capacity;
    json_t *index; /* from a name to its place in `stacks` */
} adapter_table;

/* Close it even after a failure. */
bp_status open_adapter_table(adapter_table *table, const weight_table *weights,
                             adapter_list adapters, bp_error *error);
void close_adapter_table(adapter_table *table);

/* The table owns *found. It fails if an adapter is for another model. */
bp_status find_adapter_stacks(adapter_table *table, adapted_part part, adapter_stacks **found,
                              bp_error *error);
/* Once a graph has been built, a pair that it left out would change the result unseen. */
bp_status refuse_unused_pairs(const adapter_table *table, bp_error *error);

/* adapter_stacks.c */

/* Sets the shapes and the orders, once the pairs are matched. */
bp_status lay_out_stacks(adapter_stacks *stacks, bool is_model_gguf, bp_error *error);
/* Each is a bp_source's `read` of f32, whose `user` is the stacks. */
bp_status read_down_stack(void *user, uint64_t offset, uint64_t bytes, void *target,
                          bp_error *error);
bp_status read_up_stack(void *user, uint64_t offset, uint64_t bytes, void *target, bp_error *error);

#endif
