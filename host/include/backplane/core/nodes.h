/* Views and ops. Programs include <backplane/backplane.h>.
 *
 * Each function adds to a graph, and returns the new value. Nothing is computed yet. It copies its
 * arguments, and is called by the one thread that is using the graph's session.
 *
 * On a failure it returns 0, as do all later calls, and bp_graph_status gives the first cause:
 * BP_INVALID for a wrong shape, type or parameter, BP_UNSUPPORTED for an unknown op or type, or
 * BP_OUT_OF_MEMORY. So a whole graph may be built before one check.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_CORE_NODES_H
#define BACKPLANE_CORE_NODES_H

#include "graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Views -------------------------------------------------------------------------------------- */

/* A view shares the bytes of `x`, and costs nothing. Axes count from 0 (outermost) to 3. */

/* Any view. Strides and offset are in bytes, and it must stay within the tensor that owns them. */
BP_EXPORT bp_value bp_view(bp_graph *graph, bp_value x, bp_shape shape, bp_shape strides,
                           uint64_t offset);
/* The same values in another shape. Fails if `x`'s strides can't express it; bp_copy first. */
BP_EXPORT bp_value bp_reshape(bp_graph *graph, bp_value x, bp_shape shape);
/* Swaps two axes. The last axis of a quantized type can't move. */
BP_EXPORT bp_value bp_transpose(bp_graph *graph, bp_value x, uint32_t axis, uint32_t other_axis);
/* Takes `count` indices of one axis, from `start`. A quantized row is cut only between blocks. */
BP_EXPORT bp_value bp_slice(bp_graph *graph, bp_value x, uint32_t axis, int64_t start,
                            int64_t count);

/* Ops ---------------------------------------------------------------------------------------- */

/* docs/ops.md gives each op's shapes and exact meaning. Pass 0 for an optional input that is
 * absent. A `precision` is the lowest BP_PRECISION_* that the activations may take. */

/* Adds any op. `node_size` is sizeof(bp_node). `node->output` is 0, or the view of state that the
 * op writes. A vendor's op that writes no state gives f32, in the shape of its first input. */
BP_EXPORT bp_value bp_graph_add(bp_graph *graph, const bp_node *node, size_t node_size);
/* Adds a vendor's op whose output has this type and shape; `node->output` is 0. The op needs a
 * first input, and the rest is for its plugin to check. If no device takes it, placing fails. */
BP_EXPORT bp_value bp_vendor_op(bp_graph *graph, const bp_node *node, size_t node_size,
                                uint32_t type, bp_shape shape);

/* x [M, K] times the transpose of weight [N, K]. */
BP_EXPORT bp_value bp_matmul(bp_graph *graph, bp_value x, bp_value weight, uint32_t precision);
/* The same for a mixture of experts: `ids` picks each token's matrices. */
BP_EXPORT bp_value bp_matmul_indexed(bp_graph *graph, bp_value x, bp_value experts, bp_value ids,
                                     uint32_t precision);
/* Attention over a paged KV cache. `mask` and `sinks` are optional. */
BP_EXPORT bp_value bp_attention(bp_graph *graph, bp_value q, bp_value k, bp_value v,
                                bp_value sequences, bp_value mask, bp_value sinks,
                                bp_attention_params params, uint32_t precision);

/* Any op of one input and no parameters: activations, softmax, sum, mean, cumsum, argmax. */
BP_EXPORT bp_value bp_unary(bp_graph *graph, uint32_t op, bp_value x);
/* add, sub, mul, div or a gated activation. An axis of size 1 broadcasts. */
BP_EXPORT bp_value bp_binary(bp_graph *graph, uint32_t op, bp_value a, bp_value b);
/* x * factor + bias */
BP_EXPORT bp_value bp_scale(bp_graph *graph, bp_value x, float factor, float bias);
/* Keeps each value from `low` to `high`. */
BP_EXPORT bp_value bp_clamp(bp_graph *graph, bp_value x, float low, float high);

/* Divides each row by its root mean square. `weight` is optional. */
BP_EXPORT bp_value bp_rms_norm(bp_graph *graph, bp_value x, bp_value weight, float epsilon);
/* Divides each row by its length. */
BP_EXPORT bp_value bp_l2_norm(bp_graph *graph, bp_value x, float epsilon);
/* Gives each row a mean of 0 and a variance of 1. `weight` and `bias` are optional. */
BP_EXPORT bp_value bp_layer_norm(bp_graph *graph, bp_value x, bp_value weight, bp_value bias,
                                 float epsilon);
/* The i32 indices of each row's `count` largest values, largest first. */
BP_EXPORT bp_value bp_top_k(bp_graph *graph, bp_value x, uint32_t count);
/* The i32 indices that sort each row. `descending` is 0 or 1. */
BP_EXPORT bp_value bp_argsort(bp_graph *graph, bp_value x, uint32_t descending);
/* Joins the results of each token's experts by their weights. `addend` is optional. */
BP_EXPORT bp_value bp_weighted_sum(bp_graph *graph, bp_value x, bp_value weights, bp_value addend);
/* Applies RoPE. `factors` is optional. A position_scale or magnitude of 0 means 1. */
BP_EXPORT bp_value bp_rope(bp_graph *graph, bp_value x, bp_value positions, bp_value factors,
                           bp_rope_params params);

/* A contiguous copy, converted to `type`. */
BP_EXPORT bp_value bp_copy(bp_graph *graph, bp_value x, uint32_t type);
/* Writes `x` over a view of state, in the state's type, and returns that view. */
BP_EXPORT bp_value bp_copy_to(bp_graph *graph, bp_value state, bp_value x);
/* Writes the rows of a view of state that `ids` name, and returns that view. */
BP_EXPORT bp_value bp_set_rows(bp_graph *graph, bp_value state, bp_value rows, bp_value ids);
/* The rows that `ids` name, as f32. */
BP_EXPORT bp_value bp_get_rows(bp_graph *graph, bp_value table, bp_value ids);
/* `a` and then `b`, along one axis. */
BP_EXPORT bp_value bp_concat(bp_graph *graph, bp_value a, bp_value b, uint32_t axis);
/* Surrounds `x` with zeros. */
BP_EXPORT bp_value bp_pad(bp_graph *graph, bp_value x, bp_pad_params params);

/* Convolves each channel along the tokens, as Mamba does. `bias` is optional. */
BP_EXPORT bp_value bp_ssm_conv(bp_graph *graph, bp_value x, bp_value weight, bp_value bias);
/* Mamba's selective scan, which updates `state` in place. `slots` is optional. */
BP_EXPORT bp_value bp_ssm_scan(bp_graph *graph, bp_value state, bp_value x, bp_value dt, bp_value a,
                               bp_value b, bp_value c, bp_value slots);
/* im2col, max pool or average pool. A stride or dilation of 0 means 1. */
BP_EXPORT bp_value bp_window(bp_graph *graph, uint32_t op, bp_value x, bp_window_params params);

#ifdef __cplusplus
}
#endif
#endif
