/* Runs one case straight through a plugin's table. Each binding lies between guard bytes, outputs
 * and scratch start poisoned, and the plan is replayed with new inputs and then new buffers. */
#include <sys/mman.h>
#include <unistd.h>

#include "case.h"
#include "support/layout.h"

/* NaN in every float type, so that a stray read spoils the result. */
#define POISON 0xff
#define GUARD_BYTES 256
#define ROUNDS 3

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

typedef struct {
    uint64_t size;
    bp_value tensor; /* 0 for scratch */
    void *mapping;   /* of an imported weight, which has no guards */
    size_t mapping_bytes;
} region;

typedef struct {
    const target *device;
    check_case *c;
    bp_error *error;
    const bp_partition *graph;
    bp_partition partition;
    wide_node *nodes;
    bp_tensor *tensors;
    bp_packing *packings;
    void **expected; /* by base tensor */
    uint64_t alignment;
    bool packs, imports;
    bp_needs needs;
    bp_plan *plan;
    bool prepared;
    /* The bindings, and then the scratch buffers. */
    region *regions;
    wide_binding *bindings;
    uint32_t region_count;
} run;

#define CALL(state, slot, ...)                                                                     \
    WITH_CONTEXT(                                                                                  \
        (state)->device->table->slot((state)->device->handle, __VA_ARGS__, (state)->error),        \
        (state)->error, #slot)

const void *extension_of(const target *device, const char *name) {
    return device->table->extension ? device->table->extension(device->handle, name) : NULL;
}

static bp_status wait_for(const target *device, bp_event event, bp_error *error) {
    return WITH_CONTEXT(device->table->event_wait(device->handle, event, BP_WAIT_FOREVER, error),
                        error, "event_wait");
}

bp_status write_bytes(const target *device, bp_buffer *buffer, uint64_t offset, uint64_t bytes,
                      const void *source, bp_error *error) {
    bp_transfer transfer = {
        .size = sizeof transfer, .buffer = buffer, .offset = offset, .bytes = bytes};
    bp_event done = {0};
    TRY(WITH_CONTEXT(device->table->set_tensor(device->handle, &transfer, source, &done, error),
                     error, "set_tensor"));
    return wait_for(device, done, error);
}

bp_status read_bytes(const target *device, bp_buffer *buffer, uint64_t offset, uint64_t bytes,
                     void *result, bp_error *error) {
    bp_transfer transfer = {
        .size = sizeof transfer, .buffer = buffer, .offset = offset, .bytes = bytes};
    bp_event done = {0};
    TRY(WITH_CONTEXT(device->table->get_tensor(device->handle, &transfer, result, &done, error),
                     error, "get_tensor"));
    return wait_for(device, done, error);
}

static bp_status ask_support(run *state) {
    uint32_t count = state->partition.node_count;
    size_t known = MIN(state->device->table->node_size, sizeof(bp_node));
    for (uint32_t n = 0; n < count; n++)
        if (!all_zero((char *)&state->nodes[n] + known, sizeof(bp_node) - known))
            return FAIL(state->error, BP_UNSUPPORTED,
                        "the plugin is too old for this node's fields");
    wide_verdict *verdicts = NEW_ARRAY(wide_verdict, count);
    if (!verdicts)
        return NO_MEMORY(state->error);
    bp_status status =
        CALL(state, supports, &state->partition, &verdicts->verdict, sizeof *verdicts);
    for (uint32_t n = 0; status == BP_OK && n < count; n++)
        if (!verdicts[n].verdict.supported)
            status = FAIL(state->error, BP_UNSUPPORTED, "%s: %.90s",
                          bp_op_name(state->nodes[n].node.op), verdicts[n].verdict.reason);
    free(verdicts);
    return status;
}

static bp_status lay_out(run *state) {
    const bp_packing_extension *packing = extension_of(state->device, BP_PACKING_EXTENSION);
    if (packing && state->packs)
        packing->choose(state->device->handle, &state->partition, state->packings);
    for (bp_value t = 1; t < state->partition.tensor_count; t++) {
        bp_tensor *tensor = &state->tensors[t];
        tensor->layout = state->packings[tensor->base].layout;
        if (tensor->layout &&
            (tensor->role != BP_ROLE_WEIGHT || !state->packings[tensor->base].unit))
            return FAIL(state->error, BP_FAILED,
                        "packing: it packs what isn't a weight, or gives no unit");
        if (tensor->base != t || tensor->role == BP_ROLE_SCRATCH)
            continue;
        tensor->size = tensor->layout ? state->packings[t].size : tensor->size;
        tensor->slot = state->partition.binding_count++;
        state->regions[state->region_count++] = (region){.size = tensor->size, .tensor = t};
    }
    state->needs =
        (bp_needs){.size = sizeof(bp_needs), .max_allocation = state->device->info->max_allocation};
    return layout_partition(&state->partition, state->tensors, state->alignment, &state->needs,
                            state->error);
}

static bp_status prepare(run *state) {
    bp_needs dry = state->needs;
    bp_plan *none = NULL;
    TRY(CALL(state, prepare, &state->partition, BP_PREPARE_SIZES_ONLY, &dry, &none));
    TRY(CALL(state, prepare, &state->partition, 0, &state->needs, &state->plan));
    state->prepared = true;
    if (none || memcmp(&dry, &state->needs, sizeof dry) != 0 ||
        dry.scratch_count > BP_MAX_SCRATCH_BUFFERS)
        return FAIL(state->error, BP_FAILED,
                    "prepare: asked only for sizes, it must return no plan and the same needs");
    for (uint32_t i = 0; i < dry.scratch_count; i++)
        state->regions[state->region_count++] = (region){.size = dry.scratch_bytes[i]};
    /* Arguments last only for the call, so a plan that kept these pointers now fails. */
    memset(state->nodes, POISON, state->partition.node_count * sizeof *state->nodes);
    return BP_OK;
}

static uint32_t role_of(const run *state, const region *part) {
    return bp_tensor_at(state->graph, part->tensor)->role;
}

/* Ends at a page that can't be read, as the end of a mapped file may. */
static bp_status import_region(run *state, region *part, bp_binding *binding) {
    const bp_import_extension *extension = extension_of(state->device, BP_IMPORT_EXTENSION);
    if (!extension || !state->imports || role_of(state, part) != BP_ROLE_WEIGHT)
        return BP_UNSUPPORTED;
    size_t page = (size_t)sysconf(_SC_PAGESIZE), readable = ROUND_UP(part->size, page);
    char *mapping =
        mmap(NULL, readable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return NO_MEMORY(state->error);
    memcpy(mapping + readable - part->size, state->expected[part->tensor], part->size);
    (void)mprotect(mapping, readable, PROT_READ);
    (void)mprotect(mapping + readable, page, PROT_NONE);
    bp_status status = extension->import(state->device->handle, mapping + readable - part->size,
                                         part->size, &binding->buffer, state->error);
    if (status != BP_OK) {
        munmap(mapping, readable + page);
        binding->buffer = NULL;
        return status;
    }
    part->mapping = mapping;
    part->mapping_bytes = readable + page;
    binding->offset = 0;
    return BP_OK;
}

static bp_status upload_packed(run *state, const region *part, bp_binding binding) {
    uint64_t total = bp_tensor_at(state->graph, part->tensor)->size,
             unit = state->packings[part->tensor].unit;
    uint64_t piece = ROUND_UP(CEIL_DIV(total, 3), unit);
    for (uint64_t at = 0; at < total; at += piece) {
        bp_transfer transfer = {.size = sizeof transfer,
                                .queue = BP_QUEUE_TRANSFER,
                                .buffer = binding.buffer,
                                .offset = binding.offset,
                                .bytes = MIN(piece, total - at),
                                .packed = &state->tensors[part->tensor],
                                .packed_position = at};
        bp_event done = {0};
        TRY(CALL(state, set_tensor, &transfer, (char *)state->expected[part->tensor] + at, &done));
        TRY(wait_for(state->device, done, state->error));
    }
    return BP_OK;
}

/* Writes a region with its guards: the host's copy where it has one, and poison elsewhere. */
static bp_status fill_region(run *state, const region *part, bp_binding binding) {
    uint64_t total = binding.offset + part->size + GUARD_BYTES;
    uint32_t role = role_of(state, part);
    bool packed = state->packings[part->tensor].layout != 0;
    char *image = malloc(total);
    if (!image)
        return NO_MEMORY(state->error);
    memset(image, POISON, total);
    if (role != BP_ROLE_SCRATCH && role != BP_ROLE_OUTPUT && !packed)
        memcpy(image + binding.offset, state->expected[part->tensor], part->size);
    bp_status status = write_bytes(state->device, binding.buffer, 0, total, image, state->error);
    free(image);
    return status == BP_OK && packed ? upload_packed(state, part, binding) : status;
}

static void free_region(const run *state, region *part, bp_binding *binding) {
    if (binding->buffer)
        state->device->table->free(state->device->handle, binding->buffer);
    if (part->mapping)
        munmap(part->mapping, part->mapping_bytes);
    part->mapping = binding->buffer = NULL;
}

static bp_status renew_region(run *state, uint32_t index, int round) {
    region *part = &state->regions[index];
    bp_binding *binding = &state->bindings[index].binding;
    if (round == 1)
        return role_of(state, part) == BP_ROLE_WEIGHT ? BP_OK : fill_region(state, part, *binding);
    free_region(state, part, binding);
    bp_status status = import_region(state, part, binding);
    if (status != BP_UNSUPPORTED)
        return WITH_CONTEXT(status, state->error, "import");
    /* Odd multiples, so that nothing is aligned by luck, and another one in the last round. */
    binding->offset =
        (ROUND_UP(GUARD_BYTES, 2 * state->alignment) + state->alignment) * (uint64_t)(round + 1);
    bp_buffer *buffer = NULL;
    TRY(CALL(state, alloc, binding->offset + part->size + GUARD_BYTES, &buffer));
    binding->buffer = buffer;
    return fill_region(state, part, *binding);
}

static bool is_poison(const char *bytes, uint64_t count) {
    return bytes[0] == (char)POISON && memcmp(bytes, bytes + 1, count - 1) == 0;
}

static bp_status judge_image(const run *state, const region *part, const char *image,
                             uint64_t offset) {
    const bp_tensor *tensor = bp_tensor_at(state->graph, part->tensor);
    if (!is_poison(image, offset) || !is_poison(image + offset + part->size, GUARD_BYTES))
        return FAIL(state->error, BP_FAILED, "compute wrote outside %s",
                    part->tensor ? "it" : "a scratch buffer");
    if (tensor->role == BP_ROLE_OUTPUT || tensor->role == BP_ROLE_STATE)
        return compare_tensor(tensor, state->expected[part->tensor], image + offset,
                              state->c->allowed, state->error);
    if (part->tensor && !state->packings[part->tensor].layout &&
        memcmp(image + offset, state->expected[part->tensor], part->size) != 0)
        return FAIL(state->error, BP_FAILED, "compute changed it, but it is read-only");
    return BP_OK;
}

static bp_status judge_region(run *state, uint32_t index) {
    static const char *const roles[] = {"scratch", "input", "output", "weight", "state"};
    const region *part = &state->regions[index];
    bp_binding binding = state->bindings[index].binding;
    if (part->mapping)
        return BP_OK;
    uint64_t total = binding.offset + part->size + GUARD_BYTES;
    char *image = malloc(total);
    bp_status status =
        image ? read_bytes(state->device, binding.buffer, 0, total, image, state->error)
              : NO_MEMORY(state->error);
    if (status == BP_OK)
        status = judge_image(state, part, image, binding.offset);
    free(image);
    return WITH_CONTEXT(status, state->error, "%s %u", roles[role_of(state, part)], part->tensor);
}

static bp_status compute(run *state, int times) {
    bp_dispatch dispatch = {.size = sizeof dispatch,
                            .binding_stride = sizeof(wide_binding),
                            .bindings = &state->bindings->binding,
                            .scratch = &state->bindings[state->partition.binding_count].binding};
    bp_event last = {0};
    bp_status status = BP_OK;
    while (status == BP_OK && times--) {
        bp_event done = {0};
        status = CALL(state, compute, state->plan, &dispatch, &done);
        last = status == BP_OK ? done : last;
    }
    bp_status waited =
        wait_for(state->device, last, status == BP_OK ? state->error : &(bp_error){""});
    return status == BP_OK ? waited : status;
}

static bp_status run_round(run *state, int round) {
    check_case *c = state->c;
    for (size_t i = 0; i < c->feed_count; i++)
        if (round == 0 || bp_tensor_at(state->graph, c->feeds[i].base)->role != BP_ROLE_WEIGHT)
            fill_feed(c, &c->feeds[i]);
    if (c->adjust)
        c->adjust(c);
    for (size_t i = 0; i < c->feed_count; i++)
        memcpy(state->expected[c->feeds[i].base], c->feeds[i].bytes,
               bp_tensor_at(state->graph, c->feeds[i].base)->size);
    for (uint32_t i = 0; i < state->region_count; i++)
        TRY(renew_region(state, i, round));
    TRY(compute(state, 1));
    for (uint32_t n = 0; n < state->graph->node_count; n++)
        if (c->out_of_memory ||
            !reference_run(state->graph, bp_node_at(state->graph, n), state->expected))
            return NO_MEMORY(state->error);
    for (uint32_t i = 0; i < state->region_count; i++)
        TRY(judge_region(state, i));
    return BP_OK;
}

static bp_status run_all(run *state, double *microseconds) {
    const bp_partition *graph = state->graph;
    if (!state->nodes || !state->tensors || !state->packings || !state->expected ||
        !state->regions || !state->bindings)
        return NO_MEMORY(state->error);
    for (uint32_t n = 0; n < graph->node_count; n++)
        state->nodes[n].node = *bp_node_at(graph, n);
    for (bp_value t = 1; t < graph->tensor_count; t++) {
        state->tensors[t] = *bp_tensor_at(graph, t);
        state->expected[t] = NEW_ARRAY(char, state->tensors[t].size);
        if (!state->expected[t])
            return NO_MEMORY(state->error);
    }
    state->partition = (bp_partition){sizeof(bp_partition), 0,
                                      graph->node_count,    sizeof(wide_node),
                                      graph->tensor_count,  sizeof(bp_tensor),
                                      &state->nodes->node,  state->tensors};
    TRY(ask_support(state));
    TRY(lay_out(state));
    TRY(prepare(state));
    static const char *const rounds[ROUNDS] = {"first run", "replay with new inputs",
                                               "replay with new buffers"};
    for (int round = 0; round < ROUNDS; round++)
        if (WITH_CONTEXT(run_round(state, round), state->error, "%s", rounds[round]) != BP_OK)
            return BP_FAILED;
    if (microseconds) {
        enum { REPLAYS = 20 };
        uint64_t start = now_ns();
        TRY(compute(state, REPLAYS));
        *microseconds = (double)(now_ns() - start) / REPLAYS / 1000;
    }
    return BP_OK;
}

bp_status run_case(const target *device, check_case *c, double *microseconds, bp_error *error) {
    const bp_partition *graph = bp_graph_contents(c->graph);
    uint32_t tensors = graph->tensor_count;
    int64_t weight_form = pick(c, 0, 5);
    run state = {.device = device,
                 .c = c,
                 .error = error,
                 .graph = graph,
                 .alignment = MAX(device->info->alignment, 16),
                 .packs = weight_form > 1,
                 .imports = weight_form == 1,
                 .nodes = NEW_ARRAY(wide_node, graph->node_count),
                 .tensors = NEW_ARRAY(bp_tensor, tensors),
                 .packings = NEW_ARRAY(bp_packing, tensors),
                 .expected = NEW_ARRAY(void *, tensors),
                 .regions = NEW_ARRAY(region, tensors + BP_MAX_SCRATCH_BUFFERS),
                 .bindings = NEW_ARRAY(wide_binding, tensors + BP_MAX_SCRATCH_BUFFERS)};
    bp_status status = run_all(&state, microseconds);
    if (state.prepared)
        device->table->release(device->handle, state.plan);
    for (uint32_t i = 0; i < state.region_count; i++)
        free_region(&state, &state.regions[i], &state.bindings[i].binding);
    for (uint32_t t = 0; state.expected && t < tensors; t++)
        free(state.expected[t]);
    free(state.nodes);
    free(state.tensors);
    free(state.packings);
    free(state.expected);
    free(state.regions);
    free(state.bindings);
    return status;
}
