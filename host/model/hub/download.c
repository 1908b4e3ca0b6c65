/* Brings one file into a snapshot. Its blob gets its name only once its checksum is right. */
#include <errno.h>
#include <fcntl.h>
#include <sha1.h>
#include <sha2.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "pull.h"

/* The preview sees the file at this size, and each time that it has doubled. */
#define FIRST_PREVIEW_BYTES (32 * KIB)
/* One restart gets rid of a bad start from an earlier run, and another of damage on the way. */
#define MOST_WRONG_CHECKSUMS 2

static bp_status hash_file(int descriptor, const remote_file *file, const bp_pull_options *options,
                           char digest[HASH_TEXT_SIZE], bp_error *error) {
    uint64_t size = (uint64_t)lseek(descriptor, 0, SEEK_END);
    bool is_git_hash = strlen(file->hash) == 2 * (size_t)SHA1_DIGEST_LENGTH;
    SHA1_CTX sha1;
    SHA2_CTX sha256;
    SHA1Init(&sha1);
    SHA256Init(&sha256);

    /* git hashes a short heading, with its zero byte, before the contents. */
    char heading[32];
    format_into(heading, sizeof heading, "blob %ju", (uintmax_t)size);
    SHA1Update(&sha1, (const uint8_t *)heading, strlen(heading) + 1);

    uint8_t block[64 * KIB];
    for (uint64_t done = 0; done < size;) {
        ssize_t count = pread(descriptor, block, sizeof block, (off_t)done);
        if (count <= 0)
            break;

        if (is_git_hash)
            SHA1Update(&sha1, block, (size_t)count);
        else
            SHA256Update(&sha256, block, (size_t)count);
        done += (uint64_t)count;
        TRY(report_pull_progress(options, file->name, done, size, error));
    }

    if (is_git_hash)
        SHA1End(&sha1, digest);
    else
        SHA256End(&sha256, digest);
    return BP_OK;
}

bp_status compare_checksum(const char *path, const remote_file *file,
                           const bp_pull_options *options, bool *matches, bp_error *error) {
    *matches = false;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return BP_OK;

    char digest[HASH_TEXT_SIZE] = "";
    bp_status status = hash_file(descriptor, file, options, digest, error);
    close(descriptor);
    *matches = strcmp(digest, file->hash) == 0;
    return status;
}

/* A blob on its way in. */
typedef struct {
    hub_client *client;
    const remote_file *file;
    hub_path path; /* HASH.incomplete */
    int descriptor;
    uint64_t held;

    download_preview *preview;
    uint64_t next_preview;

    /* Why receive_bytes ended the transfer. */
    bp_status status;
    bp_error cause;
} transfer;

static bool is_stopped(const download_preview *preview) {
    return preview && preview->verdict == PREVIEW_STOP;
}

static bp_status show_preview(transfer *blob, bp_error *error) {
    download_preview *preview = blob->preview;
    if (!preview || preview->verdict != PREVIEW_NEEDS_MORE || blob->held < blob->next_preview)
        return BP_OK;

    blob->next_preview = 2 * blob->held;
    return preview->judge(preview->user, blob->path.text, &preview->verdict, error);
}

static bp_status start_over(transfer *blob, bp_error *error) {
    blob->held = 0;
    blob->next_preview = FIRST_PREVIEW_BYTES;
    if (blob->preview)
        blob->preview->verdict = PREVIEW_NEEDS_MORE;

    if (ftruncate(blob->descriptor, 0) != 0)
        return cache_failure(blob->path.text, error);
    return BP_OK;
}

static bp_status append_bytes(transfer *blob, const char *bytes, size_t count, bp_error *error) {
    if (count > blob->file->limit - blob->held) {
        TRY(start_over(blob, error));
        return FAIL(error, BP_FAILED,
                    "%s: the server sent more than the %ju bytes that were expected; check "
                    "HF_ENDPOINT and any proxy",
                    blob->file->name, (uintmax_t)blob->file->limit);
    }

    for (size_t done = 0; done < count;) {
        ssize_t written = write(blob->descriptor, bytes + done, count - done);
        if (written < 0 && errno != EINTR)
            return FAIL(error, BP_FAILED, "%s: %s; make room, and the download will resume",
                        blob->path.text, strerror(errno));
        done += (size_t)MAX(written, 0);
    }
    blob->held += count;
    return show_preview(blob, error);
}

static size_t receive_bytes(char *bytes, size_t size, size_t count, void *user) {
    transfer *blob = user;
    blob->status = append_bytes(blob, bytes, size * count, &blob->cause);
    if (blob->status != BP_OK || is_stopped(blob->preview))
        return 0;
    return size * count;
}

/* Goes on from what is held, until the server has no more to send. */
static bp_status receive_rest(transfer *blob, bp_error *error) {
    hub_client *client = blob->client;
    uint64_t furthest = blob->held;
    int retries = 0;
    while (blob->held < blob->file->size && !is_stopped(blob->preview)) {
        uint64_t start = blob->held;
        bp_status status = request_contents(client, blob->file, start, receive_bytes, blob, error);
        if (blob->status != BP_OK) {
            client->is_unavailable = false;
            return FAIL(error, blob->status, "%s", blob->cause.message);
        }

        /* Only new ground earns new tries, or a server that can't resume could go on for ever. An
         * answer without a length may seem to end well when it breaks off. */
        bool has_gained = blob->held > furthest;
        bool is_short = blob->file->size != UNKNOWN_SIZE && blob->held < blob->file->size;
        if (is_stopped(blob->preview) || (status == BP_OK && !(is_short && has_gained)))
            return BP_OK;

        if (status == BP_UNSUPPORTED && start) {
            TRY(start_over(blob, error));
        } else if (has_gained && (status == BP_OK || client->may_recover)) {
            furthest = blob->held;
            retries = 0;
        } else {
            TRY(wait_before_retry(client, retries++, status, error));
        }
    }
    return BP_OK;
}

static bp_status check_room(const transfer *blob, bp_error *error) {
    struct statvfs disk;
    if (blob->file->size == UNKNOWN_SIZE || fstatvfs(blob->descriptor, &disk) != 0)
        return BP_OK;

    /* Some network file systems report no blocks at all. */
    uint64_t needed = blob->file->size - blob->held;
    uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
    if (needed <= available || !disk.f_blocks)
        return BP_OK;
    return FAIL(error, BP_FAILED,
                "%s needs %s more, but the cache's disk has %s free; make room, or set HF_HOME",
                blob->file->name, format_size(needed).text, format_size(available).text);
}

static bp_status complete_blob(transfer *blob, bp_error *error) {
    blob->held = (uint64_t)lseek(blob->descriptor, 0, SEEK_END);
    if (blob->held > blob->file->limit)
        TRY(start_over(blob, error));
    TRY(show_preview(blob, error));
    if (!blob->preview || !blob->preview->wants_only_start)
        TRY(check_room(blob, error));

    for (int wrong = 0; wrong <= MOST_WRONG_CHECKSUMS; wrong++) {
        TRY(receive_rest(blob, error));
        if (is_stopped(blob->preview))
            return BP_OK;

        bool matches;
        TRY(compare_checksum(blob->path.text, blob->file, blob->client->options, &matches, error));
        if (matches && fsync(blob->descriptor) != 0)
            return cache_failure(blob->path.text, error);
        if (matches)
            return BP_OK;
        TRY(start_over(blob, error));
    }
    return FAIL(error, BP_FAILED, "%s: the download doesn't match its checksum; try again later",
                blob->file->name);
}

/* One file, and where it goes. */
typedef struct {
    hub_client *client;
    const remote_file *file;
    download_preview *preview;
    bool verifies;
    hub_path blob;
    hub_path entry; /* in the snapshot */
} placement;

static bp_status fetch_blob(const placement *place, bp_error *error) {
    transfer blob = {.client = place->client,
                     .file = place->file,
                     .path = hub_path_of("%s.incomplete", place->blob.text),
                     .preview = place->preview,
                     .next_preview = FIRST_PREVIEW_BYTES};
    TRY(make_cache_folders(blob.path.text, error));
    blob.descriptor = open(blob.path.text, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (blob.descriptor < 0)
        return cache_failure(blob.path.text, error);

    bp_status status = complete_blob(&blob, error);
    close(blob.descriptor);
    if (status != BP_OK && !blob.held)
        unlink(blob.path.text);
    TRY(status);

    if (!is_stopped(place->preview) && rename(blob.path.text, place->blob.text) != 0)
        return cache_failure(place->blob.text, error);
    return BP_OK;
}

static bp_status check_copy(const placement *place, const char *path, bool *is_good,
                            bp_error *error) {
    struct stat about;
    *is_good = stat(path, &about) == 0 &&
               (place->file->size == UNKNOWN_SIZE || place->file->size == (uint64_t)about.st_size);
    if (!*is_good || !place->verifies)
        return BP_OK;
    return compare_checksum(path, place->file, place->client->options, is_good, error);
}

/* Relative, so that the cache can be moved. */
static hub_path link_target(const remote_file *file) {
    hub_path target = hub_path_of("../../blobs/%s", file->hash);
    for (const char *slash = strchr(file->name, '/'); slash; slash = strchr(slash + 1, '/'))
        target = hub_path_of("../%s", target.text);
    return target;
}

/* Replaces any older entry in one step, so that a reader never finds none. */
static bp_status link_blob(const placement *place, bool is_new, bp_error *error) {
    hub_path target = link_target(place->file);
    hub_path temporary = hub_path_of("%s.link", place->blob.text);
    TRY(make_cache_folders(place->entry.text, error));
    unlink(temporary.text);

    /* Without symbolic links the snapshot holds the file itself. An older blob must stay for the
     * snapshots that link to it. */
    bool is_linked = !hub_variable_is_true("HF_HUB_DISABLE_SYMLINKS") &&
                     symlink(target.text, temporary.text) == 0;
    if (!is_linked && !is_new)
        is_linked =
            linkat(AT_FDCWD, place->blob.text, AT_FDCWD, temporary.text, AT_SYMLINK_FOLLOW) == 0;

    if (rename(is_linked ? temporary.text : place->blob.text, place->entry.text) != 0)
        return cache_failure(place->entry.text, error);
    return BP_OK;
}

static bp_status place_file(const placement *place, bp_error *error) {
    bool had_blob = access(place->blob.text, F_OK) == 0, is_good;
    TRY(check_copy(place, place->blob.text, &is_good, error));
    if (had_blob && !is_good)
        warn_of_pull(place->client->options, "the cached %s is damaged, so it is fetched again",
                     place->file->name);

    if (!is_good)
        TRY(fetch_blob(place, error));
    if (is_stopped(place->preview))
        return BP_OK;
    return link_blob(place, !had_blob, error);
}

/* huggingface_hub takes the same lock, so no two processes fetch one blob. */
static bp_status wait_for_lock(const placement *place, int lock, bool *has_waited,
                               bp_error *error) {
    const bp_pull_options *options = place->client->options;
    *has_waited = false;
    while (flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        if (!*has_waited)
            warn_of_pull(options, "waiting for another process that is fetching %s",
                         place->file->name);
        *has_waited = true;
        TRY(pause_pull(options, place->file->name, error));
    }
    return BP_OK;
}

static bp_status place_under_lock(const placement *place, int lock, bp_error *error) {
    bool has_waited, is_good = false;
    TRY(wait_for_lock(place, lock, &has_waited, error));
    if (has_waited)
        TRY(check_copy(place, place->entry.text, &is_good, error));

    if (is_good)
        return BP_OK;
    return place_file(place, error);
}

bp_status download_file(hub_client *client, const cached_repository *repository,
                        const remote_file *file, bool verifies, download_preview *preview,
                        bp_error *error) {
    hub_path folder = snapshot_folder(repository, file->commit);
    placement place = {.client = client,
                       .file = file,
                       .preview = preview,
                       .verifies = verifies,
                       .blob = hub_path_of("%s/blobs/%s", repository->folder.text, file->hash),
                       .entry = hub_path_of("%s/%s", folder.text, file->name)};
    bool is_good;
    TRY(check_copy(&place, place.entry.text, &is_good, error));
    if (is_good)
        return BP_OK;

    int lock;
    TRY(open_cache_lock(repository, file->hash, &lock, error));
    bp_status status = place_under_lock(&place, lock, error);
    close(lock);
    return status;
}
