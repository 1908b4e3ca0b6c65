/* Builds the graphs of a model from its description, out of layers that architectures share. */
#ifndef MODEL_LAYERS_H
#define MODEL_LAYERS_H

#include "host/model/description/description.h"
#include "weights.h"

#define STATES_PER_LAYER 2

/* The words of the attention op's `sequences` input. A 0 for each page follows them. */
enum { SEQUENCE_FIRST_QUERY, SEQUENCE_QUERY_COUNT, SEQUENCE_LENGTH, SEQUENCE_PAGES };

typedef struct {
    int64_t length; /* rows of a layer's KV cache */
    /* A layer with a window reuses this many rows as a ring. 0 if it has as many as the others. */
    int64_t ring_rows;
    uint32_t activations, cache; /* as in bp_context_options */
    bool maps_weights;           /* devices may use them where they are mapped */
    bool is_for_gguf;            /* weights are wanted as GGUF holds them, and nothing will run */
} network_options;

/* What a model's graphs share. */
typedef struct {
    const model_description *model;
    network_options options;
    bp_session *session;
    weight_table weights;
    tensor_role output;      /* the matrix that gives the logits */
    bp_resource *states;     /* STATES_PER_LAYER for each layer */
    int64_t vocabulary_size; /* known once a graph is built */
} network;

/* A graph and its ends. All inputs but the factors are i32. */
typedef struct {
    bp_graph *graph;
    uint32_t tokens;
    uint32_t rows; /* the last so many tokens get logits */
    bp_value ids, positions;
    bp_value ring_positions; /* the positions modulo ring_rows */
    bp_value sequence;       /* of sequence_words words */
    bp_value rope_factors;   /* only with LongRoPE; see read_longrope_factors */
    bp_value logits;
} network_graph;

/* `files` and `model` must outlive it. Without a host, its graphs can be built but not run. Close
 * it even after a failure. */
bp_status open_network(network *net, const bp_model *files, const model_description *model,
                       network_options options, bp_host *host, bp_error *error);
void close_network(network *net);

/* Also finds and checks every weight. The caller destroys built->graph, which is null after a
 * failure. */
bp_status build_graph(network *net, uint32_t tokens, uint32_t rows, network_graph *built,
                      bp_error *error);

int64_t sequence_words(const network *net);
/* Gives LongRoPE's long or short factors, one for each pair that it turns. */
bp_status read_longrope_factors(network *net, bool is_long, float *factors, bp_error *error);

#endif
