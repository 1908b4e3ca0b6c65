/* Families that GGUF files call llama. */
#ifndef MODEL_MISTRAL_H
#define MODEL_MISTRAL_H

#include "architecture.h"

bp_status describe_mistral(const settings *from, model_description *model);
bp_status describe_mixtral(const settings *from, model_description *model);

#endif
