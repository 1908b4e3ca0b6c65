/* Draws sizes, types and tensors. */
#include "drawing.h"

int64_t pick(check_case *c, int64_t low, int64_t high) {
    return low + (int64_t)(next_random(&c->random) % (uint64_t)(high - low + 1));
}

bool one_in(check_case *c, int64_t odds) {
    return pick(c, 1, odds) == 1;
}

bp_shape pick_shape(check_case *c) {
    int64_t columns = PICK_FROM(c, 1, 3, 16, 31, 64, 257, 1025);
    int64_t rows;
    if (columns < 64)
        rows = PICK_FROM(c, 1, 7, 33, 513);
    else
        rows = pick(c, 1, 9);

    int64_t inner = pick(c, 1, 3);
    int64_t outer = 1;
    if (rows < 33)
        outer = pick(c, 1, 2);
    return bp_shape4(outer, inner, rows, columns);
}

bp_shape pick_row_shape(check_case *c) {
    if (one_in(c, 3))
        return bp_shape2(2, PICK_FROM(c, 2048, 4099, 20011));
    return pick_shape(c);
}

uint32_t count_weight_types(void) {
    uint32_t count = 0;
    while (reference_weight_type_at(count))
        count++;
    return count;
}

uint32_t weight_type_at(uint32_t index) {
    return reference_weight_type_at(index)->type;
}

uint32_t count_storable_types(void) {
    uint32_t count = 0;
    for (uint32_t i = 0; reference_weight_type_at(i); i++)
        if (reference_weight_type_at(i)->encode)
            count++;
    return count;
}

uint32_t storable_type_at(uint32_t index) {
    uint32_t passed = 0;
    for (uint32_t i = 0;; i++) {
        const reference_type *candidate = reference_weight_type_at(i);
        if (!candidate->encode)
            continue;
        if (passed == index)
            return candidate->type;
        passed++;
    }
}

/* A failure leaves the resource 0, which the graph then reports. */
static bp_value add_base(check_case *c, uint32_t role, uint32_t type, bp_shape shape,
                         const void *bytes) {
    if (role == BP_ROLE_INPUT)
        return bp_graph_input(c->graph, type, shape);

    bp_resource resource = 0;
    if (role == BP_ROLE_WEIGHT) {
        bp_source source = {.size = sizeof source, .data = bytes};
        bp_session_add_weight(c->session, "weight", type, shape, &source, &resource, NULL);
    } else {
        bp_session_add_state(c->session, "state", type, shape, &resource, NULL);
    }
    return bp_graph_use(c->graph, resource);
}

bp_value whole_tensor(check_case *c, uint32_t role, uint32_t type, bp_shape shape, filling fill) {
    int64_t values = shape.dim[0] * shape.dim[1] * shape.dim[2] * shape.dim[3];
    void *bytes = NULL;
    if (c->feed_count < MOST_FEEDS)
        bytes = NEW_ARRAY(char, bp_row_bytes(type, values));
    if (!bytes) {
        c->out_of_memory = true;
        return 0;
    }

    bp_value base = add_base(c, role, type, shape, bytes);
    c->feeds[c->feed_count++] = (feed){base, fill, bytes};
    return base;
}

/* Swaps two axes, up to `last_swappable`, and slices one. */
static bp_value view_of_larger(check_case *c, uint32_t role, uint32_t type, bp_shape shape,
                               filling fill, uint32_t last_swappable) {
    uint32_t first = (uint32_t)pick(c, 0, last_swappable);
    uint32_t second = (uint32_t)pick(c, 0, last_swappable);
    uint32_t sliced = (uint32_t)pick(c, 1, 3);
    int64_t unit = sliced == 3 ? bp_block_values(type) : 1;
    int64_t before = unit * pick(c, 0, 3);
    int64_t after = unit * pick(c, 0, 2);

    bp_shape larger = shape;
    larger.dim[sliced] += before + after;
    bp_shape stored = larger;
    stored.dim[first] = larger.dim[second];
    stored.dim[second] = larger.dim[first];

    bp_value base = whole_tensor(c, role, type, stored, fill);
    bp_value swapped = bp_transpose(c->graph, base, first, second);
    return bp_slice(c->graph, swapped, sliced, before, shape.dim[sliced]);
}

bp_value row_tensor(check_case *c, uint32_t role, uint32_t type, bp_shape shape, filling fill) {
    if (one_in(c, 2))
        return whole_tensor(c, role, type, shape, fill);
    return view_of_larger(c, role, type, shape, fill, 2);
}

bp_value strided_tensor(check_case *c, uint32_t role, uint32_t type, bp_shape shape, filling fill) {
    if (one_in(c, 2))
        return whole_tensor(c, role, type, shape, fill);

    /* Blocks lie along the last axis, so it can't be swapped. */
    return view_of_larger(c, role, type, shape, fill, bp_block_values(type) == 1 ? 3 : 2);
}

bp_value whole_input(check_case *c, bp_shape shape, filling fill) {
    return whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32, shape, fill);
}

bp_value row_input(check_case *c, bp_shape shape, filling fill) {
    return row_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32, shape, fill);
}

bp_value strided_input(check_case *c, bp_shape shape, filling fill) {
    return strided_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32, shape, fill);
}

bp_value weight_vector(check_case *c, int64_t size, filling fill) {
    return whole_tensor(c, BP_ROLE_WEIGHT, BP_TYPE_F32, bp_shape1(size), fill);
}

bp_value optional_vector(check_case *c, int64_t size, filling fill) {
    if (one_in(c, 3))
        return 0;
    return weight_vector(c, size, fill);
}

filling weight_filling(int64_t columns) {
    double reach = 3 / sqrt((double)columns);
    return UNIFORM(-reach, reach);
}

int64_t count_first_feed(const check_case *c) {
    return bp_tensor_values(bp_tensor_at(bp_graph_contents(c->graph), c->feeds[0].base));
}

void *row_in_feed(const check_case *c, bp_value value, int64_t a, int64_t b, int64_t row) {
    const bp_tensor *view = bp_tensor_at(bp_graph_contents(c->graph), value);
    const feed *owner = c->feeds;
    while (owner->base != view->base)
        owner++;

    char *start = (char *)owner->bytes + view->offset;
    return start + a * view->stride[0] + b * view->stride[1] + row * view->stride[2];
}

void expect_output(check_case *c, bp_value result, tolerance allowed) {
    bp_graph_output(c->graph, result);
    c->allowed = allowed;
}
