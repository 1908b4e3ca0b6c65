/* Works a device for long, and shows by its plugin's counters that its memory stays flat. */
#include <backplane/model.h>

#include "support/util.h"

#define USAGE "Usage: soak MODEL UPLOADS TOKENS PROMPTS SETTING...\n"
#define MOST_COUNTERS 16
#define BATCH 256
#define MOST_SETTINGS 16
/* A plan may hold memory of its own, so that is flat only once the cache of plans is full. */
#define SMALL_PLAN_CACHE "host.plan_cache=8"
#define WARM_TOKENS 3

enum { MODEL_ARGUMENT = 1, UPLOADS_ARGUMENT, TOKENS_ARGUMENT, PROMPTS_ARGUMENT, FIRST_SETTING };

typedef struct {
    uint64_t uploads, tokens, prompts;

    bp_model *model;
    bp_context *context;
    const bp_plugin *table;
    bp_device *device;

    uint64_t first_values[MOST_COUNTERS];
    bool has_changed;
} soak;

typedef enum { AFTER_WARMING, AFTER_TOKENS, AFTER_PROMPTS } soak_stage;

static bp_status feed(soak *test, uint32_t count, bp_error *error) {
    const bp_context_report *about = bp_context_about(test->context);
    count = MIN(count, about->batch);
    if (about->used + count > about->length)
        TRY(bp_context_rewind(test->context, 0, error));

    static const int32_t ids[BATCH] = {0};
    const float *logits;
    return bp_context_feed(test->context, ids, count, 1, &logits, error);
}

/* Leaves the same plans in the cache each time. */
static bp_status warm_up(soak *test, bp_error *error) {
    /* More than the cache holds, and none that a step is rounded up from. */
    static const uint32_t lengths[] = {2, 3, 4, 6, 8, 12, 16, 24, 32, 48};
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        TRY(feed(test, lengths[i], error));
    for (uint32_t i = 0; i < WARM_TOKENS; i++)
        TRY(feed(test, 1, error));
    return BP_OK;
}

/* The session's scratch, which was reserved for the largest batch, and then the plugin's counters.
 * Null past the last. */
static const char *read_counter(const soak *test, uint32_t index, uint64_t *value) {
    if (index == 0) {
        *value = bp_session_usage(bp_context_session(test->context), 0)->scratch_bytes;
        return "scratch_bytes";
    }

    const bp_counters_extension *counters =
        test->table->extension(test->device, BP_COUNTERS_EXTENSION);
    if (!counters)
        return NULL;
    return counters->read(test->device, index - 1, value);
}

/* A prompt's new plan may be compiled and recorded, but must leave nothing behind. Tokens and
 * uploads only replay what there is. */
static bool must_stay(const char *counter, soak_stage stage) {
    if (stage == AFTER_PROMPTS)
        return strstr(counter, "bytes") || strstr(counter, "live");
    return strcmp(counter, "replays") != 0;
}

static void report(soak *test, soak_stage stage) {
    static const char *const titles[] = {[AFTER_WARMING] = "after a few runs",
                                         [AFTER_TOKENS] = "after uploads, tokens",
                                         [AFTER_PROMPTS] = "after prompts"};
    printf("%-22s", titles[stage]);

    for (uint32_t i = 0; i < MOST_COUNTERS; i++) {
        uint64_t value;
        const char *name = read_counter(test, i, &value);
        if (!name)
            break;

        printf(" %s=%ju", name, (uintmax_t)value);
        if (stage == AFTER_WARMING) {
            test->first_values[i] = value;
        } else if (must_stay(name, stage) && value != test->first_values[i]) {
            printf(" (CHANGED)");
            test->has_changed = true;
        }
    }
    putchar('\n');
}

/* Small ones of many sizes, with no wait between them. */
static bp_status send_uploads(soak *test, bp_error *error) {
    static const char bytes[1000] = {1};
    bp_transfer transfer = {.size = sizeof transfer, .queue = BP_QUEUE_TRANSFER};
    TRY(test->table->alloc(test->device, sizeof bytes, &transfer.buffer, error));

    bp_event done = {0};
    bp_status status = BP_OK;
    for (uint64_t i = 0; i < test->uploads && status == BP_OK; i++) {
        transfer.bytes = 1 + i % sizeof bytes;
        status = test->table->set_tensor(test->device, &transfer, bytes, &done, error);
    }

    bp_status waited = test->table->event_wait(test->device, done, BP_WAIT_FOREVER, error);
    test->table->free(test->device, transfer.buffer);
    return status == BP_OK ? waited : status;
}

static bp_status run_stages(soak *test, bp_error *error) {
    TRY(warm_up(test, error));
    report(test, AFTER_WARMING);

    TRY(send_uploads(test, error));
    for (uint64_t i = 0; i < test->tokens; i++)
        TRY(feed(test, 1, error));
    report(test, AFTER_TOKENS);

    for (uint32_t i = 0; i < test->prompts; i++)
        TRY(feed(test, 2 + i % (BATCH - 1), error));
    TRY(warm_up(test, error));
    report(test, AFTER_PROMPTS);

    if (test->has_changed)
        return FAIL(error, BP_FAILED, "a counter changed");
    return BP_OK;
}

static bp_status soak_first_device(soak *test, bp_host *host, const char *path, bp_error *error) {
    uint32_t index = 0;
    while (bp_host_device(host, index) && bp_host_device(host, index)->preference != 1)
        index++;
    TRY(bp_host_acquire_device(host, index, &test->table, &test->device, error));

    const bp_context_options options = {.size = sizeof options, .batch = BATCH};
    bp_status status = bp_model_open(path, &test->model, error);
    if (status == BP_OK)
        status = bp_context_create(host, test->model, &options, &test->context, error);
    if (status == BP_OK)
        status = run_stages(test, error);

    bp_context_destroy(test->context);
    bp_model_close(test->model);
    bp_host_release_device(host, index);
    return status;
}

int main(int count, char **arguments) {
    if (count < FIRST_SETTING || count >= FIRST_SETTING + MOST_SETTINGS) {
        (void)fputs(USAGE, stderr);
        return 2;
    }
    soak test = {.uploads = strtoull(arguments[UPLOADS_ARGUMENT], NULL, 10),
                 .tokens = strtoull(arguments[TOKENS_ARGUMENT], NULL, 10),
                 .prompts = strtoull(arguments[PROMPTS_ARGUMENT], NULL, 10)};

    const char *settings[MOST_SETTINGS + 1] = {SMALL_PLAN_CACHE};
    for (int i = FIRST_SETTING; i < count; i++)
        settings[1 + i - FIRST_SETTING] = arguments[i];
    bp_host_options options = {.size = sizeof options, .settings = settings};

    bp_error error;
    bp_host *host;
    bp_status status = bp_host_open(&options, &host, &error);
    if (status == BP_OK)
        status = soak_first_device(&test, host, arguments[MODEL_ARGUMENT], &error);
    if (status != BP_OK)
        (void)fprintf(stderr, "soak: %s\n", error.message);

    bp_host_close(host);
    return status != BP_OK;
}
