/* MPI's blocking calls spin, so this polls instead, ever less often. */
#include "rank_channel.h"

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

static pthread_mutex_t mpi_lock = PTHREAD_MUTEX_INITIALIZER;

void lock_mpi(void) {
    pthread_mutex_lock(&mpi_lock);
}

void unlock_mpi(void) {
    pthread_mutex_unlock(&mpi_lock);
}

/* Any thread may ask MPI these two questions, whatever the level. */
bp_status check_mpi_thread(bp_error *error) {
    int level, is_main;
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    if (level < MPI_THREAD_SERIALIZED && !is_main)
        return FAIL(error, BP_FAILED,
                    "MPI was started for one thread, but this is another; start it with "
                    "MPI_Init_thread and MPI_THREAD_MULTIPLE");
    return BP_OK;
}

/* Takes what a call returned, and gives the lock back. */
static bp_status end_call(int code, bp_error *error) {
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    if (code != MPI_SUCCESS)
        MPI_Error_string(code, text, &length);
    unlock_mpi();

    if (code != MPI_SUCCESS)
        return FAIL(error, BP_FAILED, "MPI says: %s", text);
    return BP_OK;
}

/* False once the time is up. */
static bool pause_between_polls(uint64_t start_ns, uint64_t spin_ns, uint64_t timeout_ns) {
    uint64_t waited = now_ns() - start_ns;
    if (waited >= timeout_ns)
        return false;

    struct timespec nap = {.tv_nsec = (long)MIN(waited / SLEEP_SHARE, LONGEST_SLEEP_NS)};
    if (waited < spin_ns)
        sched_yield();
    else
        nanosleep(&nap, NULL);
    return true;
}

static bp_status await_transfer(const channel *self, MPI_Request *transfer, size_t bytes,
                                bp_error *error) {
    uint64_t start_ns = now_ns();
    uint64_t spin_ns = SPIN_NS + bytes * SPIN_NS_PER_BYTE;

    do {
        int is_done = 0;
        lock_mpi();
        TRY(end_call(MPI_Test(transfer, &is_done, MPI_STATUS_IGNORE), error));
        if (is_done)
            return BP_OK;
    } while (pause_between_polls(start_ns, spin_ns, self->patience_ns));

    return FAIL(error, BP_FAILED, "it stalled for longer than the timeout");
}

/* Gives the size of the next frame, or BP_PENDING if none comes in time. */
static bp_status await_frame(const rank_channel *line, uint64_t timeout_ns, int *bytes,
                             bp_error *error) {
    uint64_t start_ns = now_ns();
    MPI_Status about;
    int has_come = 0;

    while (!has_come) {
        /* A probe may fetch a message and only report it the next time. */
        for (int i = 0; i < 2 && !has_come; i++) {
            lock_mpi();
            TRY(end_call(MPI_Iprobe(line->rank, FRAME_TAG, line->ranks, &has_come, &about), error));
        }
        if (!has_come && !pause_between_polls(start_ns, SPIN_NS, timeout_ns))
            return BP_PENDING;
    }

    lock_mpi();
    return end_call(MPI_Get_count(&about, MPI_BYTE, bytes), error);
}

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): MPI_Test completes the requests
static bp_status send_frame(channel *self, const frame *out, bp_error *error) {
    const rank_channel *line = (rank_channel *)self;
    TRY(check_mpi_thread(error));

    MPI_Request transfer;
    lock_mpi();
    int code = MPI_Isend(out->data, (int)out->size, MPI_BYTE, line->rank, FRAME_TAG, line->ranks,
                         &transfer);
    TRY(end_call(code, error));
    return await_transfer(self, &transfer, out->size, error);
}

static bp_status receive_frame(channel *self, frame *in, uint64_t timeout_ns, bp_error *error) {
    const rank_channel *line = (rank_channel *)self;
    TRY(check_mpi_thread(error));

    int bytes = 0;
    TRY(await_frame(line, timeout_ns, &bytes, error));
    if (!resize_frame(in, (size_t)bytes))
        return FAIL(error, BP_FAILED, "there is no room for its frame of %d bytes", bytes);

    MPI_Request transfer;
    lock_mpi();
    int code = MPI_Irecv(in->data, bytes, MPI_BYTE, line->rank, FRAME_TAG, line->ranks, &transfer);
    TRY(end_call(code, error));
    return await_transfer(self, &transfer, in->size, error);
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

/* Not a loss that the others could make up for: MPI promises nothing once a rank has died. */
static bp_status abandon_rank(channel *self, bp_error *error) {
    rank_channel *line = (rank_channel *)self;

    line->has_failed = true;
    TRY(check_mpi_thread(error));
    prefix_error(error, "rank %d is dead or hung, which ends the job", line->rank);
    return BP_FAILED;
}

rank_channel make_rank_channel(MPI_Comm ranks, int rank, uint64_t patience_ns) {
    return (rank_channel){.base = {.send = send_frame,
                                   .receive = receive_frame,
                                   .abandon = abandon_rank,
                                   .patience_ns = patience_ns},
                          .ranks = ranks,
                          .rank = rank};
}
