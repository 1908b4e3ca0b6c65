/* The Vulkan functions that the plugin calls, looked up at run time. */
#ifndef VULKAN_API_H
#define VULKAN_API_H

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "support/util.h"

// clang-format off
#define LOADER_CALLS(X) \
    X(CreateInstance) X(EnumerateInstanceVersion) X(EnumerateInstanceExtensionProperties)
#define INSTANCE_CALLS(X) \
    X(DestroyInstance) X(EnumeratePhysicalDevices) X(EnumerateDeviceExtensionProperties) \
    X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2) \
    X(GetPhysicalDeviceMemoryProperties2) X(GetPhysicalDeviceQueueFamilyProperties) \
    X(CreateDevice) X(DestroyDevice) X(GetDeviceQueue) X(QueueSubmit) X(QueueWaitIdle) \
    X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) X(AllocateMemory) \
    X(FreeMemory) X(BindBufferMemory) X(MapMemory) X(CreateFence) X(DestroyFence) X(ResetFences) \
    X(GetFenceStatus) X(WaitForFences) X(CreateCommandPool) X(DestroyCommandPool) \
    X(ResetCommandPool) X(AllocateCommandBuffers) X(BeginCommandBuffer) X(EndCommandBuffer) \
    X(CmdPipelineBarrier) X(CmdCopyBuffer) X(CmdFillBuffer) X(CmdBindPipeline) \
    X(CmdBindDescriptorSets) X(CmdDispatch) X(CmdResetQueryPool) X(CmdWriteTimestamp) \
    X(CreateQueryPool) X(DestroyQueryPool) X(GetQueryPoolResults) X(CreateShaderModule) \
    X(DestroyShaderModule) X(CreateDescriptorSetLayout) X(DestroyDescriptorSetLayout) \
    X(CreatePipelineLayout) X(DestroyPipelineLayout) X(CreateComputePipelines) X(DestroyPipeline) \
    X(CreateDescriptorPool) X(DestroyDescriptorPool) X(AllocateDescriptorSets) \
    X(UpdateDescriptorSets)
// clang-format on

#define DECLARE_VULKAN_CALL(name) PFN_vk##name name;
typedef struct {
    PFN_vkGetInstanceProcAddr look_up;
    LOADER_CALLS(DECLARE_VULKAN_CALL)
    INSTANCE_CALLS(DECLARE_VULKAN_CALL)
    VkInstance instance;
    VkDebugUtilsMessengerEXT messenger;
} vulkan_api;

/* A function of an extension, which is looked up where it is used. It may be null. */
#define EXTENSION_CALL(api, name) ((PFN_vk##name)(api)->look_up((api)->instance, "vk" #name))

/* Makes an instance. BP_NOT_FOUND says why there is no usable driver. Close it even then. */
bp_status open_vulkan(vulkan_api *vk, const bp_services *services, bp_error *error);
void close_vulkan(vulkan_api *vk);

/* `call` is the function's name without "vk", for the message. */
bp_status vulkan_status(VkResult result, const char *call, bp_error *error);

typedef struct {
    VkExtensionProperties *items;
    uint32_t count;
} extension_list;

bool has_extension(const extension_list *offered, const char *name);

#endif
