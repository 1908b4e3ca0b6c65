/* The remote plugin has no devices of its own. It runs other plugins in worker processes. */
#include <sys/socket.h>

#include "launch.h"
#include "plugins/remote/client/relay.h"
#include "support/process.h"
#include "worker.h"

#define MOST_GUEST_SETTINGS 64
/* How long a worker has to end by itself: after a failure, and after it was told to. */
#define FAILURE_GRACE_NS (SECOND_NS / 4)
#define PARTING_GRACE_NS (5 * SECOND_NS)

static const bp_setting remote_settings[] = {
    {.key = "timeout",
     .type = BP_SETTING_INTEGER,
     .default_value = "300",
     .minimum = 1,
     .maximum = 1000000,
     .help = "Seconds that a worker may take to answer before it counts as hung."}};

/* A plugin in a worker, as the host sees it. */
typedef struct {
    channel line; /* first, so that the channel leads back here; it wraps the rings */
    ring_channel rings;
    worker_process process;
    peer other;

    /* For starting it again. */
    pthread_mutex_t lock; /* over opening and closing devices */
    worker_command command;
    uint32_t device_count, open_devices;

    bp_instance instance;
    bp_plugin table;

    worker_note start_note; /* of the present worker */

    /* The table's strings are in these. */
    char name[64];
    worker_note setting_notes[MOST_GUEST_SETTINGS];
    bp_setting settings[MOST_GUEST_SETTINGS];
} guest_plugin;

/* Notes -------------------------------------------------------------------------------------- */

static bool has_start_note(const guest_plugin *guest) {
    return guest->start_note.kind == NOTE_STARTED;
}

static void keep_setting(guest_plugin *guest, const worker_note *note) {
    uint32_t index = guest->table.setting_count;
    if (index == MOST_GUEST_SETTINGS)
        return;

    worker_note *kept = &guest->setting_notes[index];
    *kept = *note;
    guest->settings[index] = (bp_setting){
        .key = kept->texts[0], .default_value = kept->texts[1], .help = kept->texts[2]};
    guest->table.setting_count++;
}

/* False if there is none yet. */
static bool read_note(guest_plugin *guest) {
    worker_note note;
    if (recv(guest->process.notes, &note, sizeof note, MSG_DONTWAIT) != sizeof note)
        return false;
    for (size_t i = 0; i < COUNT_OF(note.texts); i++)
        note.texts[i][sizeof note.texts[i] - 1] = 0;

    /* Once the first worker has started, the table must not change. */
    const bp_services *services = guest->instance.services;
    if (note.kind == NOTE_LOG)
        services->log(services->context, (uint32_t)note.number, note.texts[0]);
    else if (note.kind == NOTE_STARTED && !has_start_note(guest))
        guest->start_note = note;
    else if (!has_start_note(guest) && !*guest->name)
        keep_setting(guest, &note);
    return true;
}

static void read_all_notes(guest_plugin *guest) {
    bool has_more = true;
    while (has_more)
        has_more = read_note(guest);
}

/* The channel -------------------------------------------------------------------------------- */

static bp_status send_to_worker(channel *self, const frame *out, bp_error *error) {
    channel *rings = &((guest_plugin *)self)->rings.base;
    return rings->send(rings, out, error);
}

static bp_status receive_from_worker(channel *self, frame *in, uint64_t timeout_ns,
                                     bp_error *error) {
    guest_plugin *guest = (guest_plugin *)self;
    channel *rings = &guest->rings.base;

    bp_status status = rings->receive(rings, in, timeout_ns, error);
    read_all_notes(guest);
    return status;
}

/* True if it ended badly by itself; `how` then says how. */
static bool end_worker(guest_plugin *guest, uint64_t grace_ns, bp_error *how) {
    pid_t id = guest->process.id;
    guest->process.id = 0;
    return id && end_child(id, grace_ns, how);
}

static bp_status abandon_worker(channel *self, bp_error *error) {
    /* One that has hung up is on its way out, and its status says more than the message does. */
    bp_error how;
    if (end_worker((guest_plugin *)self, FAILURE_GRACE_NS, &how))
        *error = how;

    prefix_error(error, "its worker failed");
    return BP_DEVICE_LOST;
}

/* Guests ------------------------------------------------------------------------------------- */

static bp_status await_start_note(guest_plugin *guest, bp_error *error) {
    while (!has_start_note(guest)) {
        if (!await_readable(guest->process.notes, guest->line.patience_ns) || !read_note(guest)) {
            bp_fail(error, BP_FAILED, "it didn't start within plugin.remote.timeout");
            return abandon_worker(&guest->line, error);
        }
    }

    if (guest->start_note.number != BP_OK)
        return FAIL(error, guest->start_note.number, "%s", guest->start_note.texts[1]);
    return BP_OK;
}

static bp_status connect_guest(guest_plugin *guest, uint64_t patience_ns, bp_error *error) {
    guest->start_note = (worker_note){0};
    TRY(launch_worker(&guest->process, &guest->command, error));

    guest->rings =
        make_ring_channel(guest->process.shared, false, guest->process.bell, patience_ns);
    guest->line = (channel){.send = send_to_worker,
                            .receive = receive_from_worker,
                            .abandon = abandon_worker,
                            .patience_ns = patience_ns};

    TRY(await_start_note(guest, error));
    return meet_peer(&guest->other, &guest->line, NULL, "", error);
}

static void disconnect_guest(guest_plugin *guest) {
    const bp_services *services = guest->instance.services;

    bp_error how;
    part_from_peer(&guest->other, services);
    guest->other = (peer){0};
    bool has_failed = end_worker(guest, PARTING_GRACE_NS, &how);
    read_all_notes(guest);

    /* A worker whose plugin didn't load has said why already. */
    if (has_failed && has_start_note(guest) && guest->start_note.number == BP_OK) {
        prefix_error(&how, "its worker failed while closing");
        services->log(services->context, BP_LOG_WARNING, how.message);
    }
    close_worker_ends(&guest->process);
}

static void close_guest(bp_instance *instance) {
    guest_plugin *guest = instance->transport;
    disconnect_guest(guest);

    free_command(&guest->command);
    pthread_mutex_destroy(&guest->lock);
    free(guest);
}

/* The host has planned with what the first worker said, so a new one must have as many devices. */
static bp_status restart_guest(guest_plugin *guest, bp_error *error) {
    disconnect_guest(guest);

    bp_status status = connect_guest(guest, guest->line.patience_ns, error);
    if (status == BP_OK && guest->other.hello.device_count != guest->device_count)
        status = FAIL(error, BP_FAILED, "it finds other devices than before");
    if (status == BP_OK)
        return BP_OK;

    disconnect_guest(guest);
    prefix_error(error, "cannot start its worker again");
    return BP_FAILED;
}

/* A dead worker is replaced once the host has let go of all its devices. */
static bp_status open_guest_device(bp_instance *instance, uint32_t index, bp_device **device,
                                   bp_error *error) {
    guest_plugin *guest = instance->transport;
    bp_status status = BP_OK;

    pthread_mutex_lock(&guest->lock);
    if (!guest->open_devices && !guest->process.id)
        status = restart_guest(guest, error);
    if (status == BP_OK)
        status = relay_open(instance, index, device, error);
    if (status == BP_OK)
        guest->open_devices++;
    pthread_mutex_unlock(&guest->lock);
    return status;
}

static void close_guest_device(bp_device *device) {
    guest_plugin *guest = (guest_plugin *)device->owner->line;

    pthread_mutex_lock(&guest->lock);
    relay_close(device);
    guest->open_devices--;
    pthread_mutex_unlock(&guest->lock);
}

static void fill_table(guest_plugin *guest) {
    guest->table = (bp_plugin){BP_PLUGIN_HEADER,
                               RELAY_SLOTS,
                               .name = guest->name,
                               .description = "in a worker process",
                               .settings = guest->settings,
                               .close = close_guest,
                               .extension = relay_extension};
    guest->table.device_open = open_guest_device;
    guest->table.device_close = close_guest_device;
}

static bp_status start_guest(bp_instance *instance, const bp_guest_request *request,
                             const bp_plugin **table, bp_instance **result, uint32_t *device_count,
                             bp_error *error) {
    guest_plugin *guest = NEW_ARRAY(guest_plugin, 1);
    if (!guest)
        return NO_MEMORY(error);

    pthread_mutex_init(&guest->lock, NULL);
    guest->process = NO_WORKER;
    guest->instance = (bp_instance){
        .services = request->services, .peers = &guest->other, .peer_count = 1, .transport = guest};
    fill_table(guest);

    const bp_services *own = instance->services;
    uint64_t seconds = (uint64_t)own->setting_number(own->context, "timeout");
    bp_status status = write_command(&guest->command, request, error);
    if (status == BP_OK)
        status = connect_guest(guest, seconds * SECOND_NS, error);
    if (status != BP_OK) {
        close_guest(&guest->instance);
        return status;
    }

    format_into(guest->name, sizeof guest->name, "%s", guest->start_note.texts[0]);
    guest->device_count = guest->other.hello.device_count;
    *table = &guest->table;
    *result = &guest->instance;
    *device_count = guest->device_count;
    return BP_OK;
}

/* The plugin itself -------------------------------------------------------------------------- */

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

    if (!device && strcmp(name, BP_ISOLATION_EXTENSION) == 0)
        return &isolation;
    return NULL;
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
