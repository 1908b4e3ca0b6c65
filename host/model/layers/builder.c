/* Hands weights and state to the session, as the layers ask for them. */
#include "builder.h"

#include <sys/mman.h>
#include <unistd.h>

bool has_failed(const builder *b) {
    return b->status != BP_OK || bp_graph_status(b->graph, NULL) != BP_OK;
}

bool is_folder(const builder *b) {
    return b->net->weights.files->config != NULL;
}

bool layer_has_tensor(const builder *b, weight_request request) {
    request.layer = b->layer;
    return has_tensor(&b->net->weights, request);
}

weight *get_weight(builder *b, weight_request request) {
    if (has_failed(b))
        return NULL;

    /* Only a conversion reorders values. A folder runs as it is. */
    if (!b->net->options.is_for_gguf) {
        request.changes.paired_head = 0;
        request.changes.dealt = (run_order){0};
    }

    weight *found;
    request.layer = b->layer;
    b->status = find_weight(&b->net->weights, request, &found, b->error);
    return b->status == BP_OK ? found : NULL;
}

weight *get_experts(builder *b, weight_request request) {
    if (has_failed(b))
        return NULL;

    weight *found;
    request.layer = b->layer;
    b->status = find_experts(&b->net->weights, request, b->model->experts.count, &found, b->error);
    return b->status == BP_OK ? found : NULL;
}

weight *get_head_matrices(builder *b, weight_request request) {
    if (has_failed(b))
        return NULL;

    weight *found;
    request.layer = b->layer;
    b->status =
        find_head_matrices(&b->net->weights, request, b->model->attention.heads, &found, b->error);
    return b->status == BP_OK ? found : NULL;
}

weight *get_sharded_table(builder *b, weight_request request) {
    if (has_failed(b))
        return NULL;

    weight *found;
    request.layer = b->layer;
    b->status = find_sharded_table(&b->net->weights, request, &found, b->error);
    return b->status == BP_OK ? found : NULL;
}

static bp_status read_piece(void *user, uint64_t offset, uint64_t bytes, void *target,
                            bp_error *error) {
    const weight_piece *piece = user;
    return read_weight(piece->whole, piece->offset + offset, bytes, target, error);
}

/* The pages stay in the page cache, and come back if they are read. */
static void page_out(void *user) {
    const weight_piece *piece = user;
    const uint8_t *start = mapped_weight(piece->whole) + piece->offset;
    uintptr_t lead = (uintptr_t)start % (uintptr_t)sysconf(_SC_PAGESIZE);
    (void)madvise((void *)(start - lead), lead + piece->bytes, MADV_DONTNEED);
}

static bp_status add_piece(const network *net, weight *whole, weight_piece *piece, int64_t units,
                           bp_error *error) {
    char name[sizeof whole->name + 16];
    if (units == count_units(whole))
        format_into(name, sizeof name, "%s", whole->name);
    else
        format_into(name, sizeof name, "%s, part %d", whole->name,
                    (int)(piece - whole->pieces) + 1);

    /* The owner and the key let other sessions of this model share the weight. */
    bp_source source = {.size = sizeof source,
                        .read = read_piece,
                        .user = piece,
                        .owner = net->weights.files,
                        .key = hash_bytes(piece->offset, whole->name, strlen(whole->name))};

    bp_shape shape = whole->shape;
    shape.dim[axis_of_units(whole)] = units;

    /* Vectors aren't used in place: they are small, and copies of them are aligned. */
    if (net->options.maps_weights && mapped_weight(whole) && shape.dim[2] > 1) {
        source.data = mapped_weight(whole) + piece->offset;
        source.page_out = page_out;
    }

    return bp_session_add_weight(net->session, name, whole->type, shape, &source, &piece->resource,
                                 error);
}

bp_value use_units(builder *b, weight *whole, int64_t first, int64_t count) {
    if (!whole || has_failed(b))
        return 0;

    uint64_t unit_bytes = bytes_of_unit(whole);
    uint64_t offset = (uint64_t)first * unit_bytes;
    weight_piece *piece = whole->pieces;
    while (piece->resource && piece->offset != offset && piece < whole->pieces + MOST_PIECES - 1)
        piece++;

    if (!piece->resource) {
        uint64_t bytes = (uint64_t)count * unit_bytes;
        *piece = (weight_piece){.whole = whole, .offset = offset, .bytes = bytes};
        b->status = add_piece(b->net, whole, piece, count, b->error);
    }
    return bp_graph_use(b->graph, piece->resource);
}

bp_value use_weight(builder *b, weight *whole) {
    if (!whole)
        return 0;
    return use_units(b, whole, 0, count_units(whole));
}

bp_value use_floats(builder *b, weight_request request, int64_t rows, int64_t columns) {
    request.rows = rows;
    request.columns = columns;
    request.as_floats = true;
    return use_weight(b, get_weight(b, request));
}

bp_value use_constants(builder *b, const char *name, uint32_t type, bp_shape shape,
                       void **to_fill) {
    *to_fill = NULL;
    if (has_failed(b))
        return 0;

    /* They must not be listed among the model's weights, and nothing will run. */
    if (b->net->options.is_for_gguf)
        return bp_graph_input(b->graph, type, shape);

    weight *found;
    b->status = find_constants(&b->net->weights, name, type, shape, &found, to_fill, b->error);
    return use_weight(b, b->status == BP_OK ? found : NULL);
}

bp_value use_filled(builder *b, const char *name, int64_t rows, int64_t columns, float value) {
    float *fresh;
    bp_value filled =
        use_constants(b, name, BP_TYPE_F32, bp_shape2(rows, columns), (void **)&fresh);
    for (int64_t i = 0; fresh && i < rows * columns; i++)
        fresh[i] = value;
    return filled;
}

bp_value use_state(builder *b, int slot, const char *name, uint32_t type, bp_shape shape) {
    if (has_failed(b))
        return 0;

    bp_resource *state = &b->net->states[STATES_PER_LAYER * b->layer + slot];
    if (!*state) {
        char full_name[48];
        format_into(full_name, sizeof full_name, "blk.%jd.%s", (intmax_t)b->layer, name);
        b->status = bp_session_add_state(b->net->session, full_name, type, shape, state, b->error);
    }
    return bp_graph_use(b->graph, *state);
}
