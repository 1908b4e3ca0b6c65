/* The calls that the CUDA and HIP plugins make of their drivers. They have the form of NVIDIA's
 * driver API, and are declared here so that the plugins' C builds without its headers. Each returns
 * 0, or the driver's error code; the codes and flags named here are the same in both. */
#ifndef CUDA_DRIVER_H
#define CUDA_DRIVER_H

#include "plugins/common/lowering/launches.h"

#include "kernels/sizes.h"

#ifdef FOR_HIP
#define PLUGIN_NAME "hip"
#define API_NAME "HIP"
#define VENDOR "AMD"
#else
#define PLUGIN_NAME "cuda"
#define API_NAME "CUDA"
#define VENDOR "NVIDIA"
#endif

typedef uint64_t device_address;

enum {
    DRIVER_OUT_OF_MEMORY = 2,
    DRIVER_SHUT_DOWN = 4,
    DRIVER_DEVICE_UNAVAILABLE = 46,
    DRIVER_NO_DEVICE = 100,
    DRIVER_BAD_IMAGE = 200,
    DRIVER_NO_BINARY = 209,
    DRIVER_ECC_ERROR = 214,
    DRIVER_NOT_FOUND = 500,
    DRIVER_NOT_READY = 600,
    DRIVER_ILLEGAL_ADDRESS = 700,
    DRIVER_LAUNCH_TIMEOUT = 702,
    DRIVER_CONTEXT_DESTROYED = 709,
    DRIVER_ALREADY_PINNED = 712,
    DRIVER_NOT_PINNED = 713,
    DRIVER_LAUNCH_FAILED = 719,
    DRIVER_UNKNOWN_ERROR = 999
};

enum {
    STREAM_NON_BLOCKING = 1,
    EVENT_NO_TIMING = 2,
    CAPTURE_THIS_THREAD = 1,
    REGISTER_PORTABLE = 1,
    LAUNCH_MAY_START_EARLY = 6
};

enum {
    FUNCTION_SOURCE_ARCHITECTURE = 5,
    FUNCTION_MOST_SHARED_BYTES = 8,
    FUNCTION_SHARED_CARVEOUT = 9
};

/* CUlaunchAttribute */
typedef struct {
    int32_t id, padding;
    union {
        int32_t flag;
        uint64_t room[8];
    } value;
} launch_attribute;

/* CUlaunchConfig */
typedef struct {
    uint32_t grid[3], block[3], shared_bytes;
    void *stream;
    launch_attribute *attributes;
    uint32_t attribute_count;
} launch_config;

/* Our name, the driver's, and the parameters. */
#define DRIVER_CALLS(X)                                                                            \
    X(init, cuInit, (unsigned))                                                                    \
    X(version, cuDriverGetVersion, (int *))                                                        \
    X(error_text, cuGetErrorString, (int, const char **))                                          \
    X(device_count, cuDeviceGetCount, (int *))                                                     \
    X(device, cuDeviceGet, (int *, int))                                                           \
    X(name, cuDeviceGetName, (char *, int, int))                                                   \
    X(uuid, cuDeviceGetUuid_v2, (uint8_t *, int))                                                  \
    X(pci_address, cuDeviceGetPCIBusId, (char *, int, int))                                        \
    X(attribute, cuDeviceGetAttribute, (int *, int, int))                                          \
    X(total_memory, cuDeviceTotalMem_v2, (size_t *, int))                                          \
    X(free_memory, cuMemGetInfo_v2, (size_t *, size_t *))                                          \
    X(retain_context, cuDevicePrimaryCtxRetain, (void **, int))                                    \
    X(release_context, cuDevicePrimaryCtxRelease_v2, (int))                                        \
    X(push_context, cuCtxPushCurrent_v2, (void *))                                                 \
    X(pop_context, cuCtxPopCurrent_v2, (void **))                                                  \
    X(load_module, cuModuleLoadData, (void **, const void *))                                      \
    X(unload_module, cuModuleUnload, (void *))                                                     \
    X(function, cuModuleGetFunction, (void **, void *, const char *))                              \
    X(function_attribute, cuFuncGetAttribute, (int *, int, void *))                                \
    X(set_function_attribute, cuFuncSetAttribute, (void *, int, int))                              \
    X(allocate, cuMemAlloc_v2, (device_address *, size_t))                                         \
    X(deallocate, cuMemFree_v2, (device_address))                                                  \
    X(allocate_pinned, cuMemHostAlloc, (void **, size_t, unsigned))                                \
    X(free_pinned, cuMemFreeHost, (void *))                                                        \
    X(pin, cuMemHostRegister_v2, (void *, size_t, unsigned))                                       \
    X(unpin, cuMemHostUnregister, (void *))                                                        \
    X(upload, cuMemcpyHtoDAsync_v2, (device_address, const void *, size_t, void *))                \
    X(download, cuMemcpyDtoHAsync_v2, (void *, device_address, size_t, void *))                    \
    X(fill, cuMemsetD8Async, (device_address, unsigned char, size_t, void *))                      \
    X(create_stream, cuStreamCreate, (void **, unsigned))                                          \
    X(destroy_stream, cuStreamDestroy_v2, (void *))                                                \
    X(finish_stream, cuStreamSynchronize, (void *))                                                \
    X(stream_wait, cuStreamWaitEvent, (void *, void *, unsigned))                                  \
    X(create_event, cuEventCreate, (void **, unsigned))                                            \
    X(destroy_event, cuEventDestroy_v2, (void *))                                                  \
    X(record_event, cuEventRecord, (void *, void *))                                               \
    X(poll_event, cuEventQuery, (void *))                                                          \
    X(await_event, cuEventSynchronize, (void *))                                                   \
    X(elapsed, cuEventElapsedTime, (float *, void *, void *))                                      \
    X(launch, cuLaunchKernelEx, (const launch_config *, void *, void **, void **))                 \
    X(begin_capture, cuStreamBeginCapture_v2, (void *, int))                                       \
    X(end_capture, cuStreamEndCapture, (void *, void **))                                          \
    X(instantiate, cuGraphInstantiateWithFlags, (void **, void *, unsigned long long))             \
    X(destroy_graph, cuGraphDestroy, (void *))                                                     \
    X(replay, cuGraphLaunch, (void *, void *))                                                     \
    X(destroy_replay, cuGraphExecDestroy, (void *))

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define DECLARE_CALL(ours, theirs, parameters) int(*ours) parameters;
typedef struct {
    DRIVER_CALLS(DECLARE_CALL)
} driver_calls;

/* Each set adds to the one before. */
typedef enum {
    KERNELS_PLAIN,    /* products in f32 */
    KERNELS_DOT,      /* tiles of 8-bit codes, where they were compiled */
    KERNELS_MATRICES, /* tensor cores */
    KERNELS_LATEST    /* early starts, and Hopper's own kernels */
} kernel_set;

typedef struct {
    int processors, clock_khz, memory_khz, bus_bits, is_integrated;
    int transfers;     /* over the memory's bus in a cycle */
    int multiply_adds; /* that one processor does in a cycle */
    int shared_bytes;  /* the most that one processor has */
    kernel_set best_kernels;
    bool prefers_integers; /* on its tensor cores, for prompts */
    char target[32];       /* what the kernels must be built for */
    char driver[96];       /* its name and version */
} card_facts;

/* Kernels beyond the shared ones, in the order of the names in nvidia.c and hopper.c. Flash
 * attention has one for each of its builds. */
#define KERNEL_matvec_passes (KERNEL_flash + MOST_FLASH_BUILDS) /* which HIP has too */
#define KERNEL_stream (KERNEL_matvec_passes + 1)
#define KERNEL_few_queries (KERNEL_stream + 1)
#define KERNEL_many_queries (KERNEL_few_queries + 1)
#define KERNEL_to_coded_rows (KERNEL_many_queries + 1)
#define KERNEL_few_tokens (KERNEL_to_coded_rows + 1) /* for 8 and 16 */
#define KERNEL_to_panels (KERNEL_few_tokens + 2)
#define KERNEL_warp_tiles (KERNEL_to_panels + 1) /* for each of WARP_TILE_SIZES */
#define MOST_FUNCTIONS (KERNEL_warp_tiles + 4)

typedef struct {
    void *functions[KERNEL_stream];
    void *for_extra_types[KERNEL_flash]; /* of the fast products */
    void *hopper[MOST_FUNCTIONS - KERNEL_stream]
                [MOST_HOPPER_BUILDS]; /* by a key's function and type */
    /* NVIDIA's tiles, for the basic types and for the extra ones. The smallest comes first. */
    void *matrix_tiles[2][GEMM_SIZES];
    void *integer_tiles[2][MOST_INTEGER_TILES];
    bool starts_early; /* the card can start a kernel while the one before it ends */
} card_kernels;

static inline int find_kernel_function(const driver_calls *driver, void *module, const char *name,
                                       void **function) {
    char symbol[64];
    format_into(symbol, sizeof symbol, "kernel_%s", name);
    return driver->function(function, module, symbol);
}

static inline int find_extra_kernel(const driver_calls *driver, void *module, kernel function,
                                    card_kernels *kernels) {
    char name[48];
    format_into(name, sizeof name, "extra_%s", kernel_name(function));
    return find_kernel_function(driver, module, name, &kernels->for_extra_types[function]);
}

/* For tiles that are compiled only for some cards. */
static inline bool find_optional_tiles(const driver_calls *driver, void *module, kernel function,
                                       card_kernels *kernels) {
    return !find_kernel_function(driver, module, kernel_name(function),
                                 &kernels->functions[function]) &&
           !find_extra_kernel(driver, module, function, kernels);
}

static inline void describe_matrix_tiles(uint32_t shared_quads, gpu_backend *backend) {
    backend->matrix_tiles.threads = GEMM_THREADS;
    backend->matrix_tiles.tokens = GEMM_TILE;
    backend->matrix_tiles.pairs = GEMM_TILE / 2;
    backend->matrix_tiles.shared_quads = shared_quads;

    /* Even the smallest tiles are large, so they need more tokens than usual to pay off. */
    backend->matvec_tokens = 6 * MOST_PASS_TOKENS;
}

/* Each vendor's file defines the rest: nvidia.c, or ../hip/amd.c. */

/* The compiled kernels, for load_module. */
extern const char kernel_image[];

/* Loads the driver and fills the table. BP_NOT_FOUND says why there is no usable driver. */
bp_status open_driver(driver_calls *driver, bp_error *error);

/* What the driver can't answer is left 0. */
card_facts describe_card(const driver_calls *driver, int handle);

/* Adds the vendor's own kernels, up to the card's best_kernels, to the shared ones, and gives the
 * backend their sizes. Returns the driver's error code. */
int add_vendor_kernels(const driver_calls *driver, void *module, const card_facts *facts,
                       card_kernels *kernels, gpu_backend *backend);

#endif
