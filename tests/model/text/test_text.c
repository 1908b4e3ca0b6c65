/* Tokenizing and streaming text through the library. */
#include <backplane/model.h>
#include <utf8proc.h>

#include "tests/support/harness.h"

typedef struct {
    bp_model *model;
    bp_tokenizer *tokenizer;
    bp_text_stream *stream;
} text_tools;

typedef struct {
    char bytes[512];
} short_text;

static text_tools open_tools(const char *path) {
    text_tools tools;
    assert_ok(bp_model_open(path, &tools.model, &test_error));
    assert_ok(bp_tokenizer_create(tools.model, &tools.tokenizer, &test_error));
    assert_ok(bp_text_stream_create(tools.tokenizer, &tools.stream, &test_error));
    return tools;
}

static void close_tools(text_tools tools) {
    bp_text_stream_destroy(tools.stream);
    bp_tokenizer_destroy(tools.tokenizer);
    bp_model_close(tools.model);
}

static bool is_utf8(const char *text, size_t length) {
    for (size_t at = 0; at < length;) {
        int32_t code;
        ptrdiff_t size =
            utf8proc_iterate((const uint8_t *)text + at, (ptrdiff_t)(length - at), &code);
        if (size < 0)
            return false;
        at += (size_t)size;
    }
    return true;
}

static void append(short_text *text, const char *bytes, size_t length) {
    size_t used = strlen(text->bytes);
    format_into(text->bytes + used, sizeof text->bytes - used, "%.*s", (int)length, bytes);
}

/* Tokenizes a text, and returns what the stream makes of its ids. `raw` gets their bytes. */
static short_text stream_back(text_tools tools, const char *text, short_text *raw) {
    int32_t *ids;
    size_t count;
    assert_ok(bp_tokenize(tools.tokenizer, text, strlen(text), 0, &ids, &count, &test_error));

    short_text streamed = {""};
    size_t length;
    for (size_t i = 0; i < count; i++) {
        const char *piece = bp_text_stream_push(tools.stream, ids[i], &length);
        assert_true(is_utf8(piece, length));
        append(&streamed, piece, length);

        piece = bp_token_bytes(tools.tokenizer, ids[i], &length);
        append(raw, piece, length);
    }

    const char *rest = bp_text_stream_finish(tools.stream, &length);
    assert_true(is_utf8(rest, length));
    append(&streamed, rest, length);
    bp_free(ids);
    return streamed;
}

TEST(any_bytes_tokenize_and_stream_as_whole_characters) {
    enum { VALID_PIECES = 7 };
    static const char *const pieces[] = {
        "a", " the", "\n",       "\xc3\xa9",     "\xe6\x97\xa5", "\xf0\x9f\xa6\x99",
        "7", "\xff", "\xe6\x97", "\xed\xa0\x80", "\x80"};
    text_tools tools = open_tools(TEST_MODELS "/gpt2");
    uint64_t random = 1;
    for (int round = 0; round < 500; round++) {
        size_t choices = round % 2 ? COUNT_OF(pieces) : VALID_PIECES;
        short_text text = {""};
        for (int i = 0; i < 12; i++) {
            const char *piece = pieces[next_random(&random) % choices];
            append(&text, piece, strlen(piece));
        }

        short_text raw = {""};
        short_text streamed = stream_back(tools, text.bytes, &raw);
        assert_string_equal(raw.bytes, text.bytes);
        if (is_utf8(text.bytes, strlen(text.bytes)))
            assert_string_equal(streamed.bytes, text.bytes);
        else
            assert_contains(streamed.bytes, "\xef\xbf\xbd");
    }
    close_tools(tools);
}

static void assert_reply(text_tools tools, const char *text, const char *wanted) {
    bp_text_stream_start_reply(tools.stream);
    short_text streamed = stream_back(tools, text, &(short_text){""});
    assert_string_equal(streamed.bytes, wanted);
}

TEST(a_reply_loses_its_first_space_but_not_its_indentation) {
    text_tools pieces = open_tools(TEST_MODELS "/llama-f16.gguf");
    short_text continued = stream_back(pieces, "the cache", &(short_text){""});
    assert_string_equal(continued.bytes, " the cache");
    assert_reply(pieces, "the cache", "the cache");
    assert_reply(pieces, "  the", "  the");
    close_tools(pieces);

    text_tools bytes = open_tools(TEST_MODELS "/gpt2");
    assert_reply(bytes, " the cache", "the cache");
    assert_reply(bytes, " 7", "7");
    assert_reply(bytes, "    the", "    the");
    close_tools(bytes);
}

TEST(a_reply_forgets_an_unfinished_character) {
    text_tools tools = open_tools(TEST_MODELS "/gpt2");
    int32_t *ids;
    size_t count;
    assert_ok(bp_tokenize(tools.tokenizer, "\xf0", 1, 0, &ids, &count, &test_error));
    assert_string_equal(bp_text_stream_push(tools.stream, ids[0], &count), "");

    assert_reply(tools, "a", "a");
    bp_free(ids);
    close_tools(tools);
}

TEST(what_a_later_version_may_define_is_refused) {
    text_tools tools = open_tools(TEST_MODELS "/gpt2");
    int32_t *ids;
    size_t count;
    assert_fails(bp_tokenize(tools.tokenizer, "a", 1, 8, &ids, &count, &test_error), BP_UNSUPPORTED,
                 "newer");

    struct {
        bp_tokenizer_options known;
        uint64_t later;
    } options = {{.size = sizeof options}, 1};
    bp_tokenizer *tokenizer;
    assert_int_equal(bp_tokenizer_create_with(tools.model, &options.known, &tokenizer, &test_error),
                     BP_UNSUPPORTED);
    close_tools(tools);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_bytes_tokenize_and_stream_as_whole_characters),
        cmocka_unit_test(a_reply_loses_its_first_space_but_not_its_indentation),
        cmocka_unit_test(a_reply_forgets_an_unfinished_character),
        cmocka_unit_test(what_a_later_version_may_define_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
