/* What this folder offers: the attention op. How much work a node has depends on its table of
 * sequences, so each run starts by making a schedule, which this header describes.
 *
 * A tile is a few tokens of one sequence. Each is worked on once for each head of the KV cache, and
 * if it is long, in several parts that are merged. All these pieces lie end to end, head after
 * head, on a line that measures their cost, and each chunk takes an equal stretch of the line. */
#ifndef CPU_OPS_ATTENTION_SCHEDULE_H
#define CPU_OPS_ATTENTION_SCHEDULE_H

#include "plugins/cpu/ops/lowering.h"
#include "plugins/cpu/ops/operands.h"

enum { QUERIES, KEYS, VALUES, SEQUENCES, MASK, SINKS };

/* A row of the table of sequences. */
enum { FIRST_QUERY, QUERY_COUNT, CACHE_LENGTH, FIRST_PAGE };

/* The node's detail: what its shapes alone decide. */
typedef struct {
    int64_t tokens, cache_heads;
    int64_t group;       /* query heads for each head of the cache */
    int64_t capacity;    /* the most positions in a sequence */
    int64_t tile_tokens; /* the most */
    int64_t chunks;
    int64_t slots;          /* for the results of parts; 0 if no tile is ever cut */
    int64_t partial_floats; /* of one partial result */
    int64_t slot_floats;    /* of a whole tile's */
    int64_t kernel_floats;  /* of a thread's workspace; a slot of its own follows them */
} attention_cut;

typedef struct {
    const int32_t *sequence; /* its row of the table; null for tokens that have none */
    int64_t first, count;    /* tokens */
    int64_t start, cost;     /* on the line, for the first head */
    int64_t parts;
    int64_t first_slot; /* if it has several parts; they are [cache head, part] from there */
} tile;

/* It lies in the shared workspace. */
typedef struct {
    int64_t *tile_count;
    tile *tiles;
    int64_t *parts_left; /* atomic; by the slot of a first part */
    int32_t *owners;     /* by token: its row of the table, or -1 */
    float *slots;
} schedule;

attention_cut choose_cut(const lowering *state);
int64_t schedule_bytes(const attention_cut *cut);
schedule schedule_of(const task *work);
step_function make_schedule;

static inline int64_t length_of(const attention_cut *cut, const int32_t *sequence) {
    return MIN(MAX(sequence[CACHE_LENGTH], 0), cut->capacity);
}

/* A sequence's queries are its last positions. */
static inline int64_t first_position_of(const attention_cut *cut, const tile *tokens) {
    const int32_t *sequence = tokens->sequence;
    return length_of(cut, sequence) - sequence[QUERY_COUNT] +
           (tokens->first - sequence[FIRST_QUERY]);
}

#endif
