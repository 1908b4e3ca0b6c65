#include "fallbacks.h"

static bool is_fallback(const node_choice *choice, const device_order *order) {
    return choice->why == WHY_DECLINED &&
           order->ranks[choice->device] > order->ranks[choice->wanted];
}

static bp_status report_plan(fallback_log *log, const bp_host *host, const device_facts *devices,
                             const device_order *order, const graph_survey *survey,
                             const graph_plan *plan, bp_error *error) {
    for (uint32_t n = 0; n < plan->graph.node_count; n++) {
        const node_choice *choice = &plan->assignment.nodes[n];
        uint32_t op = plan->nodes[n].op;
        if (!is_fallback(choice, order) || log->is_reported[op_index(op)])
            continue;

        const char *wanted = devices[choice->wanted].name;
        const char *reason = verdict_of(survey, choice->wanted, n)->reason;
        if (host_setting(host, "strict")->number)
            return FAIL(error, BP_UNSUPPORTED,
                        "%s declined %s (%s), and host.strict forbids moving it to a slower device",
                        wanted, bp_op_name(op), reason);

        host_log(host, BP_LOG_WARNING, "%s runs on %s, because %s declined it: %s", bp_op_name(op),
                 devices[choice->device].name, wanted, reason);
        log->is_reported[op_index(op)] = true;
    }
    return BP_OK;
}

bp_status report_fallbacks(fallback_log *log, const bp_host *host, const plan_facts *facts,
                           const placement *planned, bp_error *error) {
    for (uint32_t g = 0; g < planned->graph_count; g++) {
        const graph_plan *plans[] = {planned->graphs[g].later, planned->graphs[g].now};
        for (size_t i = 0; i < COUNT_OF(plans); i++) {
            if (plans[i])
                TRY(report_plan(log, host, facts->devices, &planned->order, &facts->surveys[g],
                                plans[i], error));
        }
    }
    return BP_OK;
}
