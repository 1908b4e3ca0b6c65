/* Linked against PoCL, and loaded in its place. The tests compile hundreds of kernels and run each
 * only briefly, so this tells PoCL's LLVM to generate machine code quickly rather than well. */
#include <stddef.h>

/* Null if this PoCL keeps its LLVM to itself. */
__attribute__((weak)) void LLVMParseCommandLineOptions(int count, const char *const *arguments,
                                                       const char *overview);

__attribute__((constructor)) static void hurry_llvm(void) {
    static const char *const arguments[] = {"quick_pocl",
                                            "-fast-isel",
                                            "-regalloc=fast",
                                            "-optimize-regalloc=false",
                                            "-enable-misched=false",
                                            "-disable-cgp",
                                            "-disable-lsr"};
    if (LLVMParseCommandLineOptions)
        LLVMParseCommandLineOptions(sizeof arguments / sizeof *arguments, arguments, NULL);
}
