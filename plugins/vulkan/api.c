/* Opens the loader, and makes an instance. */
#include "api.h"

#include "plugins/common/runtime/library.h"

#define VALIDATION_LAYER "VK_LAYER_KHRONOS_validation"
#define MOST_INSTANCE_EXTENSIONS 128

bp_status vulkan_status(VkResult result, const char *call, bp_error *error) {
    switch (result) {
    case VK_SUCCESS: return BP_OK;
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_OUT_OF_POOL_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
        return FAIL(error, BP_OUT_OF_MEMORY, "vk%s: out of memory", call);
    case VK_ERROR_DEVICE_LOST:
        return FAIL(
            error, BP_DEVICE_LOST,
            "vk%s: the device was lost; if its watchdog fired, lower plugin.vulkan.submit_us",
            call);
    default: return FAIL(error, BP_FAILED, "vk%s: Vulkan error %d", call, result);
    }
}

bool lists_extension(const VkExtensionProperties *extensions, uint32_t count, const char *name) {
    for (uint32_t i = 0; i < count; i++)
        if (strcmp(extensions[i].extensionName, name) == 0)
            return true;
    return false;
}

static VKAPI_ATTR VkBool32 VKAPI_CALL pass_on(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                                              VkDebugUtilsMessageTypeFlagsEXT types,
                                              const VkDebugUtilsMessengerCallbackDataEXT *data,
                                              void *user) {
    (void)severity;
    (void)types;
    const bp_services *services = user;
    services->log(services->context, BP_LOG_WARNING, data->pMessage);
    return VK_FALSE;
}

static bp_status create_instance(vulkan_api *vk, bool validates, bp_error *error) {
    VkExtensionProperties offered[MOST_INSTANCE_EXTENSIONS];
    uint32_t count = MOST_INSTANCE_EXTENSIONS;
    if (vk->EnumerateInstanceExtensionProperties(NULL, &count, offered) < 0)
        count = 0;
    const char *extensions[3], *layer = VALIDATION_LAYER;
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .pEngineName = "Backplane",
                                     .apiVersion = VK_API_VERSION_1_1};
    VkValidationFeatureEnableEXT synchronisation =
        VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
    VkValidationFeaturesEXT checks = {.sType = VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT,
                                      .enabledValidationFeatureCount = 1,
                                      .pEnabledValidationFeatures = &synchronisation};
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pNext = validates ? &checks : NULL,
                                 .pApplicationInfo = &application,
                                 .enabledLayerCount = validates,
                                 .ppEnabledLayerNames = &layer,
                                 .ppEnabledExtensionNames = extensions};
    if (validates) {
        extensions[info.enabledExtensionCount++] = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
        extensions[info.enabledExtensionCount++] = VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME;
    }
    /* Without this the loader hides drivers that aren't fully conformant. */
    if (lists_extension(offered, count, VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME)) {
        extensions[info.enabledExtensionCount++] = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
        info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    }
    VkInstance instance;
    VkResult result = vk->CreateInstance(&info, NULL, &instance);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
        return FAIL(error, BP_NOT_FOUND, "the Vulkan loader finds no driver; install your card's");
    if (result == VK_ERROR_LAYER_NOT_PRESENT)
        return FAIL(error, BP_INVALID,
                    "validation is on, but " VALIDATION_LAYER " isn't installed");
    TRY(vulkan_status(result, "CreateInstance", error));
    vk->instance = instance;
    return BP_OK;
}

bp_status open_vulkan(vulkan_api *vk, const bp_services *services, bp_error *error) {
    static const library_symbol entry = {"vkGetInstanceProcAddr", offsetof(vulkan_api, look_up),
                                         false};
    bool validates = services->setting_number(services->context, "validation"), is_complete = true;
    TRY(load_library((const char *[]){"libvulkan.so.1", NULL}, &entry, 1, vk, error));
#define LOOK_UP(name)                                                                              \
    vk->name = (PFN_vk##name)vk->look_up(vk->instance, "vk" #name);                                \
    is_complete &= vk->name != NULL;
    LOADER_CALLS(LOOK_UP)
    if (is_complete) {
        TRY(create_instance(vk, validates, error));
        INSTANCE_CALLS(LOOK_UP)
    }
    if (!is_complete)
        return FAIL(error, BP_NOT_FOUND, "the Vulkan loader is older than 1.1; upgrade it");
    if (!validates)
        return BP_OK;
    VkDebugUtilsMessengerCreateInfoEXT info = {
        .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                           VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        .pfnUserCallback = pass_on,
        .pUserData = (void *)services};
    PFN_vkCreateDebugUtilsMessengerEXT create = (PFN_vkCreateDebugUtilsMessengerEXT)vk->look_up(
        vk->instance, "vkCreateDebugUtilsMessengerEXT");
    return vulkan_status(create(vk->instance, &info, NULL, &vk->messenger),
                         "CreateDebugUtilsMessengerEXT", error);
}

void close_vulkan(vulkan_api *vk) {
    if (vk->messenger)
        ((PFN_vkDestroyDebugUtilsMessengerEXT)vk->look_up(
            vk->instance, "vkDestroyDebugUtilsMessengerEXT"))(vk->instance, vk->messenger, NULL);
    if (vk->DestroyInstance)
        vk->DestroyInstance(vk->instance, NULL);
}
