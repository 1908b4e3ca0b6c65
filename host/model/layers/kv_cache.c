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

/* [heads, rows, size]. It is made on its first use. */
static bp_value use_cache(builder *b, int slot, const char *name, uint32_t type, int64_t heads,
                          int64_t size) {
    network *net = b->net;
    if (!has_failed(b) && size % bp_block_values(type))
        b->status =
            FAIL(b->error, BP_UNSUPPORTED,
                 "a q8_0 cache needs heads of a multiple of 32 values, but these have %jd; use f16",
                 (intmax_t)size);

    int kind = page_kind(b);
    const bp_resource *resource = &net->states[STATES_PER_LAYER * b->layer + slot];
    bool is_new = !*resource;
    bp_shape shape = bp_shape3(heads, net->options.pages[kind] * PAGE_TOKENS, size);
    bp_value cache = use_state(b, slot, name, type, shape);
    if (is_new && *resource)
        net->paged[net->paged_count++] = (paged_state){*resource, kind};
    return cache;
}

static bp_value write_rows(builder *b, bp_value cache, bp_value x) {
    return bp_set_rows(b->graph, cache, bp_transpose(b->graph, x, 1, 2),
                       b->ends->cache_rows[page_kind(b)]);
}

static bp_value write_as(builder *b, int slot, const char *name, uint32_t type, bp_value x) {
    bp_shape token = bp_graph_shape(b->graph, x);
    bp_value cache = use_cache(b, slot, name, type, token.dim[2], token.dim[3]);
    return view_pages(b, write_rows(b, cache, x));
}

bp_value write_cache(builder *b, int slot, const char *name, bp_value x) {
    if (takes_whole_texts(b))
        return view_as_pages(b, x);
    return write_as(b, slot, name, cache_type(&b->net->options), x);
}

bp_value write_cache_in_parts(builder *b, int slot, const char *name, bp_value start,
                              bp_value end) {
    uint32_t type = cache_type(&b->net->options);
    int64_t seam = features_of(b, start), rest = features_of(b, end);
    if (takes_whole_texts(b) || seam % bp_block_values(type))
        return write_cache(b, slot, name, bp_concat(b->graph, start, end, 3));

    int64_t heads = bp_graph_shape(b->graph, start).dim[2];
    bp_value cache = use_cache(b, slot, name, type, heads, seam + rest);
    write_rows(b, bp_slice(b->graph, cache, 3, 0, seam), start);
    write_rows(b, bp_slice(b->graph, cache, 3, seam, rest), end);
    return view_pages(b, cache);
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
