/* Builds a program for each kernel that a plan asks for, or loads it from the cache on disk. */
#include "opencl.h"
#include "plugins/common/runtime/embed.h"
#include "support/cache/disk_cache.h"

EMBED(kernel_source, "plugins/opencl/source.cl");

/* CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE, which OpenCL 1.2's header lacks. */
#define KERNEL_SUBGROUP_SIZE 0x2033

/* The log of a failed build is cached as if it were a program with these options. */
#define FAILURE_OPTIONS "the last failure"
#define MOST_LOG_BYTES 4096

/* `message` may be null. */
static void log_and_free(const bp_services *services, uint32_t level, char *message) {
    if (message)
        services->log(services->context, level, message);
    free(message);
}

/* On the heap, or null. */
static char *make_cache_key(const adapter *card, const char *options) {
    uint64_t source = hash_bytes(0, kernel_source, strlen(kernel_source));
    return format_string("%s\n%016jx\n%s", card->identity, (uintmax_t)source, options);
}

/* Failed builds ------------------------------------------------------------------------------ */

void report_failed_build(const bp_services *services, const adapter *card) {
    char *cache_key = make_cache_key(card, FAILURE_OPTIONS);
    if (!cache_key)
        return;

    size_t bytes;
    char *log = read_cached(services->cache_folder, cache_key, &bytes);
    if (log)
        log_and_free(services, BP_LOG_INFO,
                     format_string("in an earlier run on %s, %.*s", card->info.description,
                                   (int)bytes, log));
    free(log);
    free(cache_key);
}

/* On the heap, or null. */
static char *read_build_log(bp_device *device, cl_program program) {
    cl_device_id id = device->adapter->id;
    size_t bytes = 0;
    device->cl->GetProgramBuildInfo(program, id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);

    char *log = NEW_ARRAY(char, bytes + 1);
    if (log)
        device->cl->GetProgramBuildInfo(program, id, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    return log;
}

/* Logs the compiler's words, and keeps them for `doctor`. */
static void record_failed_build(bp_device *device, cl_program program, const char *name) {
    char *log = read_build_log(device, program);
    char *message =
        format_string("the kernel %s didn't build:\n%.*s", name, MOST_LOG_BYTES, log ? log : "");
    free(log);

    char *cache_key = make_cache_key(device->adapter, FAILURE_OPTIONS);
    if (message && cache_key)
        write_cached(device->services->cache_folder, cache_key, message, strlen(message));
    free(cache_key);

    log_and_free(device->services, BP_LOG_INFO, message);
}

/* Compiling and caching ---------------------------------------------------------------------- */

/* Null if the cache has no binary that the driver takes. */
static cl_program load_binary(bp_device *device, const char *cache_key, const char *options) {
    const opencl_calls *cl = device->cl;
    size_t bytes;
    unsigned char *binary = read_cached(device->services->cache_folder, cache_key, &bytes);
    if (!binary)
        return NULL;

    cl_program program =
        cl->CreateProgramWithBinary(device->context, 1, &device->adapter->id, &bytes,
                                    (const unsigned char **)&binary, NULL, NULL);
    free(binary);

    if (program && cl->BuildProgram(program, 0, NULL, options, NULL, NULL) != CL_SUCCESS) {
        cl->ReleaseProgram(program);
        return NULL;
    }
    return program;
}

static void store_binary(bp_device *device, const char *cache_key, cl_program program) {
    const char *folder = device->services->cache_folder;
    if (!folder)
        return;

    size_t bytes = 0;
    device->cl->GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL);
    if (!bytes)
        return;

    unsigned char *binary = malloc(bytes);
    if (binary && device->cl->GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary,
                                             NULL) == CL_SUCCESS)
        write_cached(folder, cache_key, binary, bytes);
    free(binary);
}

static bp_status compile(bp_device *device, const kernel_key *key, const char *options,
                         cl_program *program, bp_error *error) {
    const char *source = kernel_source;
    cl_int code;
    *program = device->cl->CreateProgramWithSource(device->context, 1, &source, NULL, &code);
    TRY(opencl_status(code, "CreateProgramWithSource", error));

    char name[64];
    describe_kernel(key, name, sizeof name);
    device->compilations++;
    if (device->cl->BuildProgram(*program, 0, NULL, options, NULL, NULL) != CL_SUCCESS) {
        record_failed_build(device, *program, name);
        return FAIL(error, BP_UNSUPPORTED, "the kernel %s didn't build", name);
    }

    log_and_free(device->services, BP_LOG_DEBUG, format_string("built %s", name));
    return BP_OK;
}

/* The caller releases the program, if there is one, even after a failure. */
static bp_status load_or_compile(bp_device *device, const kernel_key *key, const char *options,
                                 cl_program *program, bp_error *error) {
    char *cache_key = make_cache_key(device->adapter, options);
    if (!cache_key)
        return NO_MEMORY(error);

    bp_status status = BP_OK;
    *program = load_binary(device, cache_key, options);
    if (!*program) {
        status = compile(device, key, options, program, error);
        if (status == BP_OK)
            store_binary(device, cache_key, *program);
    }

    free(cache_key);
    return status;
}

/* On the heap, or null. The source has every kernel, and these choose one and give it its sizes. */
static char *make_options(const bp_device *device, const kernel_key *key, const char *variant) {
    const bp_services *services = device->services;
    const char *function = kernel_name(key->function);
    const char *standard = strstr(variant, "-cl-std") ? "" : " -cl-std=CL1.2";
    const char *types = is_for_extra_types(key) ? " -DWITH_EXTRA_TYPES -DWITHOUT_BASIC_TYPES" : "";
    const char *from_user = services->setting_text(services->context, "build_options");

    return format_string("-w -DENTRY=kernel_%s -DRUN=run_%s -DONLY_%s -DTHREADS=%u -DTEAM=%u "
                         "-DTILE_SCALE=%u -DTYPE=%u -DSHARED_WORDS=%u -DSHARED_QUADS=%u%s%s%s %s",
                         function, function, function, key->threads, key->team, MAX(key->scale, 1),
                         key->type, MAX(key->shared_words, 1), MAX(key->shared_quads, 1), types,
                         standard, variant, from_user);
}

/* Choosing a variant ------------------------------------------------------------------------- */

bp_status create_kernel(bp_device *device, cl_program program, kernel function, cl_kernel *made,
                        bp_error *error) {
    char name[64];
    format_into(name, sizeof name, "kernel_%s", kernel_name(function));

    cl_int code;
    *made = device->cl->CreateKernel(program, name, &code);
    return opencl_status(code, "CreateKernel", error);
}

/* Only a built kernel knows it. 0 if the driver doesn't say. */
static size_t subgroup_size_of(bp_device *device, cl_kernel built, size_t threads) {
    subgroup_question *ask;
    void *from_extension = device->cl->GetExtensionFunctionAddressForPlatform(
        device->adapter->platform, "clGetKernelSubGroupInfoKHR");
    memcpy(&ask, &from_extension, sizeof ask);
    if (!ask)
        ask = device->cl->GetKernelSubGroupInfo;

    size_t size = 0;
    if (ask)
        ask(built, device->adapter->id, KERNEL_SUBGROUP_SIZE, sizeof threads, &threads, sizeof size,
            &size, NULL);
    return size;
}

/* A team shuffles among its threads, so it must lie within one full subgroup. */
static bool teams_fit_subgroups(bp_device *device, cl_kernel built, const kernel_key *key) {
    size_t size = subgroup_size_of(device, built, key->threads);
    return size && size % key->team == 0 && key->threads % size == 0;
}

/* Gives the verdicts that gpu_backend's `build` describes. */
static bp_status check_sizes(bp_device *device, cl_program program, const kernel_key *key,
                             bool uses_subgroups, bp_error *error) {
    cl_kernel built;
    if (create_kernel(device, program, key->function, &built, error) != BP_OK)
        return BP_UNSUPPORTED;

    size_t most_threads = 0;
    device->cl->GetKernelWorkGroupInfo(built, device->adapter->id, CL_KERNEL_WORK_GROUP_SIZE,
                                       sizeof most_threads, &most_threads, NULL);
    bp_status status = BP_OK;
    if (most_threads < key->threads)
        status = BP_INVALID;
    else if (uses_subgroups && !teams_fit_subgroups(device, built, key))
        status = BP_UNSUPPORTED;

    device->cl->ReleaseKernel(built);
    return status;
}

/* An empty `variant` is the baseline. */
static bp_status build_variant(bp_device *device, const kernel_key *key, const char *variant,
                               void **built, bp_error *error) {
    char *options = make_options(device, key, variant);
    if (!options)
        return NO_MEMORY(error);

    cl_program program = NULL;
    bp_status status = load_or_compile(device, key, options, &program, error);
    free(options);

    bool uses_subgroups = variant[0] && device->adapter->has_subgroups;
    if (status == BP_OK)
        status = check_sizes(device, program, key, uses_subgroups, error);

    if (status == BP_OK)
        *built = program;
    else if (program)
        device->cl->ReleaseProgram(program);
    return status;
}

bp_status build_program(bp_device *device, const kernel_key *key, void **built, bp_error *error) {
    const adapter *card = device->adapter;

    /* A group that is smaller than the device's team has only part of a subgroup. */
    bp_status status = BP_UNSUPPORTED;
    if (card->variant[0] && key->threads >= card->team)
        status = build_variant(device, key, card->variant, built, error);

    bool has_baseline = key->function != KERNEL_few_rows && key->function != KERNEL_code_tiles;
    if (status == BP_UNSUPPORTED && has_baseline)
        status = build_variant(device, key, "", built, error);
    return status;
}
