/* Stands in for libvulkan.so.1, in front of the loader that SHIM_LOADER names. It makes the device
 * look like a lesser one, and aborts if the plugin then oversteps. Each variable is a number:
 *
 *   SHIM_PHONE       no extension or feature, one queue without the transfer bit, 16 KiB of shared
 *                    memory, 128 threads, and 64 groups in each dimension
 *   SHIM_DISCRETE    memory of its own
 *   SHIM_INTEL       Intel's, with subgroups from this size to 32, and cooperative matrices.
 * Kernels for those are saved as matrices.spv, and refused. SHIM_BINDING     the cap on one
 * binding; SHIM_ALLOCATION, on one allocation SHIM_REFUSE      a weight type whose pipelines don't
 * compile, and SHIM_ACCEPT, how many of them are refused before one does SHIM_LOSE        which
 * submit or wait loses the device SHIM_DISPATCHES  the most in one command buffer */
#include <dlfcn.h>

#include "plugins/vulkan/matrices.h"

#define INTEL_VENDOR 0x8086
#define PHONE_GROUPS 64
#define PHONE_THREADS 128
#define PHONE_SHARED_BYTES (16 * KIB)

/* The numbers of the specialization constants in pipelines.c. */
enum { THREADS_CONSTANT = 0, TYPE_CONSTANT = 3, WORDS_CONSTANT = 4, QUADS_CONSTANT = 5 };
/* The class of arguments.h with which a plain kernel decodes every block type. */
#define ANY_BLOCK_TYPE 1001

static PFN_vkGetInstanceProcAddr look_up;
static VkInstance instance;
#define REAL(name) ((PFN_vk##name)look_up(instance, "vk" #name))

static uint64_t knob(const char *name) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : 0;
}

/* A knob that isn't set is no limit. */
static uint64_t limit_of(const char *name) {
    uint64_t limit = knob(name);
    return limit ? limit : UINT64_MAX;
}

static void demand(bool condition, const char *what) {
    if (condition)
        return;

    (void)fprintf(stderr, "shim: %s\n", what);
    abort();
}

static void shim_GetPhysicalDeviceProperties(VkPhysicalDevice card,
                                             VkPhysicalDeviceProperties *found) {
    REAL(GetPhysicalDeviceProperties)(card, found);
    if (knob("SHIM_DISCRETE"))
        found->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    if (knob("SHIM_INTEL")) {
        found->deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
        found->vendorID = INTEL_VENDOR;
        found->limits.maxComputeSharedMemorySize = 64 * KIB;
    }
    if (knob("SHIM_BINDING"))
        found->limits.maxStorageBufferRange = (uint32_t)knob("SHIM_BINDING");
    if (!knob("SHIM_PHONE"))
        return;

    found->limits.maxComputeSharedMemorySize = PHONE_SHARED_BYTES;
    found->limits.maxComputeWorkGroupInvocations = PHONE_THREADS;
    for (int i = 0; i < 3; i++)
        found->limits.maxComputeWorkGroupCount[i] = PHONE_GROUPS;
}

/* In a pNext chain; null if it isn't there. */
static void *find_link(const void *head, VkStructureType type) {
    VkBaseOutStructure *link = ((const VkBaseOutStructure *)head)->pNext;
    while (link && link->sType != type)
        link = link->pNext;
    return link;
}

static void shim_GetPhysicalDeviceProperties2(VkPhysicalDevice card,
                                              VkPhysicalDeviceProperties2 *found) {
    REAL(GetPhysicalDeviceProperties2)(card, found);
    VkPhysicalDeviceMaintenance3Properties *sizes =
        find_link(found, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES);
    if (sizes && knob("SHIM_ALLOCATION"))
        sizes->maxMemoryAllocationSize = knob("SHIM_ALLOCATION");

    VkPhysicalDeviceSubgroupProperties *subgroups =
        find_link(found, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES);
    VkPhysicalDeviceSubgroupSizeControlPropertiesEXT *widths =
        find_link(found, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT);
    if (subgroups && widths && knob("SHIM_INTEL")) {
        subgroups->subgroupSize = widths->maxSubgroupSize = 32;
        widths->minSubgroupSize = (uint32_t)knob("SHIM_INTEL");
    }
}

static void shim_GetPhysicalDeviceFeatures2(VkPhysicalDevice card,
                                            VkPhysicalDeviceFeatures2 *found) {
    REAL(GetPhysicalDeviceFeatures2)(card, found);
    matrix_features *matrices = find_link(found, MATRIX_FEATURES_TYPE);
    if (matrices && knob("SHIM_INTEL"))
        matrices->has_matrices = VK_TRUE;
}

static VkResult shim_GetPhysicalDeviceCooperativeMatrixPropertiesKHR(VkPhysicalDevice card,
                                                                     uint32_t *count,
                                                                     void *shapes) {
    /* M, N and K; f16 times f16 into f32; not saturating; within a subgroup. */
    static const uint32_t fields[] = {8, 16, 16, 0, 0, 1, 1, 0, 3};
    (void)card;
    memcpy((char *)shapes + sizeof(VkBaseOutStructure), fields, sizeof fields);
    *count = 1;
    return VK_SUCCESS;
}

static VkResult shim_EnumerateDeviceExtensionProperties(VkPhysicalDevice card, const char *layer,
                                                        uint32_t *count,
                                                        VkExtensionProperties *found) {
    if (knob("SHIM_PHONE")) {
        *count = 0;
        return VK_SUCCESS;
    }

    /* The first is one that the plugin has no use for. */
    VkResult result = REAL(EnumerateDeviceExtensionProperties)(card, layer, count, found);
    if (found && knob("SHIM_INTEL"))
        format_into(found->extensionName, sizeof found->extensionName, MATRIX_EXTENSION);
    return result;
}

static void shim_GetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice card, uint32_t *count,
                                                        VkQueueFamilyProperties *found) {
    REAL(GetPhysicalDeviceQueueFamilyProperties)(card, count, found);
    if (!knob("SHIM_PHONE") || !found)
        return;

    *count = 1;
    found->queueCount = 1;
    found->queueFlags = VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT;
}

static VkResult shim_CreateDevice(VkPhysicalDevice card, const VkDeviceCreateInfo *info,
                                  const VkAllocationCallbacks *allocator, VkDevice *made) {
    const VkPhysicalDeviceFeatures2 *features = info->pNext;
    bool is_baseline = !info->enabledExtensionCount && !info->pEnabledFeatures &&
                       !features->pNext && all_zero(&features->features, sizeof features->features);
    if (knob("SHIM_PHONE"))
        demand(is_baseline, "an optional feature is enabled");

    /* The real device must not be asked for the matrices that it lacks. */
    VkDeviceCreateInfo plain = {.sType = info->sType,
                                .queueCreateInfoCount = info->queueCreateInfoCount,
                                .pQueueCreateInfos = info->pQueueCreateInfos};
    return REAL(CreateDevice)(card, knob("SHIM_INTEL") ? &plain : info, allocator, made);
}

static VkResult shim_CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                                        const VkAllocationCallbacks *allocator,
                                        VkShaderModule *made) {
    static const char name[] = "SPV_KHR_cooperative_matrix";
    if (!knob("SHIM_INTEL") || !memmem(info->pCode, info->codeSize, name, sizeof name))
        return REAL(CreateShaderModule)(device, info, allocator, made);

    FILE *file = fopen("matrices.spv", "wb");
    demand(file && fwrite(info->pCode, info->codeSize, 1, file) == 1 && fclose(file) == 0,
           "a shader can't be saved");
    return VK_ERROR_UNKNOWN;
}

static VkResult shim_AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                                    const VkAllocationCallbacks *allocator, VkDeviceMemory *made) {
    demand(info->allocationSize <= limit_of("SHIM_ALLOCATION"), "an allocation passes the cap");
    return REAL(AllocateMemory)(device, info, allocator, made);
}

static void shim_UpdateDescriptorSets(VkDevice device, uint32_t count,
                                      const VkWriteDescriptorSet *writes, uint32_t copy_count,
                                      const VkCopyDescriptorSet *copies) {
    for (uint32_t i = 0; i < count; i++)
        demand(writes[i].pBufferInfo->range <= limit_of("SHIM_BINDING"),
               "a binding passes the cap");
    REAL(UpdateDescriptorSets)(device, count, writes, copy_count, copies);
}

static bool refuses_pipeline(uint32_t type) {
    static uint64_t refusals;
    uint64_t refused_type = knob("SHIM_REFUSE");
    if (!refused_type || (type != refused_type && type != ANY_BLOCK_TYPE))
        return false;

    refusals++;
    return refusals <= limit_of("SHIM_ACCEPT");
}

static VkResult shim_CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                            const VkComputePipelineCreateInfo *info,
                                            const VkAllocationCallbacks *allocator,
                                            VkPipeline *made) {
    const uint32_t *constants = info->stage.pSpecializationInfo->pData;
    uint32_t shared_bytes = 4 * constants[WORDS_CONSTANT] + 16 * constants[QUADS_CONSTANT];
    if (knob("SHIM_PHONE"))
        demand(constants[THREADS_CONSTANT] <= PHONE_THREADS && shared_bytes <= PHONE_SHARED_BYTES,
               "a group is too large");

    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT *narrow = info->stage.pNext;
    if (knob("SHIM_INTEL") && info->stage.flags)
        demand(narrow && narrow->requiredSubgroupSize == knob("SHIM_INTEL"),
               "subgroups aren't the narrowest");

    if (refuses_pipeline(constants[TYPE_CONSTANT]))
        return VK_ERROR_UNKNOWN;
    return REAL(CreateComputePipelines)(device, cache, count, info, allocator, made);
}

/* In the command buffer that is being recorded. */
static uint64_t dispatches;

static VkResult shim_EndCommandBuffer(VkCommandBuffer commands) {
    dispatches = 0;
    return REAL(EndCommandBuffer)(commands);
}

static void shim_CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    if (knob("SHIM_PHONE"))
        demand(MAX(MAX(x, y), z) <= PHONE_GROUPS, "a grid passes the cap");

    dispatches++;
    demand(dispatches <= limit_of("SHIM_DISPATCHES"), "a command buffer is too long");
    REAL(CmdDispatch)(commands, x, y, z);
}

static bool is_lost(void) {
    static uint64_t calls;
    return __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED) >= limit_of("SHIM_LOSE");
}

static VkResult shim_QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *info,
                                 VkFence fence) {
    if (is_lost())
        return VK_ERROR_DEVICE_LOST;
    return REAL(QueueSubmit)(queue, count, info, fence);
}

static VkResult shim_GetFenceStatus(VkDevice device, VkFence fence) {
    if (!knob("SHIM_LOSE"))
        return REAL(GetFenceStatus)(device, fence);
    if (is_lost())
        return VK_ERROR_DEVICE_LOST;

    /* Waiting keeps the plugin from polling, so that every run makes the same calls. */
    return REAL(WaitForFences)(device, 1, &fence, VK_TRUE, UINT64_MAX);
}

#define REPLACED(call)                                                                             \
    { "vk" #call, (PFN_vkVoidFunction)shim_##call }

static const struct {
    const char *name;
    PFN_vkVoidFunction function;
} replacements[] = {
    REPLACED(GetPhysicalDeviceProperties),
    REPLACED(GetPhysicalDeviceProperties2),
    REPLACED(EnumerateDeviceExtensionProperties),
    REPLACED(GetPhysicalDeviceQueueFamilyProperties),
    REPLACED(GetPhysicalDeviceFeatures2),
    REPLACED(CreateDevice),
    REPLACED(CreateShaderModule),
    REPLACED(AllocateMemory),
    REPLACED(UpdateDescriptorSets),
    REPLACED(CreateComputePipelines),
    REPLACED(EndCommandBuffer),
    REPLACED(CmdDispatch),
    REPLACED(QueueSubmit),
    REPLACED(GetFenceStatus),
};

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance asked, const char *name);

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance asked, const char *name) {
    void *loader = dlopen(getenv("SHIM_LOADER"), RTLD_NOW);
    void *found = dlsym(loader, "vkGetInstanceProcAddr");
    memcpy(&look_up, &found, sizeof look_up);
    instance = asked;

    if (knob("SHIM_INTEL") &&
        strcmp(name, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR") == 0)
        return (PFN_vkVoidFunction)shim_GetPhysicalDeviceCooperativeMatrixPropertiesKHR;

    for (size_t i = 0; i < COUNT_OF(replacements); i++)
        if (strcmp(name, replacements[i].name) == 0)
            return replacements[i].function;
    return look_up(asked, name);
}
