/* What a conformance case is made of. */
#ifndef CHECK_CASE_H
#define CHECK_CASE_H

#include "check.h"
#include "reference.h"

#define MOST_FEEDS 48

typedef struct {
    enum {
        FILL_UNIFORM,   /* from low to high; for block types, about that size */
        FILL_WHOLE,     /* whole numbers from low to high, inclusive */
        FILL_DISTINCT,  /* the same, without repeats in a row */
        FILL_CODES,     /* values that 8-bit blocks of 32 hold exactly */
        FILL_ROW_SIZES, /* each row is uniform within plus or minus 2^n, for an n from low to high
                         */
        FILL_EXTREME    /* runs of 32 at low or at high; for block types, mostly one code */
    } kind;
    double low, high;
} filling;

#define UNIFORM(low, high) ((filling){FILL_UNIFORM, low, high})
#define WHOLE(low, high) ((filling){FILL_WHOLE, (double)(low), (double)(high)})
#define ROW_SIZES(low, high) ((filling){FILL_ROW_SIZES, low, high})
#define DISTINCT(low, high) ((filling){FILL_DISTINCT, (double)(low), (double)(high)})

/* An input, weight or state, with the host's copy of its bytes. */
typedef struct {
    bp_value base;
    filling fill;
    void *bytes;
} feed;

/* With `scale` the larger of `floor` and the expected tensor's root mean square, each value must be
 * within worst * (|expected| + scale), and the errors' root mean square within overall * scale. */
typedef struct {
    double worst, overall, floor;
} tolerance;

typedef struct check_case check_case;
struct check_case {
    bp_session *session;
    bp_graph *graph;
    uint64_t random;
    uint32_t index; /* within its family */
    feed feeds[MOST_FEEDS];
    size_t feed_count;
    tolerance allowed;
    /* Edits the feeds after each refill, where they must agree with each other. */
    void (*adjust)(check_case *c);
    bool out_of_memory;
};

typedef struct {
    const char *name;
    uint32_t count;
    void (*build)(check_case *c);
} case_family;

/* Each list ends with a null name. */
extern const case_family product_families[], attention_families[], simple_families[],
    chain_families[];

/* case.c */
int64_t pick(check_case *c, int64_t low, int64_t high);
bool one_in(check_case *c, int64_t odds);
#define PICK_FROM(c, ...)                                                                          \
    ((const int64_t[]){                                                                            \
        __VA_ARGS__}[pick(c, 0, (int64_t)COUNT_OF(((const int64_t[]){__VA_ARGS__})) - 1)])
bp_value whole_tensor(check_case *c, uint32_t role, uint32_t type, bp_shape shape, filling fill);
/* Often a view of something larger, with contiguous rows, or with any strides. */
bp_value row_tensor(check_case *c, uint32_t role, uint32_t type, bp_shape shape, filling fill);
bp_value strided_tensor(check_case *c, uint32_t role, uint32_t type, bp_shape shape, filling fill);
/* Weights that give products of about 1 from activations of about 1. */
filling weight_filling(int64_t columns);
void fill_feed(check_case *c, const feed *target);
/* Where one element (or block) of a feed or of its view lies in the host's copy. */
void *element_of(const check_case *c, bp_value value, int64_t a, int64_t b, int64_t row,
                 int64_t block);
tolerance tolerance_for(uint32_t precision);

/* The five storable ones come first. */
#define WEIGHT_TYPE_COUNT 16
extern const uint32_t weight_types[WEIGHT_TYPE_COUNT];

/* A device opened for direct calls. */
typedef struct {
    const bp_plugin *table;
    bp_device *handle;
    const bp_device_info *info;
} target;

/* runner.c. BP_UNSUPPORTED if the device declines; any other failure says what was wrong. */
bp_status run_case(const target *device, check_case *c, double *microseconds, bp_error *error);
/* Each waits for its copy. */
bp_status write_bytes(const target *device, bp_buffer *buffer, uint64_t offset, uint64_t bytes,
                      const void *source, bp_error *error);
bp_status read_bytes(const target *device, bp_buffer *buffer, uint64_t offset, uint64_t bytes,
                     void *result, bp_error *error);
const void *extension_of(const target *device, const char *name);

/* compare.c */
bp_status compare_tensor(const bp_tensor *tensor, const void *expected, const void *actual,
                         tolerance allowed, bp_error *error);
/* The least tolerance under which they would compare as equal. */
bp_status measure_difference(const bp_tensor *tensor, const void *expected, const void *actual,
                             tolerance *needed, bp_error *error);

/* contracts.c */
typedef struct {
    const char *name;
    bp_status (*check)(const target *device, bp_error *error);
} contract;
extern const contract contracts[];

#endif
