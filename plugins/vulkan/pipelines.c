/* Builds a pipeline for each kernel that a plan asks for, in the best variant that compiles. */
#include "plugins/common/runtime/embed.h"
#include "spirv/spirv.h"
#include "vulkan.h"

/* Makefile.inc builds the same list. */
#define BASELINE_SHADER(name) SHADER(name, BASELINE)
// clang-format off
#define SHADERS \
    SHADER(matrix_tiles, MATRICES) SHADER(flash, MATRICES) EXTRA(matrix_tiles, MATRICES) \
    SHADER(code_tiles, DOT) SHADER(matvec_codes, DOT) SHADER(matvec_codes, SUBGROUPS) \
    SHADER(matvec_floats, SUBGROUPS) SHADER(few_rows, SUBGROUPS) SHADER(to_halves, SUBGROUPS) \
    SHADER(head_scan, SUBGROUPS) SHADER(gated_delta, SUBGROUPS) SHADER(gated_norm, SUBGROUPS) \
    SHADER(aligned_norm, SUBGROUPS) SHADER(finish_heads, SUBGROUPS) SHADER(pick_experts, SUBGROUPS) \
    SHADER(few_pairs, SUBGROUPS) \
    BASELINE_KERNELS(BASELINE_SHADER) \
    EXTRA(code_tiles, DOT) EXTRA(matvec_codes, DOT) EXTRA(matvec_floats, SUBGROUPS) \
    EXTRA(copy, BASELINE) EXTRA(plain_product, BASELINE) EXTRA(split_rows, BASELINE) \
    EXTRA(matvec_codes, BASELINE) EXTRA(matvec_floats, BASELINE) EXTRA(tiles, BASELINE)

#define EXTRA(name, needs) EMBED(extra_##name##_##needs, "plugins/vulkan/extra/" #name "-" #needs ".spv");
#define SHADER(name, needs) EMBED(shader_##name##_##needs, "plugins/vulkan/" #name "-" #needs ".spv");
SHADERS
#undef SHADER
#undef EXTRA
// clang-format on

typedef struct {
    kernel function;
    variant needs;
    const char *start, *end;
    bool is_for_extra_types;
} shader;

/* Each kernel's best variant comes first. */
#define SHADER(name, needs)                                                                        \
    {KERNEL_##name, VARIANT_##needs, shader_##name##_##needs, shader_##name##_##needs##_end, false},
#define EXTRA(name, needs)                                                                         \
    {KERNEL_##name, VARIANT_##needs, extra_##name##_##needs, extra_##name##_##needs##_end, true},
static const shader shaders[] = {SHADERS};

int layout_of(const kernel_key *key) {
    if (is_for_extra_types(key))
        return LAYOUT_EXTRA;
    return is_product_kernel(key->function) ? LAYOUT_PRODUCT : LAYOUT_NODE;
}

typedef struct {
    VkPipeline pipeline;
    const shader *code;
} built_kernel;

VkPipeline pipeline_of(const launch *call) {
    return ((const built_kernel *)call->built)->pipeline;
}

/* Unless `block` is null, the module serves only launches that have those arguments. */
static bp_status create_module(bp_device *device, const shader *code, const void *block,
                               VkShaderModule *module, bp_error *error) {
    const uint32_t *words = (const uint32_t *)(const void *)code->start;
    size_t count = (size_t)(code->end - code->start) / sizeof *words;

    uint32_t *folded = NULL, *translated = NULL;
    if (block)
        words = folded = fold_arguments(words, &count, block);
    if (words && code->needs == VARIANT_MATRICES)
        words = translated = translate_matrices(words, &count);
    if (!words) {
        free(folded);
        return NO_MEMORY(error);
    }

    VkShaderModuleCreateInfo source = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                       .codeSize = count * sizeof *words,
                                       .pCode = words};
    bp_status status = VK(device, CreateShaderModule, error, &source, NULL, module);
    free(folded);
    free(translated);
    return status;
}

static bp_status compile(bp_device *device, const shader *code, const kernel_key *key,
                         const void *block, VkPipeline *pipeline, bp_error *error) {
    const adapter *card = device->adapter;

    /* By their constant_id in the shaders. */
    const uint32_t constants[] = {key->threads,
                                  key->team,
                                  MAX(key->scale, 1),
                                  key->type,
                                  MAX(key->shared_words, 1),
                                  MAX(key->shared_quads, 1),
                                  key->threads,
                                  card->matrix[0],
                                  card->matrix[1],
                                  card->matrix[2],
                                  card->subgroup_size,
                                  key->is_split,
                                  card->quirks->has_few_registers,
                                  count_head_slices(card, key->scale),
                                  card->quirks->turns_values};

    VkSpecializationMapEntry entries[COUNT_OF(constants)];
    for (uint32_t i = 0; i < COUNT_OF(constants); i++)
        entries[i] = (VkSpecializationMapEntry){i, 4 * i, 4};
    VkSpecializationInfo specialization = {COUNT_OF(entries), entries, sizeof constants, constants};

    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .pName = "main",
                  .pSpecializationInfo = &specialization},
        .layout = device->pipeline_layouts[layout_of(key)]};
    if (code->needs != VARIANT_BASELINE)
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;

    VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT narrow = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT,
        .requiredSubgroupSize = card->subgroup_size};
    if (code->needs != VARIANT_BASELINE && card->narrows_subgroups)
        info.stage.pNext = &narrow;

    TRY(create_module(device, code, block, &info.stage.module, error));
    bp_status status =
        VK(device, CreateComputePipelines, error, VK_NULL_HANDLE, 1, &info, NULL, pipeline);
    device->vk->DestroyShaderModule(device->handle, info.stage.module, NULL);
    return status;
}

static bool can_run(const bp_device *device, const shader *code, const kernel_key *key) {
    const adapter *card = device->adapter;
    const bool has[] = {true, card->has_subgroups, card->has_dot, card->has_matrices};
    return code->function == key->function && has[code->needs] &&
           code->is_for_extra_types == is_for_extra_types(key) &&
           device->pipeline_layouts[layout_of(key)] &&
           (code->needs == VARIANT_BASELINE || key->threads % card->subgroup_size == 0);
}

static void log_build(const bp_device *device, const shader *code, const kernel_key *key,
                      bp_status status, const bp_error *error) {
    static const char *const variants[] = {"baseline", "subgroups", "dot", "matrices"};
    char name[64];
    char message[300];
    describe_kernel(key, name, sizeof name);

    if (status == BP_OK)
        format_into(message, sizeof message, "built %s (%s)", name, variants[code->needs]);
    else
        format_into(message, sizeof message, "the driver refused %s (%s): %.200s", name,
                    variants[code->needs], error->message);
    device->services->log(device->services->context,
                          status == BP_OK ? BP_LOG_DEBUG : BP_LOG_WARNING, message);
}

/* Drivers report a compiler's failure as almost any error, so only a loss stops the search. */
static bp_status compile_best_variant(bp_device *device, const kernel_key *key, built_kernel *built,
                                      bp_error *error) {
    for (const shader *code = shaders; code < shaders + COUNT_OF(shaders); code++) {
        if (!can_run(device, code, key))
            continue;

        built->code = code;
        bp_status status = compile(device, code, key, NULL, &built->pipeline, error);
        log_build(device, code, key, status, error);
        if (status == BP_OK || status == BP_DEVICE_LOST)
            return status;
    }
    return BP_UNSUPPORTED;
}

static bp_status build_kernel(bp_device *device, const kernel_key *key, void **built,
                              bp_error *error) {
    built_kernel *result = NEW_ARRAY(built_kernel, 1);
    if (!result)
        return NO_MEMORY(error);

    bp_status status = compile_best_variant(device, key, result, error);
    if (status != BP_OK) {
        free(result);
        return status;
    }

    *built = result;
    return BP_OK;
}

bp_status specialize_pipeline(bp_device *device, const launch *call, const void *block,
                              VkPipeline *pipeline, bp_error *error) {
    return compile(device, ((const built_kernel *)call->built)->code, &call->key, block, pipeline,
                   error);
}

static uint32_t power_of_two_within(uint32_t limit) {
    return 1U << (31 - __builtin_clz(MAX(limit, 1)));
}

static void describe_backend(bp_device *device) {
    const adapter *card = device->adapter;
    const VkPhysicalDeviceLimits *limits = &card->properties.limits;
    gpu_backend *backend = &device->backend;
    uint32_t team = (uint32_t)setting_of(device->services, "team");

    *backend = (gpu_backend){
        .processors = card->processors,
        .most_threads = power_of_two_within(card->most_threads),
        .team = power_of_two_within(MIN(card->has_subgroups ? card->subgroup_size : 16, team)),
        /* Each of the two shared arrays has at least one element. */
        .shared_bytes = limits->maxComputeSharedMemorySize - 32,
        .matvec_threads = card->quirks->matvec_threads,
        .matvec_groups = card->quirks->matvec_groups,
        .input_step = card->info.kind == BP_KIND_INTEGRATED ? 64 : 256,
        .has_shuffles = card->has_subgroups,
        .has_dot = card->has_dot && card->accelerates_dot,
        .has_few_registers = card->quirks->has_few_registers,
        .overlaps = true,
        .most_span = limits->maxStorageBufferRange / 16 * 16,
        .fuses = setting_of(device->services, "fusion"),
        .build = build_kernel,
        .device = device};

    /* A processor gains nothing from large groups, unless it has matrices to try. */
    if (card->info.kind == BP_KIND_SOFTWARE && !card->has_matrices)
        backend->most_threads = 64;
    backend->matvec_threads = MIN(backend->matvec_threads, backend->most_threads);

    if (card->has_matrices)
        describe_matrix_kernels(card, backend);
}

/* The arguments are in binding 0, and each slot has a storage buffer after it. */
static bp_status create_layout(bp_device *device, int layout, bp_error *error) {
    const uint32_t slots = storage_buffers_of(layout);
    VkDescriptorSetLayoutBinding bindings[1 + MOST_SLOTS];
    for (uint32_t i = 0; i <= slots; i++)
        bindings[i] =
            (VkDescriptorSetLayoutBinding){.binding = i,
                                           .descriptorType = i ? VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
                                                               : VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER,
                                           .descriptorCount = 1,
                                           .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};

    VkDescriptorSetLayoutCreateInfo set = {.sType =
                                               VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                           .bindingCount = 1 + slots,
                                           .pBindings = bindings};
    TRY(VK(device, CreateDescriptorSetLayout, error, &set, NULL, &device->set_layouts[layout]));

    VkPipelineLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                       .setLayoutCount = 1,
                                       .pSetLayouts = &device->set_layouts[layout]};
    return VK(device, CreatePipelineLayout, error, &info, NULL, &device->pipeline_layouts[layout]);
}

bp_status open_pipelines(bp_device *device, bp_error *error) {
    describe_backend(device);

    /* A device with too few storage buffers for a layout does without its kernels. */
    const VkPhysicalDeviceLimits *limits = &device->adapter->properties.limits;
    uint32_t most_slots =
        MIN(limits->maxPerStageDescriptorStorageBuffers, limits->maxDescriptorSetStorageBuffers);
    for (int layout = 0; layout < LAYOUTS; layout++)
        if (storage_buffers_of(layout) <= most_slots)
            TRY(create_layout(device, layout, error));
    return BP_OK;
}

void close_pipelines(bp_device *device) {
    for (size_t i = 0; i < device->backend.kernel_count; i++) {
        built_kernel *built = device->backend.kernels[i].built;
        if (built)
            device->vk->DestroyPipeline(device->handle, built->pipeline, NULL);
        free(built);
    }
    free(device->backend.kernels);

    for (int layout = 0; layout < LAYOUTS; layout++) {
        device->vk->DestroyPipelineLayout(device->handle, device->pipeline_layouts[layout], NULL);
        device->vk->DestroyDescriptorSetLayout(device->handle, device->set_layouts[layout], NULL);
    }
}
