/* Seeded tensors for cases. */
#include "case.h"

#include <math.h>

const uint32_t weight_types[WEIGHT_TYPE_COUNT] = {
    BP_TYPE_F32,  BP_TYPE_F16,    BP_TYPE_BF16,   BP_TYPE_Q4_0, BP_TYPE_Q8_0, BP_TYPE_Q4_K,
    BP_TYPE_Q5_K, BP_TYPE_Q6_K,   BP_TYPE_Q4_1,   BP_TYPE_Q5_0, BP_TYPE_Q5_1, BP_TYPE_Q2_K,
    BP_TYPE_Q3_K, BP_TYPE_IQ4_NL, BP_TYPE_IQ4_XS, BP_TYPE_MXFP4};

tolerance tolerance_for(uint32_t precision) {
    static const tolerance by_precision[] = {
        {2e-5, 5e-6, 0.25}, {4e-3, 1e-3, 0.25}, {3e-2, 1e-2, 0.25}};
    return by_precision[precision];
}

int64_t pick(check_case *c, int64_t low, int64_t high) {
    return low + (int64_t)(next_random(&c->random) % (uint64_t)(high - low + 1));
}

bool one_in(check_case *c, int64_t odds) {
    return pick(c, 1, odds) == 1;
}

static double uniform(check_case *c, double low, double high) {
    return low + (high - low) * (double)(next_random(&c->random) >> 11) * 0x1p-53;
}

filling weight_filling(int64_t columns) {
    return UNIFORM(-3 / sqrt((double)columns), 3 / sqrt((double)columns));
}

bp_value whole_tensor(check_case *c, uint32_t role, uint32_t type, bp_shape shape, filling fill) {
    size_t size =
        (size_t)bp_row_bytes(type, shape.dim[0] * shape.dim[1] * shape.dim[2] * shape.dim[3]);
    void *bytes = c->feed_count < MOST_FEEDS ? NEW_ARRAY(char, size) : NULL;
    c->out_of_memory |= !bytes;
    if (!bytes)
        return 0;
    bp_resource resource = 0;
    if (role == BP_ROLE_WEIGHT)
        bp_session_add_weight(c->session, "weight", type, shape,
                              &(bp_source){.size = sizeof(bp_source), .data = bytes}, &resource,
                              NULL);
    if (role == BP_ROLE_STATE)
        bp_session_add_state(c->session, "state", type, shape, &resource, NULL);
    bp_value base = role == BP_ROLE_INPUT ? bp_graph_input(c->graph, type, shape)
                                          : bp_graph_use(c->graph, resource);
    c->feeds[c->feed_count++] = (feed){base, fill, bytes};
    return base;
}

static bp_value view_of_larger(check_case *c, uint32_t role, uint32_t type, bp_shape shape,
                               filling fill, uint32_t last_swappable) {
    if (one_in(c, 2))
        return whole_tensor(c, role, type, shape, fill);
    uint32_t first = (uint32_t)pick(c, 0, last_swappable),
             second = (uint32_t)pick(c, 0, last_swappable), sliced = (uint32_t)pick(c, 1, 3);
    int64_t unit = sliced == 3 ? bp_block_values(type) : 1, before = unit * pick(c, 0, 3);
    bp_shape larger = shape;
    larger.dim[sliced] += before + unit * pick(c, 0, 2);
    int64_t swapped = larger.dim[first];
    larger.dim[first] = larger.dim[second];
    larger.dim[second] = swapped;
    bp_value x = bp_transpose(c->graph, whole_tensor(c, role, type, larger, fill), first, second);
    return bp_slice(c->graph, x, sliced, before, shape.dim[sliced]);
}

bp_value row_tensor(check_case *c, uint32_t role, uint32_t type, bp_shape shape, filling fill) {
    return view_of_larger(c, role, type, shape, fill, 2);
}

bp_value strided_tensor(check_case *c, uint32_t role, uint32_t type, bp_shape shape, filling fill) {
    return view_of_larger(c, role, type, shape, fill, bp_block_values(type) == 1 ? 3 : 2);
}

/* Random bytes reach every code and sub-scale. Only the scales are chosen, for sane sizes. */
/* A few stretches stay random, or else small scales would cancel the lowest codes. */
static void make_codes_extreme(check_case *c, uint8_t *block, uint32_t bytes) {
    int repeated = (int)PICK_FROM(c, 0x00, 0xff, 0x77, 0x80);
    for (uint32_t i = 0; i < bytes; i += 16)
        if (!one_in(c, 8))
            memset(block + i, repeated, MIN(bytes - i, 16));
}

static void fill_block(check_case *c, uint32_t type, filling fill, uint8_t *block) {
    /* A large weight over the block's scale, where that scale lies, and the ratio of a second one
     * that centres the weights. */
    static const struct {
        double reach;
        int position;
        double centring;
    } facts[] = {[BP_TYPE_Q4_0] = {8, 0, 0},     [BP_TYPE_Q4_1] = {8, 0, -7.5},
                 [BP_TYPE_Q5_0] = {16, 0, 0},    [BP_TYPE_Q5_1] = {16, 0, -15.5},
                 [BP_TYPE_Q8_0] = {128, 0, 0},   [BP_TYPE_Q2_K] = {24, 80, 1.5},
                 [BP_TYPE_Q3_K] = {76, 108, 0},  [BP_TYPE_Q4_K] = {450, 0, 7.5},
                 [BP_TYPE_Q5_K] = {900, 0, 15},  [BP_TYPE_Q6_K] = {2400, 208, 0},
                 [BP_TYPE_IQ4_NL] = {120, 0, 0}, [BP_TYPE_IQ4_XS] = {2200, 0, 0},
                 [BP_TYPE_MXFP4] = {5, 0, 0}};
    for (uint32_t i = 0; i < bp_block_bytes(type); i += 8)
        memcpy(block + i, &(uint64_t){next_random(&c->random)}, MIN(bp_block_bytes(type) - i, 8));
    if (fill.kind == FILL_EXTREME)
        make_codes_extreme(c, block, bp_block_bytes(type));
    double scale = fill.high / facts[type].reach * uniform(c, 0.5, 1.5);
    if (type == BP_TYPE_MXFP4) {
        block[0] = (uint8_t)(127 + lround(log2(scale)));
        return;
    }
    if (facts[type].centring != 0)
        reference_encode(BP_TYPE_F16, &(double){scale * facts[type].centring}, 1,
                         block + facts[type].position + 2);
    else if (one_in(c, 2))
        scale = -scale;
    reference_encode(BP_TYPE_F16, &scale, 1, block + facts[type].position);
}

static void fill_distinct(check_case *c, filling fill, int32_t *row, int64_t count) {
    /* A random start and a step that shares no factor with the range visit each number once. */
    int64_t range = (int64_t)(fill.high - fill.low) + 1, at = pick(c, 0, range - 1),
            step = PICK_FROM(c, 1, 100003, 1000003);
    for (int64_t i = 0; i < count; i++, at = (at + step) % range)
        row[i] = (int32_t)((int64_t)fill.low + at);
}

/* Every other row has the largest size, which is the one that sets a case's tolerance. */
static double pick_row_size(check_case *c, filling fill, int64_t row) {
    if (row % 2 == 0)
        return exp2(fill.high);
    return exp2((double)pick(c, (int64_t)fill.low, (int64_t)fill.high));
}

void fill_feed(check_case *c, const feed *source) {
    const bp_tensor *tensor = bp_tensor_at(bp_graph_contents(c->graph), source->base);
    filling fill = source->fill;
    double extreme = 0;
    double row_size = 0;
    int64_t columns = tensor->shape[3], block = bp_block_values(tensor->type);
    for (int64_t i = 0; i < bp_tensor_values(tensor); i += block) {
        uint8_t *bytes = (uint8_t *)source->bytes + bp_row_bytes(tensor->type, i);
        if (block > 1) {
            fill_block(c, tensor->type, fill, bytes);
        } else if (fill.kind == FILL_DISTINCT) {
            if (i % columns == 0)
                fill_distinct(c, fill, (int32_t *)bytes, columns);
        } else if (fill.kind == FILL_ROW_SIZES) {
            if (i % columns == 0)
                row_size = pick_row_size(c, fill, i / columns);
            reference_encode(tensor->type, &(double){uniform(c, -row_size, row_size)}, 1, bytes);
        } else if (fill.kind == FILL_EXTREME) {
            if (i % columns % 32 == 0)
                extreme = one_in(c, 2) ? fill.low : fill.high;
            reference_encode(tensor->type, &extreme, 1, bytes);
        } else {
            double value = fill.kind == FILL_UNIFORM ? uniform(c, fill.low, fill.high)
                           : fill.kind == FILL_WHOLE
                               ? (double)pick(c, (int64_t)fill.low, (int64_t)fill.high)
                               : (double)(i % columns % 32 == 0 ? 127 : pick(c, -127, 127)) / 128;
            reference_encode(tensor->type, &value, 1, bytes);
        }
    }
}

void *element_of(const check_case *c, bp_value value, int64_t a, int64_t b, int64_t row,
                 int64_t block) {
    const bp_tensor *view = bp_tensor_at(bp_graph_contents(c->graph), value);
    const feed *owner = c->feeds;
    while (owner->base != view->base)
        owner++;
    return (char *)owner->bytes + view->offset + a * view->stride[0] + b * view->stride[1] +
           row * view->stride[2] + block * view->stride[3];
}
