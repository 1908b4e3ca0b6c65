/* Looks at a file before dlopen does. dlopen's messages are vague, and a library that was cut short
 * kills the process with SIGBUS. */
#ifndef CORE_ELF_FILE_H
#define CORE_ELF_FILE_H

#include "support/util.h"

/* Says why dlopen shouldn't be given this file. */
bp_status check_elf_file(const char *path, bp_error *error);

#endif
