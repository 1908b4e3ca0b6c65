/* bp_download_remove: deletes a model's entries in the snapshots, and then the blobs that nothing
 * else links to. Where it meets a link, it deletes the link and not what that leads to. */
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hub.h"

typedef struct {
    hub_name name;
    cached_repository repository;
    snapshot_list snapshots;

    char file[LONGEST_HUB_FILE]; /* that the name means; empty if it names none */
    bool spares_gguf;            /* the name means safetensors that have GGUF models beside them */

    file_list unlinked_blobs;
    bool has_found;
    uint64_t freed_bytes;
} removal;

static bp_status delete_file(removal *job, const char *path, bp_error *error) {
    struct stat about;
    if (lstat(path, &about) != 0)
        return BP_OK;
    if (unlink(path) != 0)
        return FAIL(error, BP_FAILED, "cannot delete %s: %s", path, strerror(errno));

    if (S_ISREG(about.st_mode) && about.st_nlink == 1)
        job->freed_bytes += (uint64_t)about.st_size;
    return BP_OK;
}

static bool is_link(const char *path) {
    struct stat about;
    return lstat(path, &about) == 0 && S_ISLNK(about.st_mode);
}

static int delete_if_empty(const char *path, const struct stat *about, int kind, struct FTW *at) {
    (void)about;
    (void)at;
    if (kind == FTW_DP)
        rmdir(path);
    return 0;
}

static void delete_empty_folders(const char *folder) {
    enum { OPEN_FOLDERS = 8 };
    nftw(folder, delete_if_empty, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

static bp_status delete_folder(removal *job, const char *folder, bp_error *error) {
    if (is_link(folder))
        return delete_file(job, folder, error);

    file_list files = {0};
    bp_status status = file_list_add_folder(&files, folder, error);
    for (size_t i = 0; status == BP_OK && i < files.count; i++) {
        hub_path path = hub_path_of("%s/%s", folder, files.names[i]);
        status = delete_file(job, path.text, error);
    }
    file_list_free(&files);

    delete_empty_folders(folder);
    return status;
}

/* glob, with the folder's own name taken literally. False if it couldn't look everywhere. */
static bool find_paths(const char *folder, const char *pattern, glob_t *found) {
    hub_path escaped = {""};
    for (const char *at = folder; *at; at++)
        escaped = hub_path_of("%s%s%c", escaped.text, strchr("*?[\\", *at) ? "\\" : "", *at);

    *found = (glob_t){0};
    hub_path whole = hub_path_of("%s/%s", escaped.text, pattern);
    int result = glob(whole.text, GLOB_NOSORT, NULL, found);
    return result == 0 || result == GLOB_NOMATCH;
}

/* When in doubt, it says yes. */
static bool is_linked_to(const removal *job, const char *stored) {
    glob_t blobs;
    bool is_linked = !find_paths(job->repository.cache.text, "*--*/blobs/*", &blobs);
    for (size_t i = 0; i < blobs.gl_pathc && !is_linked; i++) {
        char target[PATH_MAX];
        is_linked = realpath(blobs.gl_pathv[i], target) && strcmp(target, stored) == 0;
    }
    globfree(&blobs);

    /* Another user's repository may be closed to us, but is named in the file's list of links. */
    hub_path manifest = hub_path_of("%s.refs", stored);
    FILE *stream = fopen(manifest.text, "re");
    char line[PATH_MAX];
    while (stream && !is_linked && fgets(line, sizeof line, stream)) {
        hub_path link =
            hub_path_of("%s/%.*s", job->repository.cache.text, (int)strcspn(line, "\n"), line);
        is_linked = access(link.text, F_OK) != 0 && errno == EACCES;
    }
    if (stream)
        (void)fclose(stream);
    return is_linked;
}

/* huggingface_hub may keep a blob's bytes in CACHE/blobs, for repositories to share by links. */
static bp_status release_shared_blob(removal *job, const char *stored, bp_error *error) {
    char cache[PATH_MAX];
    if (!realpath(job->repository.cache.text, cache))
        return BP_OK;
    hub_path store = hub_path_of("%s/blobs/", cache);
    if (!starts_with(stored, store.text))
        return BP_OK;

    hub_path lock_path = hub_path_of("%s.lock", stored), manifest = hub_path_of("%s.refs", stored);
    int lock = open(lock_path.text, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (lock < 0)
        return BP_OK;

    bp_status status = BP_OK;
    if (flock(lock, LOCK_EX | LOCK_NB) == 0 && !is_linked_to(job, stored)) {
        status = delete_file(job, stored, error);
        unlink(manifest.text);
    }
    close(lock);
    return status;
}

static bp_status delete_blob(removal *job, const char *name, bp_error *error) {
    hub_path path = hub_path_of("%s/blobs/%s", job->repository.folder.text, name);
    char stored[PATH_MAX];
    bool is_shared = is_link(path.text) && realpath(path.text, stored);
    TRY(delete_file(job, path.text, error));

    if (!is_shared)
        return BP_OK;
    return release_shared_blob(job, stored, error);
}

static bp_status list_linked_blobs(const removal *job, file_list *linked, bp_error *error) {
    hub_path folder = snapshot_folder(&job->repository, "");
    file_list entries = {0};
    bp_status status = file_list_add_folder(&entries, folder.text, error);
    for (size_t i = 0; status == BP_OK && i < entries.count; i++) {
        hub_path path = hub_path_of("%s/%s", folder.text, entries.names[i]), blob;
        if (read_blob_name(path.text, &blob))
            status = file_list_add(linked, blob.text, error);
    }
    file_list_free(&entries);
    return status;
}

static bp_status delete_unused_blobs(removal *job, bp_error *error) {
    file_list linked = {0};
    bp_status status = list_linked_blobs(job, &linked, error);
    for (size_t i = 0; status == BP_OK && i < job->unlinked_blobs.count; i++)
        if (!file_list_has(&linked, job->unlinked_blobs.names[i]))
            status = delete_blob(job, job->unlinked_blobs.names[i], error);
    file_list_free(&linked);
    return status;
}

static bool names_one_file(const removal *job) {
    return job->name.file[0] || job->name.type[0];
}

static bool is_chosen(const removal *job, const char *file) {
    if (names_one_file(job))
        return job->file[0] && is_same_gguf_model(job->file, file);
    return !job->spares_gguf || !is_gguf_name(file);
}

static bp_status delete_entry(removal *job, const char *folder, const char *file, bp_error *error) {
    hub_path path = hub_path_of("%s/%s", folder, file), blob;
    if (read_blob_name(path.text, &blob))
        TRY(file_list_add(&job->unlinked_blobs, blob.text, error));
    return delete_file(job, path.text, error);
}

/* huggingface_hub calls a cache corrupt if a ref outlives its snapshot. */
static bp_status delete_snapshot(removal *job, const char *commit, bp_error *error) {
    const char *root = job->repository.folder.text;
    hub_path refs_folder = hub_path_of("%s/refs", root);
    file_list refs = {0};
    bp_status status = file_list_add_folder(&refs, refs_folder.text, error);
    for (size_t i = 0; i < refs.count; i++)
        forget_revision(&job->repository, refs.names[i], commit);
    file_list_free(&refs);
    TRY(status);

    static const char *const folders[] = {"snapshots", ".no_exist", ".backplane"};
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        hub_path folder = hub_path_of("%s/%s/%s", root, folders[i], commit);
        TRY(delete_folder(job, folder.text, error));
    }
    return BP_OK;
}

/* A commit's own hash means its files, whatever else names them, unless it was pulled by hash. */
static bool is_still_wanted(const removal *job, const snapshot *found) {
    if (names_one_file(job) || !found->other_revision[0])
        return false;
    return strcmp(job->name.revision, found->commit) != 0 ||
           was_fetched_as(&job->repository, found->commit, found->commit);
}

static bp_status remove_files(removal *job, const snapshot *found, const file_list *files,
                              bp_error *error) {
    size_t chosen = 0, projectors = 0;
    for (size_t i = 0; i < files->count; i++) {
        chosen += is_chosen(job, files->names[i]);
        projectors += !is_chosen(job, files->names[i]) && is_projector_name(files->names[i]);
    }
    if (!chosen && (files->count || names_one_file(job)))
        return BP_OK;

    job->has_found = true;

    /* An image encoder goes with the last model that could use it. */
    bool takes_all = chosen + projectors == files->count;
    if (takes_all && is_still_wanted(job, found)) {
        forget_revision(&job->repository, job->name.revision, found->commit);
        return BP_OK;
    }

    hub_path folder = snapshot_folder(&job->repository, found->commit);
    for (size_t i = 0; i < files->count && !is_link(folder.text); i++)
        if (takes_all || is_chosen(job, files->names[i]))
            TRY(delete_entry(job, folder.text, files->names[i], error));

    if (takes_all)
        return delete_snapshot(job, found->commit, error);
    delete_empty_folders(folder.text);
    return BP_OK;
}

static bp_status list_snapshot(const removal *job, const snapshot *found, file_list *files,
                               bp_error *error) {
    hub_path folder = snapshot_folder(&job->repository, found->commit);
    return file_list_add_folder(files, folder.text, error);
}

/* Works out what the name means among all the snapshots that it reaches. */
static bp_status interpret_name(removal *job, snapshot_relation furthest, bp_error *error) {
    file_list files = {0};
    bp_status status = BP_OK;
    for (size_t i = 0; status == BP_OK && i < job->snapshots.count; i++)
        if (job->snapshots.items[i].relation <= furthest)
            status = list_snapshot(job, &job->snapshots.items[i], &files, error);

    const char *file = NULL;
    if (status == BP_OK && names_one_file(job))
        status = choose_hub_file(&job->name, &files, true, &file, error);
    format_into(job->file, sizeof job->file, "%s", file ? file : "");
    job->spares_gguf = has_folder_model(&files);
    file_list_free(&files);
    return status == BP_NOT_FOUND ? BP_OK : status;
}

static bp_status remove_from_snapshots(removal *job, snapshot_relation furthest, bp_error *error) {
    bp_status status = interpret_name(job, furthest, error);
    for (size_t i = 0; status == BP_OK && i < job->snapshots.count; i++) {
        const snapshot *found = &job->snapshots.items[i];
        if (found->relation > furthest)
            break;

        file_list files = {0};
        status = list_snapshot(job, found, &files, error);
        if (status == BP_OK)
            status = remove_files(job, found, &files, error);
        file_list_free(&files);
    }
    return status;
}

/* Once no snapshot has a file, the repository's own name takes unfinished downloads along. */
static bp_status remove_empty_repository(removal *job, bp_error *error) {
    const char *root = job->repository.folder.text;
    hub_path snapshots = snapshot_folder(&job->repository, "");
    hub_path blobs_folder = hub_path_of("%s/blobs", root);
    file_list entries = {0}, blobs = {0};
    bp_status status = file_list_add_folder(&entries, snapshots.text, error);
    if (status == BP_OK && !is_link(blobs_folder.text))
        status = file_list_add_folder(&blobs, blobs_folder.text, error);

    bool names_repository =
        !names_one_file(job) && strcmp(job->name.revision, DEFAULT_REVISION) == 0;
    bool is_empty = !entries.count && (names_repository || (job->has_found && !blobs.count));
    for (size_t i = 0; status == BP_OK && is_empty && i < blobs.count; i++)
        status = delete_blob(job, blobs.names[i], error);
    file_list_free(&entries);
    file_list_free(&blobs);

    if (status != BP_OK || !is_empty)
        return status;
    job->has_found = true;
    return delete_folder(job, root, error);
}

static bp_status remove_model(removal *job, bp_error *error) {
    TRY(list_snapshots(&job->repository, job->name.revision, &job->snapshots, error));
    TRY(remove_from_snapshots(job, SNAPSHOT_EARLIER, error));
    if (!job->has_found)
        TRY(remove_from_snapshots(job, SNAPSHOT_UNCLAIMED, error));

    TRY(delete_unused_blobs(job, error));
    return remove_empty_repository(job, error);
}

/* Takes our lock of the repository. huggingface_hub has only a lock for each blob. */
static bool is_being_downloaded(const removal *job, int own_lock) {
    if (flock(own_lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return true;

    glob_t locks;
    bool is_held = false;
    find_paths(job->repository.locks.text, "*.lock", &locks);
    for (size_t i = 0; i < locks.gl_pathc && !is_held; i++) {
        if (ends_with(locks.gl_pathv[i], "/" REPOSITORY_LOCK ".lock"))
            continue;

        int lock = open(locks.gl_pathv[i], O_RDONLY | O_CLOEXEC);
        if (lock < 0)
            continue;
        is_held = flock(lock, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        close(lock);
    }
    globfree(&locks);
    return is_held;
}

static bp_status remove_under_lock(removal *job, bp_error *error) {
    int lock;
    TRY(open_cache_lock(&job->repository, REPOSITORY_LOCK, &lock, error));

    bp_status status;
    if (is_being_downloaded(job, lock))
        status = FAIL(error, BP_FAILED, "another process is downloading from %s; stop it first",
                      job->name.repository);
    else
        status = remove_model(job, error);
    close(lock);
    return status;
}

bp_status bp_download_remove(const char *name, uint64_t *freed_bytes, bp_error *error) {
    *freed_bytes = 0;
    removal job = {0};
    TRY(parse_hub_name(name, &job.name, error));
    TRY(locate_repository(job.name.repository, &job.repository, error));

    bp_status status = BP_OK;
    if (access(job.repository.folder.text, F_OK) == 0)
        status = remove_under_lock(&job, error);
    *freed_bytes = job.freed_bytes;
    free(job.snapshots.items);
    file_list_free(&job.unlinked_blobs);

    if (status == BP_OK && !job.has_found)
        return FAIL(error, BP_NOT_FOUND, "%s isn't in %s; `backplane list` shows what is", name,
                    job.repository.cache.text);
    return status;
}
