#include "search.h"

#include <sys/stat.h>

typedef struct {
    plugin_list *list;
    host_config *config;
} search;

/* A link under another name counts as another file, since settings go by a file's name. */
static bool is_same_file(const char *path, const char *other) {
    if (strcmp(strrchr(path, '/'), strrchr(other, '/')) != 0)
        return false;
    if (strcmp(path, other) == 0)
        return true;

    struct stat first, second;
    return stat(path, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bp_status add_file(const search *found, const char *path, bp_error *error) {
    for (size_t i = 0; i < found->list->count; i++)
        if (is_same_file(found->list->items[i]->file.path, path))
            return BP_OK;

    return add_plugin(found->list, found->config, path, error);
}

static bp_status add_if_library(void *found, const char *path, bp_error *error) {
    if (!ends_with(path, ".so"))
        return BP_OK;
    return add_file(found, path, error);
}

static bp_status add_folder(search *found, const char *folder, bp_error *error) {
    bp_status status = visit_folder(folder, add_if_library, found, error);
    if (status != BP_NOT_FOUND)
        return status;

    TRY(add_plugin(found->list, found->config, folder, error));
    host_plugin *record = found->list->items[found->list->count - 1];
    record->file.name[0] = 0;
    record->stage = PLUGIN_SETTLED;
    file_verdict(&record->file, BP_FILE_SKIPPED, "cannot list this folder of host.plugin_path: %s",
                 error->message);
    return BP_OK;
}

static bp_status add_standbys(search *found, bp_error *error) {
    size_t first = found->list->count;
    bp_status status =
        visit_folder(found->config->usual_plugin_folder, add_if_library, found, error);

    for (size_t i = first; i < found->list->count; i++)
        found->list->items[i]->stage = PLUGIN_STANDBY;
    return status == BP_NOT_FOUND ? BP_OK : status;
}

/* What doesn't exist is judged by its name. */
static bool is_folder(const char *path) {
    struct stat about;
    if (stat(path, &about) != 0)
        return !ends_with(path, ".so");
    return S_ISDIR(about.st_mode);
}

bp_status find_plugins(plugin_list *list, host_config *config, size_t *named_count,
                       bp_error *error) {
    search found = {list, config};
    bool names_file = false, names_folder = false;

    const char *paths = config_setting(config, "plugin_path")->value;
    char path[PATH_MAX];
    while (next_list_item(&paths, ":", path, sizeof path)) {
        /* A colon in a folder's name leaves a relative piece, which must not be searched. */
        if (path[0] != '/')
            continue;

        if (is_folder(path)) {
            names_folder = true;
            TRY(add_folder(&found, path, error));
        } else {
            names_file = true;
            TRY(add_file(&found, path, error));
        }
    }

    *named_count = list->count;
    if (names_folder && !names_file)
        return add_standbys(&found, error);
    return BP_OK;
}
