/* backplane pull */
#include "files.h"

static bp_status print_path(const char *path, bool as_json, bp_error *error) {
    if (as_json)
        return print_json(json_pack("{so}", "path", json_text(path)), error);

    TRY(print_exact(path, strlen(path), error));
    putchar('\n');
    return BP_OK;
}

static bp_status pull(command_line *line, bp_error *error) {
    TRY(parse_options(line, NULL, error));
    if (!starts_with(line->model_name, "hf:"))
        return FAIL(error, CLI_USAGE, "pull takes hf:OWNER/NAME, not '%s'", line->model_name);

    char *path;
    TRY(pull_model(line->model_name, BP_PULL_REFRESH, &path, error));
    bp_status status = print_path(path, line->json, error);
    bp_free(path);
    return status;
}

const command pull_command = {
    .name = "pull",
    .operands = "hf:OWNER/NAME[@REVISION][:TYPE|/FILE]",
    .summary = "download a model, and print its path",
    .run = pull,
};
