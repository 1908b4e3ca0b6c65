/* Builds the graphs of a model from its description, out of layers that architectures share. */
#ifndef MODEL_LAYERS_H
#define MODEL_LAYERS_H

#include "host/model/description/description.h"
#include "host/model/weights/adapted.h"

#define STATES_PER_LAYER 4
#define PAGE_TOKENS 64

/* Layers with a window have pages of their own, so that those behind it can be used again. */
enum { FULL_PAGES, WINDOW_PAGES, PAGE_KINDS };

/* The words of a row of the attention op's `sequences` input. Its page numbers follow them. */
enum { SEQUENCE_FIRST_QUERY, SEQUENCE_QUERY_COUNT, SEQUENCE_LENGTH, SEQUENCE_PAGES };

/* Whether a tile's tokens see those after them in the same tile. */
typedef enum { TILES_SEE_BACK, TILES_SEE_AHEAD, TILES_SEE_AHEAD_IN_WINDOWS } tile_sight;

/* M-RoPE has an axis for the text, and two for the grid of a tile's tokens. */
enum { GRID_AXES = 2, ROPE_AXES = 3 };
/* RoPE leaves a pair with this factor as it is. */
#define STILL_ROPE_FACTOR 1e30F

/* How a model reads the rows that an image encoder gives for the tokens of a tile. */
typedef struct {
    /* A row has an embedding, and then something to add after each of so many first layers. */
    int64_t width, deep_count;
    int32_t stand_in; /* the token that they count as, where a layer has embeddings of its own */
    tile_sight sight;
    int64_t longest_block; /* the most tokens in a tile that sees ahead; otherwise 0 */
    bool has_grid_positions;
    int64_t rope_sections[ROPE_AXES]; /* the pairs that each axis turns */
} image_rules;

int64_t image_row_size(const image_rules *rules);

typedef struct {
    /* Of each layer's KV cache. With no WINDOW_PAGES, layers with a window take FULL_PAGES. */
    int64_t pages[PAGE_KINDS];
    int64_t slots;               /* of each layer's recurrent state */
    int64_t kept_rows;           /* of logits that stay on a device beside their shortlists */
    uint32_t shortlist_length;   /* the shortlist op's count */
    uint32_t activations, cache; /* as in bp_context_options */
    bool keeps_f32_keys; /* and values, in graphs that have no cache; only GPUs gain from f16 */
    bool maps_weights;   /* devices may use them where they are mapped */
    bool is_for_gguf;    /* weights are wanted as GGUF holds them, and nothing will run */
    bool sums_squares;   /* of each matrix's inputs, padding too; see weight.squares */
    /* Hidden states that are kept for the predictor; 0 to do without one. See network_graph. */
    int64_t predictor_states;
    adapter_list adapters;
    const image_rules *images; /* null for a model that can't see */
} network_options;

typedef struct {
    bp_resource resource;
    int kind; /* of its pages */
} paged_state;

/* What a model's graphs share. */
typedef struct {
    const model_description *model;
    network_options options;
    bp_session *session;
    weight_table weights;
    adapter_table adapters;
    tensor_role output;     /* the matrix that gives the logits */
    uint64_t largest_piece; /* of a weight, in bytes */
    bool has_predictor;
    bp_resource *states;     /* STATES_PER_LAYER for each layer, and the predictor; 0 for none */
    bp_resource kept_states; /* [predictor_states, features] */
    bp_resource kept_logits; /* [kept_rows, vocabulary], once a graph gives shortlists */

    /* These are known once a graph is built. */
    paged_state *paged; /* those of the states that are a KV cache */
    size_t paged_count;
    int64_t vocabulary_size;
    uint64_t output_bytes; /* of the matrix that gives the logits */
} network;

/* GIVES_POOLED comes alone, and is for models that don't generate. Such a graph takes whole texts
 * and keeps no cache. Its pages are single tokens, so `table_pages` covers the longest text. */
enum { GIVES_LOGITS = 1, GIVES_HIDDEN = 2, GIVES_SHORTLISTS = 4, GIVES_POOLED = 8 };

/* A graph takes the tokens of many sequences in one flat batch. Any that are left over are padding.
 */
typedef struct {
    uint32_t tokens;
    uint32_t sequences;   /* rows of the tables below */
    uint32_t table_pages; /* page numbers in a row of a page table */
    uint32_t rows;        /* tokens that get results */
    uint32_t results;     /* GIVES_* */
    uint32_t is_adapted;  /* some token has an adapter; 0 or 1 */
    uint32_t has_images;  /* some token is an image's; 0 or 1 */
    uint32_t predicts;    /* it runs the predictor, and none of the model's own layers; 0 or 1 */
} graph_shape;

/* The queries of a text's row in a table: all, all but the last reach_of_windows, or those last. */
enum { WHOLE_TEXTS, TEXT_STARTS, TEXT_ENDS, TEXT_TABLES };

/* The inputs that only GIVES_POOLED has. Each is 0 unless the graph needs it. */
typedef struct {
    bp_value types;               /* of each token */
    bp_value tables[TEXT_TABLES]; /* the attention op's `sequences` */
    /* For each text, `table_pages` tokens to pool, of which the last is repeated to fill the row.
     * If the model pools one token, `wanted` has that instead. */
    bp_value pooled;
    bp_value shares[POOLING_KINDS]; /* f32: how much each of those counts in a weighted sum */
} text_inputs;

/* The inputs for images. The first two are zeros for a token of text. */
typedef struct {
    bp_value rows;               /* f32: the encoder's */
    bp_value grid[GRID_AXES];    /* the token's row and column in its tile */
    bp_value is_text;            /* f32: 1 for text, and 0 for an image */
    bp_value tables[PAGE_KINDS]; /* the page tables, with the tokens of a tile as the queries */
} image_ends;

/* A graph and its ends. All inputs but the last two are i32. */
typedef struct {
    bp_graph *graph;
    graph_shape shape;

    bp_value ids, positions;
    bp_value cache_rows[PAGE_KINDS];  /* for each token, its row among all pages; -1 for padding */
    bp_value page_tables[PAGE_KINDS]; /* the attention op's `sequences` */
    bp_value runs;                    /* the recurrent ops' `runs` */
    bp_value wanted;                  /* the token of each row; unused if every token has one */
    /* The page tables with rows as the queries; 0 unless layers share a cache. */
    bp_value wanted_tables[PAGE_KINDS];
    /* The place of each token's adapter, and of each row's, or -1; 0 unless it is adapted. */
    bp_value adapters, wanted_adapters;
    bp_value scales;       /* the shortlist op's */
    bp_value rope_factors; /* only with LongRoPE; see read_longrope_factors */

    /* Rows of the network's kept_states, or -1; 0 without a predictor. One has the hidden state
     * before each token. The other gets each token's own or, from the predictor, each row's. */
    bp_value earlier_states, own_states;

    text_inputs texts;
    image_ends images; /* zeros unless the shape has images */

    bp_value logits, hidden, shortlists, pooled; /* 0 unless the shape asks for them */
} network_graph;

/* A graph that copies one page of each kind, in every layer. */
typedef struct {
    bp_graph *graph;
    bp_value from[PAGE_KINDS], to[PAGE_KINDS]; /* PAGE_TOKENS rows each, as in cache_rows */
} page_copier;

/* Whether any layer keeps a KV cache with a window, or without one. */
bool has_kv_cache(const model_description *model, bool has_window);

/* `files` and `model` must outlive it. Without a host, its graphs can be built but not run. Close
 * it even after a failure. */
bp_status open_network(network *net, const bp_model *files, const model_description *model,
                       network_options options, bp_host *host, bp_error *error);
void close_network(network *net);

/* Also finds and checks every weight, so a graph that predicts can't be the first. The caller
 * destroys built->graph, which is null after a failure. */
bp_status build_graph(network *net, graph_shape shape, network_graph *built, bp_error *error);
/* Likewise, once a graph has been built that has a KV cache. */
bp_status build_page_copier(const network *net, page_copier *built, bp_error *error);

/* Gives LongRoPE's long or short factors, one for each pair that it turns. */
bp_status read_longrope_factors(network *net, bool is_long, float *factors, bp_error *error);

#endif
