/* What a file of this folder defines. docs/contributing/architecture.md says how to add one. */
#ifndef MODEL_ARCHITECTURE_H
#define MODEL_ARCHITECTURE_H

#include "host/model/description/readers.h"

typedef struct {
    const char *name;           /* GGUF's general.architecture, and a folder's model_type */
    const char *model_types[4]; /* other values of model_type that it covers */
    const char *gguf_name;      /* if GGUF knows it by another architecture's name */
    /* If set, says whether a folder is this one's, though its model_type is another's. */
    bool (*claims)(const bp_model *folder);
    bool is_encoder;           /* it embeds or reranks, and never generates */
    bool may_have_text_config; /* a folder with other parts keeps its settings under text_config */
    bool reads_per_layer_config;
    tensor_layout layout;
    /* Fills in a description that starts as Llama's, with its task, but no layers and no sizes. */
    bp_status (*describe)(const settings *from, model_description *model);
} architecture;

/* Where a folder with an image or audio part keeps its text model. */
#define TEXT_MODEL_ROOTS                                                                           \
    { "language_model.model.", "model.language_model.", "language_model." }

/* Ends with null. The build writes it, with make-list. */
extern const architecture *const all_architectures[];

#endif
