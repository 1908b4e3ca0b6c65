/* backplane remove */
#include "files.h"

/* The length of hf:OWNER/NAME at the start of a valid name. */
static size_t measure_repository(const char *name) {
    size_t owner = strcspn(name, "/") + 1;
    return owner + strcspn(name + owner, "/:@");
}

/* A user who wants the space back should learn that other types or revisions still take some. */
static void note_if_related(void *user, const bp_download_report *model) {
    const command_line *line = user;
    size_t length = measure_repository(line->model_name);
    if (measure_repository(model->name) == length &&
        strncmp(model->name, line->model_name, length) == 0)
        note("kept %s (%s)", model->name, format_size(model->bytes).text);
}

static bp_status remove_download(command_line *line, bp_error *error) {
    TRY(parse_options(line, NULL, error));
    const char *name = line->model_name;
    if (!starts_with(name, "hf:"))
        return FAIL(error, CLI_USAGE, "remove takes hf:OWNER/NAME, as `list` shows it, not '%s'",
                    name);

    /* Stopping half way would leave files that no name reaches. */
    uint64_t freed_bytes;
    defer_interrupts(NULL);
    TRY(stop_deferring_interrupts(bp_download_remove(name, &freed_bytes, error)));

    note("removed %s, which freed %s", name, format_size(freed_bytes).text);
    (void)bp_download_list(note_if_related, line, NULL);
    if (!line->json)
        return BP_OK;
    return print_json(
        json_pack("{so sI}", "name", json_text(name), "freed_bytes", (json_int_t)freed_bytes),
        error);
}

const command remove_command = {
    .name = "remove",
    .operands = "hf:OWNER/NAME[@REVISION][:TYPE|/FILE]",
    .summary = "delete a downloaded model",
    .run = remove_download,
};
