/* The remote plugin has no devices of its own. It runs other plugins in worker processes. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client.h"
#include "support/process.h"
#include "worker.h"

#define MOST_GUEST_SETTINGS 64
#define SECOND_NS 1000000000U

static const bp_setting remote_settings[] = {
    {.key = "timeout",
     .type = BP_SETTING_INTEGER,
     .default_value = "300",
     .minimum = 1,
     .maximum = 1000000,
     .help = "Seconds that a worker may take to answer before it counts as hung."}};

typedef struct {
    ring_channel line; /* first, so that a channel leads back here */
    bp_status (*receive)(channel *self, frame *in, uint64_t timeout_ns, bp_error *error);
    ring *shared;
    int notes;
    pid_t process; /* 0 once it has ended */
    peer other;
    bp_instance instance;
    bp_plugin table;
    bp_setting settings[MOST_GUEST_SETTINGS];
    worker_note setting_notes[MOST_GUEST_SETTINGS], started;
} worker;

/* False if there is none yet. */
static bool read_note(worker *guest) {
    worker_note note;
    if (recv(guest->notes, &note, sizeof note, MSG_DONTWAIT) != sizeof note)
        return false;
    for (size_t i = 0; i < COUNT_OF(note.texts); i++)
        note.texts[i][sizeof note.texts[i] - 1] = 0;
    const bp_services *services = guest->instance.services;
    uint32_t *count = &guest->table.setting_count;
    if (note.kind == NOTE_LOG) {
        services->log(services->context, (uint32_t)note.number, note.texts[0]);
    } else if (guest->started.kind != NOTE_STARTED && note.kind == NOTE_STARTED) {
        guest->started = note;
    } else if (guest->started.kind != NOTE_STARTED && *count < MOST_GUEST_SETTINGS) {
        worker_note *kept = memcpy(&guest->setting_notes[*count], &note, sizeof note);
        guest->settings[(*count)++] = (bp_setting){
            .key = kept->texts[0], .default_value = kept->texts[1], .help = kept->texts[2]};
    }
    return true;
}

static bp_status receive_with_notes(channel *self, frame *in, uint64_t timeout_ns,
                                    bp_error *error) {
    worker *guest = (worker *)self;
    bp_status status = guest->receive(self, in, timeout_ns, error);
    while (read_note(guest)) {
    }
    return status;
}

/* One that has hung up is on its way out, and its status says more than the message does. */
static bp_status end_worker(channel *self, bp_error *error) {
    worker *guest = (worker *)self;
    bp_error how;
    if (guest->process && end_child(guest->process, SECOND_NS / 4, &how))
        *error = how;
    guest->process = 0;
    prefix_error(error, "its worker failed");
    return BP_DEVICE_LOST;
}

static bp_status spawn_worker(worker *guest, const bp_guest_request *request,
                              const int inherited[3], bp_error *error) {
    char library[PATH_MAX], program[PATH_MAX + 32];
    Dl_info self;
    if (!dladdr(remote_settings, &self) || !realpath(self.dli_fname, library))
        return FAIL(error, BP_FAILED, "cannot find the folder of " WORKER_PROGRAM);
    format_into(program, sizeof program, "%.*s/" WORKER_PROGRAM,
                (int)(strrchr(library, '/') - library), library);
    size_t count = 0;
    while (request->settings && request->settings[count])
        count++;
    const char **arguments = NEW_ARRAY(const char *, count + 4);
    if (!arguments)
        return NO_MEMORY(error);
    arguments[0] = program;
    arguments[1] = request->path;
    arguments[2] = request->config_file ? request->config_file : "";
    for (size_t i = 0; i < count; i++)
        arguments[3 + i] = request->settings[i];

    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    /* In a group of its own, Ctrl-C doesn't reach it. What a driver prints stays out of the
     * results. */
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
    for (int i = 0; i < 3; i++)
        posix_spawn_file_actions_adddup2(&files, inherited[i], BELL_DESCRIPTOR + i);
    int cause =
        posix_spawn(&guest->process, program, &files, &attributes, (char **)arguments, environ);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    free((void *)arguments);
    return cause ? FAIL(error, BP_FAILED, "cannot start %s: %s", program, strerror(cause)) : BP_OK;
}

static bp_status launch(worker *guest, const bp_guest_request *request, uint64_t patience_ns,
                        bp_error *error) {
    int bell[2] = {-1, -1}, notes[2] = {-1, -1}, memory = memfd_create("backplane", MFD_CLOEXEC);
    bool is_ready = memory >= 0 && ftruncate(memory, SHARED_BYTES) == 0 &&
                    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, bell) == 0 &&
                    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, notes) == 0;
    void *shared = is_ready
                       ? mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0)
                       : MAP_FAILED;
    bp_status status =
        shared == MAP_FAILED
            ? FAIL(error, BP_FAILED, "cannot make a channel to a worker: %s", strerror(errno))
            : BP_OK;
    guest->notes = notes[0];
    guest->line.bell = bell[0];
    /* Out of the way of the numbers that they get in the worker. */
    int inherited[] = {bell[1], notes[1], memory};
    for (int i = 0; i < 3; i++) {
        int moved = fcntl(inherited[i], F_DUPFD_CLOEXEC, MEMORY_DESCRIPTOR + 1);
        close(inherited[i]);
        inherited[i] = moved;
    }
    if (status == BP_OK) {
        guest->shared = shared;
        guest->line = make_ring_channel(shared, false, bell[0], patience_ns);
        guest->receive = guest->line.base.receive;
        guest->line.base.receive = receive_with_notes;
        guest->line.base.abandon = end_worker;
        status = spawn_worker(guest, request, inherited, error);
    }
    for (int i = 0; i < 3; i++)
        close(inherited[i]);
    return status;
}

static bp_status await_start(worker *guest, bp_error *error) {
    while (guest->started.kind != NOTE_STARTED) {
        if (!await_readable(guest->notes, guest->line.base.patience_ns) || !read_note(guest)) {
            bp_fail(error, BP_FAILED, "it didn't start within plugin.remote.timeout");
            return end_worker(&guest->line.base, error);
        }
    }
    if (guest->started.number != BP_OK)
        return FAIL(error, guest->started.number, "%s", guest->started.texts[1]);
    return meet_peer(&guest->other, &guest->line.base, NULL, "", error);
}

static void close_guest(bp_instance *instance) {
    worker *guest = instance->transport;
    bp_error how;
    part_from_peer(&guest->other, instance->services);
    bool failed = guest->process && end_child(guest->process, (uint64_t)5 * SECOND_NS, &how);
    while (read_note(guest)) {
    }
    if (failed && guest->started.kind == NOTE_STARTED && guest->started.number == BP_OK) {
        prefix_error(&how, "its worker failed while closing");
        instance->services->log(instance->services->context, BP_LOG_WARNING, how.message);
    }
    if (guest->shared)
        munmap(guest->shared, SHARED_BYTES);
    close(guest->line.bell);
    close(guest->notes);
    free(guest);
}

static bp_status start_guest(bp_instance *instance, const bp_guest_request *request,
                             const bp_plugin **table, bp_instance **result, uint32_t *device_count,
                             bp_error *error) {
    const bp_services *own = instance->services;
    worker *guest = NEW_ARRAY(worker, 1);
    if (!guest)
        return NO_MEMORY(error);
    guest->instance = (bp_instance){request->services, &guest->other, 1, guest};
    guest->table = (bp_plugin){BP_PLUGIN_HEADER,
                               RELAY_SLOTS,
                               .name = guest->started.texts[0],
                               .description = "in a worker process",
                               .settings = guest->settings,
                               .close = close_guest,
                               .extension = relay_extension};
    bp_status status = launch(
        guest, request, (uint64_t)own->setting_number(own->context, "timeout") * SECOND_NS, error);
    if (status == BP_OK)
        status = await_start(guest, error);
    if (status != BP_OK) {
        close_guest(&guest->instance);
        return status;
    }
    *table = &guest->table;
    *result = &guest->instance;
    *device_count = guest->other.hello.device_count;
    return BP_OK;
}

static bp_status remote_open(const bp_services *services, bp_instance **instance,
                             uint32_t *device_count, bp_error *error) {
    *instance = NEW_ARRAY(bp_instance, 1);
    if (!*instance)
        return NO_MEMORY(error);
    (*instance)->services = services;
    *device_count = 0;
    return BP_OK;
}

static void remote_close(bp_instance *instance) {
    free(instance);
}

static const void *remote_extension(bp_device *device, const char *name) {
    static const bp_isolation_extension isolation = {start_guest};
    return !device && strcmp(name, BP_ISOLATION_EXTENSION) == 0 ? &isolation : NULL;
}

const bp_plugin *bp_plugin_v1(void) {
    static const bp_plugin table = {BP_PLUGIN_HEADER,
                                    RELAY_SLOTS,
                                    .name = "remote",
                                    .description = "runs the plugins that have isolate = yes",
                                    .settings = remote_settings,
                                    .setting_count = COUNT_OF(remote_settings),
                                    .open = remote_open,
                                    .close = remote_close,
                                    .extension = remote_extension};
    return &table;
}
