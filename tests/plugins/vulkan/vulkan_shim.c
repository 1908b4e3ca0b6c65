/* Stands in for libvulkan.so.1, in front of the loader that SHIM_LOADER names. It makes the device
 * look like a lesser one, and aborts if the plugin then oversteps. Each variable is a number:
 *
 *   SHIM_PHONE       no extension or feature, one queue without the transfer bit, 16 KiB of shared
 *                    memory, 128 threads, and 64 groups in each dimension
 *   SHIM_DISCRETE    memory of its own
 *   SHIM_BINDING     the cap on one binding; SHIM_ALLOCATION, on one allocation
 *   SHIM_REFUSE      a weight type whose pipelines don't compile, and SHIM_ACCEPT, how many of them
 *                    are refused before one does
 *   SHIM_LOSE        which submit or wait loses the device
 *   SHIM_DISPATCHES  the most in one command buffer */
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include "support/util.h"

#define PHONE_GROUPS 64
#define TYPE_CONSTANT 3

static PFN_vkGetInstanceProcAddr look_up;
static VkInstance instance;
#define REAL(name) ((PFN_vk##name)look_up(instance, "vk" #name))

static uint64_t knob(const char *name) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : 0;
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
    if (knob("SHIM_BINDING"))
        found->limits.maxStorageBufferRange = (uint32_t)knob("SHIM_BINDING");
    if (!knob("SHIM_PHONE"))
        return;
    found->limits.maxComputeSharedMemorySize = 16 * KIB;
    found->limits.maxComputeWorkGroupInvocations = 128;
    for (int i = 0; i < 3; i++)
        found->limits.maxComputeWorkGroupCount[i] = PHONE_GROUPS;
}

static void shim_GetPhysicalDeviceProperties2(VkPhysicalDevice card,
                                              VkPhysicalDeviceProperties2 *found) {
    REAL(GetPhysicalDeviceProperties2)(card, found);
    for (VkBaseOutStructure *link = found->pNext; link; link = link->pNext)
        if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES &&
            knob("SHIM_ALLOCATION"))
            ((VkPhysicalDeviceMaintenance3Properties *)link)->maxMemoryAllocationSize =
                knob("SHIM_ALLOCATION");
}

static VkResult shim_EnumerateDeviceExtensionProperties(VkPhysicalDevice card, const char *layer,
                                                        uint32_t *count,
                                                        VkExtensionProperties *found) {
    VkResult result = REAL(EnumerateDeviceExtensionProperties)(card, layer, count, found);
    *count = knob("SHIM_PHONE") ? 0 : *count;
    return knob("SHIM_PHONE") ? VK_SUCCESS : result;
}

static void shim_GetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice card, uint32_t *count,
                                                        VkQueueFamilyProperties *found) {
    REAL(GetPhysicalDeviceQueueFamilyProperties)(card, count, found);
    if (!knob("SHIM_PHONE") || !found)
        return;
    *count = found->queueCount = 1;
    found->queueFlags = VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT;
}

static VkResult shim_CreateDevice(VkPhysicalDevice card, const VkDeviceCreateInfo *info,
                                  const VkAllocationCallbacks *allocator, VkDevice *made) {
    const VkPhysicalDeviceFeatures2 *features = info->pNext;
    demand(!knob("SHIM_PHONE") ||
               (!info->enabledExtensionCount && !info->pEnabledFeatures && !features->pNext &&
                all_zero(&features->features, sizeof features->features)),
           "an optional feature is enabled");
    return REAL(CreateDevice)(card, info, allocator, made);
}

static VkResult shim_AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                                    const VkAllocationCallbacks *allocator, VkDeviceMemory *made) {
    demand(info->allocationSize - 1 <= knob("SHIM_ALLOCATION") - 1, "an allocation passes the cap");
    return REAL(AllocateMemory)(device, info, allocator, made);
}

static void shim_UpdateDescriptorSets(VkDevice device, uint32_t count,
                                      const VkWriteDescriptorSet *writes, uint32_t copy_count,
                                      const VkCopyDescriptorSet *copies) {
    for (uint32_t i = 0; i < count; i++)
        demand(writes[i].pBufferInfo->range - 1 <= knob("SHIM_BINDING") - 1,
               "a binding passes the cap");
    REAL(UpdateDescriptorSets)(device, count, writes, copy_count, copies);
}

static VkResult shim_CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                            const VkComputePipelineCreateInfo *info,
                                            const VkAllocationCallbacks *allocator,
                                            VkPipeline *made) {
    static uint64_t refusals;
    const uint32_t *constants = info->stage.pSpecializationInfo->pData;
    demand(!knob("SHIM_PHONE") ||
               (constants[0] <= 128 && 4 * constants[4] + 16 * constants[5] <= 16 * KIB),
           "a group is too large");
    /* The plain kernels decode every block type. */
    bool decodes =
        constants[TYPE_CONSTANT] == knob("SHIM_REFUSE") || constants[TYPE_CONSTANT] == 1001;
    if (knob("SHIM_REFUSE") && decodes && refusals++ <= knob("SHIM_ACCEPT") - 1)
        return VK_ERROR_UNKNOWN;
    return REAL(CreateComputePipelines)(device, cache, count, info, allocator, made);
}

static uint64_t dispatches;

static VkResult shim_EndCommandBuffer(VkCommandBuffer commands) {
    dispatches = 0;
    return REAL(EndCommandBuffer)(commands);
}

static void shim_CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    demand(!knob("SHIM_PHONE") || MAX(MAX(x, y), z) <= PHONE_GROUPS, "a grid passes the cap");
    demand(dispatches++ <= knob("SHIM_DISPATCHES") - 1, "a command buffer is too long");
    REAL(CmdDispatch)(commands, x, y, z);
}

static bool is_lost(void) {
    static uint64_t calls;
    return __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED) > knob("SHIM_LOSE") - 1;
}

static VkResult shim_QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *info,
                                 VkFence fence) {
    return is_lost() ? VK_ERROR_DEVICE_LOST : REAL(QueueSubmit)(queue, count, info, fence);
}

/* It waits, so that the same calls come in every run. */
static VkResult shim_GetFenceStatus(VkDevice device, VkFence fence) {
    return knob("SHIM_LOSE")
               ? (is_lost() ? VK_ERROR_DEVICE_LOST
                            : REAL(WaitForFences)(device, 1, &fence, VK_TRUE, UINT64_MAX))
               : REAL(GetFenceStatus)(device, fence);
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance asked, const char *name);

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance asked, const char *name) {
    void *found = dlsym(dlopen(getenv("SHIM_LOADER"), RTLD_NOW), "vkGetInstanceProcAddr");
    memcpy(&look_up, &found, sizeof look_up);
    instance = asked;
#define REPLACE(call)                                                                              \
    if (strcmp(name, "vk" #call) == 0)                                                             \
    return (PFN_vkVoidFunction)shim_##call
    REPLACE(GetPhysicalDeviceProperties);
    REPLACE(GetPhysicalDeviceProperties2);
    REPLACE(EnumerateDeviceExtensionProperties);
    REPLACE(GetPhysicalDeviceQueueFamilyProperties);
    REPLACE(CreateDevice);
    REPLACE(AllocateMemory);
    REPLACE(UpdateDescriptorSets);
    REPLACE(CreateComputePipelines);
    REPLACE(EndCommandBuffer);
    REPLACE(CmdDispatch);
    REPLACE(QueueSubmit);
    REPLACE(GetFenceStatus);
    return look_up(asked, name);
}
