/* backplane-worker PLUGIN CONFIG [SETTING]...: loads one plugin, and serves it to the process that
 * started this one. */
#include <backplane/backplane.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "plugins/remote/server/server.h"
#include "rings.h"
#include "worker.h"

enum { PLUGIN_ARGUMENT = 1, CONFIG_ARGUMENT, FIRST_SETTING_ARGUMENT };

static void send_note(uint32_t kind, int32_t number, const char *first, const char *second,
                      const char *third) {
    worker_note note = {.kind = kind, .number = number};
    const char *texts[] = {first, second, third};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        format_into(note.texts[i], sizeof note.texts[i], "%s", texts[i]);

    /* The host reads notes between frames, so a flood of them is dropped rather than waited on. */
    int flags = kind == NOTE_LOG ? MSG_DONTWAIT : 0;
    send(NOTES_DESCRIPTOR, &note, sizeof note, flags | MSG_NOSIGNAL);
}

/* Only the plugin's own lines, which start with its name. The host has said the others itself. */
static void forward_log(void *user, uint32_t level, const char *message) {
    (void)user;
    const char *after_name = message + strspn(message, "abcdefghijklmnopqrstuvwxyz0123456789-_");

    if (after_name > message && starts_with(after_name, ": ") && !starts_with(message, "--set"))
        send_note(NOTE_LOG, (int32_t)level, after_name + strlen(": "), "", "");
}

/* On a thread of its own, so that it works while a driver hangs. */
static void *end_with_host(void *unused) {
    (void)unused;

    /* Asked for no events, poll reports only a hang-up. */
    struct pollfd notes = {.fd = NOTES_DESCRIPTOR};
    while (!notes.revents)
        poll(&notes, 1, -1);
    _exit(1);
}

/* With the host's settings, but only one plugin. */
static bp_status open_host(int argc, char **argv, bp_host **host, bp_error *error) {
    int given_count = argc - FIRST_SETTING_ARGUMENT;
    const char **settings = NEW_ARRAY(const char *, given_count + 2);
    char *plugin_path = format_string("host.plugin_path=%s", argv[PLUGIN_ARGUMENT]);
    if (!settings || !plugin_path) {
        free((void *)settings);
        free(plugin_path);
        return NO_MEMORY(error);
    }

    for (int i = 0; i < given_count; i++)
        settings[i] = argv[FIRST_SETTING_ARGUMENT + i];
    settings[given_count] = plugin_path;

    const char *config_file = argv[CONFIG_ARGUMENT];
    bp_host_options options = {.size = sizeof options,
                               .flags = BP_HOST_DIAGNOSE | BP_HOST_IN_PLACE,
                               .config_file = *config_file ? config_file : NULL,
                               .settings = settings,
                               .log = forward_log};
    bp_status status = bp_host_open(&options, host, error);

    free((void *)settings);
    free(plugin_path);
    return status;
}

static bp_status check_plugin(const bp_file_report *file, bp_error *error) {
    if (!file)
        return FAIL(error, BP_FAILED, "it isn't a plugin's file");
    if (file->status == BP_FILE_SKIPPED)
        return FAIL(error, BP_NOT_FOUND, "%s", file->reason);
    if (file->status != BP_FILE_LOADED)
        return FAIL(error, BP_FAILED, "%s", file->reason);
    return BP_OK;
}

static void report_start(const bp_host *host) {
    const char *name = bp_host_plugin(host, 0)->name;
    char section[80];
    format_into(section, sizeof section, "plugin.%s", name);

    /* The host declares `isolate` itself. */
    for (uint32_t i = 0; bp_host_setting(host, i); i++) {
        const bp_setting_report *entry = bp_host_setting(host, i);
        if (strcmp(entry->section, section) == 0 && strcmp(entry->key, "isolate") != 0)
            send_note(NOTE_SETTING, 0, entry->key, entry->value, entry->help);
    }
    send_note(NOTE_STARTED, BP_OK, name, "", "");
}

static bp_status serve(const bp_host *host, ring *shared) {
    ring_channel line = make_ring_channel(shared, true, BELL_DESCRIPTOR, BP_WAIT_FOREVER);
    weight_cache no_cache = {0};

    bp_error error = {""};
    bp_status status = serve_peer(&line.base, bp_host_offer(host), "", &no_cache, &error);
    if (status != BP_OK)
        send_note(NOTE_LOG, BP_LOG_WARNING, error.message, "", "");
    return status;
}

static int explain_usage(void) {
    (void)fputs(WORKER_PROGRAM " is started by Backplane, for a plugin with isolate = yes\n",
                stderr);
    return 2;
}

int main(int argc, char **argv) {
    if (argc < FIRST_SETTING_ARGUMENT)
        return explain_usage();

    pthread_t watcher;
    ring *shared =
        mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, MEMORY_DESCRIPTOR, 0);
    if (shared == MAP_FAILED || pthread_create(&watcher, NULL, end_with_host, NULL) != 0)
        return explain_usage();

    bp_host *host = NULL;
    bp_error error = {""};
    bp_status status = open_host(argc, argv, &host, &error);
    if (status == BP_OK)
        status = check_plugin(bp_host_plugin(host, 0), &error);

    if (status == BP_OK) {
        report_start(host);
        status = serve(host, shared);
    } else {
        send_note(NOTE_STARTED, status, "", error.message, "");
    }

    bp_host_close(host);
    return status != BP_OK;
}
