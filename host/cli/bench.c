/* backplane bench. It takes the path that run does, with the logits reaching the host at each step.
 */
#include "cli.h"

#define MOST_DEVICES 64
#define MOST_OPS 256

typedef struct {
    uint64_t memory_rate, compute_rate;
} limits;

typedef struct {
    uint32_t prompt, generated, depth, repeats;
    bool profile;
    limits by_preference[MOST_DEVICES];
    double *rates;
    json_t *results;
} bench;

/* Before the model loads, so that the probe's memory never adds to the model's. */
static bp_status measure_limits(cli *c, bench *b) {
    const bp_device_report *report;
    for (uint32_t i = 0; (report = bp_host_device(c->host, i)); i++) {
        const bp_plugin *table;
        bp_device *device;
        if (!report->preference ||
            bp_host_acquire_device(c->host, i, &table, &device, c->error) != BP_OK)
            continue;
        limits *found = &b->by_preference[(report->preference - 1) % MOST_DEVICES];
        const bp_limits_extension *extension =
            table->extension ? table->extension(device, BP_LIMITS_EXTENSION) : NULL;
        bool measured = extension && extension->measure(device, &found->memory_rate,
                                                        &found->compute_rate, c->error) == BP_OK;
        if (!measured)
            *found = (limits){report->info->memory_rate, report->info->compute_rate};
        bp_host_release_device(c->host, i);
        note(c, "%s %s %.1f GB/s and %.0f G multiply-adds a second", report->name,
             measured ? "measures" : "claims", (double)found->memory_rate / 1e9,
             (double)found->compute_rate / 1e9);
    }
    return BP_OK;
}

static limits limits_of(const cli *c, const bench *b, const char *name) {
    const bp_device_report *report;
    for (uint32_t i = 0; (report = bp_host_device(c->host, i)); i++)
        if (report->preference && strcmp(report->name, name) == 0)
            return b->by_preference[(report->preference - 1) % MOST_DEVICES];
    return (limits){0};
}

/* The tokens a second that the last graph's devices allow, counting only products and attention
 * over a cache of `length`. For each partition, the slower of reading and multiplying decides. */
static double speed_limit(const cli *c, const bench *b, double length) {
    const bp_graph *graph = bp_context_graph(c->context);
    const bp_partition *contents = bp_graph_contents(graph);
    const bp_partition_report *part;
    double seconds = 0, tokens = 0;
    for (uint32_t p = 0; (part = bp_graph_partition(graph, p)); p++) {
        double bytes = 0, multiply_adds = 0;
        for (uint32_t n = part->first_node; n < part->first_node + part->node_count; n++) {
            const bp_node *node = bp_node_at(contents, n);
            const bp_tensor *y = bp_tensor_at(contents, node->output),
                            *w = bp_tensor_at(contents, node->input[1]),
                            *v = bp_tensor_at(contents, node->input[2]);
            if (node->op == BP_OP_MATMUL) {
                bytes += (double)bp_row_bytes(w->type, bp_tensor_values(w));
                multiply_adds += (double)bp_tensor_values(y) * (double)w->shape[3];
                tokens = MAX(tokens, (double)bp_tensor_rows(y));
            } else if (node->op == BP_OP_MATMUL_INDEXED) {
                int64_t used = MIN(bp_tensor_rows(y), w->shape[1]);
                bytes += (double)(used * w->shape[2] * bp_row_bytes(w->type, w->shape[3]));
                multiply_adds += (double)bp_tensor_values(y) * (double)w->shape[3];
            } else if (node->op == BP_OP_ATTENTION) {
                bytes += length * (double)(w->shape[1] * (bp_row_bytes(w->type, w->shape[3]) +
                                                          bp_row_bytes(v->type, v->shape[3])));
                multiply_adds += length * (double)(bp_tensor_rows(y) * (w->shape[3] + v->shape[3]));
            }
        }
        limits device = limits_of(c, b, part->device);
        if (!device.memory_rate || !device.compute_rate)
            return 0;
        seconds +=
            MAX(bytes / (double)device.memory_rate, multiply_adds / (double)device.compute_rate);
    }
    return seconds > 0 ? tokens / seconds : 0;
}

static bp_status print_profile(cli *c) {
    bp_graph *graph = bp_context_graph(c->context);
    const bp_partition *contents = bp_graph_contents(graph);
    uint64_t *node_ns = NEW_ARRAY(uint64_t, contents->node_count), by_op[MOST_OPS] = {0}, total = 0;
    bp_status status = node_ns ? bp_graph_profile(graph, node_ns, c->error) : NO_MEMORY(c->error);
    for (uint32_t n = 0; status == BP_OK && n < contents->node_count; n++) {
        const bp_node *node = bp_node_at(contents, n);
        by_op[node->op % MOST_OPS] += node_ns[n];
        total += node_ns[n];
        if (c->verbose && node_ns[n])
            note(c, "  node %4u %-14s %10.1f us", n, bp_op_name(node->op),
                 (double)node_ns[n] / 1e3);
    }
    for (uint32_t op = 0; op < MOST_OPS; op++)
        if (by_op[op])
            note(c, "  %-14s %10.3f ms %5.1f%%", bp_op_name(op), (double)by_op[op] / 1e6,
                 100 * (double)by_op[op] / (double)total);
    free(node_ns);
    return status;
}

/* Times `steps` feeds of `each` tokens. */
static bp_status time_test(cli *c, bench *b, const char *kind, uint32_t steps, uint32_t each) {
    uint32_t tokens = steps * each;
    for (uint32_t repeat = 0; repeat <= b->repeats; repeat++) {
        const float *logits;
        TRY(bp_context_rewind(c->context, b->depth, c->error));
        uint64_t start = now_ns();
        /* The first pass only warms up. */
        for (uint32_t step = 0; step < (repeat ? steps : MIN(steps, 4)); step++)
            TRY(bp_context_feed(c->context, c->ids + b->depth + step, each, 1, &logits, c->error));
        b->rates[repeat ? repeat - 1 : 0] = tokens * 1e9 / (double)(now_ns() - start);
    }
    sort_ascending(b->rates, b->repeats);
    double median = (b->rates[(b->repeats - 1) / 2] + b->rates[b->repeats / 2]) / 2,
           limit = speed_limit(c, b, b->depth + tokens / 2.0);
    double fraction = limit > 0 ? median / limit : 0;
    char name[32];
    format_into(name, sizeof name, "%s%u", kind, tokens);
    json_array_append_new(b->results, json_pack("{ss si sf sf sf sf sf}", "test", name, "depth",
                                                (int)b->depth, "tokens_per_second", median, "min",
                                                b->rates[0], "max", b->rates[b->repeats - 1],
                                                "limit", limit, "fraction_of_limit", fraction));
    if (!c->json) {
        printf("%-8s %10.1f tokens a second (%.1f to %.1f), %.0f%% of the limit of %.0f\n", name,
               median, b->rates[0], b->rates[b->repeats - 1], 100 * fraction, limit);
        (void)fflush(stdout);
    }
    return b->profile ? print_profile(c) : BP_OK;
}

static bp_status run_tests(cli *c, bench *b) {
    const bp_context_report *about = bp_context_about(c->context);
    c->ids = NEW_ARRAY(int32_t, about->length);
    if (!c->ids || !b->rates)
        return NO_MEMORY(c->error);
    uint64_t random = 1;
    for (uint32_t i = 0; i < about->length; i++)
        c->ids[i] = (int32_t)(next_random(&random) % about->vocabulary_size);
    /* Part of warming up: a long run reaches this state by itself. */
    for (uint32_t remaining = 1; remaining;)
        if (bp_session_pack(bp_context_session(c->context), UINT64_MAX, &remaining, c->error) ==
            BP_CANCELLED)
            return BP_CANCELLED;
    const float *logits;
    if (b->depth)
        TRY(bp_context_feed(c->context, c->ids, b->depth, 1, &logits, c->error));
    if (b->prompt)
        TRY(time_test(c, b, "pp", 1, b->prompt));
    if (b->generated)
        TRY(time_test(c, b, "tg", b->generated, 1));
    return c->json ? print_json(c, json_pack("{sO so}", "results", b->results, "devices",
                                             json_devices_used(c)))
                   : BP_OK;
}

bp_status bench_command(cli *c) {
    bench b = {.prompt = 512, .generated = 128, .repeats = 5};
    context_choices choices = {0};
    const option options[] = {
        {'p', "prompt-tokens", "N", OPTION_COUNT, &b.prompt,
         "tokens in the prompt; 0 skips that test (512)"},
        {'n', "tokens", "N", OPTION_COUNT, &b.generated,
         "tokens to generate; 0 skips that test (128)"},
        {'d', "depth", "N", OPTION_COUNT, &b.depth, "tokens already in the cache (0)"},
        {'r', "repeats", "N", OPTION_COUNT, &b.repeats, "timed runs, after a warm-up (5)"},
        CONTEXT_OPTIONS(choices),
        {0, "profile", NULL, OPTION_FLAG, &b.profile,
         "also show the time of each op; with -v, of each node"},
        {0}};
    TRY(parse_options(c, options));
    if (!b.repeats || !(b.prompt || b.generated))
        return FAIL(c->error, CLI_USAGE,
                    "there is nothing to time: -r, and -p or -n, must be above 0");
    choices.length = b.depth + MAX(b.prompt, b.generated);
    TRY(open_host(c, 0));
    TRY(open_model(c));
    TRY(measure_limits(c, &b));
    TRY(load_context(c, &choices, 0));
    b.rates = NEW_ARRAY(double, b.repeats);
    b.results = json_array();
    bp_status status = run_tests(c, &b);
    free(b.rates);
    json_decref(b.results);
    return status;
}
