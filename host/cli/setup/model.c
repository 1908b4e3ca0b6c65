/* Opens a model, downloading it first if need be. */
#include <strings.h>
#include <unistd.h>

#include "setup.h"

static bool hides_download_bars(void) {
    static const char *const yes[] = {"1", "on", "yes", "true"};
    const char *value = getenv("HF_HUB_DISABLE_PROGRESS_BARS");
    for (size_t i = 0; value && i < COUNT_OF(yes); i++)
        if (strcasecmp(value, yes[i]) == 0)
            return true;
    return false;
}

/* It never cancels: Ctrl-C ends the program, and the next download goes on from there. */
static int show_download(void *user, const char *file, uint64_t done, uint64_t total) {
    (void)user;
    if (!total)
        return 0;

    char detail[64];
    format_into(detail, sizeof detail, "%s of %s", format_size(done).text, format_size(total).text);
    show_progress(file, (double)done / (double)total, detail);
    return 0;
}

bp_status pull_model(const char *name, uint32_t flags, char **path, bp_error *error) {
    bp_pull_options options = {.size = sizeof options, .flags = flags, .log = print_log};
    if (!hides_download_bars())
        options.progress = show_download;

    bp_status status = bp_pull(name, &options, path, error);
    hide_progress();
    return status;
}

bp_status open_model(const char *name, uint32_t pull_flags, bp_model **model, bp_error *error) {
    /* A URL may hold a password or a signature, so it isn't quoted. */
    if (strstr(name, "://") && access(name, F_OK) != 0)
        return FAIL(error, BP_NOT_FOUND,
                    "a URL can't name a model; for one on the Hugging Face hub, write "
                    "hf:OWNER/NAME or hf:OWNER/NAME/FILE");

    explain_cut_model(name);
    if (!starts_with(name, "hf:"))
        return bp_model_open(name, model, error);

    char *path;
    TRY(pull_model(name, pull_flags, &path, error));
    bp_status status = bp_model_open(path, model, error);
    bp_free(path);
    return status;
}
