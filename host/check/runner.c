#include "runner.h"

#include "regions.h"
#include "support/layout.h"

#define TIMED_REPLAYS 20

/* An idle card takes tens of milliseconds to raise its clocks. */
#define TIMING_NS 120000000
/* A batch of runs this long hides the wait at its end. */
#define LONG_BATCH_NS 4000000
#define MOST_BATCH_RUNS 64

typedef enum { FIRST_RUN, NEW_INPUTS, NEW_BUFFERS, ROUNDS } replay_round;

static const char *const round_names[ROUNDS] = {"first run", "replay with new inputs",
                                                "replay with new buffers"};

/* Wider than this version's structs, as a later host's would be. */
typedef struct {
    bp_node node;
    char later[16];
} wide_node;

typedef struct {
    bp_binding binding;
    char later[8];
} wide_binding;

typedef struct {
    bp_verdict verdict;
    char later[8];
} wide_verdict;

typedef enum { WEIGHTS_COPIED, WEIGHTS_IMPORTED, WEIGHTS_PACKED } weight_form;

typedef struct {
    const target *device;
    check_case *c;
    weight_form weights; /* where the device offers that */

    /* The case as the reference sees it. */
    const bp_partition *graph;
    void **expected; /* by base tensor */

    /* The case as the plugin sees it. */
    bp_partition partition;
    wide_node *nodes;
    bp_tensor *tensors;
    bp_packing *packings;
    bp_plan *plan;
    bool is_prepared;

    /* The bindings, and then the scratch buffers. */
    region *regions;
    wide_binding *bindings;
    uint32_t region_count;
} case_run;

static bp_status allocate_arrays(case_run *run, bp_error *error) {
    const uint32_t tensors = run->graph->tensor_count;
    run->expected = NEW_ARRAY(void *, tensors);
    run->nodes = NEW_ARRAY(wide_node, run->graph->node_count);
    run->tensors = NEW_ARRAY(bp_tensor, tensors);
    run->packings = NEW_ARRAY(bp_packing, tensors);
    run->regions = NEW_ARRAY(region, tensors + BP_MAX_SCRATCH_BUFFERS);
    run->bindings = NEW_ARRAY(wide_binding, tensors + BP_MAX_SCRATCH_BUFFERS);
    if (!run->expected || !run->nodes || !run->tensors || !run->packings || !run->regions ||
        !run->bindings)
        return NO_MEMORY(error);

    for (bp_value t = 1; t < tensors; t++) {
        run->expected[t] = NEW_ARRAY(char, bp_tensor_at(run->graph, t)->size);
        if (!run->expected[t])
            return NO_MEMORY(error);
    }
    return BP_OK;
}

static void free_run(case_run *run) {
    if (run->is_prepared)
        run->device->table->release(run->device->handle, run->plan);
    for (uint32_t i = 0; i < run->region_count; i++)
        free_region(run->device, &run->regions[i]);

    if (run->expected)
        for (bp_value t = 0; t < run->graph->tensor_count; t++)
            free(run->expected[t]);
    free(run->expected);
    free(run->nodes);
    free(run->tensors);
    free(run->packings);
    free(run->regions);
    free(run->bindings);
}

static void copy_graph(case_run *run) {
    const bp_partition *graph = run->graph;
    for (uint32_t n = 0; n < graph->node_count; n++)
        run->nodes[n].node = *bp_node_at(graph, n);
    for (bp_value t = 1; t < graph->tensor_count; t++)
        run->tensors[t] = *bp_tensor_at(graph, t);

    run->partition = (bp_partition){.size = sizeof(bp_partition),
                                    .node_count = graph->node_count,
                                    .node_stride = sizeof(wide_node),
                                    .tensor_count = graph->tensor_count,
                                    .tensor_stride = sizeof(bp_tensor),
                                    .nodes = &run->nodes->node,
                                    .tensors = run->tensors};
}

/* Preparing ---------------------------------------------------------------------------------- */

static bp_status require_support(const case_run *run, const wide_verdict *verdicts,
                                 bp_error *error) {
    for (uint32_t n = 0; n < run->graph->node_count; n++)
        if (!verdicts[n].verdict.supported)
            return FAIL(error, BP_UNSUPPORTED, "%s: %.90s", bp_op_name(run->nodes[n].node.op),
                        verdicts[n].verdict.reason);
    return BP_OK;
}

/* Asks through the host, which keeps from a plugin what it is too old for, or else asks the plugin
 * itself, with wide nodes. */
static bp_status ask_support(const case_run *run, bool through_host, bp_error *error) {
    const target *device = run->device;
    wide_verdict *verdicts = NEW_ARRAY(wide_verdict, run->graph->node_count);
    if (!verdicts)
        return NO_MEMORY(error);

    bp_status status;
    if (through_host)
        status = device->offer->supports(device->offer->context, device->index, run->graph,
                                         &verdicts->verdict, sizeof *verdicts, error);
    else
        status = device->table->supports(device->handle, &run->partition, &verdicts->verdict,
                                         sizeof *verdicts, error);

    if (status == BP_OK)
        status = require_support(run, verdicts, error);
    else
        prefix_error(error, "supports");
    free(verdicts);
    return status;
}

static bp_status apply_packings(case_run *run, bp_error *error) {
    const bp_packing_extension *packing = target_extension(run->device, BP_PACKING_EXTENSION);
    if (!packing || run->weights != WEIGHTS_PACKED)
        return BP_OK;
    packing->choose(run->device->handle, &run->partition, run->packings);

    for (bp_value t = 1; t < run->partition.tensor_count; t++) {
        bp_tensor *tensor = &run->tensors[t];
        const bp_packing *chosen = &run->packings[tensor->base];
        if (!chosen->layout)
            continue;
        if (tensor->role != BP_ROLE_WEIGHT || !chosen->unit)
            return FAIL(error, BP_FAILED,
                        "packing: it packs what isn't a weight, or gives no unit");

        tensor->layout = chosen->layout;
        if (tensor->base == t)
            tensor->size = chosen->size;
    }
    return BP_OK;
}

static void add_binding_regions(case_run *run) {
    for (bp_value t = 1; t < run->partition.tensor_count; t++) {
        bp_tensor *tensor = &run->tensors[t];
        if (tensor->base != t || tensor->role == BP_ROLE_SCRATCH)
            continue;

        tensor->slot = run->region_count++;
        run->regions[tensor->slot] = (region){.size = tensor->size,
                                              .index = t,
                                              .tensor = bp_tensor_at(run->graph, t),
                                              .expected = run->expected[t],
                                              .packed = tensor->layout ? tensor : NULL,
                                              .packing_unit = run->packings[t].unit};
    }
    run->partition.binding_count = run->region_count;
}

static bp_status call_prepare(const case_run *run, uint32_t flags, bp_needs *needs, bp_plan **plan,
                              bp_error *error) {
    const target *device = run->device;
    bp_status status =
        device->table->prepare(device->handle, &run->partition, flags, needs, plan, error);
    if (status != BP_OK)
        prefix_error(error, "prepare");
    return status;
}

static bp_status prepare(case_run *run, bp_error *error) {
    bp_needs needs = {.size = sizeof needs, .max_allocation = run->device->info->max_allocation};
    TRY(layout_partition(&run->partition, run->tensors, alignment_of(run->device), &needs, error));

    bp_needs sizes_only = needs;
    bp_plan *no_plan = NULL;
    TRY(call_prepare(run, BP_PREPARE_SIZES_ONLY, &sizes_only, &no_plan, error));
    TRY(call_prepare(run, 0, &needs, &run->plan, error));
    run->is_prepared = true;

    bool has_changed = memcmp(&sizes_only, &needs, sizeof needs) != 0;
    if (no_plan || (has_changed && !run->device->may_change_needs))
        return FAIL(error, BP_FAILED,
                    "prepare: asked only for sizes, it must return no plan and the same needs");
    if (needs.scratch_count > BP_MAX_SCRATCH_BUFFERS)
        return FAIL(error, BP_FAILED, "prepare: it needs more than %d scratch buffers",
                    BP_MAX_SCRATCH_BUFFERS);
    for (uint32_t i = 0; i < needs.scratch_count; i++)
        run->regions[run->region_count++] = (region){.size = needs.scratch_bytes[i]};

    /* Arguments last only for the call, so a plan that kept these pointers now fails. */
    memset(run->nodes, POISON, run->partition.node_count * sizeof *run->nodes);
    return BP_OK;
}

/* Running ------------------------------------------------------------------------------------ */

static bp_status renew_region(const case_run *run, region *part, replay_round round,
                              bp_error *error) {
    if (round == NEW_INPUTS) {
        if (is_weight_region(part))
            return BP_OK;
        return fill_region(run->device, part, error);
    }

    free_region(run->device, part);
    if (run->weights == WEIGHTS_IMPORTED && is_weight_region(part)) {
        bp_status status = import_region(run->device, part, error);
        if (status != BP_UNSUPPORTED)
            return status;
    }
    return allocate_region(run->device, part, round == FIRST_RUN ? 1 : 2, error);
}

static bp_status compute(const case_run *run, int times, bp_error *error) {
    const target *device = run->device;
    bp_dispatch dispatch = {.size = sizeof dispatch,
                            .binding_stride = sizeof(wide_binding),
                            .bindings = &run->bindings->binding,
                            .scratch = &run->bindings[run->partition.binding_count].binding};

    bp_event last = {0};
    for (int i = 0; i < times; i++) {
        bp_event done = {0};
        bp_status status =
            device->table->compute(device->handle, run->plan, &dispatch, &done, error);
        if (status != BP_OK) {
            /* Only idle buffers may be freed. */
            bp_error ignored = {""};
            wait_for(device, last, &ignored);
            prefix_error(error, "compute");
            return status;
        }
        last = done;
    }
    return wait_for(device, last, error);
}

static bp_status run_round(case_run *run, replay_round round, bp_error *error) {
    check_case *c = run->c;
    TRY(refill_feeds(c, round == FIRST_RUN, error));
    for (const feed *fed = c->feeds; fed < c->feeds + c->feed_count; fed++)
        memcpy(run->expected[fed->base], fed->bytes, bp_tensor_at(run->graph, fed->base)->size);

    for (uint32_t i = 0; i < run->region_count; i++) {
        TRY(renew_region(run, &run->regions[i], round, error));
        run->bindings[i].binding = run->regions[i].binding;
    }
    TRY(compute(run, 1, error));

    for (uint32_t n = 0; n < run->graph->node_count; n++)
        if (!reference_run(run->graph, bp_node_at(run->graph, n), run->expected))
            return NO_MEMORY(error);
    for (uint32_t i = 0; i < run->region_count; i++)
        TRY(judge_region(run->device, &run->regions[i], c->allowed, error));
    return BP_OK;
}

static bp_status set_up(case_run *run, bp_error *error) {
    TRY(allocate_arrays(run, error));
    copy_graph(run);
    TRY(ask_support(run, true, error));
    TRY(ask_support(run, false, error));

    TRY(apply_packings(run, error));
    add_binding_regions(run);
    return prepare(run, error);
}

static bp_status prepare_and_run(case_run *run, bp_error *error) {
    TRY(set_up(run, error));

    for (replay_round round = FIRST_RUN; round < ROUNDS; round++) {
        bp_status status = run_round(run, round, error);
        if (status == BP_OK)
            continue;

        /* It is too late to decline. */
        prefix_error(error, "%s", round_names[round]);
        return status == BP_UNSUPPORTED ? BP_FAILED : status;
    }
    return BP_OK;
}

static weight_form pick_weight_form(check_case *c) {
    static const weight_form forms[] = {WEIGHTS_COPIED, WEIGHTS_IMPORTED, WEIGHTS_PACKED,
                                        WEIGHTS_PACKED, WEIGHTS_PACKED,   WEIGHTS_PACKED};
    return forms[pick(c, 0, COUNT_OF(forms) - 1)];
}

bp_status run_case(const target *device, check_case *c, double *microseconds, bp_error *error) {
    case_run run = {.device = device,
                    .c = c,
                    .weights = pick_weight_form(c),
                    .graph = bp_graph_contents(c->graph)};
    bp_status status = prepare_and_run(&run, error);

    if (status == BP_OK && microseconds) {
        uint64_t start = now_ns();
        status = compute(&run, TIMED_REPLAYS, error);
        *microseconds = (double)(now_ns() - start) / TIMED_REPLAYS / 1000;
    }
    free_run(&run);
    return status;
}

/* Timing alone ------------------------------------------------------------------------------- */

static bp_status load_regions(case_run *run, const void *weight_bytes, bp_error *error) {
    for (uint32_t i = 0; i < run->region_count; i++) {
        region *part = &run->regions[i];
        if (is_weight_region(part))
            part->expected = weight_bytes;

        TRY(allocate_bare_region(run->device, part, error));
        run->bindings[i].binding = part->binding;
    }
    return BP_OK;
}

/* The fastest batch counts, as other programs can only slow one down. */
static bp_status time_runs(const case_run *run, double *seconds, bp_error *error) {
    TRY(compute(run, 1, error));

    uint64_t best_ns = UINT64_MAX, spent_ns = 0;
    int runs = 1;
    for (int batch = 0; batch < 2 || spent_ns < TIMING_NS; batch++) {
        uint64_t start = now_ns();
        TRY(compute(run, runs, error));
        uint64_t batch_ns = now_ns() - start + 1;

        spent_ns += batch_ns;
        best_ns = MIN(best_ns, CEIL_DIV(batch_ns, (uint64_t)runs));
        if (batch_ns < LONG_BATCH_NS && runs < MOST_BATCH_RUNS)
            runs *= 2;
    }

    *seconds = (double)best_ns * 1e-9;
    return BP_OK;
}

bp_status time_graph(const target *device, const bp_partition *graph, const void *weight_bytes,
                     double *seconds, bp_error *error) {
    case_run run = {.device = device, .weights = WEIGHTS_PACKED, .graph = graph};
    bp_status status = set_up(&run, error);
    if (status == BP_OK)
        status = load_regions(&run, weight_bytes, error);
    if (status == BP_OK)
        status = time_runs(&run, seconds, error);

    free_run(&run);
    return status;
}
