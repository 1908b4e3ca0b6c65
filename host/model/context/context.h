/* Runs a model: this folder offers the public bp_model_open, bp_context and bp_sampler, and no
 * other folder includes it. context.c makes a context and its graphs, feeding.c runs them, and
 * fitting.c finds out what the devices can hold. */
#ifndef MODEL_CONTEXT_H
#define MODEL_CONTEXT_H

#include "host/model/architectures/architectures.h"

/* The memory that every graph of a context reads its inputs from. */
typedef struct {
    int32_t *ids, *positions, *ring_positions; /* one of each for a token of a batch */
    int32_t *sequence;
    float rope_factors[MOST_ROPE_PAIRS];
} graph_inputs;

typedef enum { FACTORS_UNREAD, FACTORS_SHORT, FACTORS_LONG } longrope_regime;

/* The text, and how much of it the layers' state (KV cache or recurrent) holds. */
typedef struct {
    int32_t *tokens;        /* all of them, so that the state can be computed again */
    uint32_t computed;      /* tokens that the state is known to be right for */
    uint32_t written;       /* the furthest that a run has gone since the state was empty */
    longrope_regime regime; /* which factors the state was computed with */
} text_state;

typedef struct {
    bool is_loaded, is_packed;
    int64_t packing_credit_ns;
} weight_state;

struct bp_context {
    bp_host *host;
    const bp_model *files;
    bp_context_options options; /* with the defaults filled in */
    bp_context_report report;

    model_description model;
    network net;
    network_graph single; /* for one token */
    network_graph batch;  /* for the most recent other size */
    bp_graph *last_run;
    graph_inputs inputs;

    weight_state weights;
    text_state text;

    /* The logits of a feed whose rows come from two runs. */
    float *joined_logits;
    size_t joined_capacity;
};

/* context.c */

/* Unlike bp_context_create, it doesn't look for a better batch size. */
bp_status create_context(bp_host *host, const bp_model *files, const bp_context_options *options,
                         bp_context **context, bp_error *error);
/* Builds the graph, unless the context has it. That may destroy the last one of another size. */
bp_status find_graph(bp_context *context, uint32_t tokens, uint32_t rows, network_graph **graph,
                     bp_error *error);
/* The graph for a whole batch, and that for one token. */
bp_status find_largest_graphs(bp_context *context, bp_graph *graphs[2], bp_error *error);

/* fitting.c */

/* Adds to the message of a model that didn't fit. */
void suggest_length(const bp_context *context, bp_error *error);

#endif
