/* GGUF keeps an image encoder in a file of its own, a projector, with "mmproj" in its name. This
 * finds the one that goes with a model, in a folder that may hold those of many. */
#include <ctype.h>
#include <dirent.h>
#include <limits.h>

#include "family.h"

#define PROJECTOR_WORD "mmproj"

void read_projector_type(const bp_model *projector, char *type, size_t size) {
    *type = 0;
    if (number_or(projector, "clip.has_vision_encoder", 0) == 0)
        return;

    /* The first is for files that encode sound too. */
    text_or(projector, "clip.vision.projector_type", "", type, size);
    if (!*type)
        text_or(projector, "clip.projector_type", "", type, size);
}

typedef struct {
    const char *model_name; /* of its file */
    projector_test fits;
    const void *user;

    bp_model *best;
    size_t likeness;      /* of its name to the model's */
    char rival[PATH_MAX]; /* another model's projector that is just as like; or empty */
    bp_error problem;     /* of one that didn't open */
} projector_search;

/* How far the two names start alike, apart from case and from a leading "mmproj-". */
static size_t measure_likeness(const char *model, const char *projector) {
    if (starts_with(projector, PROJECTOR_WORD))
        projector += strlen(PROJECTOR_WORD) + 1;

    size_t length = 0;
    while (model[length] &&
           tolower((unsigned char)model[length]) == tolower((unsigned char)projector[length]))
        length++;
    return length;
}

static bool are_of_one_model(const bp_model *a, const bp_model *b) {
    char names[2][256];
    text_or(a, "general.name", "", names[0], sizeof names[0]);
    text_or(b, "general.name", "", names[1], sizeof names[1]);
    return strcmp(names[0], names[1]) == 0;
}

/* Sixteen bits lose nothing, and more gain nothing. */
static bool has_better_type(const bp_model *a, const bp_model *b) {
    double bits_a = 8.0 * (double)a->report.file_bytes / (double)(a->report.parameters + 1);
    double bits_b = 8.0 * (double)b->report.file_bytes / (double)(b->report.parameters + 1);
    return MIN(bits_a, bits_b) > 14 ? bits_a < bits_b : bits_a > bits_b;
}

/* Takes the candidate over. */
static void consider(projector_search *search, bp_model *candidate, size_t likeness) {
    bool wins = !search->best || likeness > search->likeness;
    if (wins)
        *search->rival = 0;
    else if (likeness == search->likeness && are_of_one_model(candidate, search->best))
        wins = has_better_type(candidate, search->best);
    else if (likeness == search->likeness)
        format_into(search->rival, sizeof search->rival, "%s", candidate->path);

    bp_model_close(wins ? search->best : candidate);
    if (wins) {
        search->best = candidate;
        search->likeness = likeness;
    }
}

static int is_named_projector(const struct dirent *entry) {
    return entry->d_name[0] != '.' && strcasestr(entry->d_name, PROJECTOR_WORD) &&
           ends_with(entry->d_name, ".gguf");
}

static void search_folder(projector_search *search, const char *folder) {
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_named_projector, alphasort);
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        format_into(path, sizeof path, "%s/%s", folder, entries[i]->d_name);

        bp_model *candidate;
        if (open_model_files(path, &candidate, &search->problem) == BP_OK &&
            search->fits(candidate, search->user))
            consider(search, candidate, measure_likeness(search->model_name, entries[i]->d_name));
        else
            bp_model_close(candidate);
        free(entries[i]);
    }
    free((void *)entries);
}

bp_status open_projector_beside(const bp_model *files, projector_test fits, const void *user,
                                bp_model **projector, bp_error *error) {
    const char *path = files->files[0].path, *slash = strrchr(path, '/');
    projector_search search = {.model_name = slash ? slash + 1 : path, .fits = fits, .user = user};
    char folder[PATH_MAX] = ".", above[PATH_MAX];
    if (slash)
        format_into(folder, sizeof folder, "%.*s", (int)(slash - path), path);
    search_folder(&search, folder);

    /* Repositories keep the shards of each type in a folder, below the projector. */
    format_into(above, sizeof above, "%s/..", folder);
    if (!search.best && (files->file_count > 1 || strstr(folder, "/snapshots/")))
        search_folder(&search, above);

    *projector = search.best;
    if (search.best && *search.rival)
        return FAIL(error, BP_INVALID,
                    "both %s and %s could be the model's image encoder; name one",
                    search.best->path, search.rival);
    if (!search.best && *search.problem.message)
        return FAIL(error, BP_INVALID, "%s", search.problem.message);
    if (!search.best)
        return FAIL(error, BP_UNSUPPORTED,
                    "the model takes only text, as no image encoder (an mmproj file) that fits it "
                    "lies beside it");
    return BP_OK;
}
