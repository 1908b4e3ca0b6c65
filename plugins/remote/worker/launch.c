#include "launch.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "worker.h"

/* The worker's ends, in the order of the descriptors that they get there. */
enum { BELL_END, NOTES_END, MEMORY_END, END_COUNT };

/* It lies beside this plugin, so that a moved installation works. */
static bp_status find_program(char *path, size_t size, bp_error *error) {
    static const char in_this_library;
    Dl_info self;
    char library[PATH_MAX];
    if (!dladdr(&in_this_library, &self) || !realpath(self.dli_fname, library))
        return FAIL(error, BP_FAILED, "cannot find the folder of " WORKER_PROGRAM);

    *strrchr(library, '/') = 0;
    format_into(path, size, "%s/" WORKER_PROGRAM, library);
    return BP_OK;
}

bp_status write_command(worker_command *command, const bp_guest_request *request, bp_error *error) {
    char program[PATH_MAX + sizeof WORKER_PROGRAM];
    TRY(find_program(program, sizeof program, error));
    const char *first[] = {program, request->path,
                           request->config_file ? request->config_file : ""};

    size_t count = COUNT_OF(first);
    while (request->settings && request->settings[count - COUNT_OF(first)])
        count++;
    command->arguments = NEW_ARRAY(char *, count + 1);
    if (!command->arguments)
        return NO_MEMORY(error);

    for (size_t i = 0; i < count; i++) {
        const char *word = i < COUNT_OF(first) ? first[i] : request->settings[i - COUNT_OF(first)];
        command->arguments[i] = strdup(word);
        if (!command->arguments[i])
            return NO_MEMORY(error);
    }
    return BP_OK;
}

void free_command(worker_command *command) {
    for (char **word = command->arguments; word && *word; word++)
        free(*word);
    free(command->arguments);
}

static bp_status spawn(pid_t *id, char *const *arguments, const int ends[END_COUNT],
                       bp_error *error) {
    /* In a process group of its own, Ctrl-C doesn't reach it. */
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

    /* It may be started from one of the library's threads, which block most signals. */
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_setsigmask(&attributes, &none);

    /* What a driver prints stays out of the program's results. */
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
    for (int i = 0; i < END_COUNT; i++)
        posix_spawn_file_actions_adddup2(&files, ends[i], BELL_DESCRIPTOR + i);

    int cause = posix_spawn(id, arguments[0], &files, &attributes, arguments, environ);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);

    if (cause)
        return FAIL(error, BP_FAILED, "cannot start %s: %s", arguments[0], strerror(cause));
    return BP_OK;
}

/* This and the next two return false with errno set. */
static bool make_socket_pair(int type, int *ours, int *theirs) {
    int pair[2];
    if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, pair) != 0)
        return false;

    *ours = pair[0];
    *theirs = pair[1];
    return true;
}

static bool make_rings(ring **ours, int *theirs) {
    *theirs = memfd_create("backplane", MFD_CLOEXEC);
    if (*theirs < 0 || ftruncate(*theirs, SHARED_BYTES) != 0)
        return false;

    void *memory = mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, *theirs, 0);
    if (memory == MAP_FAILED)
        return false;
    *ours = memory;
    return true;
}

/* Moves them above the numbers that they get in the worker, so that none replaces another. */
static bool move_ends_up(int ends[END_COUNT]) {
    for (int i = 0; i < END_COUNT; i++) {
        int moved = fcntl(ends[i], F_DUPFD_CLOEXEC, MEMORY_DESCRIPTOR + 1);
        if (moved < 0)
            return false;

        close(ends[i]);
        ends[i] = moved;
    }
    return true;
}

static void close_if_open(int descriptor) {
    if (descriptor >= 0)
        close(descriptor);
}

bp_status launch_worker(worker_process *process, const worker_command *command, bp_error *error) {
    *process = NO_WORKER;
    int ends[END_COUNT] = {-1, -1, -1};

    bp_status status;
    if (make_socket_pair(SOCK_STREAM, &process->bell, &ends[BELL_END]) &&
        make_socket_pair(SOCK_SEQPACKET, &process->notes, &ends[NOTES_END]) &&
        make_rings(&process->shared, &ends[MEMORY_END]) && move_ends_up(ends))
        status = spawn(&process->id, command->arguments, ends, error);
    else
        status = FAIL(error, BP_FAILED, "cannot make a channel to a worker: %s", strerror(errno));

    for (int i = 0; i < END_COUNT; i++)
        close_if_open(ends[i]);
    return status;
}

void close_worker_ends(worker_process *process) {
    if (process->shared)
        munmap(process->shared, SHARED_BYTES);
    close_if_open(process->bell);
    close_if_open(process->notes);
    *process = NO_WORKER;
}
