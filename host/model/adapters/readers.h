/* What the readers of each format share. Only this folder includes it. */
#ifndef MODEL_ADAPTER_READERS_H
#define MODEL_ADAPTER_READERS_H

#include "adapters.h"

#define PEFT_CONFIG "adapter_config.json"

/* Each lists the pairs of an opened file. */
bp_status read_gguf_adapter(bp_adapter *adapter, const bp_model *file, bp_error *error);
bp_status read_peft_adapter(bp_adapter *adapter, const bp_model *file, const json_t *config,
                            bp_error *error);
/* Fails, naming the kind, unless the config is that of plain LoRA. */
bp_status check_peft_config(const json_t *config, bp_error *error);

/* pairs.c */

typedef struct {
    const char *name;
    const model_tensor *down, *up; /* `up` is null if the file lacks it */
    bool is_down_transposed;
} stored_pair;

/* Reads both matrices. *added lasts until the next is added, and must still be scaled. */
bp_status add_pair(bp_adapter *adapter, const bp_model *file, stored_pair stored,
                   adapter_pair **added, bp_error *error);
bp_status scale_pair(adapter_pair *pair, double scale, bp_error *error);
bp_status refuse_lone_half(const model_tensor *half, bp_error *error);

#endif
