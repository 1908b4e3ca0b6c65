/* Cooperative matrices, which are Vulkan's name for tensor cores. Every build has them, although
 * the headers and the shader compiler of distributions such as Debian 12 are older than
 * VK_KHR_cooperative_matrix. So its two structs are declared here, and the shaders are written for
 * its forerunner from NVIDIA, and translated as they are loaded. */
#ifndef VULKAN_MATRICES_H
#define VULKAN_MATRICES_H

#include "api.h"

#define MATRIX_EXTENSION "VK_KHR_cooperative_matrix"
#define MATRIX_FEATURES_TYPE ((VkStructureType)1000506000)

/* VkPhysicalDeviceCooperativeMatrixFeaturesKHR */
typedef struct {
    VkStructureType type;
    void *next;
    VkBool32 has_matrices, has_robust_access;
} matrix_features;

/* matrices.c. Gives M, N and K of the device's largest product that suits the kernels, or false if
 * none does. */
bool choose_matrix_shape(const vulkan_api *vk, VkPhysicalDevice handle, uint32_t subgroup_size,
                         uint32_t sizes[3]);

#endif
