#include "script.h"

#include "tests/support/plugins/mock.h"

static bp_tensor matrix(uint32_t index, uint32_t role, int64_t rows, int64_t columns,
                        uint32_t slot) {
    int64_t size = rows * columns * 4;
    return (bp_tensor){.role = role,
                       .base = index,
                       .shape = {1, 1, rows, columns},
                       .stride = {size, size, columns * 4, 4},
                       .size = (uint64_t)size,
                       .slot = slot};
}

script sound_script(void) {
    script lines = {
        .version = PROTOCOL_VERSION,
        .tensors = {[T_X] = matrix(T_X, BP_ROLE_INPUT, 1, SCRIPT_WIDTH, 0),
                    [T_WEIGHT] = matrix(T_WEIGHT, BP_ROLE_WEIGHT, SCRIPT_WIDTH, SCRIPT_WIDTH, 1),
                    [T_PRODUCT] = matrix(T_PRODUCT, BP_ROLE_SCRATCH, 1, SCRIPT_WIDTH, 0),
                    [T_VIEW] = matrix(T_PRODUCT, BP_ROLE_SCRATCH, 1, 2, 0),
                    [T_RESULT] = matrix(T_RESULT, BP_ROLE_OUTPUT, 1, 2, 2)},
        .nodes = {{.op = BP_OP_MATMUL, .output = T_PRODUCT, .input = {T_X, T_WEIGHT}},
                  {.op = BP_OP_RELU, .output = T_RESULT, .input = {T_VIEW}}},
        .needs = {.scratch_count = 1, .scratch_bytes = {512}},
        .upload = {.buffer = 1, .flags = TRANSFER_PACKED, .offset = 512, .bytes = 64},
        .input = {.buffer = 1, .bytes = 16},
        .download = {.buffer = 1, .offset = 1024, .bytes = 8},
        .bindings = {{1, 0, 0}, {1, 0, 512}, {1, 0, 1024}, {2, 0, 0}},
        .computed_plan = 1};

    lines.tensors[T_WEIGHT].layout = MOCK_LAYOUT;
    lines.tensors[T_VIEW].size = 0;
    lines.tensors[T_VIEW].offset = 4;
    return lines;
}

static void put_number(frame *out, uint32_t kind, uint64_t number) {
    begin_record(out, kind, 0);
    PUT(out, number);
}

static void put_graph(frame *out, const script *lines) {
    put_partition(out, &(bp_partition){.binding_count = 3,
                                       .node_count = COUNT_OF(lines->nodes),
                                       .node_stride = sizeof(bp_node),
                                       .tensor_count = SCRIPT_TENSORS,
                                       .tensor_stride = sizeof(bp_tensor),
                                       .nodes = lines->nodes,
                                       .tensors = lines->tensors});
}

static void put_planning(frame *out, const script *lines) {
    script unpacked = sound_script();
    unpacked.tensors[T_WEIGHT].layout = 0;
    begin_record(out, ASK_SUPPORTS, 0);
    put_graph(out, &unpacked);
    begin_record(out, ASK_CHOOSE, 0);
    put_graph(out, &unpacked);

    put_number(out, ASK_PREPARE, 0);
    PUT(out, lines->needs);
    put_graph(out, lines);
}

static void put_uploads(frame *out, const script *lines) {
    static const float values[SCRIPT_WIDTH * SCRIPT_WIDTH] = {1, 2, 3, 4, 5, 6, 7, 8, -9};

    begin_record(out, ASK_RECALL, 0);
    PUT(out, lines->upload);
    PUT(out, lines->tensors[T_WEIGHT]);

    begin_record(out, DO_SET, 0);
    PUT(out, lines->upload);
    PUT(out, lines->tensors[T_WEIGHT]);
    PUT(out, values);

    /* The input is the weight's first row. */
    begin_record(out, DO_SET, 0);
    PUT(out, lines->input);
    put(out, values, SCRIPT_WIDTH * sizeof *values);
}

static void put_run(frame *out, const script *lines) {
    put_number(out, DO_BIND, 1);
    PUT(out, lines->bindings);
    if (lines->freed_early)
        put_number(out, DO_FREE, lines->freed_early);

    put_number(out, DO_COMPUTE, lines->computed_plan);
    PUT(out, lines->after);

    begin_record(out, DO_GET, 0);
    PUT(out, lines->download);
    put_number(out, ASK_WAIT, 0);
}

frame write_script(const script *lines) {
    frame out = {0};
    put_number(&out, ASK_HELLO, lines->version);
    put_number(&out, ASK_OPEN, 0);
    put_number(&out, ASK_ALLOC, 1032);
    put_number(&out, ASK_ALLOC, 512);

    put_planning(&out, lines);
    put_uploads(&out, lines);
    put_run(&out, lines);

    /* The other buffer and the plan are left for the server to free. */
    put_number(&out, DO_FREE, 2);
    return out;
}

static void skip_past_question(reader *records) {
    while (records->left) {
        wire_header header;
        reader body;
        if (!take_record(records, &header, &body))
            records->left = 0;
        if (is_question(header.kind))
            return;
    }
}

static bp_status deliver(channel *self, frame *in, uint64_t timeout_ns, bp_error *error) {
    (void)timeout_ns;
    player *stage = (player *)self;
    reader start = stage->rest;
    if (!start.left)
        return FAIL(error, BP_DEVICE_LOST, "it hung up");

    skip_past_question(&stage->rest);
    if (!resize_frame(in, start.left - stage->rest.left))
        return NO_MEMORY(error);
    memcpy(in->data, start.at, in->size);
    return BP_OK;
}

static bp_status hear(channel *self, const frame *out, bp_error *error) {
    player *stage = (player *)self;
    reader whole = {.at = out->data, .left = out->size};
    wire_header header;
    reader body;
    if (!take_record(&whole, &header, &body) || whole.left)
        return FAIL(error, BP_FAILED, "an answer is malformed");

    if (header.subject != BP_OK && !*stage->first_refusal.message)
        bp_fail(&stage->first_refusal, BP_OK, "%.*s", (int)body.left, body.at);
    TAKE(&body, stage->last_answer);
    return BP_OK;
}

bp_status play(player *stage, const void *records, size_t bytes, const bp_offer *offer,
               bp_error *error) {
    *stage = (player){.base = {.send = hear, .receive = deliver}, .rest = {records, bytes, false}};
    return serve_peer(&stage->base, offer, "", &(weight_cache){0}, error);
}
