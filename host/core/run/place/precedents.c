#include "precedents.h"

bp_status record_precedents(const placement *planned, precedent_list *list, bp_error *error) {
    list->entries = NEW_ARRAY(precedent, planned->graph_count);
    if (!list->entries)
        return NO_MEMORY(error);
    list->count = planned->graph_count;

    for (uint32_t g = 0; g < list->count; g++) {
        const planned_graph *plans = &planned->graphs[g];
        precedent *entry = &list->entries[g];
        entry->hash = plans->now->hash;
        TRY(copy_assignment(&plans->now->assignment, &entry->now, error));
        TRY(copy_assignment(&eventual_plan(plans)->assignment, &entry->eventual, error));
    }
    return BP_OK;
}

void free_precedents(precedent_list *list) {
    for (uint32_t i = 0; i < list->count; i++) {
        free(list->entries[i].now.nodes);
        free(list->entries[i].eventual.nodes);
    }

    free(list->entries);
    *list = (precedent_list){0};
}

/* A hash is proof enough, as the planner checks each node of a precedent. */
const graph_assignment *find_precedent(const precedent_list *list, const bp_graph *graph,
                                       bool is_eventual) {
    for (uint32_t i = 0; i < list->count; i++) {
        const precedent *entry = &list->entries[i];
        if (entry->hash == graph->hash && entry->now.node_count == graph->contents.node_count)
            return is_eventual ? &entry->eventual : &entry->now;
    }
    return NULL;
}
