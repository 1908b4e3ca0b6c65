/* The serving side refuses what is unsound, and frees all that a vanished peer left. */
#include "script.h"
#include "tests/support/harness.h"

static player stage;

static bp_status play_bytes(const frame *records, size_t bytes) {
    bp_host *host;
    assert_ok(start_host(SETTINGS("host.devices=mock"), &host));
    bp_status status = play(&stage, records->data, bytes, bp_host_offer(host), &test_error);
    stop_host(host);
    return status;
}

static void play_script(const script *lines) {
    frame records = write_script(lines);
    play_bytes(&records, records.size);
    free(records.data);
}

TEST(a_sound_conversation_computes) {
    script lines = sound_script();
    play_script(&lines);
    assert_string_equal(stage.first_refusal.message, "");
    assert_true(stage.last_answer[0] == 70 && stage.last_answer[1] == 0);
}

#define assert_refused(change, words)                                                              \
    do {                                                                                           \
        script lines = sound_script();                                                             \
        lines.change;                                                                              \
        play_script(&lines);                                                                       \
        assert_contains(stage.first_refusal.message, words);                                       \
    } while (0)

TEST(unsound_graphs_are_refused) {
    assert_refused(nodes[0].input[1] = 99, "names no tensor");
    assert_refused(nodes[0].input[0] = T_RESULT, "read before it is written");
    assert_refused(nodes[0].op = 9, "op number 9 is unknown");
    assert_refused(nodes[1].output = T_X, "makes its own output");
    assert_refused(nodes[1].output = T_PRODUCT, "written twice");
    assert_refused(nodes[1].input[0] = T_PRODUCT, "wrong type or shape");
    assert_refused(tensors[T_VIEW].offset = 12, "reaches outside");
    assert_refused(tensors[T_VIEW].stride[3] = -4, "reaches outside");
    assert_refused(tensors[T_VIEW].base = T_RESULT, "an earlier base");
    assert_refused(tensors[T_X].size = 4, "don't suit its shape");
    assert_refused(tensors[T_X].shape[2] = 0, "empty or too large");
    assert_refused(tensors[T_X].slot = 1, "no slot of its own");
    assert_refused(tensors[T_PRODUCT].scratch_offset = 512, "out of place in scratch");
    assert_refused(tensors[T_WEIGHT].size = 4, "didn't choose that packing");
    assert_refused(needs.scratch_count = 17, "too much scratch");
}

TEST(unsound_handles_and_ranges_are_refused) {
    assert_refused(version = 99, "of the protocol, not 99");
    assert_refused(input.buffer = 7, "no buffer 7");
    assert_refused(input.offset = UINT64_MAX - 7, "reach outside buffer 1");
    assert_refused(input.queue = 2, "no such queue");
    assert_refused(upload.packed_position = 16, "out of place");
    assert_refused(download.bytes = 9, "reach outside buffer 1");
    assert_refused(bindings[1].offset = 1024, "reach outside buffer 1");
    assert_refused(bindings[0].offset = 4, "unaligned");
    assert_refused(freed_early = 2, "no buffer 2");
    assert_refused(computed_plan = 2, "no plan 2");
    assert_refused(after.count = 9, "no such queue or event");
}

TEST(a_peer_may_vanish_at_any_byte) {
    script lines = sound_script();
    frame records = write_script(&lines);
    for (size_t bytes = 0; bytes <= records.size; bytes += 20)
        assert_int_not_equal(play_bytes(&records, bytes), BP_OK);
    free(records.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_sound_conversation_computes),
                                       cmocka_unit_test(unsound_graphs_are_refused),
                                       cmocka_unit_test(unsound_handles_and_ranges_are_refused),
                                       cmocka_unit_test(a_peer_may_vanish_at_any_byte)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
