/* Lists every platform's devices, and admits them by what they can do. */
#include "opencl.h"
#include "plugins/common/runtime/library.h"

#define MOST_PLATFORMS 32
#define MOST_DEVICES 64
/* The least that OpenCL 1.2's full profile promises, and more than a kernel's parameters take. */
#define LEAST_PARAMETER_BYTES 1024

/* Questions of extensions, which older headers lack. */
enum {
    DEVICE_UUID = 0x106A,
    DEVICE_DOT_CAPABILITIES = 0x1073,
    DEVICE_PACKED_DOT_ACCELERATION = 0x1075,
    DEVICE_MAJOR_NVIDIA = 0x4000,
    DEVICE_BUS_NVIDIA = 0x4008,
    DEVICE_SLOT_NVIDIA = 0x4009,
    DEVICE_DOMAIN_NVIDIA = 0x400A,
    DEVICE_TOPOLOGY_AMD = 0x4037,
    DEVICE_PCI_ADDRESS = 0x410F
};

typedef struct {
    const opencl_calls *cl;
    cl_device_id id;
    char platform[256]; /* its version, and then the driver's own words */
    char extensions[16384];
} inquiry;

/* A question that the driver can't answer leaves the answer as it was. */
#define ASK(about, question, answer)                                                               \
    ((about)->cl->GetDeviceInfo((about)->id, question, sizeof(answer), &(answer), NULL) ==         \
     CL_SUCCESS)

static cl_uint number_of(const inquiry *about, cl_device_info question) {
    cl_uint answer = 0;
    return ASK(about, question, answer) ? answer : 0;
}

static uint64_t bytes_of(const inquiry *about, cl_device_info question) {
    cl_ulong answer = 0;
    return ASK(about, question, answer) ? answer : 0;
}

static bool offers(const inquiry *about, const char *name) {
    for (const char *at = about->extensions; (at = strstr(at, name)); at++)
        if (!at[strlen(name)] || at[strlen(name)] == ' ')
            return true;
    return false;
}

/* "OpenCL C 1.2 ..." gives 12. */
static int version_of(const inquiry *about, cl_device_info question) {
    char text[256] = "";
    const char *dot = ASK(about, question, text) ? strchr(text, '.') : NULL;
    return dot && dot > text ? (dot[-1] - '0') * 10 + dot[1] - '0' : 0;
}

static void find_address(const inquiry *about, bp_device_info *info) {
    cl_uint pci[4] = {0};
    uint8_t topology[24];
    if (offers(about, "cl_khr_device_uuid") && !ASK(about, DEVICE_UUID, info->uuid))
        memset(info->uuid, 0, sizeof info->uuid);
    bool is_known = offers(about, "cl_khr_pci_bus_info") && ASK(about, DEVICE_PCI_ADDRESS, pci);
    if (!is_known && offers(about, "cl_nv_device_attribute_query")) {
        is_known = ASK(about, DEVICE_BUS_NVIDIA, pci[1]);
        pci[0] = number_of(about, DEVICE_DOMAIN_NVIDIA);
        pci[2] = number_of(about, DEVICE_SLOT_NVIDIA) >> 3;
        pci[3] = number_of(about, DEVICE_SLOT_NVIDIA) & 7;
    }
    if (!is_known && offers(about, "cl_amd_device_attribute_query") &&
        ASK(about, DEVICE_TOPOLOGY_AMD, topology)) {
        is_known = topology[0] == 1;
        for (int i = 1; i < 4; i++)
            pci[i] = topology[20 + i];
    }
    if (is_known)
        format_into(info->pci_address, sizeof info->pci_address, "%04x:%02x:%02x.%x", pci[0],
                    pci[1], pci[2], pci[3]);
}

static void append(char *text, size_t size, bool wanted, const char *added) {
    format_into(text + strlen(text), size - strlen(text), "%s", wanted ? added : "");
}

/* With shuffles, PoCL 5 and 6 get one of few_rows' four rows wrong. 7.1 is known to be right. */
static bool miscompiles_shuffles(const inquiry *about) {
    char *version = strstr(about->platform, "PoCL ");
    if (!version)
        return false;
    long major = strtol(version + strlen("PoCL "), &version, 10);
    return major < 7 || (major == 7 && starts_with(version, ".0"));
}

/* Describes the variant in `words`. */
static void choose_variant(const inquiry *about, adapter *card, char *words, size_t size) {
    int version = version_of(about, CL_DEVICE_VERSION);
    cl_bitfield dots = 0;
    bool has_ptx =
        offers(about, "cl_nv_device_attribute_query") && number_of(about, DEVICE_MAJOR_NVIDIA) >= 7;
    bool is_intel =
        offers(about, "cl_intel_subgroups") && offers(about, "cl_intel_required_subgroup_size");
    bool has_shuffle = version >= 20 && offers(about, "cl_khr_subgroup_shuffle");
    bool has_dot = !has_ptx && version >= 30 && offers(about, "cl_khr_integer_dot_product") &&
                   ASK(about, DEVICE_DOT_CAPABILITIES, dots) && dots & 1;
    bool has_halves = offers(about, "cl_khr_fp16");
    card->has_subgroups = !has_ptx && (is_intel || has_shuffle) && !miscompiles_shuffles(about);
    card->has_shuffles = has_ptx || card->has_subgroups;
    cl_bool accelerated[6] = {0}; /* the first is for signed bytes */
    card->accelerates_dot =
        has_ptx ||
        (has_dot && ASK(about, DEVICE_PACKED_DOT_ACCELERATION, accelerated) && accelerated[0]);
    card->team = has_ptx ? 32 : 16;
    char *options = card->variant;
    append(options, sizeof card->variant, has_shuffle || has_dot,
           version >= 30 ? " -cl-std=CL3.0" : " -cl-std=CL2.0");
    append(options, sizeof card->variant, has_ptx, " -DWITH_PTX");
    append(options, sizeof card->variant, card->has_subgroups,
           has_shuffle ? " -DWITH_SUBGROUPS=sub_group_shuffle_xor"
                       : " -DWITH_SUBGROUPS=intel_sub_group_shuffle_xor");
    append(options, sizeof card->variant, is_intel && card->has_subgroups,
           " -DREQUIRED_SUBGROUP_SIZE=16");
    append(options, sizeof card->variant, has_dot, " -DWITH_DOT");
    append(options, sizeof card->variant, has_halves, " -DWITH_HALVES");
    append(words, size, card->has_shuffles, ", subgroups");
    append(words, size, has_ptx || has_dot, ", dot");
    append(words, size, has_halves, ", fp16");
}

static const char *find_obstacle(const inquiry *about, const adapter *card) {
    char profile[64] = "";
    size_t parameter_bytes = 0;
    if (!number_of(about, CL_DEVICE_AVAILABLE))
        return "its driver says that it isn't available";
    if (!number_of(about, CL_DEVICE_COMPILER_AVAILABLE))
        return "its driver has no compiler";
    if (version_of(about, CL_DEVICE_OPENCL_C_VERSION) < 12)
        return "its driver lacks OpenCL C 1.2; upgrade it";
    if (!number_of(about, CL_DEVICE_ENDIAN_LITTLE))
        return "it is big-endian";
    if (ASK(about, CL_DEVICE_PROFILE, profile) && starts_with(profile, "EMBEDDED") &&
        !offers(about, "cles_khr_int64"))
        return "it has no 64-bit integers";
    if (!ASK(about, CL_DEVICE_MAX_PARAMETER_SIZE, parameter_bytes) ||
        parameter_bytes < LEAST_PARAMETER_BYTES)
        return "its kernels take less than 1 KiB of parameters";
    return card->most_threads < 16 ? "its groups have fewer than 16 threads" : "";
}

static void read_limits(const inquiry *about, adapter *card) {
    bp_device_info *info = &card->info;
    size_t group = 1, sizes[16] = {1};
    uint64_t type = bytes_of(about, CL_DEVICE_TYPE);
    if (ASK(about, CL_DEVICE_MAX_WORK_GROUP_SIZE, group) &&
        ASK(about, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizes))
        card->most_threads =
            1U << (31 - __builtin_clz((uint32_t)MIN(MIN(group, sizes[0]), 1024) | 1));
    card->processors = MAX(number_of(about, CL_DEVICE_MAX_COMPUTE_UNITS), 1);
    card->shared_bytes = (uint32_t)MIN(bytes_of(about, CL_DEVICE_LOCAL_MEM_SIZE), 64 * KIB);
    info->memory_is_host =
        type & CL_DEVICE_TYPE_CPU || number_of(about, CL_DEVICE_HOST_UNIFIED_MEMORY);
    info->kind = type & CL_DEVICE_TYPE_CPU      ? BP_KIND_SOFTWARE
                 : !(type & CL_DEVICE_TYPE_GPU) ? BP_KIND_ACCELERATOR
                 : info->memory_is_host         ? BP_KIND_INTEGRATED
                                                : BP_KIND_DISCRETE;
    info->memory_total = bytes_of(about, CL_DEVICE_GLOBAL_MEM_SIZE);
    info->max_allocation = bytes_of(about, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    info->alignment = GPU_ALIGNMENT;
    /* OpenCL reports no rates, so these are of a modest device with so many processors. */
    uint64_t each = info->kind == BP_KIND_SOFTWARE ? 1 : info->kind == BP_KIND_DISCRETE ? 8 : 2;
    info->memory_rate = card->processors * each * 1000000000U;
    info->compute_rate = info->memory_rate * each;
    info->link_rate = info->memory_is_host ? info->memory_rate : 10000000000U;
}

static void examine(const bp_instance *instance, adapter *card) {
    inquiry about = {.cl = &instance->cl, .id = card->id};
    char name[256] = "", driver[128] = "", words[64] = "";
    if (!ASK(&about, CL_DEVICE_NAME, name) || !ASK(&about, CL_DRIVER_VERSION, driver) ||
        !ASK(&about, CL_DEVICE_EXTENSIONS, about.extensions))
        about.extensions[0] = '\0';
    instance->cl.GetPlatformInfo(card->platform, CL_PLATFORM_VERSION, sizeof about.platform - 1,
                                 about.platform, NULL);
    read_limits(&about, card);
    find_address(&about, &card->info);
    card->team = 16;
    if (instance->services->setting_number(instance->services->context, "extensions"))
        choose_variant(&about, card, words, sizeof words);
    format_into(card->identity, sizeof card->identity, "%s\n%s\n%s", name, driver, about.platform);
    format_into(card->info.description, sizeof card->info.description, "%.90s (%s)", name,
                *words ? words + 2 : "baseline");
    format_into(card->info.unusable, sizeof card->info.unusable, "%s", find_obstacle(&about, card));
}

bp_status find_adapters(bp_instance *instance, bp_error *error) {
#define SYMBOL(name) {"cl" #name, offsetof(opencl_calls, name), false},
    static const library_symbol symbols[] = {
        {"clGetKernelSubGroupInfo", offsetof(opencl_calls, GetKernelSubGroupInfo), true},
        OPENCL_CALLS(SYMBOL)};
    const opencl_calls *cl = &instance->cl;
    TRY(load_library((const char *[]){"libOpenCL.so.1", NULL}, symbols, COUNT_OF(symbols),
                     &instance->cl, error));
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint count = 0;
    if (cl->GetPlatformIDs(MOST_PLATFORMS, platforms, &count) != CL_SUCCESS || !count)
        return FAIL(error, BP_NOT_FOUND,
                    "the OpenCL loader finds no platform; install your card's driver");
    for (cl_uint p = 0; p < MIN(count, MOST_PLATFORMS); p++) {
        cl_device_id ids[MOST_DEVICES];
        cl_uint found = 0;
        if (cl->GetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MOST_DEVICES, ids, &found) !=
            CL_SUCCESS)
            continue;
        for (cl_uint d = 0; d < MIN(found, MOST_DEVICES); d++) {
            if (!RESERVE(instance->adapters, instance->adapter_capacity,
                         instance->adapter_count + 1))
                return NO_MEMORY(error);
            adapter *card = &instance->adapters[instance->adapter_count++];
            *card = (adapter){.platform = platforms[p], .id = ids[d]};
            examine(instance, card);
            report_failed_build(instance->services, card);
        }
    }
    return instance->adapter_count ? BP_OK
                                   : FAIL(error, BP_NOT_FOUND, "no OpenCL platform has a device");
}
