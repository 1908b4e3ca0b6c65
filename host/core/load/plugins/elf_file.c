#include "elf_file.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

typedef ElfW(Ehdr) elf_header;
typedef ElfW(Phdr) elf_segment;

/* The linker points this at our own header. */
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
extern const elf_header __ehdr_start __attribute__((visibility("hidden")));

static bp_status read_at(int file, uint64_t offset, void *target, size_t bytes, bp_error *error) {
    if (pread(file, target, bytes, (off_t)offset) < 0)
        return FAIL(error, BP_INVALID, "cannot read it: %s", strerror(errno));
    return BP_OK;
}

static bp_status check_size(uint64_t size, uint64_t needed, bp_error *error) {
    if (size < needed)
        return FAIL(error, BP_INVALID,
                    "the file is cut short (%ju bytes, of at least %ju); reinstall it",
                    (uintmax_t)size, (uintmax_t)needed);
    return BP_OK;
}

static bp_status check_header(const elf_header *header, uint64_t size, bp_error *error) {
    if (memcmp(header->e_ident, ELFMAG, MIN(size, SELFMAG)) != 0)
        return FAIL(error, BP_INVALID, "not a Linux shared library (no ELF header); remove it");
    TRY(check_size(size, sizeof *header, error));

    const elf_header *ours = &__ehdr_start;
    if (header->e_ident[EI_CLASS] != ours->e_ident[EI_CLASS] ||
        header->e_ident[EI_DATA] != ours->e_ident[EI_DATA] || header->e_machine != ours->e_machine)
        return FAIL(error, BP_INVALID,
                    "built for another kind of processor (%d-bit ELF machine %u, not %u); install "
                    "the build for this one",
                    header->e_ident[EI_CLASS] == ELFCLASS32 ? 32 : 64, header->e_machine,
                    ours->e_machine);

    if (header->e_type != ET_DYN)
        return FAIL(error, BP_INVALID,
                    "an ELF file but not a shared library; link it with -shared");
    return BP_OK;
}

/* The section table comes last, so it shows a cut anywhere. Segments cover files without one. */
static bp_status check_whole(int file, const elf_header *header, uint64_t size, bp_error *error) {
    uint64_t sections_end = header->e_shoff + (uint64_t)header->e_shnum * header->e_shentsize;
    uint64_t segments_end = header->e_phoff + header->e_phnum * sizeof(elf_segment);
    TRY(check_size(size, MAX(sections_end, segments_end), error));

    for (unsigned i = 0; i < header->e_phnum; i++) {
        elf_segment segment = {0};
        TRY(read_at(file, header->e_phoff + i * sizeof segment, &segment, sizeof segment, error));
        TRY(check_size(size, segment.p_offset + segment.p_filesz, error));
    }
    return BP_OK;
}

static bp_status check_contents(int file, bp_error *error) {
    struct stat about;
    if (fstat(file, &about) != 0 || !S_ISREG(about.st_mode))
        return FAIL(error, BP_INVALID, "not a regular file; remove it");
    uint64_t size = (uint64_t)about.st_size;
    if (size == 0)
        return FAIL(error, BP_INVALID, "the file is empty; reinstall it");

    elf_header header = {0};
    TRY(read_at(file, 0, &header, sizeof header, error));
    TRY(check_header(&header, size, error));
    return check_whole(file, &header, size, error);
}

static bp_status explain_open(const char *path, int cause, bp_error *error) {
    char target[512] = "";
    if (cause == ENOENT && readlink(path, target, sizeof target - 1) > 0)
        return FAIL(error, BP_INVALID, "a dangling link to %s; remove it or reinstall the plugin",
                    target);
    return FAIL(error, BP_INVALID, "cannot open it: %s", strerror(cause));
}

bp_status check_elf_file(const char *path, bp_error *error) {
    /* Without O_NONBLOCK, a named pipe would hang here. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return explain_open(path, errno, error);

    bp_status status = check_contents(file, error);
    close(file);
    return status;
}
