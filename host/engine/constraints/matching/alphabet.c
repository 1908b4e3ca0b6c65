/* What a program's text can be made of: which tokens and bytes, and which bytes act alike. */
#include "matching.h"

/* `scratch` is a mask. */
static void name_tokens(grammar *rules, phrase_view view, program *compiled, uint32_t *scratch) {
    const token_index *tokens = compiled->tokens;
    for (uint32_t i = 1; i < view.data_count; i += 2) {
        uint32_t first = view.data[i], last = view.data[i + 1];
        if (last >= tokens->size)
            fail_grammar(rules, BP_INVALID, "the grammar names token %u, but the model has only %u",
                         last, tokens->size);
        if (!spend_work(rules, last - first + tokens->mask_words))
            return;

        for (uint32_t id = first; id <= last; id++)
            set_bit(compiled->named_tokens, id);
    }

    size_t mask_bytes = tokens->mask_words * sizeof *scratch;
    interned set = {.words = (uint32_t *)view.data, .count = view.data_count};
    add_token_set(tokens, &set, memset(scratch, 0, mask_bytes));
    if (all_zero(scratch, mask_bytes))
        fail_grammar(rules, BP_INVALID, "a set of tokens in the grammar holds none that is text");
}

static void find_named_tokens(grammar *rules, phrase root, program *compiled) {
    compiled->named_tokens = NEW_ARRAY(uint32_t, compiled->tokens->mask_words);
    uint32_t *scratch = NEW_ARRAY(uint32_t, compiled->tokens->mask_words);
    if (!compiled->named_tokens || !scratch) {
        free(scratch);
        fail_for_memory(rules);
        return;
    }

    grammar_analysis analysis;
    analyse_grammar(rules, root, NULL, &analysis);
    for (size_t i = 0; i < analysis.order.count && !has_failed(rules); i++) {
        phrase_view view = view_phrase(rules, analysis.order.words[i]);
        if (view.kind == PHRASE_TOKEN)
            name_tokens(rules, view, compiled, scratch);
    }

    if (!has_failed(rules) && !analysis.facts[root].is_possible)
        fail_grammar(rules, BP_INVALID, "no text satisfies the constraint");
    free_analysis(&analysis);
    free(scratch);
}

byte_set find_usable_bytes(grammar *rules, phrase root, program *compiled) {
    byte_set usable = {0};
    find_named_tokens(rules, root, compiled);
    if (has_failed(rules))
        return usable;

    trie spellings = compiled->tokens->spellings;
    for (size_t i = 0; i < spellings.count; i = spellings.nodes[i].after) {
        uint32_t id = spellings.nodes[i].id;
        if (id < compiled->tokens->size && !has_bit(compiled->named_tokens, id))
            set_bit(usable.bits, spellings.nodes[i].byte);
    }
    return usable;
}

static void split_classes(program *compiled, const uint32_t *bits) {
    uint16_t renumbered[256][2] = {0}; /* the new class + 1, by the old one and membership */
    uint16_t count = 0;
    for (size_t byte = 0; byte < 256; byte++) {
        uint16_t *number = &renumbered[compiled->class_of[byte]][has_bit(bits, byte)];
        if (*number == 0)
            *number = ++count;
        compiled->class_of[byte] = (uint8_t)(*number - 1);
    }
    compiled->class_count = count;
}

void find_byte_classes(program *compiled) {
    /* A reply's first space may be dropped, so a space is like no other byte. */
    byte_set space = {0};
    set_bit(space.bits, ' ');
    split_classes(compiled, space.bits);

    for (size_t i = 0; i < compiled->byte_sets.count; i++)
        split_classes(compiled, compiled->byte_sets.entries[i].words);
}
