/* Puts a file that the build made, such as compiled kernels, into a plugin. */
#ifndef COMMON_EMBED_H
#define COMMON_EMBED_H

/* Declares name[] and name_end[]. `path` is relative to the build folder. A zero byte follows the
 * end, so that a text can be used as a string. */
#define EMBED(name, path)                                                                          \
    __asm__(".pushsection .rodata\n"                                                               \
            ".balign 4096\n"                                                                       \
            ".globl " #name ", " #name "_end\n"                                                    \
            ".hidden " #name ", " #name "_end\n" #name ":\n"                                       \
            ".incbin \"" path "\"\n" #name "_end:\n"                                               \
            ".byte 0\n"                                                                            \
            ".popsection\n");                                                                      \
    extern const char(name)[], name##_end[]

#endif
