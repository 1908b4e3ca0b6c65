/* Grammars that are built by hand, and what matchers share: the store, tables and threads. */
#include <pthread.h>

#include "host/engine/constraints/store.h"
#include "tests/support/allocator.h"
#include "tests/support/harness.h"

#define ROW_LENGTH 1024

static bp_model *model;
static bp_tokenizer *tokenizer;
static constraint_store *store;

static int open_store(__attribute__((unused)) void **unused) {
    assert_ok(bp_model_open(TEST_MODELS "/llama-f16.gguf", &model, &test_error));
    assert_ok(bp_tokenizer_create(model, &tokenizer, &test_error));
    assert_ok(create_constraint_store(tokenizer, ROW_LENGTH, &store, &test_error));
    return 0;
}

static int close_store(__attribute__((unused)) void **unused) {
    destroy_constraint_store(store);
    bp_tokenizer_destroy(tokenizer);
    bp_model_close(model);
    return 0;
}

static matcher *build(const char *key, phrase (*how)(grammar *rules, void *user), void *user) {
    matcher *place;
    assert_ok(
        create_matcher(store, &(grammar_recipe){key, strlen(key), how, user}, &place, &test_error));
    return place;
}

static bool takes(matcher *place, const char *text) {
    bool fits;
    assert_ok(match_bytes(place, text, strlen(text), &fits, &test_error));
    return fits;
}

static bool accepts(matcher *place, const char *text) {
    restart_matcher(place, false);
    return takes(place, text) && matcher_may_end(place);
}

static bool allows(matcher *place, int32_t id) {
    const uint32_t *mask;
    assert_ok(find_token_mask(place, &mask, &test_error));
    return has_bit(mask, (size_t)id);
}

static phrase build_members(grammar *rules, __attribute__((unused)) void *user) {
    list_member members[] = {{literal_phrase(rules, "a"), false},
                             {literal_phrase(rules, "b"), true},
                             {NO_PHRASE, false},
                             {repeat_phrase(rules, literal_phrase(rules, "c"), 2, 3), false}};
    return unordered_phrase(rules, members, COUNT_OF(members), NO_PHRASE,
                            literal_phrase(rules, ","));
}

TEST(members_come_once_in_any_order) {
    matcher *place = build("members", build_members, NULL);
    assert_true(accepts(place, "b") && accepts(place, "cc,b") && accepts(place, "b,ccc,a"));
    assert_false(takes(place, ","));
    assert_false(accepts(place, "") || accepts(place, "a,cc") || accepts(place, "b,a,b"));
    destroy_matcher(place);
}

static phrase build_markers(grammar *rules, __attribute__((unused)) void *user) {
    return SEQUENCE(rules, text_through(rules, "aab"), literal_phrase(rules, "!"),
                    text_without(rules, "é>"));
}

TEST(text_stops_at_the_first_marker) {
    matcher *place = build("markers", build_markers, NULL);
    assert_true(accepts(place, "aab!") && accepts(place, "xaaab!éé >"));
    assert_false(accepts(place, "aab aab!") || accepts(place, "aab!éé>") || accepts(place, "\xff"));
    destroy_matcher(place);
}

static phrase build_control(grammar *rules, __attribute__((unused)) void *user) {
    return SEQUENCE(rules, any_text(rules), token_phrase(rules, bp_token_bos(tokenizer)),
                    literal_phrase(rules, "1"));
}

TEST(a_control_token_fits_only_where_it_is_named) {
    matcher *place = build("control", build_control, NULL);
    int32_t control = bp_token_bos(tokenizer);
    assert_true(takes(place, "so <s>") && allows(place, control));
    assert_true(takes(place, "\xc3") && !allows(place, control) && takes(place, "\xa9"));

    bool fits;
    assert_ok(match_token(place, control, &fits, &test_error));
    assert_true(fits && !allows(place, control) && !takes(place, "2") && takes(place, "1"));
    assert_true(matcher_may_end(place));
    destroy_matcher(place);
}

static phrase count_builds(grammar *rules, void *builds) {
    ++*(int *)builds;
    return literal_phrase(rules, "x");
}

TEST(the_store_keeps_the_latest_constraints) {
    int builds = 0;
    matcher *held = build("first", count_builds, &builds);
    destroy_matcher(build("first", count_builds, &builds));
    assert_int_equal(builds, 1);

    for (int i = 0; i < 100; i++) {
        char key[16];
        format_into(key, sizeof key, "%d", i);
        destroy_matcher(build(key, count_builds, &builds));
        destroy_matcher(build("often", count_builds, &builds));
    }
    assert_int_equal(builds, 102);

    destroy_matcher(build("first", count_builds, &builds));
    assert_int_equal(builds, 103);
    assert_true(accepts(held, "x"));
    destroy_matcher(held);
}

/* The compiled form of a constraint that the store holds. */
static constraint *look_into(uint32_t kind, const char *source) {
    constraint *shared;
    assert_ok(obtain_constraint(store, kind, &(grammar_recipe){source, strlen(source), NULL, NULL},
                                &shared, &test_error));
    return shared;
}

TEST(a_full_table_is_replaced_and_no_matcher_loses_its_place) {
    const char *source = "root ::= \"(\" root \")\" | \"[\" root \"]\" | [a-z]{0,1000000} | "
                         "\"ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&*+,-./:;<=>?@^_`{|}~\"";
    matcher *busy, *idle;
    assert_ok(create_source_matcher(store, BP_CONSTRAINT_GRAMMAR, source, &busy, &test_error));
    assert_ok(create_source_matcher(store, BP_CONSTRAINT_GRAMMAR, source, &idle, &test_error));
    assert_true(takes(busy, "([(") && takes(idle, "[[(a"));

    constraint *shared = look_into(BP_CONSTRAINT_GRAMMAR, source);
    size_t largest = 0, shrinks = 0;
    for (size_t i = 0, before = 0; i < 8000; i++) {
        assert_true(takes(busy, "abcdefghijklmnopqrstuvwxy"));
        size_t bytes = atomic_load(&shared->table_bytes);
        shrinks += bytes < before;
        largest = MAX(largest, before = bytes);
    }
    assert_true(shrinks > 0 && largest < 70 * MIB);

    assert_true(!takes(busy, "]") && takes(busy, ")])") && matcher_may_end(busy));
    assert_true(!takes(idle, "]") && takes(idle, ")]]") && matcher_may_end(idle));
    release_constraint(shared);
    destroy_matcher(busy);
    destroy_matcher(idle);
}

TEST(a_reply_like_an_earlier_one_needs_no_new_state) {
    const char *source = "root ::= word+ tail\nword ::= letter+ \" \"?\nletter ::= [a-z] | \"(\" "
                         "word \")\"\ntail ::= \".\" tail | \"\"";
    matcher *place;
    assert_ok(create_source_matcher(store, BP_CONSTRAINT_GRAMMAR, source, &place, &test_error));
    constraint *shared = look_into(BP_CONSTRAINT_GRAMMAR, source);
    assert_true(accepts(place, "ab cd ef gh ...."));
    size_t bytes = atomic_load(&shared->table_bytes);

    restart_matcher(place, false);
    for (int i = 0; i < 2000; i++)
        assert_true(takes(place, i < 1000 ? "ab " : "."));
    assert_int_equal(atomic_load(&shared->table_bytes), bytes);
    release_constraint(shared);
    destroy_matcher(place);
}

TEST(too_much_ambiguity_is_an_error) {
    matcher *place;
    assert_ok(create_source_matcher(store, BP_CONSTRAINT_GRAMMAR, "root ::= root root | \"a\"",
                                    &place, &test_error));
    char text[2000];
    memset(text, 'a', sizeof text);

    bool fits;
    assert_fails(match_bytes(place, text, sizeof text, &fits, &test_error), BP_UNSUPPORTED,
                 "too ambiguous");
    assert_true(accepts(place, "aaaaaaaa"));
    destroy_matcher(place);
}

static bp_status use_new_store(uint32_t kind, const char *source, const char *text) {
    constraint_store *own;
    TRY(create_constraint_store(tokenizer, ROW_LENGTH, &own, &test_error));

    matcher *place;
    bp_status status = create_source_matcher(own, kind, source, &place, &test_error);
    for (const char *at = text; *at && status == BP_OK; at++) {
        const uint32_t *mask;
        bool fits;
        status = find_token_mask(place, &mask, &test_error);
        if (status == BP_OK)
            status = match_bytes(place, at, 1, &fits, &test_error);
        assert_true(status != BP_OK || fits);
    }

    destroy_matcher(place);
    destroy_constraint_store(own);
    return status;
}

static void fail_each_allocation(uint32_t kind, const char *source, const char *text) {
    for (size_t failing = 1;; failing++) {
        allocator.failing_call = allocator.calls + failing;
        bp_status status = use_new_store(kind, source, text);
        bool was_reached = allocator.calls >= allocator.failing_call;
        allocator.failing_call = 0;

        assert_int_equal(status, was_reached ? BP_OUT_OF_MEMORY : BP_OK);
        if (!was_reached)
            return;
    }
}

TEST(any_allocation_may_fail) {
    fail_each_allocation(BP_CONSTRAINT_JSON_SCHEMA,
                         "{\"properties\": {\"a\": {\"pattern\": \"^(?!b)\", \"maxLength\": 3}},"
                         " \"additionalProperties\": {\"oneOf\": [{\"const\": [1]},"
                         " {\"type\": \"integer\", \"minimum\": 1, \"maximum\": 20}]}}",
                         "{\"a\":\"x\",\"b\":7}");
    fail_each_allocation(BP_CONSTRAINT_REGEX, "(?i)[a-c]{2,5}|é$x?", "aB");
    fail_each_allocation(BP_CONSTRAINT_GRAMMAR, "root ::= root [ab] | \"c\" <[9]>?", "cab");
}

TEST(a_warm_step_allocates_nothing) {
    matcher *place;
    assert_ok(create_source_matcher(store, BP_CONSTRAINT_JSON_SCHEMA, "{}", &place, &test_error));
    for (int round = 0; round < 2; round++) {
        uint64_t calls_before = allocator.calls;
        restart_matcher(place, false);
        assert_true(takes(place, "{\"a\": [1, \"b") && !allows(place, 0) && takes(place, "\"]}"));
        assert_true(round == 0 || allocator.calls == calls_before);
    }

    destroy_matcher(place);
}

/* cmocka's assertions belong to the main thread, so this counts what went right. */
static void *match_numbers(void *matched) {
    for (int i = 0; i < 200; i++) {
        char source[64], text[16];
        format_into(source, sizeof source, "{\"type\": \"integer\", \"minimum\": %d}", i % 80);
        format_into(text, sizeof text, "%d", i);

        matcher *place;
        const uint32_t *mask;
        bool fits;
        if (create_source_matcher(store, BP_CONSTRAINT_JSON_SCHEMA, source, &place, NULL) ==
                BP_OK &&
            match_bytes(place, text, strlen(text), &fits, NULL) == BP_OK &&
            find_token_mask(place, &mask, NULL) == BP_OK)
            *(int *)matched += fits && matcher_may_end(place);
        destroy_matcher(place);
    }
    return NULL;
}

TEST(threads_share_a_store) {
    pthread_t threads[4];
    int matched[COUNT_OF(threads)] = {0};
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, match_numbers, &matched[i]), 0);

    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(matched[i], 200);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(members_come_once_in_any_order),
        cmocka_unit_test(text_stops_at_the_first_marker),
        cmocka_unit_test(a_control_token_fits_only_where_it_is_named),
        cmocka_unit_test(the_store_keeps_the_latest_constraints),
        cmocka_unit_test(a_full_table_is_replaced_and_no_matcher_loses_its_place),
        cmocka_unit_test(a_reply_like_an_earlier_one_needs_no_new_state),
        cmocka_unit_test(too_much_ambiguity_is_an_error),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(a_warm_step_allocates_nothing),
        cmocka_unit_test(threads_share_a_store),
    };
    return cmocka_run_group_tests(tests, open_store, close_store);
}
