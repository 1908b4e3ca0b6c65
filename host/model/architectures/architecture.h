/* What a file of this folder defines. docs/contributing/architecture.md says how to add one. */
#ifndef MODEL_ARCHITECTURE_H
#define MODEL_ARCHITECTURE_H

#include "host/model/description/readers.h"

typedef struct {
    const char *name;           /* GGUF's general.architecture, and a folder's model_type */
    const char *model_types[3]; /* other values of model_type that it covers */
    bool may_have_text_config;  /* a folder with other parts keeps its settings under text_config */
    tensor_layout layout;
    /* Fills in a description that starts as Llama's, with no layers and no sizes. */
    bp_status (*describe)(const settings *from, model_description *model);
} architecture;

/* Ends with null. The build writes it, with make-list. */
extern const architecture *const all_architectures[];

#endif
