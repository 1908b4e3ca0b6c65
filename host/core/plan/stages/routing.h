/* Finds the values that pass between stages, and gives each a place in the exchange pool of every
 * device that sees it, and in staging memory if it leaves its device. */
#ifndef CORE_PLAN_ROUTING_H
#define CORE_PLAN_ROUTING_H

#include "graph_plan.h"
#include "host/core/plan/facts/facts.h"

typedef struct {
    uint32_t tensor_count;
    uint32_t *producers;    /* by tensor: the stage that computes it */
    bool *is_exchanged;     /* by tensor: it is seen outside that stage, or is an input */
    layout_block *exchange; /* [device][tensor]; lifetimes count stages */
} value_routes;

/* Also fills the plan's staging layout, inputs and exchange pools. Freeing the routes is safe even
 * if this fails. */
bp_status route_values(const plan_facts *facts, graph_plan *plan, value_routes *routes,
                       bp_error *error);
void free_routes(value_routes *routes);

static inline layout_block *exchange_block(const value_routes *routes, uint32_t device,
                                           bp_value base) {
    return &routes->exchange[(size_t)device * routes->tensor_count + base];
}

#endif
