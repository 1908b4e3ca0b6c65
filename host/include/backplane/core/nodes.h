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
/* A mask for bp_attention that leaves each query only the blocks of positions that score best. */
BP_EXPORT bp_value bp_select_blocks(bp_graph *graph, bp_value q, bp_value k, bp_value sequences,
                                    bp_selection_params params);

/* Any op of one input and no parameters: activations, softmax, sum, mean, cumsum, argmax. */
BP_EXPORT bp_value bp_unary(bp_graph *graph, uint32_t op, bp_value x);
/* add, sub, mul, div or a gated activation. An axis of size 1 broadcasts. */
BP_EXPORT bp_value bp_binary(bp_graph *graph, uint32_t op, bp_value a, bp_value b);
/* x * factor + bias */
BP_EXPORT bp_value bp_scale(bp_graph *graph, bp_value x, float factor, float bias);
/* Keeps each value from `low` to `high`. */
BP_EXPORT bp_value bp_clamp(bp_graph *graph, bp_value x, float low, float high);
/* cap * tanh(x / cap) */
BP_EXPORT bp_value bp_soft_cap(bp_graph *graph, bp_value x, float cap);
/* The gated activation of gpt-oss, which limits both of its inputs. */
BP_EXPORT bp_value bp_clamped_swiglu(bp_graph *graph, bp_value gate, bp_value up,
                                     bp_swiglu_params params);

/* Divides each row by its root mean square. `weight` is optional. */
BP_EXPORT bp_value bp_rms_norm(bp_graph *graph, bp_value x, bp_value weight, float epsilon);
/* Divides each row by its length. */
BP_EXPORT bp_value bp_l2_norm(bp_graph *graph, bp_value x, float epsilon);
/* Gives each row a mean of 0 and a variance of 1. `weight` and `bias` are optional. */
BP_EXPORT bp_value bp_layer_norm(bp_graph *graph, bp_value x, bp_value weight, bp_value bias,
                                 float epsilon);
/* An RMS norm of x [T, G, N] with a weight [1 or G, N], times an activation of `gate`, which is
 * optional. An activation of 0 means SiLU. */
BP_EXPORT bp_value bp_gated_norm(bp_graph *graph, bp_value x, bp_value weight, bp_value gate,
                                 bp_gated_norm_params params);
/* The i32 indices of each row's `count` largest values, largest first. */
BP_EXPORT bp_value bp_top_k(bp_graph *graph, bp_value x, uint32_t count);
/* The i32 indices that sort each row. `descending` is 0 or 1. */
BP_EXPORT bp_value bp_argsort(bp_graph *graph, bp_value x, uint32_t descending);
/* What a sampler needs of each row of logits: the `count` largest values, their indices as floats,
 * and the sums of exp(x - max) and of exp((x - max) * scale), with a scale for each row. */
BP_EXPORT bp_value bp_shortlist(bp_graph *graph, bp_value x, bp_value scales, uint32_t count);
/* The i32 ids of each token's experts, best first. `bias` is optional. Here and below, 0 groups
 * means 1, 0 groups_used means all, and a factor of 0 means 1. */
BP_EXPORT bp_value bp_pick_experts(bp_graph *graph, bp_value logits, bp_value bias,
                                   bp_routing_params params);
/* The weights of those experts, for bp_weighted_sum. `scales` is optional. */
BP_EXPORT bp_value bp_expert_shares(bp_graph *graph, bp_value logits, bp_value ids, bp_value scales,
                                    bp_routing_params params);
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
/* The i32 rows of a table that stand for the last few tokens at each position. */
BP_EXPORT bp_value bp_hash_ngrams(bp_graph *graph, bp_value tokens, bp_value constants,
                                  int32_t end_token);

/* Convolves each channel along the tokens, as Mamba does. `bias` is optional. */
BP_EXPORT bp_value bp_ssm_conv(bp_graph *graph, bp_value x, bp_value weight, bp_value bias);
/* Mamba's selective scan, which updates `state` in place. `slots` is optional. */
BP_EXPORT bp_value bp_ssm_scan(bp_graph *graph, bp_value state, bp_value x, bp_value dt, bp_value a,
                               bp_value b, bp_value c, bp_value slots);

/* These three take the tokens of many sequences in one batch. `runs` says which tokens each
 * sequence has, and which slots of `state` it reads and writes. */

/* Convolves each channel along the tokens. `bias` is optional. A dilation of 0 means 1. */
BP_EXPORT bp_value bp_causal_conv(bp_graph *graph, bp_value state, bp_value x, bp_value weight,
                                  bp_value bias, bp_value runs, bp_conv_params params);
/* The scan of Mamba and Mamba-2. */
BP_EXPORT bp_value bp_selective_scan(bp_graph *graph, bp_value state, bp_value x, bp_value dt,
                                     bp_value a, bp_value b, bp_value c, bp_value runs);
/* The gated delta rule, with the norms of its queries and keys and the activations of its gates. */
BP_EXPORT bp_value bp_gated_delta(bp_graph *graph, bp_value state, bp_value qkv, bp_value dt,
                                  bp_value beta, bp_value a, bp_value dt_bias, bp_value runs,
                                  bp_delta_params params);

/* im2col, max pool or average pool. A stride or dilation of 0 means 1. */
BP_EXPORT bp_value bp_window(bp_graph *graph, uint32_t op, bp_value x, bp_window_params params);

#ifdef __cplusplus
}
#endif
#endif
