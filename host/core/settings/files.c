#include "files.h"

#include <dirent.h>
#include <errno.h>

bp_status file_record_init(file_record *file, const char *path, bp_error *error) {
    file->path = strdup(path);
    if (!file->path)
        return NO_MEMORY(error);

    file->report = (bp_file_report){.path = file->path,
                                    .name = file->name,
                                    .reason = file->reason.message,
                                    .status = BP_FILE_FAILED};
    return BP_OK;
}

void file_verdict(file_record *file, uint32_t status, const char *format, ...) {
    file->report.status = status;

    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(file->reason.message, sizeof file->reason.message, format, arguments);
    va_end(arguments);
}

typedef struct {
    char **paths;
    size_t count, capacity;
} path_array;

static bp_status collect_paths(DIR *listing, const char *folder, path_array *found,
                               bp_error *error) {
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        if (entry->d_name[0] == '.')
            continue;
        if (!RESERVE(found->paths, found->capacity, found->count + 1))
            return NO_MEMORY(error);

        found->paths[found->count] = format_string("%s/%s", folder, entry->d_name);
        if (!found->paths[found->count])
            return NO_MEMORY(error);
        found->count++;
    }
    return BP_OK;
}

/* By bytes, so that the order doesn't depend on the caller's locale. */
static int by_text(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

bp_status visit_folder(const char *folder, file_visitor *visit, void *user, bp_error *error) {
    DIR *listing = opendir(folder);
    if (!listing)
        return FAIL(error, BP_NOT_FOUND, "%s", strerror(errno));

    path_array found = {0};
    bp_status status = collect_paths(listing, folder, &found, error);
    closedir(listing);
    if (found.count)
        qsort(found.paths, found.count, sizeof *found.paths, by_text);

    for (size_t i = 0; i < found.count; i++) {
        if (status == BP_OK)
            status = visit(user, found.paths[i], error);
        free(found.paths[i]);
    }
    free(found.paths);
    return status;
}

bp_status user_path(const char *variable, const char *fallback, const char *name, char **path,
                    bp_error *error) {
    const char *folder = secure_getenv(variable);
    const char *home = secure_getenv("HOME");

    *path = NULL;
    if (folder && folder[0] == '/')
        *path = format_string("%s/backplane/%s", folder, name);
    else if (home && home[0] == '/')
        *path = format_string("%s/%s/backplane/%s", home, fallback, name);
    else
        return BP_OK;

    if (!*path)
        return NO_MEMORY(error);
    return BP_OK;
}
