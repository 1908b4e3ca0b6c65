/* predict MODEL IDS [SETTING]...: drives a runner through the comma-separated ids as a request
 * would, but rejects every guess. For each step that has guesses it prints the text's length, and
 * then what the model's predictor guessed. */
#include <stdio.h>

#include "host/engine/engine.h"

enum { MOST_IDS = 100, GUESSES = 3 };

typedef struct {
    model_runner *runner;
    int32_t ids[MOST_IDS];
    uint32_t count;
    cached_text text;
    state_ring *ring;
} trial;

static bp_status step_to(trial *run, uint32_t length, uint32_t guesses, bp_error *error) {
    cached_text *text = &run->text;
    memcpy(text->tokens, run->ids, length * sizeof *run->ids);
    text->length = length;

    step_part part = {.text = text,
                      .count = length - text->computed + guesses,
                      .rows = 1 + guesses,
                      .guesses = guesses,
                      .awaits_guesses = true,
                      .scale = 1,
                      .ring = run->ring};
    step_plan step = {.parts = &part, .most_parts = 1};
    if (!add_to_step(&run->runner->cache, &step, part))
        return FAIL(error, BP_FAILED, "the cache is full");

    step_results results;
    TRY(run_step(run->runner, &step, GIVES_SHORTLISTS, &results, error));
    settle_guesses(&run->runner->cache, &part, 0);

    const int32_t *guessed = text->tokens + length;
    if (guesses)
        printf("%u %d %d %d\n", length, guessed[0], guessed[1], guessed[2]);
    return BP_OK;
}

/* The second slice is as long as a ring. Guesses pile up in a recurrent text, until a step has
 * none.
 */
static bp_status go_through(trial *run, bp_error *error) {
    TRY(step_to(run, 2, 0, error));
    TRY(step_to(run, 2 + RING_ROWS, 0, error));
    for (uint32_t length = 3 + RING_ROWS; length <= run->count; length++)
        TRY(step_to(run, length, length % 7 ? GUESSES : 0, error));
    return BP_OK;
}

static bp_status try_engine(trial *run, bp_engine *engine, bp_error *error) {
    TRY(bp_engine_load(engine, error));
    run->runner = engine->runner;
    if (!run->runner->net.has_predictor)
        return FAIL(error, BP_FAILED, "the engine has no predictor");

    run->ring = take_ring(run->runner->rings, engine->report.sequences);
    TRY(open_text(&run->runner->cache, &run->text, engine->report.length, true, error));
    bp_status status = go_through(run, error);
    close_text(&run->runner->cache, &run->text);
    return status;
}

int main(int argc, char **argv) {
    if (argc < 3)
        return 2;

    trial run = {0};
    for (char *id = strtok(argv[2], ","); id && run.count < MOST_IDS; id = strtok(NULL, ","))
        run.ids[run.count++] = (int32_t)strtol(id, NULL, 10);

    const bp_host_options for_host = {.size = sizeof for_host,
                                      .settings = (const char *const *)argv + 3};
    const bp_engine_options options = {
        .size = sizeof options, .length = 128, .sequences = 2, .activations = BP_ACTIVATIONS_F32};
    bp_host *host = NULL;
    bp_model *model = NULL;
    bp_engine *engine = NULL;
    bp_error error;
    bool has_worked = bp_host_open(&for_host, &host, &error) == BP_OK &&
                      bp_model_open(argv[1], &model, &error) == BP_OK &&
                      bp_engine_create(host, model, &options, &engine, &error) == BP_OK &&
                      try_engine(&run, engine, &error) == BP_OK;
    if (!has_worked)
        (void)fprintf(stderr, "%s\n", error.message);

    bp_engine_destroy(engine);
    bp_model_close(model);
    bp_host_close(host);
    return !has_worked;
}
