/* Builds a program for each kernel that a plan asks for, or loads it from the cache on disk. */
#include "opencl.h"
#include "plugins/common/runtime/disk_cache.h"
#include "plugins/common/runtime/embed.h"

EMBED(kernel_source, "plugins/opencl/source.cl");

#define KERNEL_SUBGROUP_SIZE 0x2033
#define FAILURE_OPTIONS "the last failure"
#define MOST_LOG_BYTES 4096

static void say(const bp_services *services, uint32_t level, char *message) {
    if (message)
        services->log(services->context, level, message);
    free(message);
}

static char *cache_key(const adapter *card, const char *options) {
    uint64_t source = hash_bytes(0, kernel_source, strlen(kernel_source));
    return format_string("%s\n%016jx\n%s", card->identity, (uintmax_t)source, options);
}

void report_failed_build(const bp_services *services, const adapter *card) {
    char *key = cache_key(card, FAILURE_OPTIONS);
    size_t bytes;
    char *log = key ? read_cached(services->cache_folder, key, &bytes) : NULL;
    if (log)
        say(services, BP_LOG_INFO,
            format_string("in an earlier run on %s, %.*s", card->info.description, (int)bytes,
                          log));
    free(log);
    free(key);
}

static void keep_failure(bp_device *device, cl_program program, const char *name) {
    size_t bytes = 0;
    device->cl->GetProgramBuildInfo(program, device->adapter->id, CL_PROGRAM_BUILD_LOG, 0, NULL,
                                    &bytes);
    char *log = NEW_ARRAY(char, bytes + 1), *key = cache_key(device->adapter, FAILURE_OPTIONS);
    if (log)
        device->cl->GetProgramBuildInfo(program, device->adapter->id, CL_PROGRAM_BUILD_LOG, bytes,
                                        log, NULL);
    char *message =
        format_string("the kernel %s didn't build:\n%.*s", name, MOST_LOG_BYTES, log ? log : "");
    if (message && key)
        write_cached(device->services->cache_folder, key, message, strlen(message));
    say(device->services, BP_LOG_INFO, message);
    free(log);
    free(key);
}

static cl_program load_binary(bp_device *device, const char *key, const char *options) {
    const opencl_calls *cl = device->cl;
    size_t bytes;
    unsigned char *binary = read_cached(device->services->cache_folder, key, &bytes);
    cl_program program =
        binary ? cl->CreateProgramWithBinary(device->context, 1, &device->adapter->id, &bytes,
                                             (const unsigned char **)&binary, NULL, NULL)
               : NULL;
    free(binary);
    if (!program || cl->BuildProgram(program, 0, NULL, options, NULL, NULL) == CL_SUCCESS)
        return program;
    cl->ReleaseProgram(program);
    return NULL;
}

static void store_binary(bp_device *device, const char *key, cl_program program) {
    size_t bytes = 0;
    if (device->services->cache_folder)
        device->cl->GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL);
    unsigned char *binary = bytes ? malloc(bytes) : NULL;
    if (binary && device->cl->GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary,
                                             NULL) == CL_SUCCESS)
        write_cached(device->services->cache_folder, key, binary, bytes);
    free(binary);
}

static bp_status compile(bp_device *device, const char *name, const char *key, const char *options,
                         cl_program *program, bp_error *error) {
    cl_int code;
    *program = device->cl->CreateProgramWithSource(device->context, 1,
                                                   &(const char *){kernel_source}, NULL, &code);
    TRY(opencl_status(code, "CreateProgramWithSource", error));
    device->compilations++;
    if (device->cl->BuildProgram(*program, 0, NULL, options, NULL, NULL) != CL_SUCCESS) {
        keep_failure(device, *program, name);
        return FAIL(error, BP_UNSUPPORTED, "the kernel %s didn't build", name);
    }
    say(device->services, BP_LOG_DEBUG, format_string("built %s", name));
    store_binary(device, key, *program);
    return BP_OK;
}

bp_status create_kernel(bp_device *device, cl_program program, kernel function, cl_kernel *made,
                        bp_error *error) {
    char name[64];
    cl_int code;
    format_into(name, sizeof name, "kernel_%s", kernel_name(function));
    *made = device->cl->CreateKernel(program, name, &code);
    return opencl_status(code, "CreateKernel", error);
}

/* A team must lie within a subgroup, whose size only the built kernel knows. */
static bool suits_teams(bp_device *device, cl_kernel built, const kernel_key *key) {
    subgroup_question *ask;
    void *found = device->cl->GetExtensionFunctionAddressForPlatform(device->adapter->platform,
                                                                     "clGetKernelSubGroupInfoKHR");
    size_t threads = key->threads, size = 0;
    memcpy(&ask, &found, sizeof ask);
    if (!ask)
        ask = device->cl->GetKernelSubGroupInfo;
    if (ask)
        ask(built, device->adapter->id, KERNEL_SUBGROUP_SIZE, sizeof threads, &threads, sizeof size,
            &size, NULL);
    return size && size % key->team == 0 && threads % size == 0;
}

static bp_status check_sizes(bp_device *device, cl_program program, const kernel_key *key,
                             bool shuffles, bp_error *error) {
    cl_kernel built;
    size_t most = 0;
    if (create_kernel(device, program, key->function, &built, error) != BP_OK)
        return BP_UNSUPPORTED;
    device->cl->GetKernelWorkGroupInfo(built, device->adapter->id, CL_KERNEL_WORK_GROUP_SIZE,
                                       sizeof most, &most, NULL);
    bp_status status = most < key->threads                            ? BP_INVALID
                       : shuffles && !suits_teams(device, built, key) ? BP_UNSUPPORTED
                                                                      : BP_OK;
    device->cl->ReleaseKernel(built);
    return status;
}

static bp_status build_variant(bp_device *device, const kernel_key *key, const char *variant,
                               cl_program *program, bp_error *error) {
    const char *function = kernel_name(key->function);
    char name[64];
    describe_kernel(key, name, sizeof name);
    char *options =
        format_string("-w -DENTRY=kernel_%s -DRUN=run_%s -DONLY_%s -DTHREADS=%u -DTEAM=%u "
                      "-DTILE_SCALE=%u -DTYPE=%u "
                      "-DSHARED_WORDS=%u -DSHARED_QUADS=%u%s%s %s",
                      function, function, function, key->threads, key->team, MAX(key->scale, 1),
                      key->type, MAX(key->shared_words, 1), MAX(key->shared_quads, 1),
                      strstr(variant, "-cl-std") ? "" : " -cl-std=CL1.2", variant,
                      device->services->setting_text(device->services->context, "build_options"));
    char *entry = options ? cache_key(device->adapter, options) : NULL;
    *program = entry ? load_binary(device, entry, options) : NULL;
    bp_status status = !entry     ? NO_MEMORY(error)
                       : *program ? BP_OK
                                  : compile(device, name, entry, options, program, error);
    if (status == BP_OK)
        status =
            check_sizes(device, *program, key, *variant && device->adapter->has_subgroups, error);
    if (status != BP_OK && *program)
        device->cl->ReleaseProgram(*program);
    free(entry);
    free(options);
    return status;
}

bp_status build_program(bp_device *device, const kernel_key *key, void **built, bp_error *error) {
    const char *variant = device->adapter->variant;
    bool has_baseline = key->function != KERNEL_few_rows && key->function != KERNEL_code_tiles;
    cl_program program;
    /* A group that is smaller than the device's team has only part of a subgroup. */
    bp_status status = *variant && key->threads >= device->adapter->team
                           ? build_variant(device, key, variant, &program, error)
                           : BP_UNSUPPORTED;
    if (status == BP_UNSUPPORTED && has_baseline)
        status = build_variant(device, key, "", &program, error);
    if (status == BP_OK)
        *built = program;
    return status;
}
