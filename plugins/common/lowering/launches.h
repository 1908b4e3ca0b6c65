/* Lowering turns a partition into a list of kernel launches, for every GPU plugin. The kernels are
 * those of kernels/, two that a plugin may bring for tensor cores, and any that it chooses itself.
 *
 * A plugin describes its device in a gpu_backend. It then answers `supports` with judge_launches
 * and `prepare` with prepare_launches, and issues the launches in order at each `compute`. */
#ifndef COMMON_LAUNCHES_H
#define COMMON_LAUNCHES_H

#include "plugins/common/host_dialect.h"
#include "plugins/common/kernels/arguments.h"
#include "plugins/common/kernels/list.h"

/* Of scratch tensors. A plugin asks at least this of its bindings. */
#define GPU_ALIGNMENT 256

/* Words in a launch for a plugin's own kernel to use. */
#define OWN_ARGUMENTS 44

#define MOST_FLASH_BUILDS 10
#define MOST_INTEGER_TILES 2

#define KERNEL_NUMBER(name) KERNEL_##name,
typedef enum { SHARED_KERNELS(KERNEL_NUMBER) KERNEL_matrix_tiles, KERNEL_flash } kernel;

/* All that tells one build of a kernel from another. Sizes of tensors aren't part of it. */
typedef struct {
    kernel function;
    uint32_t threads;
    uint32_t team;  /* threads that sum together */
    uint32_t scale; /* tiles: TILE_SCALE; matvec: the tokens of a pass; flash: the key size */
    uint32_t type;  /* of the weights or the cache, or one of the classes of arguments.h */
    uint32_t shared_words, shared_quads;
    uint32_t is_split; /* matrix tiles: groups share a tile's columns */
} kernel_key;

/* Whether it asks for a build that has the extra types' decoders in place of the basic ones. */
static inline bool is_for_extra_types(const kernel_key *key) {
    return key->type == ANY_EXTRA_TYPE || is_extra_type(key->type);
}

typedef union {
    node_arguments node;
    product_arguments product;
} kernel_arguments;

typedef struct {
    kernel_key key;
    void *built; /* from the backend's `build` */
    uint32_t groups;
    uint32_t node;                 /* the partition's, that its time is charged to */
    uint32_t tensors[MOST_SLOTS];  /* 0 for an empty slot */
    uint32_t written;              /* a bit for each slot */
    uint64_t bytes, multiply_adds; /* roughly, at the longest cache */
    kernel_arguments arguments;
    int32_t own[OWN_ARGUMENTS]; /* for a kernel that the plugin chose */
} launch;

typedef struct {
    bp_binding binding;
    uint64_t serial;
} bound_buffer;

/* The partition grows by slices of large nodes and by temporaries. Packed weights have their real
 * strides, and scratch tensors their real places. */
typedef struct {
    bp_tensor *tensors;
    size_t tensor_count, tensor_capacity;
    launch *launches;
    size_t count, capacity;
    uint32_t binding_count, scratch_count;
    bound_buffer *bound; /* the bindings, and then the scratch buffers */
} launch_list;

/* A kernel that the driver has built, or has refused to. */
typedef struct {
    kernel_key key;
    void *built;
    bp_status verdict;
} known_kernel;

/* Only products of one class fuse. */
typedef enum {
    CLASS_PLAIN,        /* no fast kernel takes it */
    CLASS_CODES,        /* few tokens, rounded to 8 bits */
    CLASS_FLOATS,       /* few tokens, as they are */
    CLASS_TILES,        /* many tokens, in f32 */
    CLASS_CODE_TILES,   /* many tokens, rounded to 8 bits */
    CLASS_MATRIX_TILES, /* many tokens, in f16 on tensor cores */
    CLASS_INTEGER_TILES /* many tokens, rounded to 8 bits, on tensor cores */
} product_class;

/* Attention on tensor cores, for one type of cache and size of head. */
typedef struct {
    uint32_t type, key_size, value_size;
    uint32_t threads, rows, keys, shared_quads;
} flash_build;

typedef struct lowering lowering;

/* What the lowering knows of a device, and the kernels that it has asked for. */
typedef struct {
    uint32_t processors;
    uint32_t most_threads, team; /* powers of two; a team is at most 32 */
    uint32_t shared_bytes;
    uint32_t matvec_threads, matvec_groups; /* groups for each processor */
    uint64_t most_span;                     /* bytes that one slot can reach */

    /* The matrix-vector kernel's shared memory is sized in steps of so many 64 columns, so that few
     * builds serve all widths. */
    uint32_t input_step;

    bool has_shuffles, has_dot; /* lane_xor; an instruction for dot_codes */
    bool has_few_registers;     /* too few for the largest tiles without matrices */
    bool fuses;
    bool overlaps; /* launches that don't depend on each other run side by side */

    /* Absent if they have no threads. */
    struct {
        uint32_t threads, tokens, pairs, shared_words, shared_quads;
        uint32_t least_tokens; /* if `scale` can make a tile as small as this; otherwise 0 */
        uint32_t token_quads;  /* further shared memory for each token */
        uint32_t lone_tokens;  /* from which a group takes a whole processor; 0 if none does */
    } matrix_tiles;
    /* Tensor cores for integers, which then run code_tiles. A key's scale is the place here. */
    struct {
        uint32_t threads, tokens, pairs, shared_quads;
    } integer_tiles[MOST_INTEGER_TILES]; /* the smallest first */
    struct {
        flash_build builds[MOST_FLASH_BUILDS]; /* the first that suits is taken */
        bool takes_smaller_heads;              /* than a build's own */
        bool beats_few_rows;                   /* even with most of its rows empty */
    } flash;

    uint32_t forced_tile_tokens; /* for tests; 0 lets the lowering choose */
    /* The most tokens that the matrix-vector kernel takes beside tensor cores; 0 for the usual. */
    uint32_t matvec_tokens;
    /* Null, or these get the first look, and answer BP_UNSUPPORTED before they add anything. The
     * product lacks only its kernel. Its time goes to `node`, and what prepares it to `first`. */
    bp_status (*add_own_product)(lowering *work, product_class kind, launch *product,
                                 uint32_t first, uint32_t node);
    bp_status (*add_own_attention)(lowering *work, uint32_t index);

    /* Null if kernels are compiled ahead, for one size each; those take any type, and several
     * branches at once. BP_UNSUPPORTED says that a kernel
     * won't compile, and BP_INVALID that it would with fewer threads; either makes the lowering
     * look for another. */
    bp_status (*build)(bp_device *device, const kernel_key *key, void **built, bp_error *error);
    bp_device *device;
    known_kernel *kernels; /* the plugin frees these, and what they hold */
    size_t kernel_count, kernel_capacity;
} gpu_backend;

const char *kernel_name(kernel function);
/* Whether it takes product_arguments and PRODUCT_SLOTS, rather than a node's. */
bool is_product_kernel(kernel function);
/* "matvec_codes for q4_k" */
void describe_kernel(const kernel_key *key, char *text, size_t size);

/* For `supports` and `prepare`. Free the list even after a failure. */
bp_status judge_launches(const gpu_backend *backend, const bp_partition *partition,
                         bp_verdict *verdicts, uint32_t verdict_stride, bp_error *error);
bp_status prepare_launches(gpu_backend *backend, const bp_partition *partition, uint32_t flags,
                           bp_needs *needs, launch_list *list, bp_error *error);
void free_launches(launch_list *list);

/* Takes a dispatch's bindings, and says whether they differ from the last. A plugin's bp_buffer
 * must start with a uint64_t serial, from 1, since a new buffer may get an old one's address. */
bool update_bindings(launch_list *list, const bp_dispatch *dispatch);
/* Makes the next bindings count as new. */
void forget_bindings(launch_list *list);
/* Where a tensor starts, and how far it reaches from there. */
bp_binding locate_tensor(const launch_list *list, uint32_t tensor);
uint64_t tensor_span(const bp_tensor *tensor);

#endif
