/* Chooses among the products that a device's cooperative matrices offer. */
#include "matrices.h"

#define MOST_SHAPES 128
#define SHAPE_TYPE ((VkStructureType)1000506001)

enum { COMPONENT_F16 = 0, COMPONENT_F32 = 1, SCOPE_SUBGROUP = 3 };

/* VkCooperativeMatrixPropertiesKHR */
typedef struct {
    VkStructureType type;
    void *next;
    uint32_t m, n, k;
    uint32_t left_type, right_type, sum_type, result_type;
    VkBool32 saturates;
    uint32_t scope;
} matrix_shape;

#ifdef VK_KHR_cooperative_matrix
_Static_assert(offsetof(matrix_shape, scope) == offsetof(VkCooperativeMatrixPropertiesKHR, scope) &&
                   sizeof(matrix_features) == sizeof(VkPhysicalDeviceCooperativeMatrixFeaturesKHR),
               "the structs are those of the headers");
#endif

typedef VkResult VKAPI_PTR shape_lister(VkPhysicalDevice, uint32_t *, matrix_shape *);

static bool is_8_or_16(uint32_t size) {
    return size == 8 || size == 16;
}

/* The kernels multiply f16 into f32 sums, in shapes that their tiles divide into. */
static bool suits_kernels(const matrix_shape *shape, uint32_t subgroup_size) {
    bool has_types = shape->left_type == COMPONENT_F16 && shape->right_type == COMPONENT_F16 &&
                     shape->sum_type == COMPONENT_F32 && shape->result_type == COMPONENT_F32 &&
                     !shape->saturates;
    bool has_sizes = is_8_or_16(shape->m) && is_8_or_16(shape->n) && is_8_or_16(shape->k);
    bool suits_subgroup = shape->scope == SCOPE_SUBGROUP &&
                          subgroup_size >= MAX(shape->m, shape->n) && subgroup_size <= 4 * shape->m;
    return has_types && has_sizes && suits_subgroup;
}

bool choose_matrix_shape(const vulkan_api *vk, VkPhysicalDevice handle, uint32_t subgroup_size,
                         uint32_t sizes[3]) {
    matrix_shape shapes[MOST_SHAPES];
    uint32_t count = MOST_SHAPES;
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (matrix_shape){.type = SHAPE_TYPE};

    shape_lister *list_shapes = (shape_lister *)vk->look_up(
        vk->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    if (!list_shapes || list_shapes(handle, &count, shapes) < 0)
        return false;

    uint32_t largest = 0;
    for (const matrix_shape *shape = shapes; shape < shapes + count; shape++) {
        uint32_t volume = shape->m * shape->n * shape->k;
        if (volume <= largest || !suits_kernels(shape, subgroup_size))
            continue;

        largest = volume;
        sizes[0] = shape->m;
        sizes[1] = shape->n;
        sizes[2] = shape->k;
    }
    return largest > 0;
}
