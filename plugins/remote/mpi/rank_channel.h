/* A channel between two MPI ranks. */
#ifndef REMOTE_RANK_CHANNEL_H
#define REMOTE_RANK_CHANNEL_H

#include <mpi.h>

#include "plugins/remote/protocol/channel.h"

typedef struct {
    channel base;
    MPI_Comm ranks;
    int rank;        /* of the other side */
    bool has_failed; /* so MPI_Finalize would wait for ever */
} rank_channel;

rank_channel make_rank_channel(MPI_Comm ranks, int rank, uint64_t patience_ns);

/* MPI is only asked to take calls from one thread at a time. Each stands between these two. */
void lock_mpi(void);
void unlock_mpi(void);
/* Fails if MPI's level of thread support forbids calls from this thread. */
bp_status check_mpi_thread(bp_error *error);

#endif
