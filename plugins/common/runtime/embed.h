/* Puts a file of the build folder into a plugin. */
#ifndef COMMON_EMBED_H
#define COMMON_EMBED_H

/* Declares name[] and name_end[]. A zero byte follows the end. */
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
