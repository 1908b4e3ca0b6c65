/* Embeds what nvcc made of kernels/all.cu. */
#include "driver.h"

__asm__(".pushsection .rodata\n"
        ".balign 64\n"
        ".globl kernel_image\n"
        ".hidden kernel_image\n"
        "kernel_image:\n"
        ".incbin \"plugins/cuda/kernels.fatbin\"\n"
        ".popsection\n");
