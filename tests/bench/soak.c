/* Shows that a device's memory stays flat, by its plugin's counters.
 * Usage: soak MODEL UPLOADS TOKENS PROMPTS SETTING... */
#include <backplane/model.h>

#include "support/util.h"

#define MOST_COUNTERS 16
#define BATCH 256
/* More than the plan cache holds. */
#define WARM_PROMPTS 10

typedef struct {
    bp_host *host;
    bp_model *model;
    bp_context *context;
    const bp_plugin *table;
    bp_device *device;
    uint64_t first[MOST_COUNTERS];
    bool has_grown;
    bp_error error;
} soak;

static bp_status feed(soak *s, uint32_t count) {
    static const int32_t ids[BATCH] = {0};
    const bp_context_report *about = bp_context_about(s->context);
    const float *logits;
    count = MIN(count, about->batch);
    if (about->used + count > about->length)
        TRY(bp_context_rewind(s->context, 0, &s->error));
    return bp_context_feed(s->context, ids, count, 1, &logits, &s->error);
}

/* Leaves the same plans in the cache each time. */
static bp_status warm_up(soak *s) {
    for (uint32_t i = 0; i < WARM_PROMPTS + 3; i++)
        TRY(feed(s, i < WARM_PROMPTS ? 2 + 3 * i : 1));
    return BP_OK;
}

/* The plugin's counters come after the scratch, which was reserved for the largest batch. */
static const char *read_counter(const soak *s, uint32_t index, uint64_t *value) {
    const bp_counters_extension *counters = s->table->extension(s->device, BP_COUNTERS_EXTENSION);
    if (index)
        return counters ? counters->read(s->device, index - 1, value) : NULL;
    *value = bp_session_usage(bp_context_session(s->context), 0)->scratch_bytes;
    return "scratch_bytes";
}

/* New plans may record and build, but tokens and uploads change no counter but that of replays. */
static void report(soak *s, const char *stage, bool is_first, bool made_plans) {
    const char *name;
    uint64_t value;
    printf("%-22s", stage);
    for (uint32_t i = 0; i < MOST_COUNTERS && (name = read_counter(s, i, &value)); i++) {
        bool must_stay = made_plans ? strstr(name, "bytes") || strstr(name, "live")
                                    : strcmp(name, "replays") != 0;
        if (is_first)
            s->first[i] = value;
        bool changed = must_stay && value != s->first[i];
        s->has_grown |= changed;
        printf(" %s=%ju%s", name, (uintmax_t)value, changed ? " (CHANGED)" : "");
    }
    putchar('\n');
}

static bp_status upload(soak *s, uint64_t count) {
    static const char bytes[1000] = {1};
    bp_transfer transfer = {.size = sizeof transfer, .queue = BP_QUEUE_TRANSFER};
    bp_event done = {0};
    TRY(s->table->alloc(s->device, sizeof bytes, &transfer.buffer, &s->error));
    bp_status status = BP_OK;
    for (uint64_t i = 0; status == BP_OK && i < count; i++) {
        transfer.bytes = 1 + i % sizeof bytes;
        status = s->table->set_tensor(s->device, &transfer, bytes, &done, &s->error);
    }
    bp_status waited = s->table->event_wait(s->device, done, BP_WAIT_FOREVER, &s->error);
    s->table->free(s->device, transfer.buffer);
    return status == BP_OK ? waited : status;
}

static bp_status run(soak *s, const char *path, const uint64_t counts[3]) {
    TRY(bp_model_open(path, &s->model, &s->error));
    TRY(bp_context_create(s->host, s->model,
                          &(bp_context_options){.size = sizeof(bp_context_options), .batch = BATCH},
                          &s->context, &s->error));
    TRY(warm_up(s));
    report(s, "after a few runs", true, false);
    TRY(upload(s, counts[0]));
    for (uint64_t i = 0; i < counts[1]; i++)
        TRY(feed(s, 1));
    report(s, "after uploads, tokens", false, false);
    for (uint32_t i = 0; i < counts[2]; i++)
        TRY(feed(s, 2 + i % (BATCH - 1)));
    TRY(warm_up(s));
    report(s, "after prompts", false, true);
    return s->has_grown ? FAIL(&s->error, BP_FAILED, "a counter changed") : BP_OK;
}

int main(int count, char **arguments) {
    if (count < 5) {
        (void)fputs("Usage: soak MODEL UPLOADS TOKENS PROMPTS SETTING...\n", stderr);
        return 2;
    }
    soak s = {0};
    uint64_t counts[3];
    for (int i = 0; i < 3; i++)
        counts[i] = strtoull(arguments[2 + i], NULL, 10);
    bp_host_options options = {.size = sizeof options,
                               .settings = (const char *const *)arguments + 5};
    bp_status status = bp_host_open(&options, &s.host, &s.error);
    uint32_t index = 0;
    while (status == BP_OK && bp_host_device(s.host, index)->preference != 1)
        index++;
    if (status == BP_OK)
        status = bp_host_acquire_device(s.host, index, &s.table, &s.device, &s.error);
    if (status == BP_OK) {
        status = run(&s, arguments[1], counts);
        bp_context_destroy(s.context);
        bp_model_close(s.model);
        bp_host_release_device(s.host, index);
    }
    if (status != BP_OK)
        (void)fprintf(stderr, "soak: %s\n", s.error.message);
    bp_host_close(s.host);
    return status != BP_OK;
}
