/* The cases that compute. A case is a small graph, drawn from a seed, with rules for filling its
 * inputs and a tolerance for its results. Cases come in families, such as "matmul". */
#ifndef CHECK_CASES_H
#define CHECK_CASES_H

#include <backplane/backplane.h>

#include "host/check/reference/compare.h"

#define MOST_FEEDS 48
#define CASE_NAME_BYTES 64

/* How to draw a tensor's values. */
typedef struct {
    enum {
        FILL_UNIFORM,   /* from low to high; for block types, about that size */
        FILL_WHOLE,     /* whole numbers from low to high, inclusive */
        FILL_DISTINCT,  /* the same, without repeats in a row */
        FILL_CODES,     /* values that 8-bit blocks of 32 hold exactly */
        FILL_ROW_SIZES, /* each row is uniform within 2^n of zero, for an n from low to high */
        FILL_EXTREME    /* runs of 32 at low or at high; for block types, mostly one code */
    } kind;
    double low, high;
} filling;

/* An input, weight or state, with the host's copy of its bytes. */
typedef struct {
    bp_value base;
    filling fill;
    void *bytes;
} feed;

typedef struct check_case check_case;
struct check_case {
    bp_session *session;
    bp_graph *graph;
    uint64_t random;

    uint32_t index;          /* within its family */
    uint32_t variant, round; /* the same, as its family divides it up */

    feed feeds[MOST_FEEDS];
    size_t feed_count;
    /* Edits the feeds after each refill, where they must agree with each other. May be null. */
    void (*adjust)(check_case *c);
    tolerance allowed;
    bool out_of_memory;
};

typedef struct {
    const char *name;
    void (*build)(check_case *c);
    uint32_t rounds;
    /* Each round has a case for each variant, such as each weight type. Null for just one. */
    uint32_t (*count_variants)(void);
} case_family;

/* Null past the last. */
const case_family *family_at(uint32_t index);
uint32_t family_size(const case_family *family);

/* As in "matmul/12". */
void name_case(char name[CASE_NAME_BYTES], const case_family *family, uint32_t index);

/* Builds one case from its name and the seed; `session` lends its tensors. Call free_case on it,
 * even after a failure. */
bp_status build_case(const case_family *family, uint32_t index, uint64_t seed, bp_session *session,
                     check_case *c, bp_error *error);
void free_case(check_case *c);

/* Draws new values for the feeds: for the weights too, or only for the others. */
bp_status refill_feeds(check_case *c, bool with_weights, bp_error *error);

/* A whole number from low to high, inclusive, from the case's own random state. */
int64_t pick(check_case *c, int64_t low, int64_t high);

#endif
