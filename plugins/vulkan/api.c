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

bool has_extension(const extension_list *offered, const char *name) {
    for (uint32_t i = 0; i < offered->count; i++)
        if (strcmp(offered->items[i].extensionName, name) == 0)
            return true;
    return false;
}

static bool loader_offers(const vulkan_api *vk, const char *name) {
    VkExtensionProperties items[MOST_INSTANCE_EXTENSIONS];
    extension_list offered = {items, COUNT_OF(items)};
    if (vk->EnumerateInstanceExtensionProperties(NULL, &offered.count, items) < 0)
        return false;
    return has_extension(&offered, name);
}

static bp_status create_instance(vulkan_api *vk, bool validates, bp_error *error) {
    const char *extensions[3];
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .pEngineName = "Backplane",
                                     .apiVersion = VK_API_VERSION_1_1};
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application,
                                 .ppEnabledExtensionNames = extensions};

    static const char *const layer = VALIDATION_LAYER;
    static const VkValidationFeatureEnableEXT synchronisation =
        VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
    VkValidationFeaturesEXT checks = {.sType = VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT,
                                      .enabledValidationFeatureCount = 1,
                                      .pEnabledValidationFeatures = &synchronisation};
    if (validates) {
        info.pNext = &checks;
        info.enabledLayerCount = 1;
        info.ppEnabledLayerNames = &layer;
        extensions[info.enabledExtensionCount++] = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
        extensions[info.enabledExtensionCount++] = VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME;
    }

    /* Without this, the loader hides drivers that aren't fully conformant. */
    if (loader_offers(vk, VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME)) {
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

/* Looks all of them up even if one is missing, so that close_vulkan has what it needs. */
static bp_status find_calls(vulkan_api *vk, const library_symbol *calls, size_t count,
                            bp_error *error) {
    bool has_all = true;
    for (size_t i = 0; i < count; i++) {
        PFN_vkVoidFunction function = vk->look_up(vk->instance, calls[i].name);
        memcpy((char *)vk + calls[i].offset, &function, sizeof function);
        has_all = has_all && function;
    }

    if (!has_all)
        return FAIL(error, BP_NOT_FOUND, "the Vulkan loader is older than 1.1; upgrade it");
    return BP_OK;
}

static VKAPI_ATTR VkBool32 VKAPI_CALL log_finding(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                                                  VkDebugUtilsMessageTypeFlagsEXT types,
                                                  const VkDebugUtilsMessengerCallbackDataEXT *data,
                                                  void *user) {
    (void)severity;
    (void)types;
    const bp_services *services = user;
    services->log(services->context, BP_LOG_WARNING, data->pMessage);
    return VK_FALSE;
}

/* Sends what the validation layer finds to the host's log. */
static bp_status create_messenger(vulkan_api *vk, const bp_services *services, bp_error *error) {
    VkDebugUtilsMessengerCreateInfoEXT info = {
        .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                           VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        .pfnUserCallback = log_finding,
        .pUserData = (void *)services};

    VkResult result =
        EXTENSION_CALL(vk, CreateDebugUtilsMessengerEXT)(vk->instance, &info, NULL, &vk->messenger);
    return vulkan_status(result, "CreateDebugUtilsMessengerEXT", error);
}

#define REQUIRED_SYMBOL(name) {"vk" #name, offsetof(vulkan_api, name), false},

bp_status open_vulkan(vulkan_api *vk, const bp_services *services, bp_error *error) {
    static const char *const sonames[] = {"libvulkan.so.1", NULL};
    static const library_symbol entry = {"vkGetInstanceProcAddr", offsetof(vulkan_api, look_up),
                                         false};
    static const library_symbol loader_calls[] = {LOADER_CALLS(REQUIRED_SYMBOL)};
    static const library_symbol instance_calls[] = {INSTANCE_CALLS(REQUIRED_SYMBOL)};
    bool validates = services->setting_number(services->context, "validation");

    TRY(load_library(sonames, &entry, 1, vk, error));
    TRY(find_calls(vk, loader_calls, COUNT_OF(loader_calls), error));
    TRY(create_instance(vk, validates, error));
    TRY(find_calls(vk, instance_calls, COUNT_OF(instance_calls), error));

    if (validates)
        TRY(create_messenger(vk, services, error));
    return BP_OK;
}

void close_vulkan(vulkan_api *vk) {
    if (vk->messenger)
        EXTENSION_CALL(vk, DestroyDebugUtilsMessengerEXT)(vk->instance, vk->messenger, NULL);
    if (vk->DestroyInstance)
        vk->DestroyInstance(vk->instance, NULL);
}
