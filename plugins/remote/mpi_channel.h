/* Carries frames between two MPI ranks. */
#ifndef REMOTE_MPI_CHANNEL_H
#define REMOTE_MPI_CHANNEL_H

#include <mpi.h>

#include "protocol.h"

typedef struct {
    channel base;
    MPI_Comm ranks;
    int rank;        /* of the other side */
    bool has_failed; /* so MPI_Finalize would wait for ever */
} mpi_channel;

mpi_channel make_mpi_channel(MPI_Comm ranks, int rank, uint64_t patience_ns);

#endif
