/* Opens the host, alone or as part of an MPI job. Under mpirun or srun, rank 0 carries the command
 * out, and the other ranks serve it their devices. */
#include <signal.h>
#include <strings.h>
#include <unistd.h>

#include "command.h"

#define START_KEY "plugin.mpi.start="

static bp_status require_mpi_plugin(const bp_host *host, bp_error *error) {
    const char *reason = "it isn't installed";
    for (uint32_t i = 0; bp_host_plugin(host, i); i++) {
        const bp_file_report *plugin = bp_host_plugin(host, i);
        if (strcmp(plugin->name, "mpi") != 0)
            continue;
        if (plugin->status == BP_FILE_LOADED)
            return BP_OK;
        reason = plugin->reason;
    }

    return FAIL(error, BP_FAILED,
                "several ranks need the mpi plugin, but %s; to let each work alone, "
                "add --set " START_KEY "no",
                reason);
}

bp_status open_host(const command_line *line, uint32_t flags, bp_host **host, bp_error *error) {
    const bp_host_options options = {.size = sizeof options,
                                     .flags = flags,
                                     .config_file = line->config_file,
                                     .settings = (const char *const *)line->overrides,
                                     .log = print_log};
    *host = NULL;
    TRY(bp_host_open(&options, host, error));

    if (line->is_in_job)
        return require_mpi_plugin(*host, error);
    return BP_OK;
}

/* The first of these variables that the launcher set; -1 if it set none. */
static long launcher_number(const char *const *names) {
    for (; *names; names++) {
        const char *text = getenv(*names);
        if (text)
            return strtol(text, NULL, 10);
    }
    return -1;
}

/* Whether --set turns MPI off. This is needed before there is a host to ask. */
static bool declines_job(const command_line *line) {
    bool declines = false;
    for (size_t i = 0; i < line->override_count; i++) {
        if (strncasecmp(line->overrides[i], START_KEY, strlen(START_KEY)) != 0)
            continue;
        const char *value = line->overrides[i] + strlen(START_KEY);
        declines = !strchr("yYtT1", *value) && strcasecmp(value, "on") != 0;
    }
    return declines;
}

static bp_status serve_devices(const command_line *line, bp_error *error) {
    bp_host *host;
    bp_status status = open_host(line, BP_HOST_DIAGNOSE, &host, error);
    if (status == BP_OK)
        status = bp_host_serve(host, error);
    bp_host_close(host);
    return status;
}

static void on_termination(int signal_number) {
    static const char message[] = "backplane: the job was ended, as it is when any rank dies; the "
                                  "launcher's own message says which\n";
    ssize_t ignored = write(STDERR_FILENO, message, sizeof message - 1);
    (void)ignored;
    (void)raise(signal_number);
}

bp_status join_job(command_line *line, bp_error *error) {
    static const char *const ranks[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", NULL};
    static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS",
                                        NULL};
    long rank = launcher_number(ranks);
    if (rank < 0 || launcher_number(sizes) < 2 || declines_job(line))
        return BP_OK;

    line->is_in_job = true;
    TRY(add_override(line, START_KEY, "yes", error));

    if (rank > 0) {
        if (line->command->uses_devices)
            TRY(serve_devices(line, error));
        return CLI_DONE;
    }

    struct sigaction action = {.sa_handler = on_termination, .sa_flags = (int)SA_RESETHAND};
    sigaction(SIGTERM, &action, NULL);
    return BP_OK;
}
