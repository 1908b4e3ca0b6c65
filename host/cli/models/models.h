/* The commands that run a model, or plan to. */
#ifndef CLI_MODELS_H
#define CLI_MODELS_H

#include "host/cli/command/command.h"

extern const command run_command;
extern const command chat_command;
extern const command perplexity_command;
extern const command bench_command;
extern const command plan_command;
extern const command embed_command, rerank_command;

#endif
