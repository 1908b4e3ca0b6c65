/* Compiles a constraint, and follows it as a model would. */
#include "fuzz.h"
#include "host/engine/constraints/constraints.h"

#define ROW_LENGTH 512
#define STEPS 24

static bp_tokenizer *tokenizer;

static constraint_store *shared_store(void) {
    static bp_model *model;
    static constraint_store *store;
    if (store)
        return store;

    if (bp_model_open(".", &model, NULL) != BP_OK ||
        bp_tokenizer_create(model, &tokenizer, NULL) != BP_OK ||
        create_constraint_store(tokenizer, ROW_LENGTH, &store, NULL) != BP_OK)
        abort();
    return store;
}

static bool allows(const uint32_t *mask, int32_t id) {
    return mask[id / 32] >> (id % 32) & 1;
}

/* Feeds the next token that the mask allows, from a random one on. Gives false at the end. */
static bool take_step(matcher *place, uint64_t *random) {
    const uint32_t *mask;
    if (find_token_mask(place, &mask, NULL) != BP_OK)
        return false;
    if (all_zero(mask, ROW_LENGTH / 8))
        abort();

    int32_t tried = (int32_t)(next_random(random) % ROW_LENGTH), id = tried;
    while (!allows(mask, id))
        id = (id + 1) % ROW_LENGTH;

    bool fits;
    if (tried != id && match_token(place, tried, &fits, NULL) == BP_OK && fits)
        abort();
    if (match_token(place, id, &fits, NULL) != BP_OK)
        return false;
    if (!fits)
        abort();
    return !bp_token_is_end(tokenizer, id);
}

static phrase build_for_tool(grammar *rules, void *schema) {
    value_style style = {
        .is_lenient = true, .any_order = true, .bare_string = true, .raw_end = "</"};
    return schema_phrase(rules, schema, schema, &style);
}

static void follow(matcher *place, span input, span text) {
    bool fits;
    uint64_t random = hash_bytes(0, input.bytes, input.length);
    restart_matcher(place, random % 2);
    if (match_bytes(place, text.bytes, text.length, &fits, NULL) == BP_OK)
        for (int step = 0; step < STEPS && take_step(place, &random);)
            step++;

    destroy_matcher(place);
}

void exercise_constraint(uint32_t kind, span input) {
    span text = input, first = next_part(&text);
    char *source = strndup(first.bytes, first.length);

    matcher *place;
    bp_status status = create_source_matcher(shared_store(), kind, source, &place, NULL);
    if (status == BP_OK)
        follow(place, input, text);

    /* What is refused as a reply's schema may still be a tool's. */
    json_t *schema = NULL;
    if (kind == BP_CONSTRAINT_JSON_SCHEMA && (status != BP_OK || input.length % 2))
        schema = json_loads(source, 0, NULL);
    grammar_recipe recipe = {source, first.length, build_for_tool, schema};
    if (schema && create_matcher(shared_store(), &recipe, &place, NULL) == BP_OK)
        follow(place, input, text);

    json_decref(schema);
    free(source);
}
