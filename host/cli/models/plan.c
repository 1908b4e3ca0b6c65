/* backplane plan: shows a preview of an engine as text, as JSON or as a drawing. */
#include "host/cli/setup/setup.h"
#include "models.h"

/* More partitions than this are summed up by device and reason. */
#define MOST_LISTED 4
#define MOST_NAMED_OPS 64
#define DOT_COLOURS 9

/* One of the preview's two graphs. */
typedef struct {
    const bp_session *session;
    const bp_preview *preview;
    uint32_t index;
    const char *name;
    uint32_t tokens;
} shown_graph;

/* Some partitions, added up. */
typedef struct {
    uint32_t count;
    uint32_t first_node;
    uint64_t copied_bytes, streamed_bytes, estimated_ns;
    uint32_t ops[MOST_NAMED_OPS]; /* each once, in order of appearance */
    uint32_t op_count;
    const char *first_tensor, *last_tensor; /* of weights and state; null if there are none */
} summary;

static const bp_partition_report *partition_at(const shown_graph *graph, uint32_t index) {
    return bp_preview_partition(graph->preview, graph->index, index);
}

static const bp_node *node_at(const shown_graph *graph, uint32_t index) {
    return bp_node_at(bp_preview_graph(graph->preview, graph->index), index);
}

/* The weights and state that a node touches, ended by a null. */
typedef struct {
    const char *names[BP_MAX_INPUTS + 2];
} tensor_names;

static tensor_names tensors_of(const shown_graph *graph, const bp_node *node) {
    const bp_partition *contents = bp_preview_graph(graph->preview, graph->index);
    tensor_names found = {{NULL}};
    size_t count = 0;

    for (int i = 0; i <= BP_MAX_INPUTS; i++) {
        uint32_t operand = i < BP_MAX_INPUTS ? node->input[i] : node->output;
        const bp_tensor *base = bp_tensor_at(contents, bp_tensor_at(contents, operand)->base);
        if (base->role == BP_ROLE_WEIGHT || base->role == BP_ROLE_STATE)
            found.names[count++] = bp_session_resource_name(graph->session, base->slot);
    }
    return found;
}

static void add_op(summary *sum, uint32_t op) {
    for (uint32_t i = 0; i < sum->op_count; i++) {
        if (sum->ops[i] == op)
            return;
    }

    if (sum->op_count < MOST_NAMED_OPS)
        sum->ops[sum->op_count++] = op;
}

static void add_partition(summary *sum, const shown_graph *graph, const bp_partition_report *part) {
    if (!sum->count)
        sum->first_node = part->first_node;
    sum->count++;
    sum->copied_bytes += part->bytes_in + part->bytes_out;
    sum->streamed_bytes += part->streamed_bytes;
    sum->estimated_ns += part->estimated_ns;

    for (uint32_t n = 0; n < part->node_count; n++) {
        const bp_node *node = node_at(graph, part->first_node + n);
        add_op(sum, node->op);

        tensor_names tensors = tensors_of(graph, node);
        for (const char **name = tensors.names; *name; name++) {
            if (!sum->first_tensor)
                sum->first_tensor = *name;
            sum->last_tensor = *name;
        }
    }
}

static summary summarize_one(const shown_graph *graph, const bp_partition_report *part) {
    summary sum = {0};
    add_partition(&sum, graph, part);
    return sum;
}

static bool are_alike(const bp_partition_report *one, const bp_partition_report *other) {
    return strcmp(one->device, other->device) == 0 && strcmp(one->reason, other->reason) == 0;
}

/* The partitions with the same device and reason as `like`; with null, all. */
static summary summarize_all(const shown_graph *graph, const bp_partition_report *like) {
    summary sum = {0};
    for (uint32_t i = 0; partition_at(graph, i); i++) {
        if (!like || are_alike(partition_at(graph, i), like))
            add_partition(&sum, graph, partition_at(graph, i));
    }
    return sum;
}

/* As in "rms_norm, matmul; blk.0.attn_norm.weight to blk.0.attn_v.weight". */
typedef struct {
    char text[1024];
} names_text;

static names_text format_names(const summary *sum) {
    names_text names = {""};
    for (uint32_t i = 0; i < sum->op_count; i++) {
        size_t length = strlen(names.text);
        format_into(names.text + length, sizeof names.text - length, "%s%s", i ? ", " : "",
                    bp_op_name(sum->ops[i]));
    }

    char *end = names.text + strlen(names.text);
    size_t left = sizeof names.text - strlen(names.text);
    if (sum->first_tensor != sum->last_tensor)
        format_into(end, left, "; %s to %s", sum->first_tensor, sum->last_tensor);
    else if (sum->first_tensor)
        format_into(end, left, "; %s", sum->first_tensor);
    return names;
}

static double tokens_per_second(const shown_graph *graph) {
    uint64_t estimated_ns = summarize_all(graph, NULL).estimated_ns;
    return graph->tokens * 1e9 / (double)MAX(estimated_ns, 1);
}

static uint64_t planned_bytes(const bp_usage *usage) {
    return usage->weight_bytes + usage->state_bytes + usage->scratch_bytes;
}

static const char *plural(uint32_t count) {
    return count == 1 ? "" : "s";
}

/* Text */

static void print_memory(const bp_preview *preview) {
    print_line("%-12s %10s %10s %10s %10s %10s", "device", "weights", "cache", "scratch", "in all",
               "budget");

    for (uint32_t d = 0; bp_preview_usage(preview, d); d++) {
        const bp_usage *usage = bp_preview_usage(preview, d);
        if (usage->budget_bytes)
            print_line(
                "%-12s %10s %10s %10s %10s %10s%s", usage->device,
                format_size(usage->weight_bytes).text, format_size(usage->state_bytes).text,
                format_size(usage->scratch_bytes).text, format_size(planned_bytes(usage)).text,
                format_size(usage->budget_bytes).text, planned_bytes(usage) ? "" : "  not needed");
    }
}

static void print_heading(const shown_graph *graph, const summary *whole) {
    double speed = tokens_per_second(graph);
    int decimals = speed < 100 ? 1 : 0;

    putchar('\n');
    print_part("%s, %u token%s a step: about %.*f tokens a second; %u partition%s, %s copied",
               graph->name, graph->tokens, plural(graph->tokens), decimals, speed, whole->count,
               plural(whole->count), format_size(whole->copied_bytes).text);
    if (whole->streamed_bytes)
        print_part(", %s of weights streamed", format_size(whole->streamed_bytes).text);
    putchar('\n');
}

static void print_row(const bp_partition_report *part, const char *extent, uint64_t estimated_ns) {
    print_line("  %-12s %-18s %8.2f ms  %s", part->device, extent, (double)estimated_ns / 1e6,
               part->reason);
}

static void print_nodes(const shown_graph *graph, const bp_partition_report *part) {
    for (uint32_t n = part->first_node; n < part->first_node + part->node_count; n++) {
        const bp_node *node = node_at(graph, n);
        tensor_names tensors = tensors_of(graph, node);

        print_part("    %5u %s", n, bp_op_name(node->op));
        for (const char **name = tensors.names; *name; name++)
            print_part(" %s", *name);
        putchar('\n');
    }
}

static void print_partition(const shown_graph *graph, const bp_partition_report *part,
                            bool lists_nodes) {
    char extent[48];
    format_into(extent, sizeof extent, "nodes %u-%u", part->first_node,
                part->first_node + part->node_count - 1);
    print_row(part, extent, part->estimated_ns);

    if (lists_nodes) {
        print_nodes(graph, part);
    } else {
        summary sum = summarize_one(graph, part);
        print_line("    %s", format_names(&sum).text);
    }
}

/* Prints nothing unless `part` is the first of its kind. */
static void print_like_partitions(const shown_graph *graph, const bp_partition_report *part) {
    summary sum = summarize_all(graph, part);
    if (sum.first_node != part->first_node)
        return;

    char extent[48];
    format_into(extent, sizeof extent, "%u partition%s", sum.count, plural(sum.count));
    print_row(part, extent, sum.estimated_ns);
    print_line("    %s", format_names(&sum).text);
}

static void print_graph(const shown_graph *graph, bool is_verbose) {
    summary whole = summarize_all(graph, NULL);
    print_heading(graph, &whole);

    for (uint32_t i = 0; i < whole.count; i++) {
        if (is_verbose || whole.count <= MOST_LISTED)
            print_partition(graph, partition_at(graph, i), is_verbose);
        else
            print_like_partitions(graph, partition_at(graph, i));
    }
}

/* Graphviz */

/* Within a quoted label, these two would end it or start an escape. */
static void draw_text(const char *text) {
    while (*text) {
        int plain = (int)strcspn(text, "\"\\");
        print_part("%.*s", plain, text);
        text += plain;

        if (*text)
            print_part("\\%c", *text++);
    }
}

static uint32_t device_index(const bp_preview *preview, const char *name) {
    uint32_t d = 0;
    while (strcmp(bp_preview_usage(preview, d)->device, name) != 0)
        d++;
    return d;
}

static void draw_partition(const shown_graph *graph, uint32_t index) {
    const bp_partition_report *part = partition_at(graph, index);
    summary sum = summarize_one(graph, part);
    uint32_t colour = device_index(graph->preview, part->device) % DOT_COLOURS + 1;

    print_part("    %s%u [fillcolor=%u, label=\"", graph->name, index, colour);
    draw_text(part->device);
    print_part(": %u nodes, %.2f ms\\n", part->node_count, (double)part->estimated_ns / 1e6);
    draw_text(format_names(&sum).text);
    print_part("\\n");
    draw_text(part->reason);
    if (part->streamed_bytes)
        print_part("\\n%s streamed", format_size(part->streamed_bytes).text);
    print_line("\"];");

    size_text loaded = format_size(part->bytes_in);
    if (index > 0)
        print_line("    %s%u -> %s%u [label=\"%s\"];", graph->name, index - 1, graph->name, index,
                   part->bytes_in ? loaded.text : "");
}

static void draw_graph(const shown_graph *graph) {
    print_line("  subgraph cluster_%s {", graph->name);
    print_line("    label=\"%s\";", graph->name);
    for (uint32_t i = 0; partition_at(graph, i); i++)
        draw_partition(graph, i);
    print_line("  }");
}

static void draw_plan(const shown_graph *decode, const shown_graph *prompt) {
    print_line("digraph plan {");
    print_line("  node [shape=box, style=filled, colorscheme=pastel19];");
    draw_graph(decode);
    draw_graph(prompt);
    print_line("}");
}

/* JSON */

static json_t *json_ops(const summary *sum) {
    json_t *ops = json_array();
    for (uint32_t i = 0; i < sum->op_count; i++)
        json_array_append_new(ops, json_string(bp_op_name(sum->ops[i])));
    return ops;
}

static json_t *json_tensors(const shown_graph *graph, const bp_partition_report *part) {
    json_t *list = json_array();
    json_t *seen = json_object();

    for (uint32_t n = 0; n < part->node_count; n++) {
        tensor_names tensors = tensors_of(graph, node_at(graph, part->first_node + n));
        for (const char **name = tensors.names; *name; name++) {
            if (!json_object_get(seen, *name))
                json_array_append_new(list, json_text(*name));
            json_object_set_new_nocheck(seen, *name, json_true());
        }
    }

    json_decref(seen);
    return list;
}

static json_t *json_partition(const shown_graph *graph, const bp_partition_report *part) {
    summary sum = summarize_one(graph, part);
    // clang-format off
    return json_pack("{so si si so sI sI sf so so}",
                     "device", json_text(part->device),
                     "first_node", (int)part->first_node,
                     "nodes", (int)part->node_count,
                     "reason", json_text(part->reason),
                     "copied_bytes", (json_int_t)sum.copied_bytes,
                     "streamed_bytes", (json_int_t)sum.streamed_bytes,
                     "seconds", (double)sum.estimated_ns / 1e9,
                     "ops", json_ops(&sum),
                     "tensors", json_tensors(graph, part));
    // clang-format on
}

static json_t *json_partitions(const shown_graph *graph) {
    json_t *list = json_array();
    for (uint32_t i = 0; partition_at(graph, i); i++)
        json_array_append_new(list, json_partition(graph, partition_at(graph, i)));
    return list;
}

static json_t *json_usage(const bp_usage *usage) {
    // clang-format off
    return json_pack("{so sI sI sI sI sI}",
                     "name", json_text(usage->device),
                     "weight_bytes", (json_int_t)usage->weight_bytes,
                     "cache_bytes", (json_int_t)usage->state_bytes,
                     "scratch_bytes", (json_int_t)usage->scratch_bytes,
                     "planned_bytes", (json_int_t)planned_bytes(usage),
                     "budget_bytes", (json_int_t)usage->budget_bytes);
    // clang-format on
}

static json_t *json_plan(const shown_graph *decode, const shown_graph *prompt, uint32_t length) {
    json_t *devices = json_array();
    for (uint32_t d = 0; bp_preview_usage(decode->preview, d); d++) {
        const bp_usage *usage = bp_preview_usage(decode->preview, d);
        if (usage->budget_bytes)
            json_array_append_new(devices, json_usage(usage));
    }

    // clang-format off
    return json_pack("{so so so si si sf sf}",
                     "devices", devices,
                     "decode", json_partitions(decode),
                     "prompt", json_partitions(prompt),
                     "context", (int)length,
                     "batch", (int)prompt->tokens,
                     "tokens_per_second", tokens_per_second(decode),
                     "prompt_tokens_per_second", tokens_per_second(prompt));
    // clang-format on
}

/* The command */

static bp_status show_plan(const command_line *line, bp_engine *engine, bool draws,
                           bp_error *error) {
    bp_preview *preview;
    TRY(bp_engine_preview(engine, &preview, error));

    const bp_engine_report *about = bp_engine_about(engine);
    const bp_session *session = bp_engine_session(engine);
    const shown_graph prompt = {session, preview, .index = 0, "prompt", about->batch};
    const shown_graph decode = {session, preview, .index = 1, "decode", 1};

    bp_status status = BP_OK;
    if (line->json) {
        status = print_json(json_plan(&decode, &prompt, about->length), error);
    } else if (draws) {
        draw_plan(&decode, &prompt);
    } else {
        print_memory(preview);
        print_graph(&decode, line->verbose);
        print_graph(&prompt, line->verbose);
    }

    bp_preview_destroy(preview);
    return status;
}

static bp_status plan(command_line *line, bp_error *error) {
    bool draws = false;
    uint32_t sequences = 1;
    context_choices choices = {0};
    const option options[] = {
        CONTEXT_LENGTH_OPTION(choices),
        {0, "parallel", "N", OPTION_COUNT, &sequences, "texts that run side by side (1)"},
        CONTEXT_OPTIONS(choices),
        {0, "dot", NULL, OPTION_FLAG, &draws, "draw it, for Graphviz"},
        {0}};
    TRY(parse_options(line, options, error));

    runner opened = {0};
    bp_status status = open_runner(line, &choices, BP_PULL_NO_TOKENIZER, &opened, error);
    opened.options.sequences = MAX(sequences, 1);
    if (status == BP_OK)
        status = add_engine(&opened, 0, error);
    if (status == BP_OK)
        status = show_plan(line, opened.engine, draws, error);

    close_runner(&opened);
    return status;
}

const command plan_command = {
    .name = "plan",
    .operands = "MODEL",
    .summary = "show how a model would be split across the devices, and why",
    .run = plan,
    .uses_devices = true,
};
