/* Stands in for libamdhip64.so, and forwards its calls to libcuda.so.1: the real one, or the stub.
 * In place of the plugin's code objects it loads the file named by HIP_OVER_CUDA_KERNELS, which
 * nvcc has made from the same source. Build it against the HIP headers of the version to imitate.
 */
#include <hip/hip_runtime_api.h>

#include "plugins/common/runtime/library.h"
#include "plugins/cuda/driver.h"

static driver_calls cuda;
static _Thread_local int current_device;

#define FORWARD(name, parameters, call)                                                            \
    hipError_t name parameters {                                                                   \
        return (hipError_t)cuda.call;                                                              \
    }
#define ADDRESS(pointer) ((device_address)(uintptr_t)(pointer))

#define REQUIRED_SYMBOL(ours, theirs, parameters) {#theirs, offsetof(driver_calls, ours), false},

hipError_t hipInit(unsigned flags) {
    static const char *const sonames[] = {"libcuda.so.1", NULL};
    static const library_symbol symbols[] = {DRIVER_CALLS(REQUIRED_SYMBOL)};
    if (load_library(sonames, symbols, COUNT_OF(symbols), &cuda, NULL) != BP_OK)
        return hipErrorNoDevice;
    return (hipError_t)cuda.init(flags);
}

const char *hipGetErrorString(hipError_t code) {
    const char *text = "no CUDA driver";
    if (cuda.error_text)
        cuda.error_text((int)code, &text);
    return text;
}

hipError_t hipGetDevice(int *device) {
    *device = current_device;
    return hipSuccess;
}

/* A thread keeps the context of its current device pushed. */
hipError_t hipSetDevice(int device) {
    static void *contexts[16];
    static _Thread_local void *pushed;
    current_device = device;

    if (!contexts[device]) {
        int code = cuda.retain_context(&contexts[device], device);
        if (code)
            return (hipError_t)code;
    }
    if (pushed == contexts[device])
        return hipSuccess;

    if (pushed)
        cuda.pop_context(&pushed);
    pushed = contexts[device];
    return (hipError_t)cuda.push_context(pushed);
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t which, int device) {
    static const struct {
        hipDeviceAttribute_t hip;
        int cuda;
    } attributes[] = {{hipDeviceAttributeClockRate, 13},
                      {hipDeviceAttributeMultiprocessorCount, 16},
                      {hipDeviceAttributeIntegrated, 18},
                      {hipDeviceAttributeMemoryClockRate, 36},
                      {hipDeviceAttributeMemoryBusWidth, 37}};

    for (size_t i = 0; i < COUNT_OF(attributes); i++)
        if (attributes[i].hip == which)
            return (hipError_t)cuda.attribute(value, attributes[i].cuda, device);
    return hipErrorInvalidValue;
}

/* The other bytes are spoiled, so that reading the name from a wrong offset shows. */
hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
    memset(properties, 0xff, sizeof *properties);
    format_into(properties->gcnArchName, sizeof properties->gcnArchName, "gfx99%d:xnack-", device);

    const char *target = getenv("HIP_OVER_CUDA_TARGET");
    if (target)
        format_into(properties->gcnArchName, sizeof properties->gcnArchName, "%s", target);
    return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    const char *path = getenv("HIP_OVER_CUDA_KERNELS");
    if (!path || !starts_with(image, "__CLANG_OFFLOAD_BUNDLE__"))
        return hipErrorInvalidValue;

    FILE *file = fopen(path, "rb");
    if (!file)
        return hipErrorInvalidValue;
    static char kernels[64 * MIB];
    size_t bytes = fread(kernels, 1, sizeof kernels, file);
    (void)fclose(file);

    if (!bytes)
        return hipErrorInvalidValue;
    return (hipError_t)cuda.load_module((void **)module, kernels);
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y,
                                 unsigned grid_z, unsigned block_x, unsigned block_y,
                                 unsigned block_z, unsigned shared_bytes, hipStream_t stream,
                                 void **parameters, void **extra) {
    if (parameters || extra[0] != HIP_LAUNCH_PARAM_BUFFER_POINTER ||
        extra[2] != HIP_LAUNCH_PARAM_BUFFER_SIZE || *(size_t *)extra[3] != sizeof(launch_block) ||
        extra[4] != HIP_LAUNCH_PARAM_END)
        return hipErrorInvalidValue;

    launch_config config = {.grid = {grid_x, grid_y, grid_z},
                            .block = {block_x, block_y, block_z},
                            .shared_bytes = shared_bytes,
                            .stream = stream};
    return (hipError_t)cuda.launch(&config, function, &extra[1], NULL);
}

hipError_t hipGraphInstantiate(hipGraphExec_t *made, hipGraph_t graph, hipGraphNode_t *culprit,
                               char *log, size_t log_size) {
    if (culprit || log || log_size)
        return hipErrorInvalidValue;
    return (hipError_t)cuda.instantiate((void **)made, graph, 0);
}

/* ROCm 7 made the source const. */
#if HIP_VERSION_MAJOR >= 7
typedef const void *upload_source;
#else
typedef void *upload_source;
#endif

// clang-format off
FORWARD(hipRuntimeGetVersion, (int *version), version(version))
FORWARD(hipGetDeviceCount, (int *count), device_count(count))
FORWARD(hipDeviceGet, (hipDevice_t *device, int index), device(device, index))
FORWARD(hipDeviceGetName, (char *text, int size, hipDevice_t card), name(text, size, card))
FORWARD(hipDeviceGetUuid, (hipUUID *bytes, hipDevice_t card), uuid((uint8_t *)bytes, card))
FORWARD(hipDeviceGetPCIBusId, (char *text, int size, int card), pci_address(text, size, card))
FORWARD(hipDeviceTotalMem, (size_t *bytes, hipDevice_t card), total_memory(bytes, card))
FORWARD(hipMemGetInfo, (size_t *unused, size_t *total), free_memory(unused, total))
FORWARD(hipModuleUnload, (hipModule_t module), unload_module(module))
FORWARD(hipModuleGetFunction, (hipFunction_t *found, hipModule_t module, const char *name),
        function((void **)found, module, name))
FORWARD(hipMalloc, (void **at, size_t bytes), allocate((device_address *)at, bytes))
FORWARD(hipFree, (void *at), deallocate(ADDRESS(at)))
FORWARD(hipHostMalloc, (void **at, size_t bytes, unsigned flags), allocate_pinned(at, bytes, flags))
FORWARD(hipHostFree, (void *at), free_pinned(at))
FORWARD(hipHostRegister, (void *at, size_t bytes, unsigned flags), pin(at, bytes, flags))
FORWARD(hipHostUnregister, (void *at), unpin(at))
FORWARD(hipMemcpyHtoDAsync, (hipDeviceptr_t to, upload_source from, size_t bytes, hipStream_t on),
        upload(ADDRESS(to), from, bytes, on))
FORWARD(hipMemcpyDtoHAsync, (void *to, hipDeviceptr_t from, size_t bytes, hipStream_t on),
        download(to, ADDRESS(from), bytes, on))
FORWARD(hipMemsetD8Async, (hipDeviceptr_t to, unsigned char value, size_t bytes, hipStream_t on),
        fill(ADDRESS(to), value, bytes, on))
FORWARD(hipStreamCreateWithFlags, (hipStream_t *made, unsigned flags),
        create_stream((void **)made, flags))
FORWARD(hipStreamDestroy, (hipStream_t stream), destroy_stream(stream))
FORWARD(hipStreamSynchronize, (hipStream_t stream), finish_stream(stream))
FORWARD(hipStreamWaitEvent, (hipStream_t stream, hipEvent_t event, unsigned flags),
        stream_wait(stream, event, flags))
FORWARD(hipEventCreateWithFlags, (hipEvent_t *made, unsigned flags),
        create_event((void **)made, flags))
FORWARD(hipEventDestroy, (hipEvent_t event), destroy_event(event))
FORWARD(hipEventRecord, (hipEvent_t event, hipStream_t stream), record_event(event, stream))
FORWARD(hipEventQuery, (hipEvent_t event), poll_event(event))
FORWARD(hipEventSynchronize, (hipEvent_t event), await_event(event))
FORWARD(hipEventElapsedTime, (float *ms, hipEvent_t from, hipEvent_t to), elapsed(ms, from, to))
FORWARD(hipStreamBeginCapture, (hipStream_t stream, hipStreamCaptureMode mode),
        begin_capture(stream, (int)mode))
FORWARD(hipStreamEndCapture, (hipStream_t stream, hipGraph_t *graph),
        end_capture(stream, (void **)graph))
FORWARD(hipGraphDestroy, (hipGraph_t graph), destroy_graph(graph))
FORWARD(hipGraphLaunch, (hipGraphExec_t graph, hipStream_t stream), replay(graph, stream))
FORWARD(hipGraphExecDestroy, (hipGraphExec_t graph), destroy_replay(graph))
// clang-format on
