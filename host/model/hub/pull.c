/* bp_pull: decides between the cache and the server. */
#include <errno.h>
#include <sys/file.h>
#include <unistd.h>

#include "pull.h"

#define KNOWN_FLAGS (2 * BP_PULL_TO_QUANTIZE - 1)

/* What the server says of one commit. */
typedef struct {
    char commit[HASH_TEXT_SIZE];
    file_list files;
    bool is_latest; /* it is what the revision names now */
} listing;

static bp_status use_cached_copy(const pull_request *request, const cached_copy *copy,
                                 hub_path *path, bp_error *error) {
    if (pull_has_flag(request, BP_PULL_REFRESH))
        TRY(verify_cached_copy(request, copy, error));

    if (copy->snapshot.relation == SNAPSHOT_UNCLAIMED)
        warn_of_pull(&request->options, "using the cached commit %s, which may not be on %s",
                     copy->snapshot.commit, request->name.revision);
    *path = copy->path;
    return BP_OK;
}

static bp_status fall_back_on_cache(const pull_request *request, const cached_copy *copy,
                                    hub_path *path, bp_error *error) {
    warn_of_pull(&request->options, "using the cached copy%s: %s",
                 copy->state == COPY_UNCONFIRMED ? ", though it may lack some files" : "",
                 error->message);
    return use_cached_copy(request, copy, path, error);
}

/* Only a refresh moves to a newer commit. Other pulls complete the one that they have, since a
 * missing template is no reason to fetch new weights. */
static bp_status prefer_cached_commit(const pull_request *request, hub_client *client,
                                      const cached_copy *copy, listing *found, bp_error *error) {
    if (pull_has_flag(request, BP_PULL_REFRESH) || copy->state == COPY_MISSING ||
        copy->snapshot.relation == SNAPSHOT_UNCLAIMED ||
        strcmp(copy->snapshot.commit, found->commit) == 0)
        return BP_OK;

    listing cached = {0};
    bp_status status =
        request_listing(client, copy->snapshot.commit, cached.commit, &cached.files, error);
    if (status == BP_OK) {
        file_list_free(&found->files);
        *found = cached;
        return BP_OK;
    }

    /* The repository's history may have been rewritten. */
    file_list_free(&cached.files);
    return status == BP_CANCELLED ? status : BP_OK;
}

/* These notes let later pulls, and huggingface_hub, know a snapshot to be complete. */
static void note_absent_files(const cached_repository *repository, const listing *found) {
    static const char *const weights[] = {WEIGHTS_FILE, WEIGHTS_INDEX};
    for (size_t i = 0; i < COUNT_OF(weights); i++)
        if (!file_list_has(&found->files, weights[i]))
            note_absent_file(repository, found->commit, weights[i]);

    for (const companion_file *file = companion_files; file->name; file++)
        if (!file_list_has(&found->files, file->name))
            note_absent_file(repository, found->commit, file->name);
    for (const extra_file *file = extra_files; file->name; file++)
        if (!file_list_has(&found->files, file->name))
            note_absent_file(repository, found->commit, file->name);
}

static bp_status fill_snapshot(model_fetch *fetch, const listing *found, hub_path *path,
                               bp_error *error) {
    const cached_repository *repository = &fetch->request->repository;
    const char *revision = fetch->request->name.revision;
    TRY(start_snapshot(repository, found->commit, revision, error));
    note_absent_files(repository, found);
    TRY(fetch_model(fetch, path, error));

    /* Last, so that a pull that fails leaves the revision at a snapshot that works. */
    if (!found->is_latest)
        return BP_OK;
    return point_revision_at(repository, revision, found->commit, error);
}

/* Keeps a removal from deleting files as they arrive. A cache that can't be written has no lock,
 * and needs none. */
static bp_status fill_under_lock(model_fetch *fetch, const listing *found, hub_path *path,
                                 bp_error *error) {
    int lock;
    if (open_cache_lock(&fetch->request->repository, REPOSITORY_LOCK, &lock, NULL) != BP_OK)
        return fill_snapshot(fetch, found, path, error);

    bp_status status = BP_OK;
    while (status == BP_OK && flock(lock, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        status = pause_pull(&fetch->request->options, "", error);
    if (status == BP_OK)
        status = fill_snapshot(fetch, found, path, error);
    close(lock);
    return status;
}

static bp_status fetch_listed(const pull_request *request, hub_client *client,
                              const cached_copy *copy, const listing *found, hub_path *path,
                              bp_error *error) {
    bool refreshes = pull_has_flag(request, BP_PULL_REFRESH);
    model_fetch fetch = {.request = request,
                         .client = client,
                         .commit = found->commit,
                         .files = &found->files,
                         .verifies = refreshes || copy->state == COPY_DAMAGED};
    bool needs_weights = !pull_has_flag(request, BP_PULL_NO_WEIGHTS);
    bp_status status =
        choose_hub_file(&request->name, &found->files, needs_weights, &fetch.file, error);
    if (status == BP_OK)
        return fill_under_lock(&fetch, found, path, error);
    if (refreshes || copy->state == COPY_MISSING)
        return status;

    /* The name fits several models on the hub, but only one that the user has fetched. */
    if (strcmp(copy->snapshot.commit, found->commit) == 0)
        note_absent_files(&request->repository, found);
    return use_cached_copy(request, copy, path, error);
}

static bp_status ask_server(const pull_request *request, hub_client *client,
                            const cached_copy *copy, listing *found, hub_path *path,
                            bp_error *error) {
    bool has_copy = copy->state != COPY_MISSING;
    client->is_patient = copy->state <= COPY_DAMAGED;
    bp_status status =
        request_listing(client, request->name.revision, found->commit, &found->files, error);

    /* Only a refresh needs the server's consent: a token may have expired since the download. */
    bool is_refused = status == BP_NOT_FOUND && !pull_has_flag(request, BP_PULL_REFRESH);
    if (has_copy && (is_refused || (status == BP_FAILED && client->is_unavailable)))
        return fall_back_on_cache(request, copy, path, error);
    TRY(status);

    client->is_patient = true;
    TRY(prefer_cached_commit(request, client, copy, found, error));
    client->is_unavailable = false;

    status = fetch_listed(request, client, copy, found, path, error);
    if (status == BP_FAILED && client->is_unavailable && copy->state == COPY_COMPLETE)
        return fall_back_on_cache(request, copy, path, error);
    return status;
}

static bp_status resolve(const pull_request *request, const char *name, hub_path *path,
                         bp_error *error) {
    cached_copy copy;
    TRY(find_cached_copy(request, &copy, error));
    if (copy.state == COPY_COMPLETE && !pull_has_flag(request, BP_PULL_REFRESH))
        return use_cached_copy(request, &copy, path, error);

    if (hub_is_offline() && copy.state != COPY_MISSING)
        return use_cached_copy(request, &copy, path, error);
    if (hub_is_offline())
        return FAIL(error, BP_NOT_FOUND,
                    "%s has no whole copy of %s, or has several models of that name, and "
                    "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids asking the hub",
                    request->repository.cache.text, name);

    hub_client client;
    listing found = {.is_latest = true};
    bp_status status = open_hub_client(&client, request->name.repository, &request->options, error);
    if (status == BP_OK)
        status = ask_server(request, &client, &copy, &found, path, error);
    file_list_free(&found.files);
    close_hub_client(&client);
    return status;
}

bp_status bp_pull(const char *name, const bp_pull_options *options, char **path, bp_error *error) {
    *path = NULL;

    /* Warnings quote the error, so there must be one. */
    bp_error own_error;
    if (!error)
        error = &own_error;

    pull_request request;
    TRY(copy_sized(&request.options, sizeof request.options, options, error));
    if (request.options.flags & ~(uint32_t)KNOWN_FLAGS)
        return FAIL(error, BP_UNSUPPORTED, "the pull options use flags of a newer Backplane");
    TRY(parse_hub_name(name, &request.name, error));
    TRY(locate_repository(request.name.repository, &request.repository, error));

    hub_path found;
    TRY(resolve(&request, name, &found, error));
    *path = strdup(found.text);
    if (!*path)
        return NO_MEMORY(error);
    return BP_OK;
}
