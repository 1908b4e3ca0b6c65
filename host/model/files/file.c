/* Opens and reads one file of a model. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "readers.h"

bp_status open_file(model_file *file, const char *path, bp_error *error) {
    *file = (model_file){.path = strdup(path), .descriptor = -1};
    if (!file->path)
        return NO_MEMORY(error);

    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat about;
    if (file->descriptor < 0 || fstat(file->descriptor, &about) != 0) {
        bp_status status = errno == ENOENT ? BP_NOT_FOUND : BP_INVALID;
        return FAIL(error, status, "%s: %s", path, strerror(errno));
    }
    if (!S_ISREG(about.st_mode))
        return FAIL(error, BP_INVALID, "%s: not a regular file; save the model to disk first",
                    path);
    if (about.st_size == 0)
        return FAIL(error, BP_INVALID, "%s: the file is empty; download it again", path);

    file->size = (uint64_t)about.st_size;
    file->watch.modified = about.st_mtim;
    return BP_OK;
}

void close_file(model_file *file) {
    if (file->bytes)
        munmap((void *)file->bytes, file->size);
    if (file->descriptor >= 0)
        close(file->descriptor);
    free(file->header);
    free(file->path);
}

bp_status add_file(bp_model *model, const char *path, bp_error *error) {
    if (!RESERVE(model->files, model->file_capacity, model->file_count + 1))
        return NO_MEMORY(error);

    model_file *file = &model->files[model->file_count++];
    TRY(open_file(file, path, error));
    start_watching(file);

    void *bytes = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
    if (bytes == MAP_FAILED) {
        bp_status status = errno == ENOMEM ? BP_OUT_OF_MEMORY : BP_FAILED;
        return FAIL(error, status, "%s: cannot map it: %s", path, strerror(errno));
    }

    file->bytes = bytes;
    model->report.file_bytes += file->size;
    return BP_OK;
}

bp_status read_exactly(const model_file *file, uint64_t offset, uint64_t bytes, void *target,
                       bp_error *error) {
    if (file->assemblies)
        return read_assembled(file->assemblies, offset, bytes, target, error);

    uint64_t done = 0;
    while (done < bytes) {
        ssize_t count =
            pread(file->descriptor, (char *)target + done, bytes - done, (off_t)(offset + done));
        if (count > 0)
            done += (uint64_t)count;
        else if (count == 0)
            return FAIL(error, BP_FAILED, "%s: the file has shrunk since it was opened",
                        file->path);
        else if (errno != EINTR)
            return FAIL(error, BP_FAILED, "%s: %s", file->path, strerror(errno));
    }
    return BP_OK;
}

bp_status refuse_cut_short(const model_file *file, uint64_t needed, bp_error *error) {
    return FAIL(error, BP_INVALID,
                "%s: the file is cut short or damaged: it has %ju bytes, but needs at least %ju; "
                "download it again",
                file->path, (uintmax_t)file->size, (uintmax_t)needed);
}
