#include "support/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define OWN_DESCRIPTORS "/proc/self/fd"
#define MOST_LINKS 40

static bp_status cannot_write(const output_file *file, int cause, bp_error *error) {
    return FAIL(error, BP_FAILED, "cannot write %s: %s", file->name, strerror(cause));
}

/* The length of a path up to and including its last slash. */
static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

static bp_status start_file(output_file *file, const char *name, bp_error *error) {
    *file = (output_file){.name = name};
    if (!name[0])
        return FAIL(error, BP_INVALID, "the name of the file to write is empty");
    if (snprintf(file->path, PATH_MAX, "%s", name) >= PATH_MAX)
        return cannot_write(file, ENAMETOOLONG, error);
    return BP_OK;
}

/* The number of the descriptor that a path such as /dev/fd/3 stands for, or -1. */
static int descriptor_named(const char *path) {
    char folder[PATH_MAX];
    int length = folder_length(path);
    format_into(folder, sizeof folder, "%.*s.", length, path);

    struct stat found, own;
    if (stat(folder, &found) != 0 || stat(OWN_DESCRIPTORS, &own) != 0)
        return -1;
    if (found.st_dev != own.st_dev || found.st_ino != own.st_ino)
        return -1;
    return (int)strtol(path + length, NULL, 10);
}

/* Replaces `file->path` by what its links lead to, which needn't exist, as it must for realpath.
 * `descriptor` gets the number of an open descriptor that is named on the way, or -1. */
static bp_status follow_links(output_file *file, int *descriptor, bp_error *error) {
    *descriptor = -1;
    for (int links = 0; links < MOST_LINKS; links++) {
        char target[PATH_MAX];
        ssize_t length = readlink(file->path, target, sizeof target);
        if (length <= 0)
            return BP_OK;

        if (*descriptor < 0)
            *descriptor = descriptor_named(file->path);

        int kept = target[0] == '/' ? 0 : folder_length(file->path);
        if (kept + length >= PATH_MAX)
            return cannot_write(file, ENAMETOOLONG, error);
        memcpy(file->path + kept, target, (size_t)length);
        file->path[kept + length] = 0;
    }
    return cannot_write(file, ELOOP, error);
}

static void remove_temporary(const output_file *file) {
    if (file->temporary[0] && !file->is_nameless)
        unlink(file->temporary);
}

/* Takes the result of open or dup, even a failed one. */
static bp_status attach_stream(output_file *file, int descriptor, bp_error *error) {
    if (descriptor < 0)
        return cannot_write(file, errno, error);

    file->stream = fdopen(descriptor, "w");
    if (file->stream)
        return BP_OK;

    bp_status status = cannot_write(file, errno, error);
    close(descriptor);
    remove_temporary(file);
    return status;
}

static bp_status open_temporary(output_file *file, mode_t mode, bp_error *error) {
    int length = folder_length(file->path);
    if (snprintf(file->temporary, PATH_MAX, "%.*s.%x-%jx.partial", length, file->path,
                 (unsigned)gettid(), (uintmax_t)now_ns()) >= PATH_MAX)
        return cannot_write(file, ENAMETOOLONG, error);

    /* A nameless file vanishes even if the process is killed. Not every file system has them, and
     * naming one later takes /proc. */
    char folder[PATH_MAX];
    format_into(folder, sizeof folder, "%.*s.", length, file->path);
    int descriptor = -1;
    if (access(OWN_DESCRIPTORS, X_OK) == 0)
        descriptor = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    file->is_nameless = descriptor >= 0;

    if (!file->is_nameless)
        descriptor = open(file->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    return attach_stream(file, descriptor, error);
}

/* Opens the file that will take the place of `file->path`. */
static bp_status open_replacement(output_file *file, bp_error *error) {
    struct stat old;
    if (stat(file->path, &old) != 0) {
        if (errno != ENOENT)
            return cannot_write(file, errno, error);
        return open_temporary(file, 0666, error);
    }

    /* Renaming would get past the protection of a read-only file. */
    if (access(file->path, W_OK) != 0)
        return cannot_write(file, errno, error);

    /* The umask may have taken some permissions away. FAT has none, and answers EPERM. */
    mode_t mode = old.st_mode & 0777;
    TRY(open_temporary(file, mode, error));
    if (fchmod(fileno(file->stream), mode) != 0 && errno != EPERM)
        return close_output_file(file, cannot_write(file, errno, error), error);
    return BP_OK;
}

static bool is_special_file(const char *name) {
    struct stat about;
    return stat(name, &about) == 0 && !S_ISREG(about.st_mode);
}

bp_status open_output_file(output_file *file, const char *name, bp_error *error) {
    int descriptor;
    TRY(start_file(file, name, error));
    TRY(follow_links(file, &descriptor, error));
    if (descriptor < 0 && !is_special_file(name))
        return open_replacement(file, error);

    /* A duplicate shares its position with the original, so neither overwrites the other. */
    file->path[0] = 0;
    if (descriptor >= 0)
        return attach_stream(file, fcntl(descriptor, F_DUPFD_CLOEXEC, 0), error);
    return attach_stream(file, open(name, O_WRONLY | O_CLOEXEC | O_NOCTTY), error);
}

bool find_output_target(const char *name, char path[PATH_MAX]) {
    output_file file;
    int descriptor;
    if (start_file(&file, name, NULL) != BP_OK || follow_links(&file, &descriptor, NULL) != BP_OK)
        return false;

    memcpy(path, file.path, PATH_MAX);
    return descriptor < 0 && !is_special_file(name);
}

static bp_status reserve_space(const output_file *file, uint64_t bytes, bp_error *error) {
    int descriptor = fileno(file->stream);
    bool has_room = !bytes || fallocate(descriptor, 0, 0, (off_t)bytes) == 0 || errno == EOPNOTSUPP;
    if (!has_room || ftruncate(descriptor, (off_t)bytes) != 0)
        return FAIL(error, BP_FAILED, "cannot write %s, which needs %s: %s", file->name,
                    format_size(bytes).text, strerror(errno));
    return BP_OK;
}

bp_status open_sized_output_file(output_file *file, const char *name, uint64_t bytes,
                                 bp_error *error) {
    TRY(start_file(file, name, error));
    if (is_special_file(name))
        return FAIL(error, BP_INVALID, "%s isn't a regular file; name a file to write", name);

    int descriptor;
    TRY(follow_links(file, &descriptor, error));
    TRY(open_replacement(file, error));

    bp_status status = reserve_space(file, bytes, error);
    if (status != BP_OK)
        return close_output_file(file, status, error);
    return BP_OK;
}

bp_status open_cache_output_file(output_file *file, const char *name, bp_error *error) {
    TRY(start_file(file, name, error));
    file->is_cache = true;
    TRY(make_parents(file->path, 0700, error));
    return open_temporary(file, 0600, error);
}

bp_status write_output_file_at(const output_file *file, uint64_t offset, const void *bytes,
                               uint64_t count, bp_error *error) {
    for (uint64_t done = 0; done < count;) {
        ssize_t written = pwrite(fileno(file->stream), (const char *)bytes + done, count - done,
                                 (off_t)(offset + done));
        if (written >= 0)
            done += (uint64_t)written;
        else if (errno != EINTR)
            return cannot_write(file, errno, error);
    }
    return BP_OK;
}

/* The steps that need the file to be still open. */
static bp_status finish_writing(output_file *file, bp_error *error) {
    if (fflush(file->stream) != 0)
        return cannot_write(file, errno, error);

    /* stdio remembers that a write failed, but not why. One more byte usually tells. */
    int descriptor = fileno(file->stream);
    if (ferror(file->stream)) {
        bool fails_again = write(descriptor, "", file->path[0] ? 1 : 0) < 0;
        return cannot_write(file, fails_again ? errno : EIO, error);
    }

    if (file->path[0] && !file->is_cache && fsync(descriptor) != 0)
        return cannot_write(file, errno, error);

    /* linkat can't replace a file, so this one goes by way of its temporary name. */
    if (file->is_nameless) {
        char link[32];
        format_into(link, sizeof link, OWN_DESCRIPTORS "/%d", descriptor);
        if (linkat(AT_FDCWD, link, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) != 0)
            return cannot_write(file, errno, error);
        file->is_nameless = false;
    }
    return BP_OK;
}

bp_status close_output_file(output_file *file, bp_status status, bp_error *error) {
    if (!file->stream)
        return status;

    if (status == BP_OK)
        status = finish_writing(file, error);
    if (fclose(file->stream) != 0 && status == BP_OK)
        status = cannot_write(file, errno, error);
    file->stream = NULL;

    if (status == BP_OK && file->path[0] && rename(file->temporary, file->path) != 0)
        status = cannot_write(file, errno, error);
    if (status != BP_OK)
        remove_temporary(file);
    return status;
}
