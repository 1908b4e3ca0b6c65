/* Looks at a file before dlopen does: dlopen's messages are vague, and a library that was cut short
 * kills the process with SIGBUS. */
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host.h"

/* The linker points this at our own ELF header. */
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

static bp_status cut_short(uint64_t size, uint64_t needed, bp_error *error) {
    return FAIL(error, BP_INVALID,
                "the file is cut short (%ju bytes, of at least %ju); reinstall it", (uintmax_t)size,
                (uintmax_t)needed);
}

static bp_status check_contents(int file, bp_error *error) {
    struct stat about;
    if (fstat(file, &about) != 0 || !S_ISREG(about.st_mode))
        return FAIL(error, BP_INVALID, "not a regular file; remove it");
    uint64_t size = (uint64_t)about.st_size;
    if (size == 0)
        return FAIL(error, BP_INVALID, "the file is empty; reinstall it");
    ElfW(Ehdr) header = {0};
    if (pread(file, &header, sizeof header, 0) < 0)
        return FAIL(error, BP_INVALID, "cannot read it: %s", strerror(errno));
    if (memcmp(header.e_ident, ELFMAG, MIN(size, SELFMAG)) != 0)
        return FAIL(error, BP_INVALID, "not a Linux shared library (no ELF header); remove it");
    if (size < sizeof header)
        return cut_short(size, sizeof header, error);
    if (header.e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS] ||
        header.e_ident[EI_DATA] != __ehdr_start.e_ident[EI_DATA] ||
        header.e_machine != __ehdr_start.e_machine)
        return FAIL(error, BP_INVALID,
                    "built for another kind of processor (%d-bit ELF machine %u, not %u); install "
                    "the build for this one",
                    header.e_ident[EI_CLASS] == ELFCLASS32 ? 32 : 64, header.e_machine,
                    __ehdr_start.e_machine);
    if (header.e_type != ET_DYN)
        return FAIL(error, BP_INVALID,
                    "an ELF file but not a shared library; link it with -shared");

    /* The section table comes last, so it shows a cut anywhere; the segments cover files without
     * one. */
    uint64_t needed = MAX(header.e_shoff + (uint64_t)header.e_shnum * header.e_shentsize,
                          header.e_phoff + header.e_phnum * sizeof(ElfW(Phdr)));
    for (unsigned i = 0; i < header.e_phnum && needed <= size; i++) {
        ElfW(Phdr) segment = {0};
        if (pread(file, &segment, sizeof segment, (off_t)(header.e_phoff + i * sizeof segment)) < 0)
            return FAIL(error, BP_INVALID, "cannot read it: %s", strerror(errno));
        needed = MAX(needed, segment.p_offset + segment.p_filesz);
    }
    return needed <= size ? BP_OK : cut_short(size, needed, error);
}

bp_status check_library_file(const char *path, bp_error *error) {
    /* Without O_NONBLOCK, a named pipe would hang here. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        int cause = errno;
        char target[512] = "";
        if (cause == ENOENT && readlink(path, target, sizeof target - 1) > 0)
            return FAIL(error, BP_INVALID,
                        "a dangling link to %s; remove it or reinstall the plugin", target);
        return FAIL(error, BP_INVALID, "cannot open it: %s", strerror(cause));
    }
    bp_status status = check_contents(file, error);
    close(file);
    return status;
}
