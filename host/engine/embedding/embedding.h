/* Runs embedding models and rerankers. What it offers is in <backplane/engine/embedders.h>.
 *
 * A call turns its inputs into tokens on the caller's thread, and queues them as a job. The
 * embedder's thread packs texts of any jobs into a batch, end to end, and runs that. A text is
 * computed whole, so nothing lasts from one batch to the next. */
#ifndef ENGINE_EMBEDDING_H
#define ENGINE_EMBEDDING_H

#include <sys/queue.h>

#include "host/engine/runner/runner.h"

#define MOST_BATCH_TEXTS 1024
/* A batch's tables have a row for each text, as wide as the longest. They may have this many cells
 * for each token that a batch holds. */
#define CELLS_PER_TOKEN 4
#define LEAST_TABLE_WIDTH 16

typedef struct {
    int32_t *ids;
    uint32_t count;
    uint32_t first_type_count; /* the tokens after these are of type 1 */
    uint32_t first_pooled;     /* those before it are the prompt's */
    bool is_cut;
    size_t place; /* among the caller's inputs */
} input_text;

typedef struct embedding_job {
    input_text *texts; /* the longest first */
    size_t count;
    float *results;
    uint32_t result_size; /* values that are kept for each text */

    /* The rest is under the embedder's lock. */
    size_t taken, done;
    bool is_queued, is_in_batch;
    bp_status status;
    bp_error error;
    TAILQ_ENTRY(embedding_job) link;
} embedding_job;

typedef struct {
    const input_text *texts[MOST_BATCH_TEXTS];
    embedding_job *jobs[MOST_BATCH_TEXTS]; /* of each text */
    uint32_t count, tokens, longest;
} text_batch;

/* What is bound to every graph's inputs. */
typedef struct {
    int32_t *ids, *positions, *types, *wanted, *pooled;
    int32_t *tables[TEXT_TABLES];
    float *shares[POOLING_KINDS];
} batch_inputs;

struct bp_embedder {
    /* These never change. */
    bp_host *host;
    const bp_model *files;
    const bp_tokenizer *tokenizer;
    bp_tokenizer *own_tokenizer;
    bp_embedder_report report;
    model_description model;
    uint32_t output_size; /* values that the graph gives for a text */
    bool is_on_cpu;       /* its session has no other device */

    pthread_mutex_t device_lock; /* for the next group; taken before `lock` */
    network net;
    batch_inputs inputs;
    kept_graph graphs[MOST_GRAPHS];
    uint64_t graph_uses;
    bool is_loaded, is_packed;
    uint64_t packing_credit_ns;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t has_work, has_news;
    TAILQ_HEAD(, embedding_job) queue;
    text_batch batch; /* that is running; only the embedder's thread changes it */
    bool has_cancelled_batch;
    bp_engine_layout *layout;
    pthread_t thread;
    bool has_thread, is_closing;
};

/* texts.c */

/* What a call asks for, with the defaults settled. */
typedef struct {
    const bp_embedder *embedder;
    const bp_embedding_input *query; /* null unless it reranks */
    const bp_embedding_input *inputs;
    size_t count;
    const char *prompt;
    bool may_cut;
} text_request;

/* Fills `texts`, in the inputs' order. Free their ids even after a failure. */
bp_status make_texts(const text_request *request, input_text *texts, bp_embedding_outcome *outcome,
                     bp_error *error);

/* queue.c */

/* Returns once the job is done, has failed, or has been stopped by the options' check. */
bp_status run_job(bp_embedder *embedder, embedding_job *job, const bp_embedding_options *options,
                  bp_error *error);
void stop_worker(bp_embedder *embedder);

/* batches.c. All but the first two need the device lock. */

/* Whether a batch that isn't empty may take another text of that many tokens. */
bool has_room(const bp_embedder *embedder, const text_batch *batch, uint32_t tokens);
graph_shape shape_of_whole_batch(const bp_embedder *embedder);
/* Builds it, unless it is kept. */
bp_status find_text_graph(bp_embedder *embedder, graph_shape shape, network_graph **graph,
                          bp_error *error);
/* Unless that is done. Both get over the loss of a device. */
bp_status load_weights(bp_embedder *embedder, bp_error *error);
/* Writes each text's result to its job's. */
bp_status run_batch(bp_embedder *embedder, const text_batch *batch, bp_error *error);

/* inputs.c */

/* Free them even after a failure. */
bp_status allocate_batch_inputs(bp_embedder *embedder, bp_error *error);
void free_batch_inputs(batch_inputs *inputs);
bp_status bind_batch_inputs(const batch_inputs *inputs, const network_graph *ends, bp_error *error);
void fill_batch_inputs(bp_embedder *embedder, const text_batch *batch, const network_graph *ends);

#endif
