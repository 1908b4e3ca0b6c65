/* Latent attention. A token's row in the cache is its latent vector, followed by the key for RoPE.
 * Each head's keys and values are linear in that vector, so their matrices move over to the queries
 * and to the result. All heads then attend to one key, whose start is also the value. */
#include "mixers.h"

enum { LATENT_SLOT };

/* Of its two inner norms, whatever the model's own is. */
#define LATENT_EPSILON 1e-6F

static bp_value inner_norm(builder *b, bp_value x, tensor_role role) {
    bp_value scales = use_floats(b, (weight_request){.role = role}, 1, features_of(b, x));
    return bp_rms_norm(b->graph, x, scales, LATENT_EPSILON);
}

/* A matrix whose rows are `unturned` ones and then RoPE's, once for each head. */
static weight_request ending_in_rope(const builder *b, tensor_role role, int64_t heads,
                                     int64_t unturned, int64_t columns) {
    int64_t turned = b->model->rope.main.dims;
    weight_request matrix = {.role = role, .rows = heads * (unturned + turned)};
    if (b->model->rope.gguf_pairs_rows)
        matrix.changes.dealt = (run_order){
            .groups = 2, .runs = turned / 2, .size = columns, .first = unturned * columns};
    return matrix;
}

static bp_value turn_end(builder *b, bp_value heads) {
    int64_t turned = b->model->rope.main.dims;
    bp_value end = bp_slice(b->graph, heads, 3, features_of(b, heads) - turned, turned);
    return apply_rope(b, end, b->ends->positions);
}

/* Multiplies each head of x [tokens, heads, size] by a matrix of its own. Those are like experts
 * that every token picks in order, which is what devices have their fast kernels for. */
static bp_value multiply_heads(builder *b, bp_value x, bp_value matrices, weight *source) {
    const int64_t heads = b->model->attention.heads;
    int32_t *fresh;
    bp_value in_order =
        use_constants(b, "each_head", BP_TYPE_I32, bp_shape1(heads), (void **)&fresh);
    for (int64_t head = 0; fresh && head < heads; head++)
        fresh[head] = (int32_t)head;

    const bp_shape picks = bp_shape2(bp_graph_shape(b->graph, x).dim[1], heads);
    in_order = bp_view(b->graph, in_order, picks, bp_shape4(0, 0, 0, sizeof *fresh), 0);
    sum_squares(b, source, bp_transpose(b->graph, x, 1, 2), 0);
    return bp_matmul_indexed(b->graph, x, matrices, in_order, precision_beside(b, source));
}

static weight_request request_heads(const builder *b, tensor_role role, int64_t first,
                                    int64_t rows) {
    const attention_description *sizes = &b->model->attention;
    int64_t both = sizes->key_size - b->model->rope.main.dims + sizes->value_size;
    return (weight_request){.role = role,
                            .rows = rows,
                            .columns = sizes->latent.size,
                            .joined = {TENSOR_LATENT_KEYS_VALUES, first, both}};
}

/* A folder's quantized matrices can't be transposed as they are read, so the graph does it. */
static bp_value into_latent(builder *b, bp_value q, int64_t unturned, const weight *values) {
    bool is_packed = values && is_folder(b) && bp_block_values(values->type) > 1;
    weight_request request = request_heads(b, TENSOR_LATENT_KEYS, 0, unturned);
    request.changes.transposed = !is_packed || b->net->options.is_for_gguf;

    weight *keys = get_head_matrices(b, request);
    bp_value matrices = use_weight(b, keys);
    if (is_packed) {
        matrices = bp_transpose(b->graph, bp_copy(b->graph, matrices, BP_TYPE_F32), 2, 3);
        matrices = bp_copy(b->graph, matrices, BP_TYPE_F32);
    }
    return multiply_heads(b, bp_slice(b->graph, q, 3, 0, unturned), matrices, keys);
}

static bp_value project_latent(builder *b, bp_value x) {
    int64_t size = b->model->attention.latent.size;
    weight_request matrix = ending_in_rope(b, TENSOR_LATENT, 1, size, b->model->width);
    bp_value y = multiply(b, x, matrix, 0, matrix.rows);
    return split_heads(b, add_bias(b, y, ending_in_rope(b, TENSOR_LATENT, 1, size, 1), 0), 1);
}

static bp_value write_latent(builder *b, bp_value latent) {
    int64_t size = b->model->attention.latent.size;
    bp_value normed = inner_norm(b, bp_slice(b->graph, latent, 3, 0, size), TENSOR_LATENT_NORM);
    return write_cache_in_parts(b, LATENT_SLOT, "latent_cache", normed, turn_end(b, latent));
}

void cache_latent_attention(builder *b, bp_value x) {
    write_latent(b, project_latent(b, x));
}

bp_value latent_attention(builder *b, bp_value x) {
    const attention_description *sizes = &b->model->attention;
    int64_t size = sizes->latent.size, unturned = sizes->key_size - b->model->rope.main.dims;

    bp_value latent = project_latent(b, x);
    tensor_role query_role = TENSOR_Q;
    if (sizes->latent.query_rank) {
        x = inner_norm(b, linear(b, x, TENSOR_Q_DOWN, sizes->latent.query_rank),
                       TENSOR_Q_DOWN_NORM);
        query_role = TENSOR_Q_UP;
    }
    weight_request matrix =
        ending_in_rope(b, query_role, sizes->heads, unturned, features_of(b, x));
    bp_value q = split_heads(b, multiply(b, x, matrix, 0, matrix.rows), sizes->heads);

    bp_value cache = write_latent(b, latent);
    bp_value turned = turn_end(b, q);

    weight *values =
        get_head_matrices(b, request_heads(b, TENSOR_LATENT_VALUES, unturned, sizes->value_size));
    bp_value absorbed = into_latent(b, q, unturned, values);
    q = bp_concat(b->graph, absorbed, turned, 3);
    bp_value y = attend(b, q, cache, bp_slice(b->graph, cache, 3, 0, size), 0, sizes->key_size);

    y = multiply_heads(b, y, use_weight(b, values), values);
    return linear(b, keep_needed(b, join_heads(b, y)), TENSOR_ATTENTION_OUTPUT, b->model->width);
}
