/* Finds out what a physical device can do, and makes a logical device with just that. */
#include <unistd.h>

#include "matrices.h"
#include "vulkan.h"

#define MOST_FAMILIES 32
#define BILLION 1000000000U

/* Spelled out, as older headers lack it. */
#define PORTABILITY_SUBSET_EXTENSION "VK_KHR_portability_subset"

/* Puts a struct into the pNext chain that starts at `head`. */
static void chain(void *head, void *added, VkStructureType type) {
    VkBaseOutStructure *first = head, *link = added;
    link->sType = type;
    link->pNext = first->pNext;
    first->pNext = link;
}

/* Features ----------------------------------------------------------------------------------- */

/* The optional features that some variant uses. */
typedef struct {
    VkPhysicalDeviceFeatures2 all;
    VkPhysicalDeviceSubgroupSizeControlFeaturesEXT subgroups;
    VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dot;
    VkPhysicalDeviceShaderFloat16Int8FeaturesKHR halves;
    VkPhysicalDeviceVulkanMemoryModelFeaturesKHR memory_model;
    matrix_features matrices;
} features;

static void list_matrix_features(features *wanted) {
    wanted->halves.shaderFloat16 = VK_TRUE;
    chain(wanted, &wanted->halves,
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES_KHR);

    /* The kernels' atomics have the device as their scope. */
    wanted->memory_model.vulkanMemoryModel = VK_TRUE;
    wanted->memory_model.vulkanMemoryModelDeviceScope = VK_TRUE;
    chain(wanted, &wanted->memory_model,
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES_KHR);

    wanted->matrices.has_matrices = VK_TRUE;
    chain(wanted, &wanted->matrices, MATRIX_FEATURES_TYPE);
}

static bool has_matrix_features(const features *present) {
    return present->halves.shaderFloat16 && present->memory_model.vulkanMemoryModel &&
           present->memory_model.vulkanMemoryModelDeviceScope && present->matrices.has_matrices;
}

static bool set_up_matrices(const vulkan_api *vk, adapter *card, const features *present) {
    return has_matrix_features(present) &&
           choose_matrix_shape(vk, card->handle, card->subgroup_size, card->matrix) &&
           card->properties.limits.maxComputeSharedMemorySize >= 32 * KIB;
}

/* Chains and turns on the features of the variants that the adapter has. The same chain serves for
 * asking the driver about them, and for enabling them. */
static void list_features(const adapter *card, features *wanted) {
    *wanted = (features){.all.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                         .subgroups.subgroupSizeControl = card->narrows_subgroups,
                         .subgroups.computeFullSubgroups = VK_TRUE,
                         .dot.shaderIntegerDotProduct = VK_TRUE};

    if (card->has_subgroups)
        chain(wanted, &wanted->subgroups,
              VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT);
    if (card->has_dot)
        chain(wanted, &wanted->dot,
              VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR);
    if (card->has_matrices)
        list_matrix_features(wanted);
}

static void enable_extension(adapter *card, const char *name) {
    card->extensions[card->extension_count++] = name;
}

static void choose_extensions(adapter *card, const extension_list *offered) {
    if (card->has_subgroups)
        enable_extension(card, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
    if (card->has_dot)
        enable_extension(card, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
    if (card->has_matrices) {
        enable_extension(card, MATRIX_EXTENSION);
        enable_extension(card, VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME);
        enable_extension(card, VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME);
    }

    /* The specification demands this one of any program, if the driver offers it. */
    if (has_extension(offered, PORTABILITY_SUBSET_EXTENSION))
        enable_extension(card, PORTABILITY_SUBSET_EXTENSION);
}

/* A variant needs leave, its extensions, and then those extensions' features. */
static void choose_variants(const bp_instance *instance, adapter *card,
                            const extension_list *offered) {
    /* Only its extension promises that subgroups are full, and of the size that was reported. */
    variant most = card->most_variant;
    card->has_subgroups = card->has_subgroups && most >= VARIANT_SUBGROUPS &&
                          has_extension(offered, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
    card->has_dot = most >= VARIANT_DOT &&
                    has_extension(offered, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
    card->has_matrices = card->has_matrices && most >= VARIANT_MATRICES &&
                         has_extension(offered, MATRIX_EXTENSION) &&
                         has_extension(offered, VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME) &&
                         has_extension(offered, VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME);

    features present;
    list_features(card, &present);
    instance->vk.GetPhysicalDeviceFeatures2(card->handle, &present.all);

    card->has_subgroups = card->has_subgroups && present.subgroups.computeFullSubgroups;
    card->narrows_subgroups =
        card->narrows_subgroups && card->has_subgroups && present.subgroups.subgroupSizeControl;
    if (card->narrows_subgroups)
        card->subgroup_size = card->narrowest_subgroup;

    card->has_dot = card->has_dot && card->has_subgroups && present.dot.shaderIntegerDotProduct;
    card->has_matrices =
        card->has_matrices && card->has_subgroups && set_up_matrices(&instance->vk, card, &present);
}

/* Properties --------------------------------------------------------------------------------- */

/* Those of an extension that the driver lacks stay zero. */
typedef struct {
    VkPhysicalDeviceProperties2 all;
    VkPhysicalDeviceIDProperties id;
    VkPhysicalDeviceSubgroupProperties subgroups;
    VkPhysicalDeviceMaintenance3Properties sizes;
    VkPhysicalDeviceDriverPropertiesKHR driver;
    VkPhysicalDeviceSubgroupSizeControlPropertiesEXT widths;
    VkPhysicalDevicePCIBusInfoPropertiesEXT pci;
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia;
    VkPhysicalDeviceShaderCoreProperties2AMD amd;
    VkPhysicalDeviceShaderIntegerDotProductPropertiesKHR dot;
} extended_properties;

static void ask_for_properties(const vulkan_api *vk, const adapter *card,
                               const extension_list *offered, extended_properties *found) {
    *found = (extended_properties){.all.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    chain(found, &found->id, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES);
    chain(found, &found->subgroups, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES);
    chain(found, &found->sizes, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES);

    if (has_extension(offered, VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME))
        chain(found, &found->driver, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES_KHR);
    if (has_extension(offered, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME))
        chain(found, &found->widths,
              VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT);
    if (has_extension(offered, VK_EXT_PCI_BUS_INFO_EXTENSION_NAME))
        chain(found, &found->pci, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT);
    if (has_extension(offered, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME))
        chain(found, &found->nvidia,
              VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV);
    if (has_extension(offered, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME))
        chain(found, &found->amd, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD);
    if (has_extension(offered, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME))
        chain(found, &found->dot,
              VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES_KHR);

    vk->GetPhysicalDeviceProperties2(card->handle, &found->all);
}

/* Only NVIDIA's and AMD's drivers say, so for the rest this is a guess. */
static uint32_t count_processors(const extended_properties *found, uint32_t kind) {
    uint32_t reported = MAX(found->nvidia.shaderSMCount, found->amd.activeComputeUnitCount);
    if (reported)
        return reported;

    if (kind == BP_KIND_SOFTWARE) {
        long cores = sysconf(_SC_NPROCESSORS_ONLN);
        return (uint32_t)MAX(cores, 2);
    }
    return kind == BP_KIND_DISCRETE ? 32 : 8;
}

static bool can_shuffle(const VkPhysicalDeviceSubgroupProperties *subgroups) {
    return subgroups->subgroupSize >= 4 &&
           (subgroups->supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
           (subgroups->supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT);
}

/* What the properties allow. choose_variants then asks about the features. */
static void read_subgroups(const extended_properties *found, adapter *card) {
    const VkPhysicalDeviceLimits *limits = &card->properties.limits;
    const VkPhysicalDeviceSubgroupSizeControlPropertiesEXT *widths = &found->widths;
    const uint32_t wanted = card->quirks->has_few_registers ? widths->minSubgroupSize : 0;

    card->narrowest_subgroup = widths->minSubgroupSize;
    card->subgroup_size = found->subgroups.subgroupSize;
    card->has_subgroups = can_shuffle(&found->subgroups);
    card->has_matrices = widths->minSubgroupSize >= card->quirks->least_matrix_subgroup;
    card->narrows_subgroups = wanted && wanted < card->subgroup_size &&
                              (widths->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT);

    card->most_threads =
        MIN(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]);
    if (card->narrows_subgroups)
        card->most_threads = MIN(card->most_threads, wanted * widths->maxComputeWorkgroupSubgroups);
}

/* Each vendor packs its version into the number differently, so that is shown as it is. */
static void name_driver(const extended_properties *found, adapter *card) {
    const char *name = *found->driver.driverName ? found->driver.driverName : "unnamed";
    format_into(card->info.driver, sizeof card->info.driver, "%.40s %.70s (%#x)", name,
                found->driver.driverInfo, card->properties.driverVersion);
}

static void read_properties(const vulkan_api *vk, adapter *card, const extension_list *offered) {
    extended_properties found;
    ask_for_properties(vk, card, offered, &found);

    bp_device_info *info = &card->info;
    memcpy(info->uuid, found.id.deviceUUID, sizeof info->uuid);
    if (has_extension(offered, VK_EXT_PCI_BUS_INFO_EXTENSION_NAME))
        format_into(info->pci_address, sizeof info->pci_address, "%04x:%02x:%02x.%x",
                    found.pci.pciDomain, found.pci.pciBus, found.pci.pciDevice,
                    found.pci.pciFunction);
    info->max_allocation = found.sizes.maxMemoryAllocationSize / GPU_ALIGNMENT * GPU_ALIGNMENT;

    card->processors = count_processors(&found, info->kind);
    name_driver(&found, card);
    read_subgroups(&found, card);
    card->has_budget = has_extension(offered, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);

    /* A software device counts too, so that the kernels which need it get tested. */
    card->accelerates_dot =
        found.dot.integerDotProduct4x8BitPackedSignedAccelerated || info->kind == BP_KIND_SOFTWARE;
}

/* Every family that computes can also copy, whether or not it says so. One that doesn't draw is
 * preferred, as it keeps out of the desktop's way. */
static bool choose_family(const vulkan_api *vk, adapter *card) {
    VkQueueFamilyProperties families[MOST_FAMILIES];
    uint32_t count = MOST_FAMILIES;
    vk->GetPhysicalDeviceQueueFamilyProperties(card->handle, &count, families);

    bool has_family = false;
    for (uint32_t i = count; i-- > 0;) {
        bool computes = families[i].queueFlags & VK_QUEUE_COMPUTE_BIT;
        bool draws = families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT;
        if (!computes || (draws && has_family))
            continue;

        card->family = i;
        card->timestamp_bits = families[i].timestampValidBits;
        has_family = true;
    }
    return has_family;
}

static void write_description(adapter *card) {
    char subgroups[32] = "baseline";
    if (card->has_subgroups)
        format_into(subgroups, sizeof subgroups, "subgroups of %u", card->subgroup_size);

    format_into(card->info.description, sizeof card->info.description, "%.80s (%s%s%s)",
                card->properties.deviceName, subgroups, card->has_dot ? ", dot" : "",
                card->has_matrices ? ", matrices" : "");
}

/* Vulkan reports no rates, so these are of a modest device with that many processors. */
static void estimate_rates(adapter *card) {
    bp_device_info *info = &card->info;
    uint64_t strength = 4; /* of a processor, in cores of a software device */
    if (info->kind == BP_KIND_SOFTWARE)
        strength = 1;
    else if (info->kind == BP_KIND_DISCRETE)
        strength = 10;

    info->memory_rate = card->processors * strength * BILLION;
    info->compute_rate = info->memory_rate * strength * (card->has_matrices ? MATRIX_SPEEDUP : 1);
    info->link_rate = info->memory_is_host ? info->memory_rate : (uint64_t)10 * BILLION;
}

static uint32_t kind_of(VkPhysicalDeviceType type) {
    switch (type) {
    case VK_PHYSICAL_DEVICE_TYPE_CPU: return BP_KIND_SOFTWARE;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return BP_KIND_INTEGRATED;
    default: return BP_KIND_DISCRETE;
    }
}

/* The caller frees the items. After a failure the list is empty, and the baseline still works. */
static extension_list list_extensions(const vulkan_api *vk, VkPhysicalDevice handle) {
    extension_list offered = {0};
    vk->EnumerateDeviceExtensionProperties(handle, NULL, &offered.count, NULL);

    offered.items = NEW_ARRAY(VkExtensionProperties, offered.count);
    if (!offered.items ||
        vk->EnumerateDeviceExtensionProperties(handle, NULL, &offered.count, offered.items) < 0)
        offered.count = 0;
    return offered;
}

void examine_adapter(const bp_instance *instance, adapter *card) {
    const vulkan_api *vk = &instance->vk;
    bp_device_info *info = &card->info;
    vk->GetPhysicalDeviceProperties(card->handle, &card->properties);
    card->quirks = quirks_of(&card->properties);
    info->kind = kind_of(card->properties.deviceType);
    info->memory_is_host = info->kind != BP_KIND_DISCRETE;
    info->alignment = GPU_ALIGNMENT;

    extension_list offered = list_extensions(vk, card->handle);
    if (card->properties.apiVersion < VK_API_VERSION_1_1) {
        format_into(info->unusable, sizeof info->unusable,
                    "its driver has only Vulkan 1.0; upgrade it");
    } else if (!choose_family(vk, card)) {
        format_into(info->unusable, sizeof info->unusable, "it has no queue that computes");
    } else {
        read_properties(vk, card, &offered);
        choose_variants(instance, card, &offered);
        choose_extensions(card, &offered);
    }
    free(offered.items);

    write_description(card);
    estimate_rates(card);
}

void count_memory(const vulkan_api *vk, const adapter *card, bp_device_info *info) {
    VkPhysicalDeviceMemoryProperties2 all = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {0};
    if (card->has_budget)
        chain(&all, &budget, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT);
    vk->GetPhysicalDeviceMemoryProperties2(card->handle, &all);

    for (uint32_t i = 0; i < all.memoryProperties.memoryHeapCount; i++) {
        const VkMemoryHeap *heap = &all.memoryProperties.memoryHeaps[i];
        uint64_t free_bytes = heap->size;
        if (card->has_budget) {
            uint64_t allowed = MIN(budget.heapBudget[i], heap->size);
            free_bytes = allowed - MIN(budget.heapUsage[i], allowed);
        }

        /* An integrated GPU may split the host's memory into several heaps, all of which serve. Of
         * a discrete card's, only the largest local one does. */
        bool is_local = heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT;
        if (info->memory_is_host) {
            info->memory_total += heap->size;
            info->memory_free += free_bytes;
        } else if (is_local && heap->size > info->memory_total) {
            info->memory_total = heap->size;
            info->memory_free = free_bytes;
        }
    }
}

bp_status create_device(const vulkan_api *vk, const adapter *card, VkDevice *handle,
                        bp_error *error) {
    features wanted;
    list_features(card, &wanted);

    const float priority = 0.5F;
    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueFamilyIndex = card->family,
                                     .queueCount = 1,
                                     .pQueuePriorities = &priority};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = &wanted,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = card->extension_count,
                               .ppEnabledExtensionNames = card->extensions};
    return vulkan_status(vk->CreateDevice(card->handle, &info, NULL, handle), "CreateDevice",
                         error);
}
