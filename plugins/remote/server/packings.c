#include "packings.h"

#define MOST_KNOWN_PACKINGS 65536

/* A packed weight, or one use of it. */
struct known_packing {
    content_hash key;
    uint64_t unit;
};

/* Without what differs from one graph or partition to the next. */
static bp_tensor without_place(bp_tensor tensor) {
    tensor.base = 0;
    tensor.slot = 0;
    tensor.scratch_offset = 0;
    return tensor;
}

/* `view` is `weight` itself if the op reads the whole of it. */
static content_hash key_of_use(const bp_tensor *weight, const bp_tensor *view, uint32_t op,
                               int input) {
    struct {
        bp_tensor weight, view;
        uint64_t op, input, is_whole;
    } use = {without_place(*weight), without_place(*view), op, (uint64_t)input, view == weight};

    /* A view has no layout yet when the device chooses. */
    use.view.layout = 0;
    return hash_content(&use, sizeof use);
}

static content_hash key_of_weight(const bp_tensor *weight) {
    return key_of_use(weight, weight, 0, 0);
}

static uint64_t find_unit(const packing_list *list, content_hash key) {
    for (size_t i = 0; i < list->count; i++)
        if (is_same_hash(list->items[i].key, key))
            return list->items[i].unit;
    return 0;
}

uint64_t packing_unit(const packing_list *list, const bp_tensor *weight) {
    return find_unit(list, key_of_weight(weight));
}

bool is_known_use(const packing_list *list, const bp_partition *graph, const bp_node *node,
                  int input) {
    const bp_tensor *view = &graph->tensors[node->input[input]];
    return find_unit(list, key_of_use(&graph->tensors[view->base], view, node->op, input)) != 0;
}

static bp_status remember(packing_list *list, content_hash key, uint64_t unit, bp_error *error) {
    if (find_unit(list, key))
        return BP_OK;
    if (list->count == MOST_KNOWN_PACKINGS ||
        !RESERVE(list->items, list->capacity, list->count + 1))
        return NO_MEMORY(error);

    list->items[list->count++] = (struct known_packing){key, unit};
    return BP_OK;
}

static bp_status remember_use(packing_list *list, const bp_partition *graph, const bp_node *node,
                              int input, const bp_packing *chosen, bp_error *error) {
    const bp_tensor *view = &graph->tensors[node->input[input]];
    const bp_packing *packing = &chosen[view->base];
    bp_tensor weight = graph->tensors[view->base];
    if (weight.role != BP_ROLE_WEIGHT || !packing->layout || !packing->unit)
        return BP_OK;

    /* As a partition will describe it. */
    weight.layout = packing->layout;
    weight.size = packing->size;
    if (view->base == node->input[input])
        view = &weight;

    TRY(remember(list, key_of_weight(&weight), packing->unit, error));
    return remember(list, key_of_use(&weight, view, node->op, input), packing->unit, error);
}

bp_status remember_packings(packing_list *list, const bp_partition *graph, const bp_packing *chosen,
                            bp_error *error) {
    for (uint32_t n = 0; n < graph->node_count; n++)
        for (int input = 0; input < BP_MAX_INPUTS; input++)
            TRY(remember_use(list, graph, &graph->nodes[n], input, chosen, error));
    return BP_OK;
}
