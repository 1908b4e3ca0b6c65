/* Picks a table of kernels. This file is compiled for the baseline processor. */
#include "kernels/kernels.h"

#if defined(WITH_X86_KERNELS)
#include <cpuid.h>

cpu_kernels choose_kernels(int cap) {
    int level = cap == LEVEL_AUTO ? LEVEL_AVX512_BF16 : cap == LEVEL_NEON ? LEVEL_AVX2 : cap;
    unsigned eax, ebx, ecx = 0, edx;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    /* These also ask whether the system saves the wide registers. */
    __builtin_cpu_init();
    if (level < LEVEL_AVX2 || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !(ecx & bit_F16C))
        return kernels_plain;
    if (level < LEVEL_AVX512 || !__builtin_cpu_supports("avx512vnni") ||
        !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq") ||
        !__builtin_cpu_supports("avx512vl"))
        return kernels_avx2;
    cpu_kernels kernels = kernels_avx512;
    if (level >= LEVEL_AVX512_BF16 && __builtin_cpu_supports("avx512bf16")) {
        kernels.name = "avx512-bf16";
        kernels.product_bf16 = product_bf16_avx512;
    }
    return kernels;
}

#elif defined(WITH_ARM_KERNELS)
#include <sys/auxv.h>

cpu_kernels choose_kernels(int cap) {
    return cap != LEVEL_PLAIN && getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? kernels_neon : kernels_plain;
}

#else

cpu_kernels choose_kernels(int cap) {
    (void)cap;
    return kernels_plain;
}

#endif
