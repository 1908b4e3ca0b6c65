/* The mpi plugin. On rank 0 it has the devices of all other ranks; on those it serves them. */
#include <strings.h>

#include "plugins/remote/client/relay.h"
#include "plugins/remote/server/server.h"
#include "rank_channel.h"

static const bp_setting mpi_settings[] = {
    {.key = "start",
     .type = BP_SETTING_BOOL,
     .default_value = "no",
     .help = "Join the MPI job. The backplane program sets this under mpirun or srun."},
    {.key = "timeout",
     .type = BP_SETTING_INTEGER,
     .default_value = "300",
     .minimum = 1,
     .maximum = 1000000,
     .help = "Seconds that a rank may take to answer before it counts as dead."},
    {.key = "cache_size",
     .type = BP_SETTING_SIZE,
     .default_value = "auto",
     .help =
         "The most weights that each rank keeps on disk; auto suits the disk, and 0 keeps none."}};

typedef struct {
    MPI_Comm ranks;
    int rank, size;
    char machine[MPI_MAX_PROCESSOR_NAME];
    rank_channel *lines; /* on rank 0: one for each peer */

    bool owns_mpi;   /* rather than the program, which may have started it */
    bool is_orderly; /* every rank will reach MPI_Finalize */
} mpi_job;

static int64_t number_of(const bp_services *services, const char *key) {
    return services->setting_number(services->context, key);
}

static bp_status start_mpi(mpi_job *job, bp_error *error) {
    int has_ended, has_started;
    MPI_Finalized(&has_ended);
    MPI_Initialized(&has_started);
    if (has_ended)
        return FAIL(error, BP_FAILED, "MPI has ended in this process, and can't start again");
    if (has_started)
        return check_mpi_thread(error);

    int thread_level;
    if (MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &thread_level) != MPI_SUCCESS)
        return FAIL(error, BP_FAILED, "MPI didn't start");
    job->owns_mpi = true;
    return BP_OK;
}

static bp_status join_job(mpi_job *job, bp_error *error) {
    TRY(start_mpi(job, error));

    /* A communicator of our own keeps frames apart from the program's messages. */
    if (MPI_Comm_dup(MPI_COMM_WORLD, &job->ranks) != MPI_SUCCESS)
        return FAIL(error, BP_FAILED, "MPI gave no communicator");
    MPI_Comm_set_errhandler(job->ranks, MPI_ERRORS_RETURN);
    MPI_Comm_rank(job->ranks, &job->rank);
    MPI_Comm_size(job->ranks, &job->size);

    /* Cut as the protocol cuts it, so that one machine's names compare equal. */
    int length;
    MPI_Get_processor_name(job->machine, &length);
    job->machine[sizeof((wire_hello){0}).machine - 1] = 0;
    return BP_OK;
}

static bp_status meet_ranks(bp_instance *instance, uint32_t *device_count, bp_error *error) {
    mpi_job *job = instance->transport;
    instance->peers = NEW_ARRAY(peer, job->size - 1);
    job->lines = NEW_ARRAY(rank_channel, job->size - 1);
    if (!instance->peers || !job->lines)
        return NO_MEMORY(error);

    uint64_t patience_ns = (uint64_t)number_of(instance->services, "timeout") * SECOND_NS;
    for (int rank = 1; rank < job->size; rank++) {
        peer *other = &instance->peers[instance->peer_count];
        rank_channel *line = &job->lines[instance->peer_count];
        *line = make_rank_channel(job->ranks, rank, patience_ns);
        instance->peer_count++;

        char place[32];
        format_into(place, sizeof place, "rank%d", rank);
        bp_status status = meet_peer(other, &line->base, place, job->machine, error);
        if (status != BP_OK) {
            prefix_error(error, "%s", place);
            return status;
        }
        *device_count += other->hello.device_count;
    }

    job->is_orderly = true;
    return BP_OK;
}

static void mpi_close(bp_instance *instance) {
    mpi_job *job = instance->transport;
    for (uint32_t i = 0; i < instance->peer_count; i++) {
        part_from_peer(&instance->peers[i], instance->services);
        if (job->lines[i].has_failed)
            job->is_orderly = false;
    }

    /* After a failure MPI is left running, so that the launcher ends the other ranks. */
    lock_mpi();
    if (job->is_orderly)
        MPI_Comm_free(&job->ranks);
    if (job->is_orderly && job->owns_mpi)
        MPI_Finalize();
    unlock_mpi();

    free(job->lines);
    free(job);
    free(instance->peers);
    free(instance);
}

static bp_status mpi_open(const bp_services *services, bp_instance **result, uint32_t *device_count,
                          bp_error *error) {
    if (!number_of(services, "start"))
        return FAIL(error, BP_NOT_FOUND, "this isn't one of several ranks under mpirun or srun");

    bp_instance *instance = NEW_ARRAY(bp_instance, 1);
    mpi_job *job = NEW_ARRAY(mpi_job, 1);
    if (!instance || !job) {
        free(instance);
        free(job);
        return NO_MEMORY(error);
    }
    *instance = (bp_instance){.services = services, .transport = job};

    *device_count = 0;
    lock_mpi();
    bp_status status = join_job(job, error);
    unlock_mpi();
    if (status == BP_OK && job->rank == 0)
        status = meet_ranks(instance, device_count, error);

    if (status == BP_OK)
        *result = instance;
    else
        mpi_close(instance);
    return status;
}

/* Each rank has a folder of its own, as ranks may share a home. */
static void open_cache_of_rank(weight_cache *cache, const bp_services *services, int rank) {
    char *folder = NULL;
    if (services->cache_folder)
        folder = format_string("%s/rank%d", services->cache_folder, rank);

    uint64_t limit = (uint64_t)number_of(services, "cache_size");
    if (strcasecmp(services->setting_text(services->context, "cache_size"), "auto") == 0)
        limit = AUTOMATIC_LIMIT;

    open_weight_cache(cache, folder, limit);
    free(folder);
}

static bp_status serve_rank_zero(bp_instance *instance, const bp_offer *offer, bp_error *error) {
    mpi_job *job = instance->transport;
    bool has_served = job->is_orderly;
    if (job->rank == 0 || has_served)
        return FAIL(error, BP_NOT_FOUND, "this rank has nobody to serve");

    weight_cache cache;
    open_cache_of_rank(&cache, instance->services, job->rank);
    rank_channel line = make_rank_channel(job->ranks, 0, BP_WAIT_FOREVER);
    bp_status status = serve_peer(&line.base, offer, job->machine, &cache, error);
    close_weight_cache(&cache);

    job->is_orderly = status == BP_OK;
    if (status != BP_OK)
        prefix_error(error, "rank %d can't serve rank 0", job->rank);
    return status;
}

static const void *mpi_extension(bp_device *device, const char *name) {
    static const bp_serving_extension serving = {serve_rank_zero};

    if (device)
        return relay_extension(device, name);
    return strcmp(name, BP_SERVING_EXTENSION) == 0 ? &serving : NULL;
}

const bp_plugin *bp_plugin_v1(void) {
    static const bp_plugin table = {BP_PLUGIN_HEADER,
                                    RELAY_SLOTS,
                                    .name = "mpi",
                                    .description = "the devices of other MPI ranks",
                                    .settings = mpi_settings,
                                    .setting_count = COUNT_OF(mpi_settings),
                                    .open = mpi_open,
                                    .close = mpi_close,
                                    .extension = mpi_extension};
    return &table;
}
