/* Finds out what a physical device can do, and makes a device with just that. */
#include <unistd.h>

#include "vulkan.h"

#define MOST_FAMILIES 32
#define MOST_MATRIX_SHAPES 128

/* The optional features that some variant uses. */
typedef struct {
    VkPhysicalDeviceFeatures2 all;
    VkPhysicalDeviceSubgroupSizeControlFeaturesEXT subgroups;
    VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dot;
#ifdef HAVE_MATRICES
    VkPhysicalDeviceShaderFloat16Int8FeaturesKHR halves;
    VkPhysicalDeviceVulkanMemoryModelFeaturesKHR memory_model;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices;
#endif
} features;

static void chain(void *head, void *added, VkStructureType type) {
    VkBaseOutStructure *first = head, *link = added;
    link->sType = type;
    link->pNext = first->pNext;
    first->pNext = link;
}

/* Chains the structs of the variants that the adapter has, and asks for their features. */
static void list_features(const adapter *card, features *wanted) {
    *wanted = (features){.all.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                         .subgroups.computeFullSubgroups = VK_TRUE,
                         .dot.shaderIntegerDotProduct = VK_TRUE};
    if (card->has_subgroups)
        chain(wanted, &wanted->subgroups,
              VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT);
    if (card->has_dot)
        chain(wanted, &wanted->dot,
              VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR);
#ifdef HAVE_MATRICES
    if (!card->has_matrices)
        return;
    wanted->halves.shaderFloat16 = wanted->memory_model.vulkanMemoryModel =
        wanted->matrices.cooperativeMatrix = VK_TRUE;
    /* The kernels' atomics have the device as their scope. */
    wanted->memory_model.vulkanMemoryModelDeviceScope = VK_TRUE;
    chain(wanted, &wanted->halves,
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES_KHR);
    chain(wanted, &wanted->memory_model,
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES_KHR);
    chain(wanted, &wanted->matrices,
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR);
#endif
}

#ifdef HAVE_MATRICES
static bool is_8_or_16(uint32_t size) {
    return size == 8 || size == 16;
}

/* The largest f16 product that the kernels' tiles divide into. */
static bool choose_matrices(const vulkan_api *vk, adapter *card) {
    VkCooperativeMatrixPropertiesKHR shapes[MOST_MATRIX_SHAPES];
    uint32_t count = MOST_MATRIX_SHAPES, best = 0;
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (VkCooperativeMatrixPropertiesKHR){
            .sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list =
        (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)vk->look_up(
            vk->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    if (!list || list(card->handle, &count, shapes) < 0)
        return false;
    for (const VkCooperativeMatrixPropertiesKHR *s = shapes; s < shapes + count; s++) {
        if (s->AType != VK_COMPONENT_TYPE_FLOAT16_KHR || s->BType != s->AType ||
            s->CType != VK_COMPONENT_TYPE_FLOAT32_KHR || s->ResultType != s->CType ||
            s->scope != VK_SCOPE_SUBGROUP_KHR || s->saturatingAccumulation)
            continue;
        if (is_8_or_16(s->MSize) && is_8_or_16(s->NSize) && is_8_or_16(s->KSize) &&
            card->subgroup_size >= MAX(s->MSize, s->NSize) && card->subgroup_size <= 4 * s->MSize &&
            s->MSize * s->NSize * s->KSize > best) {
            best = s->MSize * s->NSize * s->KSize;
            memcpy(card->matrix, (uint32_t[]){s->MSize, s->NSize, s->KSize}, sizeof card->matrix);
        }
    }
    return best && card->properties.limits.maxComputeSharedMemorySize >= 32 * KIB;
}
#endif

static void enable(adapter *card, bool wanted, const char *extension) {
    if (wanted)
        card->extensions[card->extension_count++] = extension;
}

#define OFFERS(name) lists_extension(offered, count, name)

static void choose_variants(const bp_instance *instance, adapter *card,
                            const VkExtensionProperties *offered, uint32_t count) {
    int64_t most = setting_of(instance->services, "variant");
    /* Only this extension promises that subgroups are full, and of the size that was reported. */
    card->has_subgroups &=
        most >= VARIANT_SUBGROUPS && OFFERS(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
    card->has_dot = most >= VARIANT_DOT && OFFERS(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
    card->has_matrices = most >= VARIANT_MATRICES && OFFERS("VK_KHR_cooperative_matrix") &&
                         OFFERS(VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME) &&
                         OFFERS(VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME);
    features present;
    list_features(card, &present);
    instance->vk.GetPhysicalDeviceFeatures2(card->handle, &present.all);
    card->has_subgroups &= present.subgroups.computeFullSubgroups;
    card->has_dot &= card->has_subgroups && present.dot.shaderIntegerDotProduct;
#ifdef HAVE_MATRICES
    card->has_matrices = card->has_matrices && card->has_subgroups &&
                         present.halves.shaderFloat16 && present.memory_model.vulkanMemoryModel &&
                         present.memory_model.vulkanMemoryModelDeviceScope &&
                         present.matrices.cooperativeMatrix && choose_matrices(&instance->vk, card);
#else
    card->has_matrices = false;
#endif
    enable(card, card->has_subgroups, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
    enable(card, card->has_dot, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
    enable(card, card->has_matrices, "VK_KHR_cooperative_matrix");
    enable(card, card->has_matrices, VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME);
    enable(card, card->has_matrices, VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME);
    enable(card, OFFERS("VK_KHR_portability_subset"), "VK_KHR_portability_subset");
}

static void read_properties(const vulkan_api *vk, adapter *card,
                            const VkExtensionProperties *offered, uint32_t count) {
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    VkPhysicalDeviceIDProperties id = {0};
    VkPhysicalDeviceSubgroupProperties subgroups = {0};
    VkPhysicalDeviceMaintenance3Properties sizes = {0};
    VkPhysicalDevicePCIBusInfoPropertiesEXT pci = {0};
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {0};
    VkPhysicalDeviceShaderCoreProperties2AMD amd = {0};
    VkPhysicalDeviceShaderIntegerDotProductPropertiesKHR dot = {0};
    chain(&all, &id, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES);
    chain(&all, &subgroups, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES);
    chain(&all, &sizes, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES);
    if (OFFERS(VK_EXT_PCI_BUS_INFO_EXTENSION_NAME))
        chain(&all, &pci, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT);
    if (OFFERS(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME))
        chain(&all, &nvidia, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV);
    if (OFFERS(VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME))
        chain(&all, &amd, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD);
    if (OFFERS(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME))
        chain(&all, &dot,
              VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES_KHR);
    vk->GetPhysicalDeviceProperties2(card->handle, &all);

    bp_device_info *info = &card->info;
    memcpy(info->uuid, id.deviceUUID, sizeof info->uuid);
    if (pci.sType)
        format_into(info->pci_address, sizeof info->pci_address, "%04x:%02x:%02x.%x", pci.pciDomain,
                    pci.pciBus, pci.pciDevice, pci.pciFunction);
    info->max_allocation = sizes.maxMemoryAllocationSize / GPU_ALIGNMENT * GPU_ALIGNMENT;
    card->subgroup_size = subgroups.subgroupSize;
    card->has_subgroups = subgroups.subgroupSize >= 4 &&
                          subgroups.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT &&
                          subgroups.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    /* A software device counts, so that the kernels which need it get tested. */
    card->accelerates_dot =
        dot.integerDotProduct4x8BitPackedSignedAccelerated || info->kind == BP_KIND_SOFTWARE;
    card->has_budget = OFFERS(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    card->processors = MAX(nvidia.shaderSMCount, amd.activeComputeUnitCount);
    if (!card->processors)
        card->processors = info->kind == BP_KIND_SOFTWARE
                               ? (uint32_t)MAX(sysconf(_SC_NPROCESSORS_ONLN), 2)
                           : info->kind == BP_KIND_DISCRETE ? 32
                                                            : 8;
}

/* Every family that computes can also copy, whether or not it says so. One that doesn't draw keeps
 * out of the desktop's way. */
static bool choose_family(const vulkan_api *vk, adapter *card) {
    VkQueueFamilyProperties families[MOST_FAMILIES];
    uint32_t count = MOST_FAMILIES;
    bool found = false;
    vk->GetPhysicalDeviceQueueFamilyProperties(card->handle, &count, families);
    for (uint32_t i = count; i-- > 0;) {
        if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) ||
            (found && families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT))
            continue;
        card->family = i;
        card->timestamp_bits = families[i].timestampValidBits;
        found = true;
    }
    return found;
}

static void describe_adapter(adapter *card) {
    bp_device_info *info = &card->info;
    char subgroups[32] = "baseline";
    if (card->has_subgroups)
        format_into(subgroups, sizeof subgroups, "subgroups of %u", card->subgroup_size);
    format_into(info->description, sizeof info->description, "%.80s (%s%s%s)",
                card->properties.deviceName, subgroups, card->has_dot ? ", dot" : "",
                card->has_matrices ? ", matrices" : "");
    /* Vulkan reports no rates, so these are of a modest device with so many processors. */
    uint64_t each = info->kind == BP_KIND_SOFTWARE ? 1 : info->kind == BP_KIND_DISCRETE ? 10 : 4;
    info->memory_rate = card->processors * each * 1000000000U;
    info->compute_rate =
        card->processors * each * each * (card->has_matrices ? 4000000000U : 1000000000U);
    info->link_rate = info->memory_is_host ? info->memory_rate : 10000000000U;
}

void examine_adapter(const bp_instance *instance, adapter *card) {
    const vulkan_api *vk = &instance->vk;
    bp_device_info *info = &card->info;
    vk->GetPhysicalDeviceProperties(card->handle, &card->properties);
    VkPhysicalDeviceType type = card->properties.deviceType;
    card->quirks = quirks_of(&card->properties);
    info->kind = type == VK_PHYSICAL_DEVICE_TYPE_CPU              ? BP_KIND_SOFTWARE
                 : type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ? BP_KIND_INTEGRATED
                                                                  : BP_KIND_DISCRETE;
    info->memory_is_host = info->kind != BP_KIND_DISCRETE;
    info->alignment = GPU_ALIGNMENT;
    uint32_t count = 0;
    vk->EnumerateDeviceExtensionProperties(card->handle, NULL, &count, NULL);
    VkExtensionProperties *offered = NEW_ARRAY(VkExtensionProperties, count);
    /* Without the list, the baseline still works. */
    if (!offered || vk->EnumerateDeviceExtensionProperties(card->handle, NULL, &count, offered) < 0)
        count = 0;
    if (card->properties.apiVersion < VK_API_VERSION_1_1) {
        format_into(info->unusable, sizeof info->unusable,
                    "its driver has only Vulkan 1.0; upgrade it");
    } else if (!choose_family(vk, card)) {
        format_into(info->unusable, sizeof info->unusable, "it has no queue that computes");
    } else {
        read_properties(vk, card, offered, count);
        choose_variants(instance, card, offered, count);
    }
    free(offered);
    describe_adapter(card);
}

/* An integrated GPU may split the host's memory into several heaps, all of which serve. */
void count_memory(const vulkan_api *vk, const adapter *card, bp_device_info *info) {
    VkPhysicalDeviceMemoryProperties2 all = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {0};
    if (card->has_budget)
        chain(&all, &budget, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT);
    vk->GetPhysicalDeviceMemoryProperties2(card->handle, &all);
    for (uint32_t i = 0; i < all.memoryProperties.memoryHeapCount; i++) {
        const VkMemoryHeap *heap = &all.memoryProperties.memoryHeaps[i];
        uint64_t allowed = MIN(budget.heapBudget[i], heap->size);
        uint64_t unused =
            card->has_budget ? allowed - MIN(budget.heapUsage[i], allowed) : heap->size;
        if (info->memory_is_host) {
            info->memory_total += heap->size;
            info->memory_free += unused;
        } else if (heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT &&
                   heap->size > info->memory_total) {
            info->memory_total = heap->size;
            info->memory_free = unused;
        }
    }
}

bp_status create_device(const vulkan_api *vk, const adapter *card, VkDevice *handle,
                        bp_error *error) {
    features wanted;
    list_features(card, &wanted);
    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueFamilyIndex = card->family,
                                     .queueCount = 1,
                                     .pQueuePriorities = &(float){0.5F}};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = &wanted,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = card->extension_count,
                               .ppEnabledExtensionNames = card->extensions};
    return vulkan_status(vk->CreateDevice(card->handle, &info, NULL, handle), "CreateDevice",
                         error);
}
