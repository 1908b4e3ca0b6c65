/* Under mpirun or srun, rank 0 carries the command out, and the others serve it their devices. */
#include <signal.h>
#include <strings.h>
#include <unistd.h>

#include "cli.h"

#define START_KEY "plugin.mpi.start="

/* The first of these that the launcher set; -1 if it set none. */
static long number_in(const char *const names[3]) {
    for (int i = 0; i < 3; i++) {
        const char *text = getenv(names[i]);
        if (text)
            return strtol(text, NULL, 10);
    }
    return -1;
}

static void on_termination(int signal_number) {
    static const char message[] = "backplane: the job was ended, as it is when any rank dies; the "
                                  "launcher's own message says which\n";
    ssize_t ignored = write(STDERR_FILENO, message, sizeof message - 1);
    (void)ignored;
    (void)raise(signal_number);
}

static bp_status serve(cli *c) {
    TRY(open_host(c, BP_HOST_DIAGNOSE));
    TRY(bp_host_serve(c->host, c->error));
    return CLI_DONE;
}

bp_status check_job(const cli *c) {
    const bp_file_report *file;
    const char *reason = "it isn't installed";
    for (uint32_t i = 0; c->is_in_job && (file = bp_host_plugin(c->host, i)); i++) {
        if (strcmp(file->name, "mpi") == 0 && file->status == BP_FILE_LOADED)
            return BP_OK;
        reason = strcmp(file->name, "mpi") == 0 ? file->reason : reason;
    }
    return c->is_in_job ? FAIL(c->error, BP_FAILED,
                               "several ranks need the mpi plugin, but %s; to let each work alone, "
                               "add --set " START_KEY "no",
                               reason)
                        : BP_OK;
}

bp_status join_job(cli *c) {
    long rank = number_in((const char *[]){"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}),
         size = number_in(
             (const char *[]){"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"});
    bool is_wanted = true;
    for (size_t i = 0; i < c->override_count; i++)
        if (strncasecmp(c->overrides[i], START_KEY, strlen(START_KEY)) == 0)
            is_wanted = strchr("yYtT1", c->overrides[i][strlen(START_KEY)]) ||
                        strcasecmp(c->overrides[i], START_KEY "on") == 0;
    if (rank < 0 || size < 2 || !is_wanted)
        return BP_OK;
    c->is_in_job = true;
    TRY(add_override(c, START_KEY, "yes"));
    if (rank > 0)
        return c->command->uses_devices ? serve(c) : CLI_DONE;
    sigaction(SIGTERM,
              &(struct sigaction){.sa_handler = on_termination, .sa_flags = (int)SA_RESETHAND},
              NULL);
    return BP_OK;
}
