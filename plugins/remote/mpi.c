/* The mpi plugin. On rank 0 it has the devices of all other ranks; on those it serves them. */
#include "client.h"
#include "mpi_channel.h"
#include "server.h"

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
     .default_value = "32 GiB",
     .help = "The most weights that each rank keeps on disk for the next start; 0 keeps none."}};

typedef struct {
    MPI_Comm ranks;
    int rank, size;
    bool started_mpi;
    bool is_orderly; /* every rank will reach MPI_Finalize */
    char machine[MPI_MAX_PROCESSOR_NAME];
    mpi_channel *lines;
} job;

static int64_t number_of(const bp_services *services, const char *key) {
    return services->setting_number(services->context, key);
}

static bp_status join(job *self, bp_error *error) {
    int was_started, has_ended, threads, length;
    MPI_Initialized(&was_started);
    MPI_Finalized(&has_ended);
    if (has_ended)
        return FAIL(error, BP_FAILED, "MPI has ended in this process, and can't start again");
    if (!was_started && MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threads) != MPI_SUCCESS)
        return FAIL(error, BP_FAILED, "MPI didn't start");
    self->started_mpi = !was_started;
    if (MPI_Comm_dup(MPI_COMM_WORLD, &self->ranks) != MPI_SUCCESS)
        return FAIL(error, BP_FAILED, "MPI gave no communicator");
    MPI_Comm_set_errhandler(self->ranks, MPI_ERRORS_RETURN);
    MPI_Comm_rank(self->ranks, &self->rank);
    MPI_Comm_size(self->ranks, &self->size);
    MPI_Get_processor_name(self->machine, &length);
    self->machine[sizeof((wire_hello){0}).machine - 1] = 0;
    return BP_OK;
}

static bp_status meet_ranks(bp_instance *instance, uint32_t *device_count, bp_error *error) {
    job *self = instance->transport;
    uint64_t patience_ns = (uint64_t)number_of(instance->services, "timeout") * 1000000000;
    instance->peers = NEW_ARRAY(peer, self->size);
    self->lines = NEW_ARRAY(mpi_channel, self->size);
    if (!instance->peers || !self->lines)
        return NO_MEMORY(error);
    for (int rank = 1; rank < self->size; rank++) {
        char place[32];
        peer *other = &instance->peers[instance->peer_count++];
        format_into(place, sizeof place, "rank%d", rank);
        self->lines[rank] = make_mpi_channel(self->ranks, rank, patience_ns);
        TRY(WITH_CONTEXT(meet_peer(other, &self->lines[rank].base, place, self->machine, error),
                         error, "%s", place));
        *device_count += other->hello.device_count;
    }
    self->is_orderly = true;
    return BP_OK;
}

/* After a failure it leaves MPI running, so that the launcher ends the other ranks. */
static void mpi_close(bp_instance *instance) {
    job *self = instance->transport;
    for (uint32_t i = 0; i < instance->peer_count; i++) {
        part_from_peer(&instance->peers[i], instance->services);
        self->is_orderly &= !self->lines[i + 1].has_failed;
    }
    if (self->is_orderly)
        MPI_Comm_free(&self->ranks);
    if (self->is_orderly && self->started_mpi)
        MPI_Finalize();
    free(self->lines);
    free(self);
    free(instance->peers);
    free(instance);
}

static bp_status mpi_open(const bp_services *services, bp_instance **result, uint32_t *device_count,
                          bp_error *error) {
    if (!number_of(services, "start"))
        return FAIL(error, BP_NOT_FOUND, "this isn't one of several ranks under mpirun or srun");
    bp_instance *instance = NEW_ARRAY(bp_instance, 1);
    job *self = instance ? NEW_ARRAY(job, 1) : NULL;
    if (!self) {
        free(instance);
        return NO_MEMORY(error);
    }
    *instance = (bp_instance){.services = services, .transport = self};
    *device_count = 0;
    bp_status status = join(self, error);
    if (status == BP_OK && self->rank == 0)
        status = meet_ranks(instance, device_count, error);
    if (status == BP_OK)
        *result = instance;
    else
        mpi_close(instance);
    return status;
}

static bp_status serve_rank_zero(bp_instance *instance, const bp_offer *offer, bp_error *error) {
    job *self = instance->transport;
    const bp_services *services = instance->services;
    if (self->rank == 0 || self->is_orderly)
        return FAIL(error, BP_NOT_FOUND, "this rank has nobody to serve");
    /* One each, as ranks may share a home folder. */
    char *folder = services->cache_folder
                       ? format_string("%s/rank%d", services->cache_folder, self->rank)
                       : NULL;
    weight_cache cache;
    open_weight_cache(&cache, folder, (uint64_t)number_of(services, "cache_size"));
    free(folder);
    mpi_channel line = make_mpi_channel(self->ranks, 0, BP_WAIT_FOREVER);
    bp_status status = serve_peer(&line.base, offer, self->machine, &cache, error);
    close_weight_cache(&cache);
    self->is_orderly = status == BP_OK;
    return WITH_CONTEXT(status, error, "rank %d can't serve rank 0", self->rank);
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
