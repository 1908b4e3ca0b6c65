/* An engine's memory stays flat, and running out of it is an error like any other. */
#include "running.h"
#include "tests/support/allocator.h"

#define ON_THE_CPU SETTINGS("host.devices=cpu", "plugin.cpu.threads=1")

/* Returns whether all of them ended well. */
static bool serve(bp_engine *engine, uint64_t *random, uint32_t count) {
    bp_request *requests[100] = {0};
    bool is_well = true;
    for (uint32_t i = 0; is_well && i < count; i++) {
        int32_t ids[12];
        draw_tokens(random, ids, COUNT_OF(ids));
        ids[0] = 1;
        const bp_request_options options = {
            .size = sizeof options, .ids = ids, .count = COUNT_OF(ids), .most_tokens = 1 + i % 4};
        is_well = bp_request_create(engine, &options, &requests[i], &test_error) == BP_OK;
    }

    bool are_started = is_well && bp_engine_start(engine, requests, count, &test_error) == BP_OK;
    for (uint32_t i = 0; are_started && i < count; i++) {
        const bp_request_event *event = bp_request_next(requests[i], -1);
        while (event->kind != BP_EVENT_END)
            event = bp_request_next(requests[i], -1);

        assert_true(event->status == BP_OK || event->status == BP_OUT_OF_MEMORY);
        is_well &= event->status == BP_OK;
    }

    for (uint32_t i = 0; i < count; i++)
        bp_request_destroy(requests[i]);
    (void)status_of(engine);
    return are_started && is_well;
}

TEST(a_thousand_requests_leave_memory_flat) {
    bp_engine_options options = {.sequences = 4, .cache_tokens = 1 << 16};
    running_engine run = start_engine("llama", ON_THE_CPU, options);
    uint64_t random = 1;

    /* By then the usual shapes of step have come up, and the weights are packed. */
    for (int round = 0; round < 5; round++)
        assert_true(serve(run.engine, &random, 100));
    int64_t allocations = allocator.live;
    uint32_t remembered = status_of(run.engine).remembered_tokens;

    for (int round = 0; round < 10; round++)
        assert_true(serve(run.engine, &random, 100));

    /* A few more shapes of step may have come up, each with a graph and a plan. */
    assert_true(allocator.live <= allocations + allocations / 20);
    assert_true(status_of(run.engine).remembered_tokens <= remembered + 2 * 64);
    stop_engine(run);
}

TEST(each_allocation_of_serving_may_fail) {
    bool was_reached = true;
    for (uint64_t call = 1; was_reached; call++) {
        allocator = (allocator_state){0};
        running_engine run = start_engine("mamba", ON_THE_CPU, (bp_engine_options){.length = 32});
        assert_ok(bp_engine_load(run.engine, &test_error));

        uint64_t random = 1;
        allocator.failing_call = allocator.calls + call;
        bool is_well = serve(run.engine, &random, 2);
        was_reached = allocator.calls >= allocator.failing_call;
        assert_true(is_well || was_reached);

        allocator.failing_call = 0;
        assert_true(serve(run.engine, &random, 2));
        stop_engine(run);
        assert_int_equal(allocator.live, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thousand_requests_leave_memory_flat),
        cmocka_unit_test(each_allocation_of_serving_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
