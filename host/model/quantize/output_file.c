/* Writes a file so that it appears whole or not at all, and leaves an older one alone until then.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "quantize.h"

static bp_status refuse(const output_file *file, int cause, bp_error *error) {
    return FAIL(error, BP_FAILED, "cannot write %s: %s", file->name, strerror(cause));
}

/* A file with no name vanishes even if the process is killed. Not every file system has those. */
static int open_nameless(const char *path) {
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX];
    format_into(folder, sizeof folder, "%.*s.", slash ? (int)(slash - path) + 1 : 0, path);
    return access("/proc/self/fd", X_OK) == 0 ? open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666)
                                              : -1;
}

bp_status open_output(output_file *file, const char *name, uint64_t bytes, bp_error *error) {
    struct stat old;
    bool exists = stat(name, &old) == 0;
    *file = (output_file){.name = name, .descriptor = -1};
    if (exists && !S_ISREG(old.st_mode))
        return FAIL(error, BP_INVALID, "%s isn't a regular file; name a file to write", name);
    if (exists && access(name, W_OK) != 0)
        return refuse(file, errno, error);
    /* A symbolic link stays, and what it names is replaced. */
    char real[PATH_MAX];
    file->path = strdup(exists && realpath(name, real) ? real : name);
    if (file->path)
        file->temporary = format_string("%s.%jx.partial", file->path, (uintmax_t)now_ns());
    if (!file->path || !file->temporary)
        return NO_MEMORY(error);
    file->descriptor = open_nameless(file->path);
    if (file->descriptor < 0)
        file->descriptor = open(file->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    if (file->descriptor < 0 ||
        (exists && fchmod(file->descriptor, old.st_mode & 0777) != 0 && errno != EPERM))
        return refuse(file, errno, error);
    /* A full disk shows now, rather than after the work. */
    if ((fallocate(file->descriptor, 0, 0, (off_t)bytes) != 0 && errno != EOPNOTSUPP) ||
        ftruncate(file->descriptor, (off_t)bytes) != 0)
        return FAIL(error, BP_FAILED, "cannot write %s, which needs %s: %s", name,
                    format_size(bytes).text, strerror(errno));
    return BP_OK;
}

bp_status write_output(const output_file *file, uint64_t offset, const void *bytes, uint64_t count,
                       bp_error *error) {
    for (uint64_t done = 0; done < count;) {
        ssize_t written = pwrite(file->descriptor, (const char *)bytes + done, count - done,
                                 (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            return refuse(file, errno, error);
        done += (uint64_t)MAX(written, 0);
    }
    return BP_OK;
}

static bp_status keep(const output_file *file, bp_error *error) {
    char nameless[32];
    format_into(nameless, sizeof nameless, "/proc/self/fd/%d", file->descriptor);
    if (fsync(file->descriptor) != 0 ||
        (access(file->temporary, F_OK) != 0 &&
         linkat(AT_FDCWD, nameless, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) != 0) ||
        rename(file->temporary, file->path) != 0)
        return refuse(file, errno, error);
    return BP_OK;
}

bp_status close_output(output_file *file, bp_status status, bp_error *error) {
    if (status == BP_OK)
        status = keep(file, error);
    if (status != BP_OK && file->descriptor >= 0)
        unlink(file->temporary);
    if (file->descriptor >= 0)
        close(file->descriptor);
    free(file->path);
    free(file->temporary);
    return status;
}
