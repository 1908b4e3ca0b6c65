/* A context's insides: context.c feeds it, and fitting.c decides what the devices can hold. */
#ifndef MODEL_CONTEXT_H
#define MODEL_CONTEXT_H

#include "host/model/layers/architecture.h"

typedef struct {
    bp_graph *graph;
    uint32_t tokens, rows;
    bp_value logits;
} model_graph;

struct bp_context {
    bp_host *host;
    network net;
    bp_context_report report;
    model_graph single; /* for one token */
    model_graph batch;  /* for the most recent other size */
    bp_graph *last_run;
    bool loaded, all_packed;
    int64_t packing_credit_ns;
    int32_t *history;  /* every token, so that state can be computed again */
    uint32_t computed; /* tokens that the state is known to be right for */
    uint32_t written;  /* the furthest that a run has gone since the state was empty */
    /* The graphs' inputs. */
    int32_t *ids, *positions, *ring_positions, *sequence;
};

/* With the options just as they are. */
bp_status create_context(bp_host *host, const bp_model *model, const bp_context_options *options,
                         bp_context **context, bp_error *error);
/* The graph for a whole batch, and that for one token. */
bp_status largest_graphs(bp_context *context, bp_graph *graphs[2], bp_error *error);
/* Adds to the message of a model that didn't fit. */
void suggest_length(const bp_context *context, bp_error *error);

#endif
