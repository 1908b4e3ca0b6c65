/* Times the ops of recurrent layers, routing and sampling, in the shapes of real models. A graph
 * repeats an op, so that starting a run counts for little. Its arguments are settings, such as
 * host.devices=cuda. */
#include <backplane/backplane.h>

#include "support/util.h"

enum { FEW_REPEATS = 2, MANY_REPEATS = 18, RUNS = 7, MOST_OPERANDS = 8 };

typedef struct trial trial;
typedef void filler(const trial *t, void *words, int64_t count);

/* Operands are state, so that no run uploads them. Each repeat gets the same ones. */
struct trial {
    bp_session *session;
    bp_graph *graph;
    int64_t sequences, tokens; /* the second counts those of all the sequences */
    struct {
        bp_resource state;
        int64_t values;
        filler *fill;
    } operands[MOST_OPERANDS];
    int next;
    bp_error *error;
};

/* A failure leaves the resource 0, which the graph then reports. */
static bp_value operand(trial *t, uint32_t type, bp_shape shape, filler *fill) {
    const int index = t->next++;
    if (!t->operands[index].state) {
        bp_session_add_state(t->session, "operand", type, shape, &t->operands[index].state, NULL);
        t->operands[index].values = shape.dim[0] * shape.dim[1] * shape.dim[2] * shape.dim[3];
        t->operands[index].fill = fill;
    }
    return bp_graph_use(t->graph, t->operands[index].state);
}

static bp_status fill_operand(const trial *t, int index) {
    const int64_t count = t->operands[index].values;
    uint32_t *words = NEW_ARRAY(uint32_t, count);
    if (!words)
        return NO_MEMORY(t->error);

    t->operands[index].fill(t, words, count);
    bp_status status = bp_session_write_state(t->session, t->operands[index].state, 0,
                                              4 * (uint64_t)count, words, t->error);
    free(words);
    return status;
}

static void fill_positive(const trial *t, void *words, int64_t count) {
    uint64_t random = (uint64_t)t->next;
    for (int64_t i = 0; i < count; i++)
        ((float *)words)[i] = (float)(next_random(&random) >> 40) * 0x1p-24F;
}

static void fill_rates(const trial *t, void *words, int64_t count) {
    (void)t;
    for (int64_t i = 0; i < count; i++)
        ((float *)words)[i] = -0.5F;
}

static void fill_runs(const trial *t, void *words, int64_t count) {
    const int32_t each = (int32_t)(t->tokens / t->sequences);
    for (int32_t run = 0; run < count / BP_RUN_FIELDS; run++) {
        const int32_t fields[BP_RUN_FIELDS] = {run * each, each, run, run};
        memcpy((char *)words + (size_t)run * sizeof fields, fields, sizeof fields);
    }
}

static bp_value floats(trial *t, bp_shape shape) {
    return operand(t, BP_TYPE_F32, shape, fill_positive);
}

static bp_value runs_of(trial *t) {
    return operand(t, BP_TYPE_I32, bp_shape2(t->sequences, BP_RUN_FIELDS), fill_runs);
}

/* The ops ------------------------------------------------------------------------------------ */

static bp_value convolution(trial *t) {
    bp_value state = floats(t, bp_shape3(t->sequences, 3, 8192));
    bp_value x = floats(t, bp_shape2(t->tokens, 8192));
    bp_value weight = floats(t, bp_shape2(8192, 4));
    return bp_causal_conv(t->graph, state, x, weight, 0, runs_of(t),
                          (bp_conv_params){BP_OP_SILU, 1});
}

static bp_value delta_rule(trial *t) {
    bp_value state = floats(t, bp_shape4(t->sequences, 32, 128, 128));
    bp_value qkv = floats(t, bp_shape2(t->tokens, 8192));
    bp_value gates = floats(t, bp_shape2(t->tokens, 32));
    bp_value rates = operand(t, BP_TYPE_F32, bp_shape1(32), fill_rates);
    return bp_gated_delta(t->graph, state, qkv, gates, gates, rates, rates, runs_of(t),
                          (bp_delta_params){1e-6F, BP_HEADS_GROUPED});
}

static bp_value scan(trial *t, int64_t heads, int64_t head_size, int64_t size, int64_t rates) {
    bp_value state = floats(t, bp_shape4(t->sequences, heads, head_size, size));
    bp_value x = floats(t, bp_shape3(t->tokens, heads, head_size));
    bp_value dt = floats(t, bp_shape2(t->tokens, heads));
    bp_value a = operand(t, BP_TYPE_F32, bp_shape2(heads, rates), fill_rates);
    bp_value b = floats(t, bp_shape3(t->tokens, 1, size));
    return bp_selective_scan(t->graph, state, x, dt, a, b, b, runs_of(t));
}

static bp_value mamba(trial *t) {
    return scan(t, 5120, 1, 16, 16);
}

static bp_value mamba_2(trial *t) {
    return scan(t, 64, 64, 128, 1);
}

static bp_value gated_norm(trial *t) {
    bp_value x = floats(t, bp_shape3(t->tokens, 32, 128));
    bp_value weight = floats(t, bp_shape1(128));
    return bp_gated_norm(t->graph, x, weight, x, (bp_gated_norm_params){.epsilon = 1e-6F});
}

static bp_value routing(trial *t) {
    const bp_routing_params params = {.count = 8, .scoring = BP_OP_SOFTMAX, .normalizes = 1};
    bp_value logits = floats(t, bp_shape2(t->tokens, 256));
    return bp_expert_shares(t->graph, logits, bp_pick_experts(t->graph, logits, 0, params), 0,
                            params);
}

static bp_value shortlist(trial *t) {
    bp_value logits = floats(t, bp_shape2(t->sequences, 151936));
    return bp_shortlist(t->graph, logits, floats(t, bp_shape1(t->sequences)), 64);
}

typedef struct {
    const char *name;
    bp_value (*add)(trial *t);
} timed_op;

static const timed_op ops[] = {
    {"causal_conv, 8192 channels", convolution}, {"gated_delta, 32 x 128 x 128", delta_rule},
    {"selective_scan, 5120 x 1 x 16", mamba},    {"selective_scan, 64 x 64 x 128", mamba_2},
    {"gated_norm, 32 x 128", gated_norm},        {"routing, 8 of 256", routing},
    {"shortlist, 64 of 151936", shortlist},
};

/* Timing ------------------------------------------------------------------------------------- */

static bp_status time_graph(trial *t, const timed_op *op, int repeats, double *best_us) {
    bp_value y = 0;
    for (int repeat = 0; repeat < repeats; repeat++) {
        t->next = 0;
        y = op->add(t);
    }
    bp_graph_output(t->graph, bp_view(t->graph, y, bp_shape1(1), bp_shape4(4, 4, 4, 4), 0));

    TRY(bp_session_place(t->session, &t->graph, 1, t->error));
    for (int index = 0; index < t->next; index++)
        TRY(fill_operand(t, index));

    uint64_t best_ns = UINT64_MAX;
    for (int run = 0; run < RUNS; run++) {
        uint64_t start = now_ns();
        TRY(bp_graph_run(t->graph, t->error));
        uint64_t elapsed = now_ns() - start;
        best_ns = MIN(best_ns, elapsed);
    }
    *best_us = (double)best_ns / 1e3;
    return BP_OK;
}

static bp_status time_trial(bp_host *host, trial t, const timed_op *op, int repeats, double *us) {
    TRY(bp_session_create(host, &t.session, t.error));

    bp_status status = bp_graph_create(t.session, &t.graph, t.error);
    if (status == BP_OK)
        status = time_graph(&t, op, repeats, us);
    bp_graph_destroy(t.graph);
    bp_session_destroy(t.session);
    return status;
}

static bp_status time_ops(bp_host *host, bp_error *error) {
    const trial batches[] = {{.sequences = 1, .tokens = 1, .error = error},
                             {.sequences = 64, .tokens = 64, .error = error},
                             {.sequences = 1, .tokens = 512, .error = error}};
    printf("%-32s %12s %12s %12s\n", "microseconds", "1 token", "64 sequences", "512 tokens");

    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        printf("%-32s", ops[i].name);
        for (size_t batch = 0; batch < COUNT_OF(batches); batch++) {
            double few, many;
            TRY(time_trial(host, batches[batch], &ops[i], FEW_REPEATS, &few));
            TRY(time_trial(host, batches[batch], &ops[i], MANY_REPEATS, &many));
            printf(" %12.1f", (many - few) / (MANY_REPEATS - FEW_REPEATS));
        }
        printf("\n");
    }
    return BP_OK;
}

int main(int count, char **arguments) {
    (void)count;
    bp_host_options options = {.size = sizeof options,
                               .settings = (const char *const *)arguments + 1};
    bp_error error;
    bp_host *host;
    bp_status status = bp_host_open(&options, &host, &error);
    if (status == BP_OK)
        status = time_ops(host, &error);
    bp_host_close(host);

    if (status == BP_OK)
        return 0;
    (void)fprintf(stderr, "time_ops: %s\n", error.message);
    return 1;
}
