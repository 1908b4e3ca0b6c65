/* What differs between drivers, beyond what they report. Only the rows for NVIDIA and for software
 * have run on their drivers; the other budgets are cautious. */
#include "vulkan.h"

enum { NVIDIA = 0x10de, AMD = 0x1002, INTEL = 0x8086, QUALCOMM = 0x5143, ARM = 0x13b5 };

static const driver_quirks software_quirks = {
    .budget = {512, 4 * GIB, 10000000},
    .matvec_threads = 64,
    .matvec_groups = 1,
    .reason = "a software device has no watchdog, and runs a group on one core",
};

static const driver_quirks vendor_quirks[] = {
    {.vendor = NVIDIA,
     .budget = {2048, 16 * GIB, 200000},
     .matvec_threads = 256,
     .matvec_groups = 2,
     .has_many_registers = true,
     .reason = "NVIDIA's driver can preempt, and each submission costs it microseconds"},
    {.vendor = AMD,
     .budget = {512, 2 * GIB, 100000},
     .matvec_threads = 256,
     .matvec_groups = 2,
     .head_slice = 128,
     .turns_values = true,
     .reason = "amdgpu resets the card when one submission runs for seconds"},
    {.vendor = INTEL,
     .budget = {256, 1 * GIB, 50000},
     .matvec_threads = 256,
     .matvec_groups = 2,
     .has_few_registers = true,
     .least_matrix_subgroup = 16, /* as from Xe2 on */
     .head_slice = 64,
     .turns_values = true,
     .reason = "Intel's kernel drivers end work that can't be preempted within a second"},
    {.vendor = QUALCOMM,
     .budget = {32, 256 * MIB, 20000},
     .matvec_threads = 128,
     .matvec_groups = 2,
     .reason = "Adreno loses the device on one long command buffer"},
    {.vendor = ARM,
     .budget = {32, 256 * MIB, 20000},
     .matvec_threads = 64,
     .matvec_groups = 4,
     .reason =
         "Mali loses the device on one long command buffer, and halves a large group's registers"},
};

static const driver_quirks unknown_quirks = {
    .budget = {64, 256 * MIB, 20000},
    .matvec_threads = 128,
    .matvec_groups = 2,
    .reason = "an unknown driver is treated like a phone's",
};

const driver_quirks *quirks_of(const VkPhysicalDeviceProperties *properties) {
    if (properties->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU)
        return &software_quirks;

    for (size_t i = 0; i < COUNT_OF(vendor_quirks); i++)
        if (vendor_quirks[i].vendor == properties->vendorID)
            return &vendor_quirks[i];
    return &unknown_quirks;
}
