/* MPI's blocking calls spin, so this polls instead, ever less often. */
#include "mpi_channel.h"

#include <pthread.h>
#include <sched.h>
#include <time.h>

#define FRAME_TAG 1
#define SPIN_NS 200000
/* A wait ends late by at most this part of its length. */
#define SLEEP_SHARE 128
#define LONGEST_SLEEP_NS 5000000
/* A transfer only moves while both sides poll, so they keep at it for as long as 1 Gb/s takes. */
#define SPIN_NS_PER_BYTE 8

/* MPI is only asked to take calls from one thread at a time. */
static pthread_mutex_t mpi_lock = PTHREAD_MUTEX_INITIALIZER;

static bp_status finish_call(int code, bp_error *error) {
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    if (code != MPI_SUCCESS)
        MPI_Error_string(code, text, &length);
    pthread_mutex_unlock(&mpi_lock);
    return code == MPI_SUCCESS ? BP_OK : FAIL(error, BP_FAILED, "MPI says: %s", text);
}
#define CALL(call) (pthread_mutex_lock(&mpi_lock), finish_call(call, error))

/* False once the time is up. */
static bool pause_after(uint64_t start, uint64_t spin_ns, uint64_t timeout_ns) {
    uint64_t waited = now_ns() - start;
    if (waited >= timeout_ns)
        return false;
    if (waited < spin_ns)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = (long)MIN(waited / SLEEP_SHARE, LONGEST_SLEEP_NS)},
                  NULL);
    return true;
}

static bp_status await_transfer(const channel *self, MPI_Request *request, size_t bytes,
                                bp_error *error) {
    int is_done = 0;
    for (uint64_t start = now_ns();;) {
        TRY(CALL(MPI_Test(request, &is_done, MPI_STATUS_IGNORE)));
        if (is_done)
            return BP_OK;
        if (!pause_after(start, SPIN_NS + bytes * SPIN_NS_PER_BYTE, self->patience_ns))
            return FAIL(error, BP_FAILED, "it stalled for longer than the timeout");
    }
}

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): MPI_Test completes the requests
static bp_status send_frame(channel *self, const frame *out, bp_error *error) {
    const mpi_channel *line = (mpi_channel *)self;
    MPI_Request request;
    TRY(CALL(MPI_Isend(out->data, (int)out->size, MPI_BYTE, line->rank, FRAME_TAG, line->ranks,
                       &request)));
    return await_transfer(self, &request, out->size, error);
}

static bp_status receive_frame(channel *self, frame *in, uint64_t timeout_ns, bp_error *error) {
    const mpi_channel *line = (mpi_channel *)self;
    MPI_Status about;
    MPI_Request request;
    int has_come = 0, bytes = 0;
    for (uint64_t start = now_ns(); !has_come;) {
        /* A probe may fetch a message and only report it the next time. */
        for (int i = 0; i < 2 && !has_come; i++)
            TRY(CALL(MPI_Iprobe(line->rank, FRAME_TAG, line->ranks, &has_come, &about)));
        if (!has_come && !pause_after(start, SPIN_NS, timeout_ns))
            return BP_PENDING;
    }
    TRY(CALL(MPI_Get_count(&about, MPI_BYTE, &bytes)));
    if (!resize_frame(in, (size_t)bytes))
        return FAIL(error, BP_FAILED, "there is no room for its frame of %d bytes", bytes);
    TRY(CALL(MPI_Irecv(in->data, bytes, MPI_BYTE, line->rank, FRAME_TAG, line->ranks, &request)));
    return await_transfer(self, &request, in->size, error);
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

/* Not a loss that the others could make up for: MPI promises nothing once a rank has died. */
static bp_status abandon_rank(channel *self, bp_error *error) {
    mpi_channel *line = (mpi_channel *)self;
    line->has_failed = true;
    prefix_error(error, "rank %d is dead or hung, which ends the job", line->rank);
    return BP_FAILED;
}

mpi_channel make_mpi_channel(MPI_Comm ranks, int rank, uint64_t patience_ns) {
    return (mpi_channel){
        {send_frame, receive_frame, abandon_rank, patience_ns}, ranks, rank, false};
}
