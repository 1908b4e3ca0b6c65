/* Views and ops. Programs include <backplane/backplane.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_CORE_NODES_H
#define BACKPLANE_CORE_NODES_H

#include "graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Views cost nothing. Axes count from 0 (outermost) to 3. */

/* Strides and offset are in bytes; the view must stay within the tensor that owns the bytes. */
BP_EXPORT bp_value bp_view(bp_graph *graph, bp_value x, bp_shape shape, bp_shape strides,
                           uint64_t offset);
/* Fails if `x`'s strides can't express the new shape; bp_copy first. */
BP_EXPORT bp_value bp_reshape(bp_graph *graph, bp_value x, bp_shape shape);
BP_EXPORT bp_value bp_transpose(bp_graph *graph, bp_value x, uint32_t axis, uint32_t other_axis);
BP_EXPORT bp_value bp_slice(bp_graph *graph, bp_value x, uint32_t axis, int64_t start,
                            int64_t count);

/* Ops; see docs/ops.md. Pass 0 for an optional input that is absent. */

/* Adds any op. `node->output` is 0, or the view of state that the op writes. */
BP_EXPORT bp_value bp_graph_add(bp_graph *graph, const bp_node *node, size_t node_size);
/* Adds a vendor's op whose output has this type and shape. */
BP_EXPORT bp_value bp_vendor_op(bp_graph *graph, const bp_node *node, size_t node_size,
                                uint32_t type, bp_shape shape);

BP_EXPORT bp_value bp_matmul(bp_graph *graph, bp_value x, bp_value weight, uint32_t precision);
BP_EXPORT bp_value bp_matmul_indexed(bp_graph *graph, bp_value x, bp_value experts, bp_value ids,
                                     uint32_t precision);
BP_EXPORT bp_value bp_attention(bp_graph *graph, bp_value q, bp_value k, bp_value v,
                                bp_value sequences, bp_value mask, bp_value sinks,
                                bp_attention_params params, uint32_t precision);
/* Any op of one input and no parameters: activations, softmax, sum, mean, cumsum, argmax. */
BP_EXPORT bp_value bp_unary(bp_graph *graph, uint32_t op, bp_value x);
/* add, sub, mul, div and the gated activations. */
BP_EXPORT bp_value bp_binary(bp_graph *graph, uint32_t op, bp_value a, bp_value b);
BP_EXPORT bp_value bp_scale(bp_graph *graph, bp_value x, float factor, float bias);
BP_EXPORT bp_value bp_clamp(bp_graph *graph, bp_value x, float low, float high);
BP_EXPORT bp_value bp_rms_norm(bp_graph *graph, bp_value x, bp_value weight, float epsilon);
BP_EXPORT bp_value bp_l2_norm(bp_graph *graph, bp_value x, float epsilon);
BP_EXPORT bp_value bp_layer_norm(bp_graph *graph, bp_value x, bp_value weight, bp_value bias,
                                 float epsilon);
BP_EXPORT bp_value bp_top_k(bp_graph *graph, bp_value x, uint32_t count);
BP_EXPORT bp_value bp_argsort(bp_graph *graph, bp_value x, uint32_t descending);
BP_EXPORT bp_value bp_weighted_sum(bp_graph *graph, bp_value x, bp_value weights, bp_value addend);
/* A position_scale or magnitude of 0 means 1. */
BP_EXPORT bp_value bp_rope(bp_graph *graph, bp_value x, bp_value positions, bp_value factors,
                           bp_rope_params params);
BP_EXPORT bp_value bp_copy(bp_graph *graph, bp_value x, uint32_t type);
/* These two write a view of state, and return it. */
BP_EXPORT bp_value bp_copy_to(bp_graph *graph, bp_value state, bp_value x);
BP_EXPORT bp_value bp_set_rows(bp_graph *graph, bp_value state, bp_value rows, bp_value ids);
BP_EXPORT bp_value bp_get_rows(bp_graph *graph, bp_value table, bp_value ids);
BP_EXPORT bp_value bp_concat(bp_graph *graph, bp_value a, bp_value b, uint32_t axis);
BP_EXPORT bp_value bp_pad(bp_graph *graph, bp_value x, bp_pad_params params);
BP_EXPORT bp_value bp_ssm_conv(bp_graph *graph, bp_value x, bp_value weight, bp_value bias);
BP_EXPORT bp_value bp_ssm_scan(bp_graph *graph, bp_value state, bp_value x, bp_value dt, bp_value a,
                               bp_value b, bp_value c, bp_value slots);
/* im2col, max pool or average pool. A stride or dilation of 0 means 1. */
BP_EXPORT bp_value bp_window(bp_graph *graph, uint32_t op, bp_value x, bp_window_params params);

#ifdef __cplusplus
}
#endif
#endif
