/* Ops that do arithmetic on each row by itself: norms, softmax and sums. */
#include "lowering.h"
#include "operands.h"

static float *output_row(const task *work, int64_t row) {
    operand y = output_of(work);
    return (float *)(y.data + row * y.stride[2]);
}

static void normalize_rows(const task *work, norm_rule rule) {
    rule.epsilon = work->node->params.epsilon;
    rule.weight = vector_input(work, 1);
    rule.bias = vector_input(work, 2);

    operand x = input_of(work, 0);
    FOR_ITEMS (row, work)
        work->kernels->normalize(&rule, nth_row(x, row), output_row(work, row), x.shape[3]);
}

static void run_rms_norm(const task *work) {
    normalize_rows(work, (norm_rule){.averages = true});
}

static void run_l2_norm(const task *work) {
    normalize_rows(work, (norm_rule){.averages = false});
}

static void run_layer_norm(const task *work) {
    normalize_rows(work, (norm_rule){.centres = true, .averages = true});
}

static void run_gated_norm(const task *work) {
    const bp_gated_norm_params *params = &work->node->params.gated_norm;
    operand x = input_of(work, 0), weight = input_of(work, 1), gate = input_of(work, 2);
    uint32_t gated_op = params->activation == BP_OP_SILU ? BP_OP_SWIGLU : BP_OP_GLU;
    elementwise_kernel *apply_gate = work->kernels->for_elementwise_op(gated_op);

    FOR_ITEMS (row, work) {
        row_index at = split_row(x.shape, row);
        const float *values = row_at(x, at);
        float *y = output_row(work, row);
        if (gate.data && params->gates_first) {
            apply_gate(&work->node->params, row_at(gate, at), values, y, x.shape[3]);
            values = y;
        }

        norm_rule rule = {
            .averages = true, .epsilon = params->epsilon, .weight = row_at(weight, at)};
        work->kernels->normalize(&rule, values, y, x.shape[3]);
        if (gate.data && !params->gates_first)
            apply_gate(&work->node->params, row_at(gate, at), y, y, x.shape[3]);
    }
}

static void run_softmax(const task *work) {
    operand x = input_of(work, 0);
    FOR_ITEMS (row, work)
        work->kernels->softmax(nth_row(x, row), output_row(work, row), x.shape[3]);
}

static double sum_of_row(operand x, int64_t row) {
    const float *values = nth_row(x, row);
    double sum = 0;
    for (int64_t i = 0; i < x.shape[3]; i++)
        sum += values[i];
    return sum;
}

static void run_sum(const task *work) {
    FOR_ITEMS (row, work)
        *output_row(work, row) = (float)sum_of_row(input_of(work, 0), row);
}

static void run_mean(const task *work) {
    operand x = input_of(work, 0);
    FOR_ITEMS (row, work)
        *output_row(work, row) = (float)(sum_of_row(x, row) / (double)x.shape[3]);
}

static void run_cumsum(const task *work) {
    operand x = input_of(work, 0);
    FOR_ITEMS (row, work) {
        const float *values = nth_row(x, row);
        float *y = output_row(work, row);
        double sum = 0;
        for (int64_t i = 0; i < x.shape[3]; i++) {
            sum += values[i];
            y[i] = (float)sum;
        }
    }
}

static bp_status lower_by_rows(lowering *state, bp_error *error) {
    const bp_tensor *x = input_tensor(state, 0);
    return add_only_step(state, bp_tensor_rows(x), x->shape[3], error);
}

static void run_weighted_sum(const task *work) {
    operand x = input_of(work, 0), addend = input_of(work, 2);
    const int64_t size = x.shape[3];

    FOR_ITEMS (token, work) {
        float *y = nth_row(output_of(work), token);
        if (addend.data)
            memcpy(y, nth_row(addend, token), (size_t)size * sizeof *y);
        else
            memset(y, 0, (size_t)size * sizeof *y);

        const float *weights = nth_row(input_of(work, 1), token);
        for (int64_t part = 0; part < x.shape[2]; part++) {
            const float *values = row_at(x, (row_index){0, token, part});
            work->kernels->add_scaled(values, weights[part], y, size);
        }
    }
}

static bp_status lower_weighted_sum(lowering *state, bp_error *error) {
    const int64_t *shape = input_tensor(state, 0)->shape;
    return add_only_step(state, shape[1], shape[2] * shape[3], error);
}

const cpu_op row_ops[] = {
    {BP_OP_RMS_NORM, lower_by_rows, .run = run_rms_norm},
    {BP_OP_L2_NORM, lower_by_rows, .run = run_l2_norm},
    {BP_OP_LAYER_NORM, lower_by_rows, .run = run_layer_norm},
    {BP_OP_GATED_NORM, lower_by_rows, .run = run_gated_norm},
    {BP_OP_SOFTMAX, lower_by_rows, .run = run_softmax},
    {BP_OP_SUM, lower_by_rows, .run = run_sum},
    {BP_OP_MEAN, lower_by_rows, .run = run_mean},
    {BP_OP_CUMSUM, lower_by_rows, .run = run_cumsum},
    {BP_OP_WEIGHTED_SUM, lower_weighted_sum, .run = run_weighted_sum},
    {0},
};
