/* The launches that come before a product of many tokens, and turn one of its inputs into a
 * temporary. */
#include "products.h"

/* Launches between the first product of some experts and the last. */
#define ROUTE_SEARCH 8

typedef struct {
    kernel function;
    int slot; /* the product's input that it reads */
    int64_t groups;
    int64_t bytes; /* of its result */
} prelude;

static bp_status add_prelude(lowering *work, prelude step, uint32_t index, const launch *product,
                             uint32_t *result) {
    kernel_key key = {.function = step.function};
    launch *call;
    TRY(choose_plain(work, &key));
    TRY(add_launch(work, key, index, step.groups, &call));
    TRY(add_temporary(work, step.bytes, result));

    call->arguments = product->arguments;
    call->tensors[step.slot] = product->tensors[step.slot];
    call->tensors[SLOT_NORM] = product->tensors[SLOT_NORM];
    call->tensors[SLOT_RESULT] = *result;
    call->written = 1U << SLOT_RESULT;
    call->bytes = 3 * (uint64_t)step.bytes;
    return BP_OK;
}

static bool makes_routes_for(const launch *earlier, const launch *product) {
    const product_arguments *made = &earlier->arguments.product;
    const product_arguments *wanted = &product->arguments.product;
    return earlier->key.function == KERNEL_route &&
           earlier->tensors[SLOT_EXPERTS] == product->tensors[SLOT_EXPERTS] &&
           made->tile_tokens == wanted->tile_tokens && made->experts == wanted->experts &&
           made->first_id == wanted->first_id;
}

/* An earlier launch's routes for the same ids, or 0. */
static uint32_t find_routes(const lowering *work, const launch *product) {
    /* State may have been written since. */
    const bp_tensor *ids = tensor_of(work, product->tensors[SLOT_EXPERTS]);
    if (tensor_of(work, ids->base)->role == BP_ROLE_STATE)
        return 0;

    for (size_t back = 1; back <= MIN(work->list->count, ROUTE_SEARCH); back++) {
        const launch *earlier = &work->list->launches[work->list->count - back];
        if (makes_routes_for(earlier, product))
            return earlier->tensors[SLOT_RESULT];
    }
    return 0;
}

bp_status cut_tokens(lowering *work, int64_t tile_tokens, uint32_t index, launch *product) {
    product_arguments *arguments = &product->arguments.product;
    work->has_tiles = true;
    arguments->tile_tokens = (int)tile_tokens;
    if (!arguments->experts) {
        arguments->token_tiles = (int)CEIL_DIV(arguments->tokens, tile_tokens);
        return BP_OK;
    }

    /* Each expert may end in a partial tile, and so may the ids that are out of range. */
    int64_t lists = arguments->experts + 1;
    arguments->token_tiles = (int)(arguments->tokens / tile_tokens + lists);

    uint32_t routes = find_routes(work, product);
    if (!routes) {
        int64_t words = ROUTE_WORDS * (int64_t)arguments->token_tiles + arguments->tokens;
        prelude step = {KERNEL_route, SLOT_EXPERTS, .groups = lists, .bytes = 4 * words};
        TRY(add_prelude(work, step, index, product, &routes));
    }
    product->tensors[SLOT_EXPERTS] = routes;
    return BP_OK;
}

bp_status narrow_activations(lowering *work, kernel function, uint32_t index, launch *product,
                             uint32_t *narrowed) {
    product_arguments *arguments = &product->arguments.product;
    int64_t rows = arguments->tokens / arguments->outputs_per_input;
    prelude step = {.slot = SLOT_X, .groups = rows};

    int64_t row_bytes;
    if (function == KERNEL_code_tiles) {
        row_bytes = (int64_t)arguments->columns / 32 * 16 * CODED_QUADS;
        step.function = KERNEL_to_codes;
        step.bytes = rows * row_bytes;
    } else {
        /* The rows are followed by a scale for each token. */
        row_bytes = 2 * (int64_t)arguments->columns;
        step.function = KERNEL_to_halves;
        step.bytes = rows * row_bytes + 4 * (int64_t)arguments->tokens;
    }

    if (!*narrowed)
        TRY(add_prelude(work, step, index, product, narrowed));
    product->tensors[SLOT_X] = *narrowed;
    arguments->x_stride = (uint)row_bytes;
    return BP_OK;
}
