/* Keeps an output from replacing a file that the command needs. Files are compared by inode, which
 * sees through links and other spellings of a path. */
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#include "setup.h"
#include "support/output_file.h"

typedef const bp_file_report *file_lister(const bp_host *host, uint32_t index);

static bool is_same_inode(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool names_file(const char *path, const struct stat *file) {
    struct stat named;
    return path && stat(path, &named) == 0 && is_same_inode(&named, file);
}

static bool is_open_as(int descriptor, const struct stat *file) {
    struct stat open_file;
    return fstat(descriptor, &open_file) == 0 && is_same_inode(&open_file, file);
}

static bool host_lists(const bp_host *host, file_lister *list, const struct stat *file) {
    for (uint32_t i = 0; host && list(host, i); i++)
        if (names_file(list(host, i)->path, file))
            return true;
    return false;
}

static bp_status refuse_output(const named_file *output, const char *victim, bp_error *error) {
    return FAIL(error, BP_INVALID, "writing %s would overwrite %s; name another file", output->path,
                victim);
}

static bp_status check_against_inputs(const command_line *line, const bp_host *host,
                                      const bp_model *model, const named_file *output,
                                      bp_error *error) {
    /* A new file replaces nothing, and writing to a terminal or /dev/null loses nothing. */
    struct stat file;
    if (stat(output->path, &file) != 0 || !S_ISREG(file.st_mode))
        return BP_OK;

    for (const named_file *input = line->inputs; input < line->inputs + line->input_count; input++)
        if (names_file(input->path, &file))
            return FAIL(error, BP_INVALID,
                        "writing %s would overwrite the input of --%s; name another file",
                        output->path, input->option_name);

    if (bp_model_uses_file(model, output->path))
        return refuse_output(output, "the model itself", error);
    if (is_open_as(STDIN_FILENO, &file))
        return refuse_output(output, "the file on standard input", error);
    if (names_file(line->config_file, &file) || host_lists(host, bp_host_config_file, &file))
        return refuse_output(output, "a settings file", error);
    if (host_lists(host, bp_host_plugin, &file))
        return refuse_output(output, "a plugin", error);
    return BP_OK;
}

/* Whether two paths that don't exist yet would become one file. Edits them. */
static bool is_same_new_file(char *a, char *b) {
    const char *slash_a = strrchr(a, '/');
    const char *slash_b = strrchr(b, '/');
    if (strcmp(slash_a ? slash_a + 1 : a, slash_b ? slash_b + 1 : b) != 0)
        return false;

    struct stat folder;
    return stat(dirname(a), &folder) == 0 && names_file(dirname(b), &folder);
}

static bool is_same_output(const char *a, const char *b) {
    struct stat file;
    if (stat(a, &file) == 0)
        return S_ISREG(file.st_mode) && names_file(b, &file);

    char target_a[PATH_MAX], target_b[PATH_MAX];
    return find_output_target(a, target_a) && find_output_target(b, target_b) &&
           is_same_new_file(target_a, target_b);
}

/* /dev/stdout is written in place. Under its own name, the same file would be replaced. */
static bool replaces_standard_output(const char *path) {
    struct stat file;
    char target[PATH_MAX];
    return stat(path, &file) == 0 && is_open_as(STDOUT_FILENO, &file) &&
           find_output_target(path, target);
}

bp_status check_outputs(const command_line *line, const bp_host *host, const bp_model *model,
                        const named_file *outputs, size_t count, bp_error *error) {
    for (const named_file *output = outputs; output < outputs + count; output++) {
        if (!output->path)
            continue;

        TRY(check_against_inputs(line, host, model, output, error));
        if (replaces_standard_output(output->path))
            return refuse_output(output, "the file on standard output", error);

        for (const named_file *earlier = outputs; earlier < output; earlier++)
            if (earlier->path && is_same_output(earlier->path, output->path))
                return FAIL(error, BP_INVALID, "--%s and --%s would both write %s",
                            earlier->option_name, output->option_name, output->path);
    }
    return BP_OK;
}

bp_status check_runner_outputs(const command_line *line, const runner *opened,
                               const named_file *outputs, size_t count, bp_error *error) {
    for (const named_file *output = outputs; output < outputs + count; output++) {
        struct stat file;
        if (!output->path)
            continue;
        if (opened->adapter && bp_adapter_uses_file(opened->adapter, output->path))
            return refuse_output(output, "the adapter", error);
        if (stat(output->path, &file) == 0 && opened->engine &&
            names_file(bp_engine_about(opened->engine)->image_encoder, &file))
            return refuse_output(output, "the image encoder", error);
        if (opened->small.model && bp_model_uses_file(opened->small.model, output->path))
            return refuse_output(output, "the model for drafts", error);
    }
    return check_outputs(line, opened->host, opened->model, outputs, count, error);
}

bp_status check_images_stay(const text_list *images, const named_file *outputs, size_t count,
                            bp_error *error) {
    for (const named_file *output = outputs; output < outputs + count; output++) {
        struct stat file;
        for (size_t i = 0; output->path && i < images->count; i++)
            if (stat(output->path, &file) == 0 && names_file(images->items[i], &file))
                return refuse_output(output, "the input of --image", error);
    }
    return BP_OK;
}
