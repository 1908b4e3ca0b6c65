/* A repository's folder in the cache: its snapshots, and the notes about them. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hub.h"
#include "support/output_file.h"

#define CACHE_ADVICE "HF_HOME chooses where models are kept"

bp_status cache_failure(const char *path, bp_error *error) {
    return FAIL(error, BP_FAILED, "%s: %s; " CACHE_ADVICE, path, strerror(errno));
}

bp_status make_cache_folders(const char *file, bp_error *error) {
    hub_path path = hub_path_of("%s", file);
    bp_error cause;
    if (make_parents(path.text, 0777, &cause) != BP_OK)
        return FAIL(error, BP_FAILED, "%s; " CACHE_ADVICE, cause.message);
    return BP_OK;
}

bp_status locate_repository(const char *name, cached_repository *repository, bp_error *error) {
    TRY(find_hub_cache(&repository->cache, error));

    int owner_length = (int)strcspn(name, "/");
    hub_path entry = hub_path_of("models--%.*s--%s", owner_length, name, name + owner_length + 1);
    repository->folder = hub_path_of("%s/%s", repository->cache.text, entry.text);
    repository->locks = hub_path_of("%s/.locks/%s", repository->cache.text, entry.text);
    return BP_OK;
}

hub_path snapshot_folder(const cached_repository *repository, const char *commit) {
    return hub_path_of("%s/snapshots/%s", repository->folder.text, commit);
}

hub_path weightless_folder(const cached_repository *repository, const char *commit) {
    return hub_path_of("%s/.backplane/%s/no-weights", repository->folder.text, commit);
}

static hub_path ref_path(const cached_repository *repository, const char *revision) {
    return hub_path_of("%s/refs/%s", repository->folder.text, revision);
}

static hub_path revision_note(const cached_repository *repository, const char *commit,
                              const char *revision) {
    return hub_path_of("%s/.backplane/%s/revisions/%s", repository->folder.text, commit, revision);
}

static hub_path absence_note(const cached_repository *repository, const char *commit,
                             const char *file) {
    return hub_path_of("%s/.no_exist/%s/%s", repository->folder.text, commit, file);
}

static bool has_note(hub_path note) {
    return access(note.text, F_OK) == 0;
}

/* Notes only save requests, so a cache that can't be written still serves. */
static void leave_note(hub_path note) {
    if (make_cache_folders(note.text, NULL) != BP_OK)
        return;

    int descriptor = open(note.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor >= 0)
        close(descriptor);
}

void note_absent_file(const cached_repository *repository, const char *commit, const char *file) {
    leave_note(absence_note(repository, commit, file));
}

bool is_known_absent(const cached_repository *repository, const char *commit, const char *file) {
    return has_note(absence_note(repository, commit, file));
}

bool was_fetched_as(const cached_repository *repository, const char *commit, const char *revision) {
    return has_note(revision_note(repository, commit, revision));
}

/* The commit is empty if the ref is missing or damaged. */
static void read_ref(const cached_repository *repository, const char *revision,
                     char commit[HASH_TEXT_SIZE]) {
    hub_path path = ref_path(repository, revision);
    read_first_line(path.text, commit, HASH_TEXT_SIZE);
    commit[strcspn(commit, " \r")] = 0;
    if (!is_hash_text(commit))
        commit[0] = 0;
}

static bool ref_names(const cached_repository *repository, const char *revision,
                      const char *commit) {
    char named[HASH_TEXT_SIZE];
    read_ref(repository, revision, named);
    return strcmp(named, commit) == 0;
}

bp_status start_snapshot(const cached_repository *repository, const char *commit,
                         const char *revision, bp_error *error) {
    hub_path folder = snapshot_folder(repository, commit);
    hub_path inside = hub_path_of("%s/", folder.text);
    TRY(make_cache_folders(inside.text, error));

    leave_note(revision_note(repository, commit, revision));
    return BP_OK;
}

bp_status point_revision_at(const cached_repository *repository, const char *revision,
                            const char *commit, bp_error *error) {
    char earlier[HASH_TEXT_SIZE];
    read_ref(repository, revision, earlier);
    if (strcmp(revision, commit) == 0 || strcmp(earlier, commit) == 0)
        return BP_OK;

    /* The earlier snapshot may hold models that the new one doesn't. */
    if (earlier[0])
        leave_note(revision_note(repository, earlier, revision));

    hub_path path = ref_path(repository, revision);
    output_file file;
    TRY(make_cache_folders(path.text, error));
    TRY(open_output_file(&file, path.text, error));
    (void)fputs(commit, file.stream);
    return close_output_file(&file, BP_OK, error);
}

void forget_revision(const cached_repository *repository, const char *revision,
                     const char *commit) {
    hub_path ref = ref_path(repository, revision);
    if (ref_names(repository, revision, commit))
        unlink(ref.text);

    hub_path note = revision_note(repository, commit, revision);
    unlink(note.text);
}

/* A commit that was asked for by its hash counts as named by that. */
static void find_other_revision(const cached_repository *repository, const file_list *refs,
                                const char *revision, snapshot *found) {
    const char *other = "";
    if (strcmp(revision, found->commit) != 0 &&
        was_fetched_as(repository, found->commit, found->commit))
        other = found->commit;

    for (size_t i = 0; i < refs->count; i++)
        if (strcmp(refs->names[i], revision) != 0 && is_safe_hub_path(refs->names[i]) &&
            ref_names(repository, refs->names[i], found->commit))
            other = refs->names[i];

    hub_path copy = hub_path_of("%s", other);
    format_into(found->other_revision, sizeof found->other_revision, "%s", copy.text);
}

static snapshot_relation relate(const cached_repository *repository, const char *revision,
                                const snapshot *found) {
    if (strcmp(revision, found->commit) == 0 || ref_names(repository, revision, found->commit))
        return SNAPSHOT_CURRENT;
    if (was_fetched_as(repository, found->commit, revision))
        return SNAPSHOT_EARLIER;

    bool is_claimed =
        found->other_revision[0] || has_note(revision_note(repository, found->commit, ""));
    if (!is_claimed && strcmp(revision, DEFAULT_REVISION) == 0)
        return SNAPSHOT_UNCLAIMED;
    return SNAPSHOT_UNRELATED;
}

static int compare_snapshots(const void *a, const void *b) {
    const snapshot *first = a, *second = b;
    if (first->relation != second->relation)
        return first->relation < second->relation ? -1 : 1;
    if (first->modified_ns != second->modified_ns)
        return first->modified_ns > second->modified_ns ? -1 : 1;
    return strcmp(first->commit, second->commit);
}

static bp_status add_snapshot(const cached_repository *repository, const file_list *refs,
                              const char *revision, const char *commit, snapshot_list *snapshots,
                              bp_error *error) {
    hub_path folder = snapshot_folder(repository, commit);
    struct stat about;
    if (!is_hash_text(commit) || stat(folder.text, &about) != 0 || !S_ISDIR(about.st_mode))
        return BP_OK;
    if (!RESERVE(snapshots->items, snapshots->capacity, snapshots->count + 1))
        return NO_MEMORY(error);

    snapshot *found = &snapshots->items[snapshots->count++];
    format_into(found->commit, sizeof found->commit, "%s", commit);
    found->modified_ns = (int64_t)about.st_mtim.tv_sec * 1000000000 + about.st_mtim.tv_nsec;
    find_other_revision(repository, refs, revision, found);
    found->relation = relate(repository, revision, found);
    return BP_OK;
}

bp_status list_snapshots(const cached_repository *repository, const char *revision,
                         snapshot_list *snapshots, bp_error *error) {
    *snapshots = (snapshot_list){0};
    hub_path folder = snapshot_folder(repository, "");
    DIR *listing = opendir(folder.text);
    if (!listing && (errno == ENOENT || errno == ENOTDIR))
        return BP_OK;
    if (!listing)
        return cache_failure(folder.text, error);

    file_list refs = {0};
    hub_path refs_folder = ref_path(repository, "");
    bp_status status = file_list_add_folder(&refs, refs_folder.text, error);
    for (struct dirent *entry = readdir(listing); entry && status == BP_OK;
         entry = readdir(listing))
        status = add_snapshot(repository, &refs, revision, entry->d_name, snapshots, error);
    file_list_free(&refs);
    closedir(listing);

    if (snapshots->count)
        qsort(snapshots->items, snapshots->count, sizeof *snapshots->items, compare_snapshots);
    return status;
}

bool read_blob_name(const char *link, hub_path *name) {
    char target[PATH_MAX];
    ssize_t length = readlink(link, target, sizeof target - 1);
    if (length <= 0)
        return false;

    target[length] = 0;
    const char *slash = strrchr(target, '/');
    *name = hub_path_of("%s", slash ? slash + 1 : target);
    return is_safe_hub_path(name->text);
}

bp_status open_cache_lock(const cached_repository *repository, const char *name, int *descriptor,
                          bp_error *error) {
    *descriptor = -1;
    hub_path path = hub_path_of("%s/%s.lock", repository->locks.text, name);
    TRY(make_cache_folders(path.text, error));

    /* NFS wants write access for flock, but elsewhere another user's lock file serves without. */
    *descriptor = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*descriptor < 0 && errno == EACCES && access(path.text, F_OK) == 0)
        *descriptor = open(path.text, O_RDONLY | O_CLOEXEC);
    if (*descriptor < 0)
        return cache_failure(path.text, error);
    return BP_OK;
}
