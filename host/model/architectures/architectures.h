/* Tells which architecture a model has, and describes the model. Messages start with its path. */
#ifndef MODEL_ARCHITECTURES_H
#define MODEL_ARCHITECTURES_H

#include "host/model/layers/layers.h"

/* Judges a model by its settings and by the types of whatever tensors it lists, so its weights
 * needn't be there yet. */
bp_status check_runnable(const bp_model *files, bp_error *error);

/* For a model with its weights, that is to generate. `gguf_settings` may be null; otherwise it gets
 * the settings under GGUF's keys, without the architecture's name. Free the description even after
 * a failure. */
bp_status describe_model(const bp_model *files, model_description *model, json_t *gguf_settings,
                         bp_error *error);

/* Likewise for a model that is to do `task`, one of BP_TASK_*. It fails for a model that can't. */
bp_status describe_for_task(const bp_model *files, uint32_t task, model_description *model,
                            json_t *gguf_settings, bp_error *error);

#define QUERY_PLACE "{query}"
#define DOCUMENT_PLACE "{document}"
#define USUAL_INSTRUCTION                                                                          \
    "Given a web search query, retrieve relevant passages that answer the query"

/* Completes the description of a model that reranks by answering, before any graph is built. It
 * does nothing for other models. */
bp_status settle_question(const bp_tokenizer *tokenizer, embedding_description *embedding,
                          bp_error *error);

/* All that a GGUF file needs to mean what a folder means, apart from the tokenizer. */
typedef struct {
    /* By their full names. A value is a string, a boolean, an integer that fits in 32 bits without
     * sign, a real, or an array of booleans or of integers. */
    json_t *keys;
    int64_t vocabulary_size;
    weight **weights;
    size_t weight_count;

    /* These own the weights. */
    model_description description;
    network network;
} gguf_listing;

/* The listing must not be moved. Free it even after a failure; freeing zeros does nothing. */
bp_status list_as_gguf(const bp_model *folder, gguf_listing *listing, bp_error *error);
void free_listing(gguf_listing *listing);

#endif
