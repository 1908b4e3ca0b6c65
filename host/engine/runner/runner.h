/* Runs steps on the devices. A runner is a model with its cache, its graphs and their inputs. It
 * belongs to whoever has the engine's turn. */
#ifndef ENGINE_RUNNER_H
#define ENGINE_RUNNER_H

#include <backplane/engine.h>

#include "host/engine/images/images.h"
#include "host/model/architectures/architectures.h"
#include "inputs.h"
#include "rings.h"

/* The tokens that a text is expected to have, where nothing says otherwise. */
#define USUAL_LENGTH 4096
#define MOST_GRAPHS 48

typedef struct {
    bp_host *host;
    const bp_model *files;
    bp_engine_options options;
    bool is_for_context; /* it has one text, and never shares or remembers any */
    bool sums_squares;   /* as in network_options */
    image_store *images; /* may be null */
} runner_setup;

typedef struct {
    network_graph ends;
    uint64_t last_use;
} kept_graph;

/* What follows from where the weights were put. */
typedef struct {
    bool is_loaded;
    bool is_on_cpu; /* all of the model */
    bool uses_cpu;  /* for some of its layers */
    bool has_shortlists;
    uint32_t loads; /* so far */
    uint32_t lost_devices;

    bool is_packed;
    int64_t packing_credit_ns;
} placement_state;

/* It is empty until an image is expected. */
typedef struct {
    tile_encoding encoding;
    image_inputs inputs;
} runner_sight;

typedef struct {
    runner_setup setup; /* with the defaults filled in */
    model_description model;
    network net;
    text_cache cache;
    placement_state placed;
    uint32_t guessing_tokens; /* the most in a step that has guesses; 0 without drafts */
    state_ring *rings;        /* one for each sequence */

    kept_graph graphs[MOST_GRAPHS];
    uint64_t graph_uses;
    page_copier copier;
    bp_graph *last_run;

    step_inputs inputs;
    runner_sight sight;
    int64_t factors_regime; /* whose RoPE factors the inputs hold; -1 for none's */
    float *shortlists, *fetched_row;
    bool is_in_flight; /* a step was only submitted, so the model's files are still held */
} model_runner;

/* fitting.c */

/* Settles the defaults by what fits. The caller closes *runner, which is null after a failure. */
bp_status open_runner(runner_setup setup, model_runner **runner, bp_error *error);
/* As bp_engine_preview. */
bp_status preview_runner(model_runner *runner, bp_preview **preview, bp_error *error);
/* Adds to the message of a model that didn't fit. */
void suggest_length(const model_runner *runner, bp_error *error);

/* runner.c */

/* Likewise, for options in which nothing is left to settle. */
bp_status open_settled_runner(runner_setup setup, model_runner **runner, bp_error *error);
/* Null is allowed. */
void close_runner(model_runner *runner);

/* graphs.c */

uint32_t power_of_two_from(uint32_t count);
/* Up to one of 1, 2, 3, 4, 6, 8, 12, ... 64, 80, 96, 112, 128, 160, ... */
uint32_t round_tokens(uint32_t count);
/* The one of that shape, or else the one that has been unused for longest. */
kept_graph *choose_kept_graph(kept_graph graphs[MOST_GRAPHS], graph_shape shape);

/* The shape of the graph for a step, which may have room to spare. */
graph_shape choose_shape(const model_runner *runner, const step_plan *step, uint32_t results);
graph_shape shape_for_one_token(const model_runner *runner, uint32_t results);
/* Builds the graph, unless it is kept. That may destroy the one that has been unused for longest.
 */
bp_status find_graph(model_runner *runner, graph_shape shape, network_graph **graph,
                     bp_error *error);

/* The one for a single token, of a network that has a predictor. */
bp_status find_predicting_graph(model_runner *runner, network_graph **graph, bp_error *error);
/* Finds the graph, and describes the step to it. */
bp_status ready_graph(model_runner *runner, step_plan *step, graph_shape shape,
                      network_graph **graph, bp_error *error);

#define MOST_PLACED_GRAPHS 6
/* The graphs that decide where things go: for a whole batch, for one token, and where there are
 * such, for one token of each sequence, for the predictor, for copying pages and for encoding
 * images. */
bp_status find_placed_graphs(model_runner *runner, bp_graph *graphs[MOST_PLACED_GRAPHS],
                             uint32_t *count, bp_error *error);

/* layouts.c. Each gives one allocation, or null if memory ran out. */

bp_engine_layout *describe_layout(const bp_session *session, const bp_graph *graph);
/* Null gives an empty one. */
bp_engine_layout *copy_layout(const bp_engine_layout *layout);

/* images.c */

/* Null if the model can't see. */
const image_rules *image_rules_of(const runner_setup *setup);
/* The most tokens that must be computed in one step, since they see each other; or 0. */
uint32_t longest_tile(const runner_setup *setup);
/* A batch, or more for such a tile. */
uint32_t most_step_tokens(const runner_setup *setup);

/* For a model that sees. It does nothing the second time. */
bp_status open_sight(model_runner *runner, bp_error *error);
/* Once the network is closed. */
void close_sight(runner_sight *sight);
bp_status bind_image_inputs(const image_inputs *inputs, const network_graph *ends, bp_error *error);

bool step_has_images(const step_plan *step);
/* Call it after fill_inputs for every step, as images may move the positions of later tokens. */
bp_status fill_images(model_runner *runner, const step_plan *step, graph_shape shape,
                      bp_error *error);

/* loading.c */

/* Whether the host's device of that name is one. */
bool is_cpu(const bp_host *host, const char *name);
/* Places the weights, unless that is done. It gets over the loss of a device. */
bp_status load_runner(model_runner *runner, bp_error *error);
/* After BP_DEVICE_LOST: the weights must be placed again, and the cache may be empty. */
void note_lost_device(model_runner *runner);

/* predictions.c */

/* Writes the guesses of the parts that await them, once their pages have been copied. */
bp_status predict_guesses(model_runner *runner, const step_plan *step, bp_error *error);

/* steps.c */

/* Rows for each of a step's results, or null. They last until the runner is next used for a step.
 */
typedef struct {
    const float *logits, *hidden, *shortlists;
} step_results;

/* Runs a step of a loaded runner, and ends it in the cache. `wanted` is some of GIVES_*; logits may
 * come in place of shortlists. A step without rows may still be running on return.
 *
 * After BP_DEVICE_LOST, load the runner and plan a new step. */
bp_status run_step(model_runner *runner, step_plan *step, uint32_t wanted, step_results *results,
                   bp_error *error);
/* Waits for such a step. Call it before the runner falls idle. */
bp_status finish_steps(model_runner *runner, bp_error *error);
/* The logits behind one of the last step's shortlists. They last until the next such call. */
bp_status fetch_logits(model_runner *runner, uint32_t row, const float **logits, bp_error *error);

#endif
