/* The input is the records that a host sends to the serving side, which offers the mock. */
#include "fuzz.h"
#include "tests/plugins/remote/script.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);

static bp_host *host;
static bool is_serving;

/* The mock warns when it is called against the rules, which the serving side must prevent.
 * The host's own warning while it opens, that there is no CPU, is no finding. */
static void stop_on_violation(void *user, uint32_t level, const char *message) {
    (void)user;
    if (is_serving && level == BP_LOG_WARNING) {
        (void)fputs(message, stderr);
        abort();
    }
}

int LLVMFuzzerInitialize(int *argc, char ***argv) { // NOLINT(readability-non-const-parameter)
    (void)argc;
    (void)argv;

    const char *const settings[] = {"host.plugin_path=../mock.so", "plugin.mock.memory=64 KiB",
                                    NULL};
    bp_host_options options = {.size = sizeof options,
                               .config_file = "/dev/null",
                               .settings = settings,
                               .log = stop_on_violation};
    if (bp_host_open(&options, &host, NULL) != BP_OK)
        abort();
    is_serving = true;

    /* A session that breaks no rule is the first input. */
    script lines = sound_script();
    frame seed = write_script(&lines);
    save("inputs/sound", (span){seed.data, seed.size});
    free(seed.data);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    player stage;
    bp_error error = {""};
    play(&stage, data, size, bp_host_offer(host), &error);
    return 0;
}
