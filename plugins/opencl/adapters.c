/* Lists every platform's devices, and finds out what each can do. */
#include "opencl.h"
#include "plugins/common/runtime/library.h"

#define MOST_PLATFORMS 32
#define MOST_DEVICES 64
#define BILLION 1000000000U

/* The least that OpenCL 1.2's full profile promises, and more than a kernel's parameters take. */
#define LEAST_PARAMETER_BYTES 1024
#define USUAL_TEAM 16
#define NVIDIA_TEAM 32

#define NVIDIA_EXTENSION "cl_nv_device_attribute_query"

/* Questions that belong to extensions, which older headers lack. */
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

/* Asking the driver -------------------------------------------------------------------------- */

typedef struct {
    const opencl_calls *cl;
    cl_device_id id;
    char platform[256]; /* its version, and then the driver's own words */
    char extensions[16384];
} inquiry;

/* If the driver has no answer, gives false and leaves `answer` as it was. */
static bool ask(const inquiry *about, cl_device_info question, void *answer, size_t size) {
    return about->cl->GetDeviceInfo(about->id, question, size, answer, NULL) == CL_SUCCESS;
}

static cl_uint ask_number(const inquiry *about, cl_device_info question) {
    cl_uint answer = 0;
    return ask(about, question, &answer, sizeof answer) ? answer : 0;
}

static uint64_t ask_long_number(const inquiry *about, cl_device_info question) {
    cl_ulong answer = 0;
    return ask(about, question, &answer, sizeof answer) ? answer : 0;
}

/* "OpenCL C 1.2 ..." gives 12. */
static int ask_version(const inquiry *about, cl_device_info question) {
    char text[256] = "";
    if (!ask(about, question, text, sizeof text))
        return 0;

    const char *dot = strchr(text, '.');
    if (!dot || dot == text)
        return 0;
    return (dot[-1] - '0') * 10 + (dot[1] - '0');
}

static bool offers(const inquiry *about, const char *extension) {
    const char *found = strstr(about->extensions, extension);
    for (; found; found = strstr(found + 1, extension)) {
        char next = found[strlen(extension)];
        if (next == ' ' || next == '\0')
            return true;
    }
    return false;
}

/* Which card it is --------------------------------------------------------------------------- */

/* As cl_khr_pci_bus_info gives it. */
typedef struct {
    cl_uint domain, bus, device, function;
} pci_location;

static bool locate_nvidia(const inquiry *about, pci_location *pci) {
    bool is_known = ask(about, DEVICE_BUS_NVIDIA, &pci->bus, sizeof pci->bus);
    pci->domain = ask_number(about, DEVICE_DOMAIN_NVIDIA);

    cl_uint slot = ask_number(about, DEVICE_SLOT_NVIDIA);
    pci->device = slot >> 3;
    pci->function = slot & 7;
    return is_known;
}

static bool locate_amd(const inquiry *about, pci_location *pci) {
    enum { PCIE_TOPOLOGY = 1 };
    struct {
        uint8_t kind, unused[20], bus, device, function;
    } topology;
    if (!ask(about, DEVICE_TOPOLOGY_AMD, &topology, sizeof topology))
        return false;

    pci->bus = topology.bus;
    pci->device = topology.device;
    pci->function = topology.function;
    return topology.kind == PCIE_TOPOLOGY;
}

static bool locate(const inquiry *about, pci_location *pci) {
    if (offers(about, "cl_khr_pci_bus_info") && ask(about, DEVICE_PCI_ADDRESS, pci, sizeof *pci))
        return true;
    if (offers(about, NVIDIA_EXTENSION) && locate_nvidia(about, pci))
        return true;
    return offers(about, "cl_amd_device_attribute_query") && locate_amd(about, pci);
}

/* By these, the host sees that another plugin reaches the same card. */
static void read_address(const inquiry *about, bp_device_info *info) {
    if (offers(about, "cl_khr_device_uuid") &&
        !ask(about, DEVICE_UUID, info->uuid, sizeof info->uuid))
        memset(info->uuid, 0, sizeof info->uuid);

    pci_location pci = {0};
    if (locate(about, &pci))
        format_into(info->pci_address, sizeof info->pci_address, "%04x:%02x:%02x.%x", pci.domain,
                    pci.bus, pci.device, pci.function);
}

/* What the faster kernels can use ------------------------------------------------------------ */

typedef struct {
    int version;
    bool ptx; /* NVIDIA's inline assembly, for both shuffles and dot products */
    bool intel_shuffles, khr_shuffles, khr_dot, halves;
} device_features;

static bool has_packed_dot(const inquiry *about) {
    enum { PACKED_4X8_BITS = 1 };
    return offers(about, "cl_khr_integer_dot_product") &&
           (ask_long_number(about, DEVICE_DOT_CAPABILITIES) & PACKED_4X8_BITS);
}

static device_features read_features(const inquiry *about) {
    device_features has = {.version = ask_version(about, CL_DEVICE_VERSION)};
    has.ptx = offers(about, NVIDIA_EXTENSION) && ask_number(about, DEVICE_MAJOR_NVIDIA) >= 7;
    has.intel_shuffles =
        offers(about, "cl_intel_subgroups") && offers(about, "cl_intel_required_subgroup_size");
    has.khr_shuffles = has.version >= 20 && offers(about, "cl_khr_subgroup_shuffle");
    has.khr_dot = !has.ptx && has.version >= 30 && has_packed_dot(about);
    has.halves = offers(about, "cl_khr_fp16");
    return has;
}

/* With shuffles, PoCL 5 and 6 get one of few_rows' four rows wrong. 7.1 is known to be right. */
static bool miscompiles_shuffles(const inquiry *about) {
    const char *name = strstr(about->platform, "PoCL ");
    if (!name)
        return false;

    char *rest;
    long major = strtol(name + strlen("PoCL "), &rest, 10);
    return major < 7 || (major == 7 && starts_with(rest, ".0"));
}

static bool has_fast_signed_dot(const inquiry *about) {
    cl_bool accelerated[6] = {0}; /* the first is for signed bytes */
    return ask(about, DEVICE_PACKED_DOT_ACCELERATION, accelerated, sizeof accelerated) &&
           accelerated[0];
}

static void add_option(adapter *card, const char *option) {
    size_t used = strlen(card->variant);
    format_into(card->variant + used, sizeof card->variant - used, " %s", option);
}

static void write_compiler_options(const device_features *has, adapter *card) {
    if (has->khr_shuffles || has->khr_dot)
        add_option(card, has->version >= 30 ? "-cl-std=CL3.0" : "-cl-std=CL2.0");
    if (has->ptx)
        add_option(card, "-DWITH_PTX");

    if (card->has_subgroups) {
        add_option(card, has->khr_shuffles ? "-DWITH_SUBGROUPS=sub_group_shuffle_xor"
                                           : "-DWITH_SUBGROUPS=intel_sub_group_shuffle_xor");
        if (has->intel_shuffles)
            add_option(card, "-DREQUIRED_SUBGROUP_SIZE=16");
    }

    if (has->khr_dot)
        add_option(card, "-DWITH_DOT");
    if (has->halves)
        add_option(card, "-DWITH_HALVES");
}

static void choose_variant(const inquiry *about, const device_features *has, adapter *card) {
    bool offers_shuffles = has->intel_shuffles || has->khr_shuffles;
    card->has_subgroups = !has->ptx && offers_shuffles && !miscompiles_shuffles(about);
    card->has_shuffles = has->ptx || card->has_subgroups;
    card->accelerates_dot = has->ptx || (has->khr_dot && has_fast_signed_dot(about));
    card->team = has->ptx ? NVIDIA_TEAM : USUAL_TEAM;

    write_compiler_options(has, card);
}

static void write_description(const char *name, const device_features *has, adapter *card) {
    char words[64];
    format_into(words, sizeof words, "%s%s%s", card->has_shuffles ? ", subgroups" : "",
                has->ptx || has->khr_dot ? ", dot" : "", has->halves ? ", fp16" : "");

    const char *variant = words[0] ? words + strlen(", ") : "baseline";
    format_into(card->info.description, sizeof card->info.description, "%.90s (%s)", name, variant);
}

/* Limits ------------------------------------------------------------------------------------- */

/* Why the baseline can't run, or an empty text. */
static const char *find_obstacle(const inquiry *about, const adapter *card) {
    if (!ask_number(about, CL_DEVICE_AVAILABLE))
        return "its driver says that it isn't available";
    if (!ask_number(about, CL_DEVICE_COMPILER_AVAILABLE))
        return "its driver has no compiler";
    if (ask_version(about, CL_DEVICE_OPENCL_C_VERSION) < 12)
        return "its driver lacks OpenCL C 1.2; upgrade it";
    if (!ask_number(about, CL_DEVICE_ENDIAN_LITTLE))
        return "it is big-endian";

    char profile[64] = "";
    bool is_embedded =
        ask(about, CL_DEVICE_PROFILE, profile, sizeof profile) && starts_with(profile, "EMBEDDED");
    if (is_embedded && !offers(about, "cles_khr_int64"))
        return "it has no 64-bit integers";

    size_t parameter_bytes = 0;
    if (!ask(about, CL_DEVICE_MAX_PARAMETER_SIZE, &parameter_bytes, sizeof parameter_bytes) ||
        parameter_bytes < LEAST_PARAMETER_BYTES)
        return "its kernels take less than 1 KiB of parameters";

    if (card->most_threads < USUAL_TEAM)
        return "its groups have fewer than 16 threads";
    return "";
}

/* In a group: a power of two up to 1,024, or 0 if the driver doesn't say. */
static uint32_t find_most_threads(const inquiry *about) {
    size_t in_all = 1, along_axes[16] = {1};
    if (!ask(about, CL_DEVICE_MAX_WORK_GROUP_SIZE, &in_all, sizeof in_all) ||
        !ask(about, CL_DEVICE_MAX_WORK_ITEM_SIZES, along_axes, sizeof along_axes))
        return 0;

    uint32_t threads = 1024;
    while (threads > 1 && threads > MIN(in_all, along_axes[0]))
        threads /= 2;
    return threads;
}

static uint32_t kind_of(cl_device_type type, bool memory_is_host) {
    if (type & CL_DEVICE_TYPE_CPU)
        return BP_KIND_SOFTWARE;
    if (!(type & CL_DEVICE_TYPE_GPU))
        return BP_KIND_ACCELERATOR;
    return memory_is_host ? BP_KIND_INTEGRATED : BP_KIND_DISCRETE;
}

static void read_limits(const inquiry *about, adapter *card) {
    cl_device_type type = ask_long_number(about, CL_DEVICE_TYPE);
    card->most_threads = find_most_threads(about);

    cl_uint processors = ask_number(about, CL_DEVICE_MAX_COMPUTE_UNITS);
    uint64_t shared_bytes = ask_long_number(about, CL_DEVICE_LOCAL_MEM_SIZE);
    card->processors = MAX(processors, 1);
    card->shared_bytes = (uint32_t)MIN(shared_bytes, 64 * KIB);

    bp_device_info *info = &card->info;
    info->memory_is_host =
        (type & CL_DEVICE_TYPE_CPU) || ask_number(about, CL_DEVICE_HOST_UNIFIED_MEMORY);
    info->kind = kind_of(type, info->memory_is_host);
    info->memory_total = ask_long_number(about, CL_DEVICE_GLOBAL_MEM_SIZE);
    info->max_allocation = ask_long_number(about, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    info->alignment = GPU_ALIGNMENT;
}

/* OpenCL reports no rates, so these are of a modest device with that many processors. */
static void estimate_rates(adapter *card) {
    bp_device_info *info = &card->info;
    uint64_t strength = 2; /* of a processor, in cores of a software device */
    if (info->kind == BP_KIND_SOFTWARE)
        strength = 1;
    else if (info->kind == BP_KIND_DISCRETE)
        strength = 8;

    info->memory_rate = card->processors * strength * BILLION;
    info->compute_rate = info->memory_rate * strength;
    info->link_rate = info->memory_is_host ? info->memory_rate : (uint64_t)10 * BILLION;
}

/* The list ----------------------------------------------------------------------------------- */

void examine_adapter(const bp_instance *instance, adapter *card) {
    inquiry about = {.cl = &instance->cl, .id = card->id};
    char name[256] = "", driver[128] = "";
    if (!ask(&about, CL_DEVICE_NAME, name, sizeof name) ||
        !ask(&about, CL_DRIVER_VERSION, driver, sizeof driver) ||
        !ask(&about, CL_DEVICE_EXTENSIONS, about.extensions, sizeof about.extensions))
        about.extensions[0] = '\0';
    instance->cl.GetPlatformInfo(card->platform, CL_PLATFORM_VERSION, sizeof about.platform - 1,
                                 about.platform, NULL);
    format_into(card->identity, sizeof card->identity, "%s\n%s\n%s", name, driver, about.platform);
    format_into(card->info.driver, sizeof card->info.driver, "%.60s, %.60s", driver,
                about.platform);

    read_limits(&about, card);
    estimate_rates(card);
    read_address(&about, &card->info);

    device_features has = {0};
    if (card->takes_extensions)
        has = read_features(&about);
    choose_variant(&about, &has, card);
    write_description(name, &has, card);

    format_into(card->info.unusable, sizeof card->info.unusable, "%s", find_obstacle(&about, card));
}

/* A platform that fails to list its devices mustn't hide those of the others. */
static bp_status add_platform(bp_instance *instance, cl_platform_id platform, bp_error *error) {
    cl_device_id ids[MOST_DEVICES];
    cl_uint count = 0;
    if (instance->cl.GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MOST_DEVICES, ids, &count) !=
        CL_SUCCESS)
        return BP_OK;

    const bp_services *services = instance->services;
    bool takes_extensions = services->setting_number(services->context, "extensions");
    for (cl_uint i = 0; i < MIN(count, MOST_DEVICES); i++) {
        if (!RESERVE(instance->adapters, instance->adapter_capacity, instance->adapter_count + 1))
            return NO_MEMORY(error);

        adapter *card = &instance->adapters[instance->adapter_count++];
        *card = (adapter){.platform = platform, .id = ids[i], .takes_extensions = takes_extensions};
        examine_adapter(instance, card);
        report_failed_build(services, card);
    }
    return BP_OK;
}

#define REQUIRED_SYMBOL(name) {"cl" #name, offsetof(opencl_calls, name), false},

bp_status find_adapters(bp_instance *instance, bp_error *error) {
    static const char *const sonames[] = {"libOpenCL.so.1", NULL};
    static const library_symbol symbols[] = {
        {"clGetKernelSubGroupInfo", offsetof(opencl_calls, GetKernelSubGroupInfo), true},
        OPENCL_CALLS(REQUIRED_SYMBOL)};
    TRY(load_library(sonames, symbols, COUNT_OF(symbols), &instance->cl, error));

    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint count = 0;
    if (instance->cl.GetPlatformIDs(MOST_PLATFORMS, platforms, &count) != CL_SUCCESS || !count)
        return FAIL(error, BP_NOT_FOUND,
                    "the OpenCL loader finds no platform; install your card's driver");

    for (cl_uint i = 0; i < MIN(count, MOST_PLATFORMS); i++)
        TRY(add_platform(instance, platforms[i], error));
    if (!instance->adapter_count)
        return FAIL(error, BP_NOT_FOUND, "no OpenCL platform has a device");
    return BP_OK;
}
