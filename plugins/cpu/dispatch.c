/* Picks a table of kernels. This file is compiled for the baseline processor. */
#include "cpu.h"

#if defined(WITH_X86_KERNELS)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

/* __builtin_cpu_supports also asks whether the system saves the wide registers. */
static bool has_avx2(void) {
    unsigned eax, ebx, ecx = 0, edx;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (ecx & bit_F16C);
}

static bool has_avx_vnni(void) {
    enum { AVX_VNNI_BIT = 1 << 4 };
    unsigned eax = 0, ebx, ecx, edx;
    __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
    return eax & AVX_VNNI_BIT;
}

static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

/* Linux lets a process use the tiles only once it has asked, as they enlarge signals' frames. */
static bool enable_amx(void) {
    enum { TILE_AND_INT8_BITS = 3 << 24, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned eax, ebx, ecx, edx = 0;
    __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
    return (edx & TILE_AND_INT8_BITS) == TILE_AND_INT8_BITS &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

cpu_kernels choose_kernels(cpu_level cap) {
    /* AMX must be asked for, as its kernel is slower than the level below. */
    if (cap == LEVEL_AUTO)
        cap = LEVEL_AVX512_BF16;
    /* So that one settings file can serve machines of both families. */
    if (cap >= LEVEL_NEON)
        cap = LEVEL_AVX2;

    __builtin_cpu_init();
    if (cap < LEVEL_AVX2 || !has_avx2())
        return kernels_plain;
    if (cap < LEVEL_AVX512 || !has_avx512())
        return cap >= LEVEL_AVX2_VNNI && has_avx_vnni() ? kernels_avx2_vnni : kernels_avx2;

    cpu_kernels kernels = kernels_avx512;
    if (cap >= LEVEL_AVX512_BF16 && __builtin_cpu_supports("avx512bf16")) {
        kernels.name = "avx512-bf16";
        kernels.product_bf16 = product_bf16_avx512;
    }
    if (cap >= LEVEL_AMX && kernels.product_bf16 && enable_amx()) {
        kernels.name = "amx";
        kernels.matrices = &matrices_amx;
    }
    return kernels;
}

#elif defined(WITH_ARM_KERNELS)
#include <sys/auxv.h>

cpu_kernels choose_kernels(cpu_level cap) {
    if (cap == LEVEL_PLAIN || !(getauxval(AT_HWCAP) & HWCAP_ASIMDDP))
        return kernels_plain;

    cpu_kernels kernels = kernels_neon;
    if (cap != LEVEL_NEON && getauxval(AT_HWCAP2) & HWCAP2_I8MM) {
        kernels.name = "neon-i8mm";
        kernels.matrices = &matrices_i8mm;
    }
    return kernels;
}

#else

cpu_kernels choose_kernels(cpu_level cap) {
    (void)cap;
    return kernels_plain;
}

#endif
