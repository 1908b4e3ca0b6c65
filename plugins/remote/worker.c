/* backplane-worker PLUGIN CONFIG [SETTING]...: loads one plugin, and serves it to the process that
 * started this one. */
#include <backplane/backplane.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server.h"
#include "worker.h"

static void send_note(uint32_t kind, int32_t number, const char *first, const char *second,
                      const char *third) {
    worker_note note = {kind, number, {""}};
    const char *texts[] = {first, second, third};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        format_into(note.texts[i], sizeof note.texts[i], "%s", texts[i]);
    /* The host reads notes between frames, so a flood of them is dropped rather than waited on. */
    send(NOTES_DESCRIPTOR, &note, sizeof note,
         MSG_NOSIGNAL | (kind == NOTE_LOG ? MSG_DONTWAIT : 0));
}

/* A plugin's lines start with its name. The host has said the others itself. */
static void forward_log(void *user, uint32_t level, const char *message) {
    (void)user;
    size_t name = strspn(message, "abcdefghijklmnopqrstuvwxyz0123456789-_");
    if (name && *message != '-' && starts_with(message + name, ": "))
        send_note(NOTE_LOG, (int32_t)level, message + name + 2, "", "");
}

/* On a thread of its own, so that it works while a driver hangs. */
static void *end_with_host(void *unused) {
    (void)unused;
    while (poll(&(struct pollfd){.fd = NOTES_DESCRIPTOR}, 1, -1) < 1) {
    }
    _exit(1);
}

static bp_status load_plugin(int argc, char **argv, bp_host **host, bp_error *error) {
    char *path = format_string("host.plugin_path=%s", argv[1]);
    const char **settings = NEW_ARRAY(const char *, argc);
    bp_host_options options = {.size = sizeof options,
                               .flags = BP_HOST_DIAGNOSE | BP_HOST_IN_PLACE,
                               .config_file = *argv[2] ? argv[2] : NULL,
                               .settings = settings,
                               .log = forward_log};
    for (int i = 3; settings && i <= argc; i++)
        settings[i - 3] = i < argc ? argv[i] : path;
    bp_status status = path && settings ? bp_host_open(&options, host, error) : NO_MEMORY(error);
    free((void *)settings);
    free(path);
    TRY(status);
    const bp_file_report *file = bp_host_plugin(*host, 0);
    if (!file)
        return FAIL(error, BP_FAILED, "it isn't a plugin's file");
    bp_fail(error, BP_OK, "%s", file->reason);
    return file->status == BP_FILE_LOADED    ? BP_OK
           : file->status == BP_FILE_SKIPPED ? BP_NOT_FOUND
                                             : BP_FAILED;
}

static void report_settings(const bp_host *host, const char *name) {
    const bp_setting_report *entry;
    for (uint32_t i = 0; (entry = bp_host_setting(host, i)); i++)
        if (starts_with(entry->section, "plugin.") &&
            strcmp(entry->section + strlen("plugin."), name) == 0 &&
            strcmp(entry->key, "isolate") != 0)
            send_note(NOTE_SETTING, 0, entry->key, entry->value, entry->help);
}

int main(int argc, char **argv) {
    pthread_t watcher;
    ring *shared = argc < 3 ? MAP_FAILED
                            : mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED,
                                   MEMORY_DESCRIPTOR, 0);
    if (shared == MAP_FAILED || pthread_create(&watcher, NULL, end_with_host, NULL) != 0) {
        (void)fputs(WORKER_PROGRAM " is started by Backplane, for a plugin with isolate = yes\n",
                    stderr);
        return 2;
    }
    bp_host *host = NULL;
    bp_error error = {""};
    bp_status status = load_plugin(argc, argv, &host, &error);
    const char *name = status == BP_OK ? bp_host_plugin(host, 0)->name : "";
    if (status == BP_OK)
        report_settings(host, name);
    send_note(NOTE_STARTED, status, name, error.message, "");
    if (status == BP_OK) {
        ring_channel line = make_ring_channel(shared, true, BELL_DESCRIPTOR, BP_WAIT_FOREVER);
        status = serve_peer(&line.base, bp_host_offer(host), "", &(weight_cache){0}, &error);
        if (status != BP_OK)
            send_note(NOTE_LOG, BP_LOG_WARNING, error.message, "", "");
    }
    bp_host_close(host);
    return status != BP_OK;
}
