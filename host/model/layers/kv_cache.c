/* The KV cache. Each is [heads, rows, size], where the rows are those of all pages. So tokens are
 * written by one flat row number, and a head's neighbouring pages read as one stream. */
#include "builder.h"

bool has_kv_cache(const model_description *model, bool has_window) {
    for (int64_t i = 0; i < model->layer_count; i++)
        if (model->layers[i].mixer == MIXER_ATTENTION && model->layers[i].has_window == has_window)
            return true;
    return false;
}

static uint32_t cache_type(const network_options *options) {
    if (options->cache == BP_CACHE_Q8_0)
        return BP_TYPE_Q8_0;
    if (options->cache == BP_CACHE_AUTO && options->activations == BP_ACTIVATIONS_F32)
        return BP_TYPE_F32;
    return BP_TYPE_F16;
}

static int page_kind(const builder *b) {
    bool has_window = b->model->layers[b->layer].has_window;
    return has_window && b->net->options.pages[WINDOW_PAGES] ? WINDOW_PAGES : FULL_PAGES;
}

bp_value use_page_table(const builder *b) {
    if (b->has_only_wanted)
        return b->ends->wanted_tables[page_kind(b)];
    return b->ends->page_tables[page_kind(b)];
}

bp_value use_tile_table(const builder *b) {
    return b->ends->images.tables[page_kind(b)];
}

/* Views a cache as [pages, heads, rows, size]. */
static bp_value view_pages(builder *b, bp_value cache) {
    bp_shape flat = bp_graph_shape(b->graph, cache);
    bp_shape paged = bp_shape4(flat.dim[1], flat.dim[2] / PAGE_TOKENS, PAGE_TOKENS, flat.dim[3]);
    return bp_transpose(b->graph, bp_reshape(b->graph, cache, paged), 0, 1);
}

static bp_value write_as(builder *b, int slot, const char *name, uint32_t type, bp_value x) {
    network *net = b->net;
    bp_shape token = bp_graph_shape(b->graph, x);
    if (!has_failed(b) && token.dim[3] % bp_block_values(type))
        b->status =
            FAIL(b->error, BP_UNSUPPORTED,
                 "a q8_0 cache needs heads of a multiple of 32 values, but these have %jd; use f16",
                 (intmax_t)token.dim[3]);

    int kind = page_kind(b);
    const bp_resource *resource = &net->states[STATES_PER_LAYER * b->layer + slot];
    bool is_new = !*resource;
    bp_shape shape = bp_shape3(token.dim[2], net->options.pages[kind] * PAGE_TOKENS, token.dim[3]);
    bp_value cache = use_state(b, slot, name, type, shape);
    if (is_new && *resource)
        net->paged[net->paged_count++] = (paged_state){*resource, kind};

    bp_value by_head = bp_transpose(b->graph, x, 1, 2);
    return view_pages(b, bp_set_rows(b->graph, cache, by_head, b->ends->cache_rows[kind]));
}

bp_value write_cache(builder *b, int slot, const char *name, bp_value x) {
    if (takes_whole_texts(b))
        return view_as_pages(b, x);
    return write_as(b, slot, name, cache_type(&b->net->options), x);
}

bp_value write_float_cache(builder *b, int slot, const char *name, bp_value x) {
    uint32_t type = cache_type(&b->net->options);
    return write_as(b, slot, name, type == BP_TYPE_Q8_0 ? BP_TYPE_F16 : type, x);
}

bp_value read_cache(builder *b, int64_t layer, int slot) {
    return view_pages(b, bp_graph_use(b->graph, b->net->states[STATES_PER_LAYER * layer + slot]));
}

/* Rows pass through f32, which holds those of every type exactly. */
bp_status build_page_copier(const network *net, page_copier *built, bp_error *error) {
    TRY(bp_graph_create(net->session, &built->graph, error));
    bp_graph *graph = built->graph;
    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        built->from[kind] = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(PAGE_TOKENS));
        built->to[kind] = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(PAGE_TOKENS));
    }

    for (size_t i = 0; i < net->paged_count; i++) {
        int kind = net->paged[i].kind;
        bp_value cache = bp_graph_use(graph, net->paged[i].resource);
        bp_set_rows(graph, cache, bp_get_rows(graph, cache, built->from[kind]), built->to[kind]);
    }

    bp_status status = bp_graph_status(graph, error);
    if (status != BP_OK) {
        bp_graph_destroy(graph);
        built->graph = NULL;
    }
    return status;
}
