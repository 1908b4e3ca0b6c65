/* Fills the table of driver calls from HIP's runtime. One build serves ROCm 5, 6 and 7: they agree
 * on every function and number used here, and differ in one struct. */
#include <hip/hip_runtime_api.h>
#include <pthread.h>

#include "plugins/common/runtime/embed.h"
#include "plugins/common/runtime/library.h"
#include "plugins/cuda/driver.h"

EMBED(kernel_image, "plugins/hip/kernels.hsaco");

/* The shared code uses NVIDIA's numbers, which HIP copied. */
#define SAME(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #theirs " has changed")
SAME(DRIVER_OUT_OF_MEMORY, hipErrorOutOfMemory);
SAME(DRIVER_NO_DEVICE, hipErrorNoDevice);
SAME(DRIVER_BAD_IMAGE, hipErrorInvalidImage);
SAME(DRIVER_NO_BINARY, hipErrorNoBinaryForGpu);
SAME(DRIVER_NOT_READY, hipErrorNotReady);
SAME(STREAM_NON_BLOCKING, hipStreamNonBlocking);
SAME(EVENT_NO_TIMING, hipEventDisableTiming);
SAME(CAPTURE_THIS_THREAD, hipStreamCaptureModeThreadLocal);
SAME(REGISTER_PORTABLE, hipHostRegisterPortable);

/* As in ROCm 5.2, 5.7, 6.2 and 7.1, so the runtime needn't be that of these headers. */
SAME(5, hipDeviceAttributeClockRate);
SAME(16, hipDeviceAttributeIntegrated);
SAME(59, hipDeviceAttributeMemoryBusWidth);
SAME(60, hipDeviceAttributeMemoryClockRate);
SAME(63, hipDeviceAttributeMultiprocessorCount);

/* ROCm 6 laid hipDeviceProp_t out anew, and gave its function a new name. */
enum { OLD_TARGET_OFFSET = 396, NEW_TARGET_OFFSET = 1160, MOST_PROPERTIES_BYTES = 1472 };
SAME(HIP_VERSION_MAJOR >= 6 ? NEW_TARGET_OFFSET : OLD_TARGET_OFFSET,
     offsetof(hipDeviceProp_t, gcnArchName));
SAME(HIP_VERSION_MAJOR >= 6 ? MOST_PROPERTIES_BYTES : 792, sizeof(hipDeviceProp_t));

// clang-format off
#define HIP_CALLS(X) \
    X(hipInit) X(hipGetErrorString) X(hipGetDeviceCount) X(hipDeviceGet) X(hipDeviceGetName) \
    X(hipDeviceGetUuid) X(hipDeviceGetPCIBusId) X(hipDeviceGetAttribute) X(hipDeviceTotalMem) \
    X(hipMemGetInfo) X(hipGetDevice) X(hipSetDevice) X(hipModuleLoadData) X(hipModuleUnload) \
    X(hipModuleGetFunction) X(hipMalloc) X(hipFree) X(hipHostMalloc) X(hipHostFree) \
    X(hipHostRegister) X(hipHostUnregister) X(hipMemcpyHtoDAsync) X(hipMemcpyDtoHAsync) \
    X(hipMemsetD8Async) X(hipStreamCreateWithFlags) X(hipStreamDestroy) X(hipStreamSynchronize) \
    X(hipStreamWaitEvent) X(hipEventCreateWithFlags) X(hipEventDestroy) X(hipEventRecord) \
    X(hipEventQuery) X(hipEventSynchronize) X(hipEventElapsedTime) X(hipModuleLaunchKernel) \
    X(hipStreamBeginCapture) X(hipStreamEndCapture) X(hipGraphInstantiate) X(hipGraphDestroy) \
    X(hipGraphLaunch) X(hipGraphExecDestroy) X(hipRuntimeGetVersion)
// clang-format on

#define DECLARE_HIP_CALL(name) __typeof__(name) *(name);
typedef struct {
    HIP_CALLS(DECLARE_HIP_CALL)
    hipError_t (*old_properties)(void *properties, int device);
    hipError_t (*new_properties)(void *properties, int device);
} hip_calls;

/* The runtime stays loaded for good, so this is filled once. */
static hip_calls hip;
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

/* HIP has a current device rather than a stack of contexts, so the stack is kept here. The plugin
 * nests at most two. A context is a device's number plus one, as null means none. */
static _Thread_local int earlier_devices[4];
static _Thread_local int depth;

static int push_context(void *context) {
    hipError_t code = hip.hipGetDevice(&earlier_devices[depth]);
    if (code == hipSuccess)
        code = hip.hipSetDevice((int)(uintptr_t)context - 1);
    if (code == hipSuccess)
        depth++;
    return (int)code;
}

static int pop_context(void **context) {
    *context = NULL;
    return hip.hipSetDevice(earlier_devices[--depth]);
}

static int retain_context(void **context, int handle) {
    *context = (void *)(uintptr_t)(handle + 1); // NOLINT(performance-no-int-to-ptr)
    return 0;
}

static int release_context(int handle) {
    (void)handle;
    return 0;
}

static int error_text(int code, const char **text) {
    *text = hip.hipGetErrorString((hipError_t)code);
    return 0;
}

static int start_kernel(const launch_config *config, void *function, void **parameters,
                        void **unused) {
    (void)unused;

    /* ROCm 5 documents only this way to pass parameters. */
    size_t size = sizeof(launch_block);
    void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, *parameters, HIP_LAUNCH_PARAM_BUFFER_SIZE,
                     &size, HIP_LAUNCH_PARAM_END};
    return hip.hipModuleLaunchKernel(function, config->grid[0], 1, 1, config->block[0], 1, 1,
                                     config->shared_bytes, config->stream, NULL, extra);
}

static void *pointer_to(device_address address) {
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

/* The calls that differ only in their types: our name and parameters, and HIP's call. */
// clang-format off
#define PLAIN_CALLS(X) \
    X(init, (unsigned flags), hipInit(flags)) \
    X(version, (int *version), hipRuntimeGetVersion(version)) \
    X(device_count, (int *count), hipGetDeviceCount(count)) \
    X(device, (int *handle, int index), hipDeviceGet(handle, index)) \
    X(name, (char *text, int size, int card), hipDeviceGetName(text, size, card)) \
    X(uuid, (uint8_t *bytes, int card), hipDeviceGetUuid((hipUUID *)bytes, card)) \
    X(pci_address, (char *text, int size, int card), hipDeviceGetPCIBusId(text, size, card)) \
    X(attribute, (int *value, int which, int card), \
      hipDeviceGetAttribute(value, (hipDeviceAttribute_t)which, card)) \
    X(total_memory, (size_t *bytes, int card), hipDeviceTotalMem(bytes, card)) \
    X(free_memory, (size_t *unused, size_t *total), hipMemGetInfo(unused, total)) \
    X(load_module, (void **module, const void *image), \
      hipModuleLoadData((hipModule_t *)module, image)) \
    X(unload_module, (void *module), hipModuleUnload(module)) \
    X(function, (void **found, void *module, const char *name), \
      hipModuleGetFunction((hipFunction_t *)found, module, name)) \
    X(allocate, (device_address *at, size_t bytes), hipMalloc((void **)at, bytes)) \
    X(deallocate, (device_address at), hipFree(pointer_to(at))) \
    X(allocate_pinned, (void **at, size_t bytes, unsigned flags), hipHostMalloc(at, bytes, flags)) \
    X(free_pinned, (void *at), hipHostFree(at)) \
    X(pin, (void *at, size_t bytes, unsigned flags), hipHostRegister(at, bytes, flags)) \
    X(unpin, (void *at), hipHostUnregister(at)) \
    X(upload, (device_address to, const void *from, size_t bytes, void *stream), \
      hipMemcpyHtoDAsync(pointer_to(to), (void *)from, bytes, stream)) \
    X(download, (void *to, device_address from, size_t bytes, void *stream), \
      hipMemcpyDtoHAsync(to, pointer_to(from), bytes, stream)) \
    X(fill, (device_address to, unsigned char value, size_t bytes, void *stream), \
      hipMemsetD8Async(pointer_to(to), value, bytes, stream)) \
    X(create_stream, (void **stream, unsigned flags), \
      hipStreamCreateWithFlags((hipStream_t *)stream, flags)) \
    X(destroy_stream, (void *stream), hipStreamDestroy(stream)) \
    X(finish_stream, (void *stream), hipStreamSynchronize(stream)) \
    X(stream_wait, (void *stream, void *event, unsigned flags), \
      hipStreamWaitEvent(stream, event, flags)) \
    X(create_event, (void **event, unsigned flags), \
      hipEventCreateWithFlags((hipEvent_t *)event, flags)) \
    X(destroy_event, (void *event), hipEventDestroy(event)) \
    X(record_event, (void *event, void *stream), hipEventRecord(event, stream)) \
    X(poll_event, (void *event), hipEventQuery(event)) \
    X(await_event, (void *event), hipEventSynchronize(event)) \
    X(elapsed, (float *ms, void *start, void *end), hipEventElapsedTime(ms, start, end)) \
    X(begin_capture, (void *stream, int mode), \
      hipStreamBeginCapture(stream, (hipStreamCaptureMode)mode)) \
    X(end_capture, (void *stream, void **graph), hipStreamEndCapture(stream, (hipGraph_t *)graph)) \
    X(instantiate, (void **made, void *graph, unsigned long long flags __attribute__((unused))), \
      hipGraphInstantiate((hipGraphExec_t *)made, graph, NULL, NULL, 0)) \
    X(destroy_graph, (void *graph), hipGraphDestroy(graph)) \
    X(replay, (void *graph, void *stream), hipGraphLaunch(graph, stream)) \
    X(destroy_replay, (void *graph), hipGraphExecDestroy(graph))
// clang-format on

#define DEFINE_CALL(ours, parameters, call)                                                        \
    static int call_##ours parameters {                                                            \
        return (int)hip.call;                                                                      \
    }
PLAIN_CALLS(DEFINE_CALL)

#define REQUIRED_SYMBOL(name) {#name, offsetof(hip_calls, name), false},
#define LIST_CALL(ours, parameters, call) .ours = call_##ours,

bp_status open_driver(driver_calls *driver, bp_error *error) {
    static const library_symbol symbols[] = {
        {"hipGetDeviceProperties", offsetof(hip_calls, old_properties), true},
        {"hipGetDevicePropertiesR0600", offsetof(hip_calls, new_properties), true},
        HIP_CALLS(REQUIRED_SYMBOL)};
    static const char *const sonames[] = {"libamdhip64.so.7", "libamdhip64.so.6",
                                          "libamdhip64.so.5", NULL};
    hip_calls found;
    TRY(load_library(sonames, symbols, COUNT_OF(symbols), &found, error));

    pthread_mutex_lock(&loading);
    if (!hip.hipInit)
        hip = found;
    pthread_mutex_unlock(&loading);

    *driver = (driver_calls){.error_text = error_text,
                             .retain_context = retain_context,
                             .release_context = release_context,
                             .push_context = push_context,
                             .pop_context = pop_context,
                             .launch = start_kernel,
                             PLAIN_CALLS(LIST_CALL)};
    return BP_OK;
}

static void read_target(int handle, card_facts *facts) {
    _Alignas(16) char properties[MOST_PROPERTIES_BYTES] = "";
    const char *target = "";
    if (hip.new_properties) {
        hip.new_properties(properties, handle);
        target = properties + NEW_TARGET_OFFSET;
    } else if (hip.old_properties) {
        hip.old_properties(properties, handle);
        target = properties + OLD_TARGET_OFFSET;
    }

    /* Features follow a colon, as in gfx90a:xnack-. */
    format_into(facts->target, sizeof facts->target, "%.*s", (int)strcspn(target, ":"), target);
}

/* The runtime gives the memory's base clock. GDDR6 moves data 16 times in its cycle, HBM3 four
 * times, and the rest twice. */
static int count_transfers(const card_facts *facts) {
    if (starts_with(facts->target, "gfx94") || starts_with(facts->target, "gfx95"))
        return 4;

    bool has_gddr6 = starts_with(facts->target, "gfx1") && facts->bus_bits < 1024;
    return has_gddr6 && !facts->is_integrated ? 16 : 2;
}

/* CDNA, and RDNA from the third generation on. */
static bool has_matrix_cores(const char *target) {
    static const char *const families[] = {"gfx908", "gfx90a", "gfx94", "gfx95", "gfx11", "gfx12"};
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (starts_with(target, families[i]))
            return true;
    return false;
}

card_facts describe_card(const driver_calls *driver, int handle) {
    card_facts facts = {.best_kernels = KERNELS_DOT};
    driver->attribute(&facts.processors, hipDeviceAttributeMultiprocessorCount, handle);
    driver->attribute(&facts.clock_khz, hipDeviceAttributeClockRate, handle);
    driver->attribute(&facts.memory_khz, hipDeviceAttributeMemoryClockRate, handle);
    driver->attribute(&facts.bus_bits, hipDeviceAttributeMemoryBusWidth, handle);
    driver->attribute(&facts.is_integrated, hipDeviceAttributeIntegrated, handle);
    read_target(handle, &facts);
    facts.transfers = count_transfers(&facts);
    if (has_matrix_cores(facts.target))
        facts.best_kernels = KERNELS_MATRICES;

    /* Dot products of four, on the 64 lanes of a compute unit. RDNA's processors are pairs of
     * those. */
    facts.multiply_adds = starts_with(facts.target, "gfx1") ? 512 : 256;

    int version = 0;
    driver->version(&version);
    format_into(facts.driver, sizeof facts.driver, "HIP %d.%d.%d", version / 10000000,
                version / 100000 % 100, version % 100000);
    return facts;
}

int add_vendor_kernels(const driver_calls *driver, void *module, const card_facts *facts,
                       card_kernels *kernels, gpu_backend *backend) {
    backend->has_dot = facts->best_kernels >= KERNELS_DOT &&
                       find_optional_tiles(driver, module, KERNEL_code_tiles, kernels);
    backend->matvec_groups = 2;
    if (facts->best_kernels < KERNELS_MATRICES ||
        !find_optional_tiles(driver, module, KERNEL_matrix_tiles, kernels))
        return 0;

    describe_matrix_tiles(2 * GEMM_TILE * WAVE_ROW_QUADS, backend);
    return 0;
}
