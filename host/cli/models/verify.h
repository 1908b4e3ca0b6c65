/* run --verify: compares what the devices compute with the reference. */
#ifndef CLI_VERIFY_H
#define CLI_VERIFY_H

#include "host/cli/setup/setup.h"

/* Runs the prompt in sequences of its own. The engine must be idle. */
bp_status verify_run(bp_engine *engine, const bp_prompt *prompt, bp_error *error);

#endif
