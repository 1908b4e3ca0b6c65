/* Usage: walker MODEL ROW_LENGTH
 *
 * Stands in for a model that picks tokens at random. Each line of input is a JSON object:
 *
 *   "kind", "source"  the constraint; with "style", an object like value_style, it is a schema
 *   "walks", "seed"   how many replies to make up
 *   "audit"           whether to compare masks with trying every token
 *   "drops_space"     see restart_matcher
 *   "texts"           texts to tokenize and feed; a list is taken as ids
 *
 * Its answer has "status" and "error"; or "replies", with null for one that didn't end, "accepted"
 * for each text, and the CPU's nanoseconds for "compiling" and for each of the texts' "steps". It
 * exits if a mask is empty or wrong. */
#include <time.h>

#include "host/engine/constraints/constraints.h"

#define LONGEST_WALK 600

typedef struct {
    bp_tokenizer *tokenizer;
    uint32_t row_length;
    int32_t byte_tokens[256], *allowed;
    matcher *place;
    bool drops_space;
    uint64_t random;
} walker;

static bp_error error;

static void require(bool holds, const char *what) {
    if (!holds) {
        (void)fprintf(stderr, "%s; the last error was: %s\n", what, error.message);
        _Exit(1);
    }
}

static json_int_t cpu_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static bool allows(const uint32_t *mask, int32_t id) {
    return id >= 0 && mask[id / 32] >> (id % 32) & 1;
}

static bool feed(walker *w, int32_t id) {
    bool fits;
    require(match_token(w->place, id, &fits, &error) == BP_OK, "a step failed");
    return fits;
}

static const uint32_t *mask_now(walker *w) {
    const uint32_t *mask;
    require(find_token_mask(w->place, &mask, &error) == BP_OK, "a mask failed");
    return mask;
}

static void audit_mask(walker *w, const int32_t *history, size_t count) {
    size_t words = CEIL_DIV((size_t)w->row_length, 32);
    uint32_t *mask = NEW_ARRAY(uint32_t, words);
    require(mask, "out of memory");
    memcpy(mask, mask_now(w), words * sizeof *mask);

    for (int32_t id = 0; id < (int32_t)words * 32; id++) {
        require(feed(w, id) == allows(mask, id), "a mask differs from trying each token");
        if (!allows(mask, id))
            continue;

        restart_matcher(w->place, w->drops_space);
        for (size_t i = 0; i < count; i++)
            feed(w, history[i]);
    }
    free(mask);
}

/* The longer the reply, the more it favours what closes things. */
static int32_t pick_token(walker *w, size_t length) {
    const uint32_t *mask = mask_now(w);
    size_t count = 0;
    int32_t end = -1;
    for (int32_t id = 0; id < (int32_t)w->row_length; id++) {
        if (allows(mask, id))
            w->allowed[count++] = id;
        if (allows(mask, id) && bp_token_is_end(w->tokenizer, id))
            end = id;
    }
    require(count > 0, "a dead end");
    require((end >= 0) == matcher_may_end(w->place), "the end token is out of step");

    if (next_random(&w->random) % 100 < 10 + length / 2) {
        if (end >= 0)
            return end;
        for (const char *closer = "\"]})"; *closer; closer++)
            if (allows(mask, w->byte_tokens[(uint8_t)*closer]))
                return w->byte_tokens[(uint8_t)*closer];
    }
    return w->allowed[next_random(&w->random) % count];
}

static json_t *make_reply(walker *w, bool audits) {
    static char text[LONGEST_WALK * 256];
    int32_t history[LONGEST_WALK];
    size_t length = 0;
    restart_matcher(w->place, w->drops_space);

    for (size_t count = 0; count < LONGEST_WALK; count++) {
        if (audits && count < 40)
            audit_mask(w, history, count);

        int32_t id = history[count] = pick_token(w, count);
        require(feed(w, id), "a token of the mask doesn't fit");
        if (bp_token_is_end(w->tokenizer, id)) {
            json_t *reply = json_stringn(text, length);
            return reply ? reply : json_false();
        }

        size_t size;
        const char *bytes = bp_token_bytes(w->tokenizer, id, &size);
        require(length + size <= sizeof text, "the tokens are too long");
        memcpy(text + length, bytes, size);
        length += size;
    }
    return json_null();
}

static bool accepts(walker *w, const json_t *text, json_t *steps) {
    int32_t *ids = NULL;
    size_t count = json_array_size(text);
    if (json_is_string(text))
        require(bp_tokenize(w->tokenizer, json_string_value(text), json_string_length(text), 0,
                            &ids, &count, &error) == BP_OK,
                "tokenizing failed");

    bool fits = true;
    restart_matcher(w->place, w->drops_space);
    for (size_t i = 0; fits && i < count; i++) {
        int32_t id = ids ? ids[i] : (int32_t)json_integer_value(json_array_get(text, i));
        json_int_t start = cpu_time();
        bool is_allowed = allows(mask_now(w), id);
        fits = feed(w, id);
        json_array_append_new(steps, json_integer(cpu_time() - start));
        require(fits == is_allowed, "a mask differs from a step");
    }

    bp_free(ids);
    return fits && matcher_may_end(w->place);
}

static phrase build_in_style(grammar *rules, void *user) {
    const json_t *request = user, *fields = json_object_get(request, "style");
    const char *quote = json_string_value(json_object_get(fields, "quote"));
    value_style style = {
        .is_lenient = json_is_true(json_object_get(fields, "is_lenient")),
        .any_order = json_is_true(json_object_get(fields, "any_order")),
        .true_word = json_string_value(json_object_get(fields, "true_word")),
        .null_word = json_string_value(json_object_get(fields, "null_word")),
        .single_quotes = json_is_true(json_object_get(fields, "single_quotes")),
        .bare_keys = json_is_true(json_object_get(fields, "bare_keys")),
        .quote = quote ? literal_phrase(rules, quote) : NO_PHRASE,
        .bare_string = json_is_true(json_object_get(fields, "bare_string")),
        .raw_end = json_string_value(json_object_get(fields, "raw_end")),
    };

    json_t *schema =
        json_loads(json_string_value(json_object_get(request, "source")), JSON_DECODE_ANY, NULL);
    phrase value = schema_phrase(rules, schema, schema, &style);
    json_decref(schema);
    return value;
}

static json_t *answer(walker *w, constraint_store *store, const char *line, json_t *request) {
    json_int_t start = cpu_time();
    bp_status status;
    if (json_object_get(request, "style"))
        status =
            create_matcher(store, &(grammar_recipe){line, strlen(line), build_in_style, request},
                           &w->place, &error);
    else
        status = create_source_matcher(
            store, (uint32_t)json_integer_value(json_object_get(request, "kind")),
            json_string_value(json_object_get(request, "source")), &w->place, &error);

    json_int_t compiling = cpu_time() - start;
    if (status != BP_OK)
        return json_pack("{si,ss,sI}", "status", status, "error", error.message, "compiling",
                         compiling);

    w->drops_space = json_is_true(json_object_get(request, "drops_space"));
    w->random = (uint64_t)json_integer_value(json_object_get(request, "seed"));
    json_t *replies = json_array(), *accepted = json_array(), *steps = json_array();
    for (json_int_t i = 0; i < json_integer_value(json_object_get(request, "walks")); i++)
        json_array_append_new(replies,
                              make_reply(w, json_is_true(json_object_get(request, "audit"))));

    const json_t *texts = json_object_get(request, "texts");
    for (size_t i = 0; i < json_array_size(texts); i++)
        json_array_append_new(accepted, json_boolean(accepts(w, json_array_get(texts, i), steps)));

    destroy_matcher(w->place);
    return json_pack("{so,so,so,sI}", "replies", replies, "accepted", accepted, "steps", steps,
                     "compiling", compiling);
}

static void serve(walker *w, constraint_store *store) {
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL);
        require(request, "a line isn't JSON");

        json_t *result = answer(w, store, line, request);
        require(json_dumpf(result, stdout, 0) == 0 && puts("") >= 0 && fflush(stdout) == 0,
                "the answer couldn't be written");
        json_decref(result);
        json_decref(request);
    }
    free(line);
}

int main(int argc, char **argv) {
    require(argc == 3, "usage: walker MODEL ROW_LENGTH");
    walker w = {.row_length = (uint32_t)strtoul(argv[2], NULL, 10)};
    w.allowed = NEW_ARRAY(int32_t, w.row_length);

    bp_model *model = NULL;
    constraint_store *store = NULL;
    require(w.allowed && bp_model_open(argv[1], &model, &error) == BP_OK &&
                bp_tokenizer_create(model, &w.tokenizer, &error) == BP_OK &&
                create_constraint_store(w.tokenizer, w.row_length, &store, &error) == BP_OK,
            "the vocabulary couldn't be loaded");

    memset(w.byte_tokens, -1, sizeof w.byte_tokens);
    for (int32_t id = 0; id < (int32_t)w.row_length; id++) {
        size_t size;
        const char *bytes = bp_token_bytes(w.tokenizer, id, &size);
        if (size == 1)
            w.byte_tokens[(uint8_t)*bytes] = id;
    }

    serve(&w, store);
    destroy_constraint_store(store);
    bp_tokenizer_destroy(w.tokenizer);
    bp_model_close(model);
    free(w.allowed);
    return 0;
}
