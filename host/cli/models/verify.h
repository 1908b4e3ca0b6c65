/* run --verify: compares what the devices compute with the reference. */
#ifndef CLI_VERIFY_H
#define CLI_VERIFY_H

#include "host/cli/setup/setup.h"

/* Runs the prompt, and leaves the context empty. */
bp_status verify_run(bp_context *context, token_list prompt, bp_error *error);

#endif
