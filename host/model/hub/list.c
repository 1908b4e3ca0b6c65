/* bp_download_list: the models in the cache, each under a name that finds or removes it. */
#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>

#include "hub.h"

#define FOLDER_PREFIX "models--"

/* One repository, while it is listed. */
typedef struct {
    void (*each)(void *user, const bp_download_report *model);
    void *user;
    const char *name; /* OWNER/NAME */
    cached_repository repository;
    file_list reported; /* the names so far */
} inventory;

static uint64_t size_in(const char *folder, const char *name) {
    hub_path path = hub_path_of("%s/%s", folder, name);
    struct stat about;
    if (stat(path.text, &about) != 0 || !S_ISREG(about.st_mode))
        return 0;
    return (uint64_t)about.st_size;
}

/* A slash would make the rest of the revision look like a part of the file's name. */
static hub_path escape_slashes(const char *revision) {
    hub_path escaped = {""};
    for (const char *at = revision; *at; at++) {
        if (*at == '/')
            escaped = hub_path_of("%s%%2F", escaped.text);
        else
            escaped = hub_path_of("%s%c", escaped.text, *at);
    }
    return escaped;
}

/* `file` is empty for a folder of safetensors. */
static bp_status report_model(inventory *list, const snapshot *found, const char *file,
                              uint64_t bytes, bp_error *error) {
    const char *slash = *file ? "/" : "";
    hub_path name = hub_path_of("hf:%s%s%s", list->name, slash, file);

    /* The plain name belongs to the copy that a pull would find first. */
    if (found->relation > SNAPSHOT_EARLIER || file_list_has(&list->reported, name.text)) {
        hub_path revision =
            escape_slashes(found->other_revision[0] ? found->other_revision : found->commit);
        name = hub_path_of("hf:%s@%s%s%s", list->name, revision.text, slash, file);
    }
    TRY(file_list_add(&list->reported, name.text, error));

    hub_path folder = snapshot_folder(&list->repository, found->commit);
    hub_path path = hub_path_of("%s%s%s", folder.text, slash, file);
    list->each(list->user, &(bp_download_report){name.text, path.text, bytes});
    return BP_OK;
}

static bp_status report_files(inventory *list, const snapshot *found, const file_list *files,
                              bp_error *error) {
    hub_path folder = snapshot_folder(&list->repository, found->commit);
    uint64_t bytes = 0;
    for (size_t i = 0; i < files->count; i++)
        if (!is_gguf_name(files->names[i]))
            bytes += size_in(folder.text, files->names[i]);
    if (has_folder_model(files))
        TRY(report_model(list, found, "", bytes, error));

    for (size_t i = 0; i < files->count;) {
        const char *first = files->names[i];
        for (bytes = 0; i < files->count && is_same_gguf_model(first, files->names[i]); i++)
            bytes += size_in(folder.text, files->names[i]);
        if (is_gguf_name(first))
            TRY(report_model(list, found, first, bytes, error));
    }
    return BP_OK;
}

static bp_status report_snapshot(inventory *list, const snapshot *found, bp_error *error) {
    hub_path folder = snapshot_folder(&list->repository, found->commit);
    file_list files = {0};
    bp_status status = file_list_add_folder(&files, folder.text, error);
    if (status == BP_OK)
        status = report_files(list, found, &files, error);
    file_list_free(&files);
    return status;
}

/* An unfinished download takes up space too, and the repository's name removes it. */
static bp_status report_leftovers(const inventory *list, bp_error *error) {
    const char *folder = list->repository.folder.text;
    file_list files = {0};
    bp_status status = file_list_add_folder(&files, folder, error);
    uint64_t bytes = 0;
    for (size_t i = 0; i < files.count; i++)
        bytes += size_in(folder, files.names[i]);
    file_list_free(&files);

    hub_path name = hub_path_of("hf:%s", list->name);
    if (status == BP_OK && bytes)
        list->each(list->user, &(bp_download_report){name.text, folder, bytes});
    return status;
}

static bp_status report_repository(inventory *list, bp_error *error) {
    TRY(locate_repository(list->name, &list->repository, error));

    snapshot_list snapshots;
    bp_status status = list_snapshots(&list->repository, DEFAULT_REVISION, &snapshots, error);
    for (size_t i = 0; status == BP_OK && i < snapshots.count; i++)
        status = report_snapshot(list, &snapshots.items[i], error);
    free(snapshots.items);

    if (status == BP_OK && !list->reported.count)
        status = report_leftovers(list, error);
    file_list_free(&list->reported);
    return status;
}

/* False for a data set, and for whatever else no name can reach. */
static bool name_repository(const char *folder, hub_name *name) {
    if (!starts_with(folder, FOLDER_PREFIX))
        return false;

    const char *owner = folder + strlen(FOLDER_PREFIX), *separator = strstr(owner, "--");
    if (!separator)
        return false;

    hub_path text = hub_path_of("hf:%.*s/%s", (int)(separator - owner), owner, separator + 2);
    return parse_hub_name(text.text, name, NULL) == BP_OK &&
           strcmp(name->repository, text.text + strlen("hf:")) == 0;
}

bp_status bp_download_list(void (*each)(void *user, const bp_download_report *model), void *user,
                           bp_error *error) {
    hub_path cache;
    TRY(find_hub_cache(&cache, error));
    struct dirent **entries;
    int count = scandir(cache.text, &entries, NULL, alphasort);
    if (count < 0 && errno == ENOENT)
        return BP_OK;
    if (count < 0)
        return cache_failure(cache.text, error);

    bp_status status = BP_OK;
    for (int i = 0; i < count; i++) {
        hub_name name;
        inventory list = {.each = each, .user = user, .name = name.repository};
        if (status == BP_OK && name_repository(entries[i]->d_name, &name))
            status = report_repository(&list, error);
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}
