/* Each op works on dense arrays of doubles, gathered from its inputs and scattered to its output.
 */
#include "reference.h"

#include <math.h>

typedef struct {
    const bp_tensor *tensor;
    const int64_t *shape;
    double *values; /* null for an absent input */
} dense;

#define EACH(index, count) for (int64_t index = 0; (index) < (count); (index)++)
#define EACH_ROW(x)                                                                                \
    EACH (a, (x).shape[0])                                                                         \
        EACH (b, (x).shape[1])                                                                     \
            EACH (c, (x).shape[2])

/* An axis of size 1 broadcasts. */
static double *row(dense x, int64_t a, int64_t b, int64_t c) {
    return x.values +
           ((a % x.shape[0] * x.shape[1] + b % x.shape[1]) * x.shape[2] + c % x.shape[2]) *
               x.shape[3];
}

static double dot(const double *x, const double *y, int64_t count) {
    double sum = 0;
    EACH (i, count)
        sum += x[i] * y[i];
    return sum;
}

static bool in_range(double index, int64_t count) {
    return index >= 0 && index < (double)count;
}

static void matmul(const dense *in, dense y) {
    dense x = in[0], w = in[1];
    EACH_ROW (y)
        EACH (n, y.shape[3])
            row(y, a, b, c)[n] =
                dot(row(x, a, b, c),
                    row(w, a / (x.shape[0] / w.shape[0]), b / (x.shape[1] / w.shape[1]), n),
                    x.shape[3]);
}

static void matmul_indexed(const dense *in, dense y) {
    EACH_ROW (y) {
        double expert = row(in[2], 0, 0, b)[c];
        EACH (n, in_range(expert, in[1].shape[1]) ? y.shape[3] : 0)
            row(y, a, b, c)[n] =
                dot(row(in[0], 0, b, c), row(in[1], 0, (int64_t)expert, n), in[0].shape[3]);
    }
}

static void attend_head(const bp_attention_params *params, const dense *in, const double *sequence,
                        int64_t token, int64_t head, double *y) {
    dense q = in[0], k = in[1], v = in[2], mask = in[4];
    int64_t page_rows = k.shape[2], cache_head = head / (q.shape[2] / k.shape[1]);
    int64_t length = MIN(MAX((int64_t)sequence[2], 0), (in[3].shape[3] - 3) * page_rows);
    int64_t own = length - (int64_t)sequence[1] + token - (int64_t)sequence[0];
    double largest = in[5].values ? in[5].values[head] : -1e300, total = in[5].values ? 1 : 0;
    EACH (position, length) {
        if ((params->causal && position > own) ||
            (params->window && position <= own - params->window))
            continue;
        double page = sequence[3 + position / page_rows];
        bool present = in_range(page, k.shape[0]);
        double score =
            present ? params->scale * dot(row(q, 0, token, head),
                                          row(k, (int64_t)page, cache_head, position % page_rows),
                                          q.shape[3])
                    : 0;
        if (params->soft_cap > 0)
            score = params->soft_cap * tanh(score / params->soft_cap);
        if (mask.values && position < mask.shape[3])
            score += row(mask, 0, head, token)[position];
        double carried = score > largest ? exp(largest - score) : 1,
               weight = score > largest ? 1 : exp(score - largest);
        const double *value =
            present ? row(v, (int64_t)page, cache_head, position % page_rows) : NULL;
        largest = fmax(largest, score);
        total = total * carried + weight;
        EACH (d, v.shape[3])
            y[d] = y[d] * carried + (value ? weight * value[d] : 0);
    }
    EACH (d, total != 0 ? v.shape[3] : 0)
        y[d] /= total;
}

static void attention(const bp_attention_params *params, const dense *in, dense y) {
    EACH_ROW (y)
        EACH (s, in[3].shape[2]) {
            const double *sequence = row(in[3], 0, 0, s);
            if (in_range((double)b - sequence[0], (int64_t)sequence[1])) {
                attend_head(params, in, sequence, b, c, row(y, a, b, c));
                break;
            }
        }
}

static double gelu_tanh(double x) {
    return 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

/* For an activation, `v` is 1. */
static double apply(const bp_node *node, double u, double v) {
    switch (node->op) {
    case BP_OP_ADD: return u + v;
    case BP_OP_SUB: return u - v;
    case BP_OP_MUL: return u * v;
    case BP_OP_DIV: return u / v;
    case BP_OP_SWIGLU:
    case BP_OP_SILU: return u / (1 + exp(-u)) * v;
    case BP_OP_GEGLU:
    case BP_OP_GELU: return 0.5 * u * erfc(-u / sqrt(2)) * v;
    case BP_OP_GEGLU_TANH:
    case BP_OP_GELU_TANH: return gelu_tanh(u) * v;
    case BP_OP_REGLU:
    case BP_OP_RELU: return (u < 0 ? 0 : u) * v;
    case BP_OP_SCALE: return u * node->params.scale.factor + node->params.scale.bias;
    case BP_OP_CLAMP:
        return u < node->params.clamp.low    ? node->params.clamp.low
               : u > node->params.clamp.high ? node->params.clamp.high
                                             : u;
    case BP_OP_SIGMOID: return 1 / (1 + exp(-u));
    case BP_OP_TANH: return tanh(u);
    case BP_OP_EXP: return exp(u);
    case BP_OP_LOG: return log(u);
    case BP_OP_SQRT: return sqrt(u);
    case BP_OP_SIN: return sin(u);
    case BP_OP_COS: return cos(u);
    case BP_OP_SOFTPLUS: return u > 40 ? u : log1p(exp(u));
    default: return u;
    }
}

static void elementwise(const bp_node *node, const dense *in, dense y) {
    EACH_ROW (y) {
        const double *u = row(in[0], a, b, c), *v = in[1].values ? row(in[1], a, b, c) : NULL;
        double *result = row(y, a, b, c);
        EACH (d, y.shape[3])
            result[d] = apply(node, u[d % in[0].shape[3]], v ? v[d % in[1].shape[3]] : 1);
    }
}

static void normalize(const bp_node *node, const dense *in, const double *x, int64_t count,
                      double *y) {
    double mean = 0, squares = 0;
    EACH (i, node->op == BP_OP_LAYER_NORM ? count : 0)
        mean += x[i] / (double)count;
    EACH (i, count)
        squares += (x[i] - mean) * (x[i] - mean);
    double divisor = node->op == BP_OP_L2_NORM
                         ? fmax(sqrt(squares), node->params.epsilon)
                         : sqrt(squares / (double)count + node->params.epsilon);
    EACH (i, count)
        y[i] = (x[i] - mean) / divisor * (in[1].values ? in[1].values[i] : 1) +
               (in[2].values ? in[2].values[i] : 0);
}

static void softmax(const double *x, int64_t count, double *y) {
    double largest = -1e300, total = 0;
    EACH (i, count)
        largest = fmax(largest, x[i]);
    EACH (i, count)
        total += exp(x[i] - largest);
    EACH (i, total != 0 ? count : 0)
        y[i] = exp(x[i] - largest) / total;
}

typedef struct {
    const double *x;
    int direction;
} ordering;

static int by_value(const void *left, const void *right, void *context) {
    const ordering *order = context;
    double i = *(const double *)left, j = *(const double *)right, u = order->x[(int64_t)i],
           v = order->x[(int64_t)j];
    int comparison = isnan(u) || isnan(v) ? !isnan(u) - !isnan(v) : (u > v) - (u < v);
    return comparison ? comparison * order->direction : (i > j) - (i < j);
}

static bool row_op(const bp_node *node, const dense *in, const double *x, double *y,
                   int64_t outputs) {
    int64_t count = in[0].shape[3];
    double sum = 0;
    if (node->op <= BP_OP_LAYER_NORM) {
        normalize(node, in, x, count, y);
    } else if (node->op == BP_OP_SOFTMAX) {
        softmax(x, count, y);
    } else if (node->op <= BP_OP_CUMSUM) {
        EACH (i, count)
            y[i % outputs] = sum += node->op == BP_OP_MEAN ? x[i] / (double)count : x[i];
    } else {
        double *indices = NEW_ARRAY(double, count);
        if (!indices)
            return false;
        EACH (i, count)
            indices[i] = (double)i;
        qsort_r(indices, (size_t)count, sizeof *indices, by_value,
                &(ordering){x, node->op == BP_OP_ARGSORT && !node->params.descending ? 1 : -1});
        EACH (i, outputs)
            y[i] = indices[i];
        free(indices);
    }
    return true;
}

static void rope(const bp_rope_params *params, const dense *in, dense y) {
    int64_t pairs = params->dims / 2;
    memcpy(y.values, in[0].values, (size_t)bp_tensor_values(y.tensor) * sizeof(double));
    EACH (pair, pairs) {
        double frequency = pow(params->base, -(double)pair / (double)pairs) /
                           (in[2].values ? in[2].values[pair] : 1),
               scaled = 1;
        if (params->ramp_end > params->ramp_start)
            scaled = fmin(
                fmax(((double)pair - params->ramp_start) / (params->ramp_end - params->ramp_start),
                     0),
                1);
        frequency = frequency * (1 - scaled) + frequency * params->position_scale * scaled;
        int64_t first = params->pairing == BP_ROPE_HALVES ? pair : 2 * pair,
                second = first + (params->pairing == BP_ROPE_HALVES ? pairs : 1);
        EACH_ROW (y) {
            double angle = in[1].values[b] * frequency, *head = row(y, a, b, c), u = head[first],
                   v = head[second];
            head[first] = params->magnitude * (u * cos(angle) - v * sin(angle));
            head[second] = params->magnitude * (u * sin(angle) + v * cos(angle));
        }
    }
}

static void get_rows(const dense *in, dense y) {
    EACH_ROW (y) {
        double id = row(in[1], 0, a, b)[c];
        EACH (d, in_range(id, in[0].shape[2]) ? y.shape[3] : 0)
            row(y, a, b, c)[d] = row(in[0], a, b, (int64_t)id)[d];
    }
}

static void paste(dense x, const int64_t *origin, dense y) {
    EACH_ROW (x)
        EACH (d, x.shape[3])
            row(y, a + origin[0], b + origin[1], c + origin[2])[d + origin[3]] = row(x, a, b, c)[d];
}

static void concat_or_pad(const bp_node *node, const dense *in, dense y) {
    int64_t origin[BP_RANK] = {0};
    EACH (axis, node->op == BP_OP_PAD ? BP_RANK : 0)
        origin[axis] = node->params.pad.before[axis];
    paste(in[0], origin, y);
    if (node->op == BP_OP_CONCAT) {
        origin[node->params.axis] = in[0].shape[node->params.axis];
        paste(in[1], origin, y);
    }
}

static void weighted_sum(const dense *in, dense y) {
    EACH (token, y.shape[2])
        EACH (i, y.shape[3]) {
            double sum = in[2].values ? row(in[2], 0, 0, token)[i] : 0;
            EACH (part, in[0].shape[2])
                sum += row(in[1], 0, 0, token)[part] * row(in[0], 0, token, part)[i];
            row(y, 0, 0, token)[i] = sum;
        }
}

static void ssm_conv(const dense *in, dense y) {
    EACH_ROW (y)
        EACH (channel, y.shape[3]) {
            double sum = in[2].values ? in[2].values[channel] : 0;
            EACH (tap, in[1].shape[3])
                sum += row(in[1], 0, 0, channel)[tap] * row(in[0], 0, b, c + tap)[channel];
            row(y, a, b, c)[channel] = sum;
        }
}

static void ssm_scan(const dense *in, dense y) {
    dense state = in[0];
    EACH (s, y.shape[0])
        EACH (head, y.shape[2])
            EACH (p, y.shape[3])
                EACH (n, state.shape[3]) {
                    double slot = in[6].values ? in[6].values[s] : (double)s, lost = 0;
                    double *h = in_range(slot, state.shape[0])
                                    ? &row(state, (int64_t)slot, head, p)[n]
                                    : &lost;
                    int64_t group = head / (y.shape[2] / in[4].shape[2]);
                    EACH (t, y.shape[1]) {
                        double dt = row(in[2], 0, s, t)[head];
                        *h = *h * exp(dt * row(in[3], 0, 0, head)[n % in[3].shape[3]]) +
                             dt * row(in[1], s, t, head)[p] * row(in[4], s, t, group)[n];
                        row(y, s, t, head)[p] += *h * row(in[5], s, t, group)[n];
                    }
                }
}

static void windows(const bp_node *node, dense x, dense y) {
    const bp_window_params *w = &node->params.window;
    bool unfolds = node->op == BP_OP_IM2COL;
    EACH (image, x.shape[0])
        EACH (channel, x.shape[1])
            EACH (top, y.shape[unfolds ? 1 : 2])
                EACH (left, y.shape[unfolds ? 2 : 3]) {
                    double largest = -INFINITY, sum = 0;
                    EACH (i, w->size[0])
                        EACH (j, w->size[1]) {
                            int64_t r = top * w->stride[0] + i * w->dilation[0] - w->padding[0],
                                    c = left * w->stride[1] + j * w->dilation[1] - w->padding[1];
                            if (r < 0 || r >= x.shape[2] || c < 0 || c >= x.shape[3])
                                continue;
                            double value = row(x, image, channel, r)[c];
                            largest = fmax(largest, value);
                            sum += value;
                            if (unfolds)
                                row(y, image, top,
                                    left)[(channel * w->size[0] + i) * w->size[1] + j] = value;
                        }
                    if (!unfolds)
                        row(y, image, channel, top)[left] =
                            node->op == BP_OP_MAX_POOL ? largest : sum / w->size[0] / w->size[1];
                }
}

static void move_row(const bp_tensor *tensor, void *const *bases, int64_t a, int64_t b, int64_t c,
                     double *values, bool store) {
    char *bytes = (char *)bases[tensor->base] + tensor->offset + a * tensor->stride[0] +
                  b * tensor->stride[1] + c * tensor->stride[2];
    int64_t run = tensor->stride[3] == bp_block_bytes(tensor->type) ? tensor->shape[3] : 1;
    for (int64_t d = 0; d < tensor->shape[3]; d += run) {
        if (store)
            reference_encode(tensor->type, values + d, run, bytes + d * tensor->stride[3]);
        else
            reference_decode(tensor->type, bytes + d * tensor->stride[3], run, values + d);
    }
}

static void move_all(dense x, void *const *bases, bool store) {
    EACH_ROW (x)
        move_row(x.tensor, bases, a, b, c, row(x, a, b, c), store);
}

static bool compute(const bp_node *node, const dense *in, dense y) {
    switch (node->op) {
    case BP_OP_MATMUL: matmul(in, y); break;
    case BP_OP_MATMUL_INDEXED: matmul_indexed(in, y); break;
    case BP_OP_ATTENTION: attention(&node->params.attention, in, y); break;
    case BP_OP_ROPE: rope(&node->params.rope, in, y); break;
    case BP_OP_GET_ROWS: get_rows(in, y); break;
    case BP_OP_CONCAT:
    case BP_OP_PAD: concat_or_pad(node, in, y); break;
    case BP_OP_WEIGHTED_SUM: weighted_sum(in, y); break;
    case BP_OP_SSM_CONV: ssm_conv(in, y); break;
    case BP_OP_SSM_SCAN: ssm_scan(in, y); break;
    case BP_OP_IM2COL:
    case BP_OP_MAX_POOL:
    case BP_OP_AVG_POOL: windows(node, in[0], y); break;
    default:
        if (node->op < BP_OP_RMS_NORM || node->op == BP_OP_COPY) {
            elementwise(node, in, y);
            break;
        }
        EACH_ROW (y)
            if (!row_op(node, in, row(in[0], a, b, c), row(y, a, b, c), y.shape[3]))
                return false;
    }
    return true;
}

static dense make_dense(const bp_partition *partition, uint32_t index, bool *complete) {
    const bp_tensor *tensor = bp_tensor_at(partition, index);
    dense x = {tensor, tensor->shape, index ? NEW_ARRAY(double, bp_tensor_values(tensor)) : NULL};
    *complete &= x.values || !index;
    return x;
}

bool reference_run(const bp_partition *partition, const bp_node *node, void *const *bases) {
    bool complete = true;
    dense in[BP_MAX_INPUTS], y = make_dense(partition, node->output, &complete);
    EACH (i, BP_MAX_INPUTS) {
        in[i] = make_dense(partition, node->input[i], &complete);
        if (in[i].values)
            move_all(in[i], bases, false);
    }
    if (complete && node->op == BP_OP_SET_ROWS) {
        EACH_ROW (in[0]) {
            double id = row(in[1], 0, a, b)[c];
            if (in_range(id, y.shape[2]))
                move_row(y.tensor, bases, a, b, (int64_t)id, row(in[0], a, b, c), true);
        }
    } else if (complete && compute(node, in, y)) {
        move_all(y, bases, true);
        if (node->op == BP_OP_SSM_SCAN)
            move_all(in[0], bases, true);
    } else {
        complete = false;
    }
    EACH (i, BP_MAX_INPUTS)
        free(in[i].values);
    free(y.values);
    return complete;
}
