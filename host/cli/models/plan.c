/* backplane plan */
#include "host/cli/setup/setup.h"
#include "models.h"

/* More partitions than this are summed up by device and reason. */
#define MOST_LISTED 8

typedef struct {
    const char *name;
    uint32_t index, tokens;
} graph_kind;

static bp_partition_report sum_of(const bp_preview *preview, uint32_t graph,
                                  const bp_partition_report *like, uint32_t *count) {
    bp_partition_report total = {0};
    const bp_partition_report *part;
    *count = 0;
    for (uint32_t i = 0; (part = bp_preview_partition(preview, graph, i)); i++) {
        if (like &&
            (strcmp(part->device, like->device) != 0 || strcmp(part->reason, like->reason) != 0))
            continue;
        total.first_node = ++*count == 1 ? part->first_node : total.first_node;
        total.node_count += part->node_count;
        total.bytes_in += part->bytes_in;
        total.bytes_out += part->bytes_out;
        total.streamed_bytes += part->streamed_bytes;
        total.estimated_ns += part->estimated_ns;
    }
    return total;
}

static double speed_of(const bp_partition_report *total, graph_kind kind) {
    return kind.tokens * 1e9 / (double)MAX(total->estimated_ns, 1);
}

static uint64_t planned_bytes(const bp_usage *usage) {
    return usage->weight_bytes + usage->state_bytes + usage->scratch_bytes;
}

static void print_graph(const command_line *line, const bp_preview *preview, graph_kind kind) {
    uint32_t count, alike;
    bp_partition_report total = sum_of(preview, kind.index, NULL, &count);
    printf("\n%s, %u token%s a step: about %.*f tokens a second; %u partition%s, %s copied",
           kind.name, kind.tokens, kind.tokens > 1 ? "s" : "", speed_of(&total, kind) < 100,
           speed_of(&total, kind), count, count > 1 ? "s" : "",
           format_size(total.bytes_in + total.bytes_out).text);
    printf(total.streamed_bytes ? ", %s of weights streamed\n" : "\n",
           format_size(total.streamed_bytes).text);
    bool lists_all = count <= MOST_LISTED || line->verbose;
    const bp_partition_report *part;
    for (uint32_t i = 0; (part = bp_preview_partition(preview, kind.index, i)); i++) {
        bp_partition_report shown = lists_all ? *part : sum_of(preview, kind.index, part, &alike);
        char nodes[48];
        if (shown.first_node != part->first_node)
            continue;
        if (lists_all)
            format_into(nodes, sizeof nodes, "nodes %u-%u", part->first_node,
                        part->first_node + part->node_count - 1);
        else
            format_into(nodes, sizeof nodes, "%u partition%s", alike, alike > 1 ? "s" : "");
        print_line("  %-12s %-18s %8.2f ms  %s", part->device, nodes,
                   (double)shown.estimated_ns / 1e6, part->reason);
    }
}

static void print_memory(const bp_preview *preview) {
    const bp_usage *usage;
    printf("%-12s %10s %10s %10s %10s %10s\n", "device", "weights", "cache", "scratch", "in all",
           "budget");
    for (uint32_t i = 0; (usage = bp_preview_usage(preview, i)); i++)
        if (usage->budget_bytes)
            printf("%-12s %10s %10s %10s %10s %10s%s\n", usage->device,
                   format_size(usage->weight_bytes).text, format_size(usage->state_bytes).text,
                   format_size(usage->scratch_bytes).text, format_size(planned_bytes(usage)).text,
                   format_size(usage->budget_bytes).text,
                   planned_bytes(usage) ? "" : "  not needed");
}

static void print_label(const char *text) {
    for (; *text; text++)
        putchar(*text == '"' || *text == '\\' || (unsigned char)*text < ' ' ? '?' : *text);
}

static void draw_graph(const bp_preview *preview, graph_kind kind) {
    const bp_partition_report *part, *before = NULL;
    printf("  subgraph cluster_%s {\n    label=\"%s\";\n", kind.name, kind.name);
    for (uint32_t i = 0; (part = bp_preview_partition(preview, kind.index, i));
         i++, before = part) {
        uint32_t device = 0;
        while (strcmp(bp_preview_usage(preview, device)->device, part->device) != 0)
            device++;
        printf("    %s%u [fillcolor=%u, label=\"%s: %u nodes, %.2f ms\\n", kind.name, i,
               device % 9 + 1, part->device, part->node_count, (double)part->estimated_ns / 1e6);
        print_label(part->reason);
        printf(part->streamed_bytes ? "\\n%s streamed\"];\n" : "\"];\n",
               format_size(part->streamed_bytes).text);
        if (before)
            printf("    %s%u -> %s%u [label=\"%s\"];\n", kind.name, i - 1, kind.name, i,
                   part->bytes_in ? format_size(part->bytes_in).text : "");
    }
    puts("  }");
}

static json_t *json_partitions(const bp_preview *preview, graph_kind kind) {
    json_t *list = json_array();
    const bp_partition_report *part;
    for (uint32_t i = 0; (part = bp_preview_partition(preview, kind.index, i)); i++)
        json_array_append_new(
            list, json_pack("{ss si si so sI sI sf}", "device", part->device, "first_node",
                            (int)part->first_node, "nodes", (int)part->node_count, "reason",
                            json_text(part->reason), "copied_bytes",
                            (json_int_t)part->bytes_in + (json_int_t)part->bytes_out,
                            "streamed_bytes", (json_int_t)part->streamed_bytes, "seconds",
                            (double)part->estimated_ns / 1e9));
    return list;
}

static json_t *json_plan(const bp_context *context, const bp_preview *preview, graph_kind decode,
                         graph_kind prompt) {
    json_t *devices = json_array();
    const bp_usage *usage;
    for (uint32_t i = 0; (usage = bp_preview_usage(preview, i)); i++)
        if (usage->budget_bytes)
            json_array_append_new(devices,
                                  json_pack("{ss sI sI sI sI sI}", "name", usage->device,
                                            "weight_bytes", (json_int_t)usage->weight_bytes,
                                            "cache_bytes", (json_int_t)usage->state_bytes,
                                            "scratch_bytes", (json_int_t)usage->scratch_bytes,
                                            "planned_bytes", (json_int_t)planned_bytes(usage),
                                            "budget_bytes", (json_int_t)usage->budget_bytes));
    uint32_t count;
    bp_partition_report step = sum_of(preview, decode.index, NULL, &count),
                        batch = sum_of(preview, prompt.index, NULL, &count);
    return json_pack("{so so so si si sf sf}", "devices", devices, "decode",
                     json_partitions(preview, decode), "prompt", json_partitions(preview, prompt),
                     "context", (int)bp_context_about(context)->length, "batch", (int)prompt.tokens,
                     "tokens_per_second", speed_of(&step, decode), "prompt_tokens_per_second",
                     speed_of(&batch, prompt));
}

static bp_status show_plan(const command_line *line, bp_context *context, bool draws,
                           bp_error *error) {
    bp_preview *preview;
    TRY(bp_context_preview(context, &preview, error));
    graph_kind prompt = {"prompt", 0, bp_context_about(context)->batch}, decode = {"decode", 1, 1};
    bp_status status = BP_OK;
    if (line->json) {
        status = print_json(json_plan(context, preview, decode, prompt), error);
    } else if (draws) {
        puts("digraph plan {\n  node [shape=box, style=filled, colorscheme=pastel19];");
        draw_graph(preview, decode);
        draw_graph(preview, prompt);
        puts("}");
    } else {
        print_memory(preview);
        print_graph(line, preview, decode);
        print_graph(line, preview, prompt);
    }
    bp_preview_destroy(preview);
    return status;
}

static bp_status plan(command_line *line, bp_error *error) {
    bool draws = false;
    context_choices choices = {0};
    const option options[] = {
        {'c', "context", "N", OPTION_COUNT, &choices.length, "tokens that the cache holds (4096)"},
        CONTEXT_OPTIONS(choices),
        {0, "dot", NULL, OPTION_FLAG, &draws, "draw it, for Graphviz"},
        {0}};
    TRY(parse_options(line, options, error));

    runner opened = {0};
    bp_status status = open_runner(line, &choices, BP_PULL_NO_TOKENIZER, &opened, error);
    if (status == BP_OK)
        status = create_context(&opened, 0, error);
    if (status == BP_OK)
        status = show_plan(line, opened.context, draws, error);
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
