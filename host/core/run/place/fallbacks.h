/* Tells the user when an op runs on a worse device because a better one declined it. */
#ifndef CORE_RUN_FALLBACKS_H
#define CORE_RUN_FALLBACKS_H

#include "host/core/plan/planner.h"

typedef struct {
    bool is_reported[MOST_OPS]; /* by op_index */
} fallback_log;

/* Warns once about each op; or, under host.strict, fails. */
bp_status report_fallbacks(fallback_log *log, const bp_host *host, const plan_facts *facts,
                           const placement *planned, bp_error *error);

#endif
