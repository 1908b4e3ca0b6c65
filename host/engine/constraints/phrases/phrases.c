/* A phrase is stored as its kind, the number of its parts, the parts, and then its data. Equal
 * phrases are stored once. */
#include "grammar.h"

enum { HEADER_WORDS = 2 };

static phrase add_phrase(grammar *rules, phrase_kind kind, const phrase *parts, size_t part_count,
                         const void *data, size_t data_count) {
    word_list words = {0};
    push_words(rules, &words, (uint32_t[]){kind, (uint32_t)part_count}, HEADER_WORDS);
    push_words(rules, &words, parts, part_count);
    push_words(rules, &words, data, data_count);

    phrase added = number_words(rules, &rules->phrases, words.words, words.count);
    free(words.words);
    return added;
}

phrase_view view_phrase(const grammar *rules, phrase which) {
    const interned *entry = &rules->phrases.entries[which];
    uint32_t part_count = entry->words[1];
    return (phrase_view){.kind = entry->words[0],
                         .parts = entry->words + HEADER_WORDS,
                         .part_count = part_count,
                         .data = entry->words + HEADER_WORDS + part_count,
                         .data_count = entry->count - HEADER_WORDS - part_count};
}

/* Bytes and tokens --------------------------------------------------------------------------- */

phrase byte_set_phrase(grammar *rules, const byte_set *bytes) {
    if (all_zero(bytes, sizeof *bytes))
        return NO_PHRASE;
    return add_phrase(rules, PHRASE_BYTE, NULL, 0, bytes, WORDS_IN(*bytes));
}

phrase byte_between(grammar *rules, uint8_t first, uint8_t last) {
    byte_set bytes = {0};
    for (unsigned byte = first; byte <= last; byte++)
        set_bit(bytes.bits, byte);
    return byte_set_phrase(rules, &bytes);
}

phrase one_byte_of(grammar *rules, const char *choices) {
    byte_set bytes = {0};
    for (; *choices; choices++)
        set_bit(bytes.bits, (uint8_t)*choices);
    return byte_set_phrase(rules, &bytes);
}

phrase bytes_phrase(grammar *rules, const char *bytes, size_t length) {
    word_list parts = {0};
    for (size_t i = 0; i < length && !has_failed(rules); i++)
        push_word(rules, &parts, byte_between(rules, (uint8_t)bytes[i], (uint8_t)bytes[i]));
    return finish_sequence(rules, &parts);
}

phrase literal_phrase(grammar *rules, const char *text) {
    return bytes_phrase(rules, text, strlen(text));
}

phrase token_set_phrase(grammar *rules, bool is_negated, const word_list *ranges) {
    word_list data = {0};
    push_word(rules, &data, is_negated);
    push_words(rules, &data, ranges->words, ranges->count);

    phrase tokens = add_phrase(rules, PHRASE_TOKEN, NULL, 0, data.words, data.count);
    free(data.words);
    return tokens;
}

phrase token_phrase(grammar *rules, int32_t id) {
    if (id < 0)
        return NO_PHRASE;

    uint32_t range[] = {(uint32_t)id, (uint32_t)id};
    return token_set_phrase(rules, false, &(word_list){.words = range, .count = 2});
}

/* Combinations ------------------------------------------------------------------------------- */

/* Frees the list. Parts that are `neutral` make no difference to the whole. */
static phrase finish_list(grammar *rules, phrase_kind kind, word_list *parts, phrase neutral) {
    size_t kept = 0;
    for (size_t i = 0; i < parts->count; i++)
        if (parts->words[i] != neutral)
            parts->words[kept++] = parts->words[i];

    phrase whole;
    if (kept == 1 && !has_failed(rules))
        whole = parts->words[0];
    else
        whole = add_phrase(rules, kind, parts->words, kept, NULL, 0);

    free(parts->words);
    *parts = (word_list){0};
    return whole;
}

phrase finish_choice(grammar *rules, word_list *parts) {
    sort_words(parts);
    return finish_list(rules, PHRASE_CHOICE, parts, NO_PHRASE);
}

phrase finish_sequence(grammar *rules, word_list *parts) {
    for (size_t i = 0; i < parts->count; i++) {
        if (parts->words[i] == NO_PHRASE) {
            parts->count = 0;
            return finish_choice(rules, parts);
        }
    }
    return finish_list(rules, PHRASE_SEQUENCE, parts, EMPTY_PHRASE);
}

phrase sequence_phrase(grammar *rules, const phrase *parts, size_t count) {
    word_list list = {0};
    push_words(rules, &list, parts, count);
    return finish_sequence(rules, &list);
}

phrase choice_phrase(grammar *rules, const phrase *parts, size_t count) {
    word_list list = {0};
    push_words(rules, &list, parts, count);
    return finish_choice(rules, &list);
}

phrase optional_phrase(grammar *rules, phrase part) {
    return CHOICE(rules, part, EMPTY_PHRASE);
}

phrase repeat_phrase(grammar *rules, phrase part, uint32_t least, uint32_t most) {
    if (least > most || has_failed(rules))
        return NO_PHRASE;
    if (part == NO_PHRASE)
        return least == 0 ? EMPTY_PHRASE : NO_PHRASE;
    if (most == 0 || part == EMPTY_PHRASE)
        return EMPTY_PHRASE;
    if (least == 1 && most == 1)
        return part;
    if (most == 1)
        return optional_phrase(rules, part);

    return add_phrase(rules, PHRASE_REPEAT, &part, 1, (uint32_t[]){least, most}, 2);
}

phrase shared_phrase(grammar *rules, phrase part) {
    if (part == NO_PHRASE)
        return NO_PHRASE;
    return add_phrase(rules, PHRASE_SHARED, &part, 1, NULL, 0);
}

phrase declare_phrase(grammar *rules) {
    /* Its own number makes it unlike every other, so its part can be changed later. */
    uint32_t number = (uint32_t)rules->phrases.count;
    return add_phrase(rules, PHRASE_DECLARED, (phrase[]){NO_PHRASE}, 1, &number, 1);
}

void define_phrase(grammar *rules, phrase declared, phrase meaning) {
    if (!has_failed(rules))
        rules->phrases.entries[declared].words[HEADER_WORDS] = meaning;
}

/* Lists of members --------------------------------------------------------------------------- */

/* What may end a list that has `written` members so far. */
static phrase end_of_list(grammar *rules, phrase other, phrase separator, uint32_t written,
                          uint32_t least, uint32_t most) {
    phrase none = written >= least ? EMPTY_PHRASE : NO_PHRASE;
    if (written + 1 < least || written == most)
        return none;

    uint32_t room = most == UNBOUNDED ? UNBOUNDED : most - written - 1;
    phrase more = repeat_phrase(rules, SEQUENCE(rules, separator, other), 0, room);
    return CHOICE(rules, none, SEQUENCE(rules, written ? separator : EMPTY_PHRASE, other, more));
}

phrase ordered_phrase(grammar *rules, const list_member *members, size_t count, phrase other,
                      phrase separator, uint32_t least, uint32_t most) {
    if (least > most || least > count + 1)
        return NO_PHRASE;
    if (other == NO_PHRASE && most >= count)
        most = UNBOUNDED;

    /* rest[n] is what may follow n members. Past `top`, their number no longer matters. */
    uint32_t top = most == UNBOUNDED ? MAX(least, 1) : (uint32_t)MIN(most, count);
    phrase *rest = NEW_ARRAY(phrase, top + 2);
    if (!rest)
        return fail_for_memory(rules);
    for (uint32_t written = 0; written <= top; written++)
        rest[written] = end_of_list(rules, other, separator, written, least, most);

    for (size_t i = count; i-- > 0 && !has_failed(rules);) {
        if (most == UNBOUNDED)
            rest[top + 1] = rest[top];

        for (uint32_t written = 0; written <= top; written++) {
            phrase before = written ? separator : EMPTY_PHRASE;
            phrase with = SEQUENCE(rules, before, members[i].text, rest[written + 1]);
            phrase without = members[i].is_required ? NO_PHRASE : rest[written];
            rest[written] = CHOICE(rules, with, without);
        }
    }

    phrase whole = rest[0];
    free(rest);
    return whole;
}

phrase unordered_phrase(grammar *rules, const list_member *members, size_t count, phrase other,
                        phrase separator) {
    if (count == 0 || count > MOST_UNORDERED)
        return ordered_phrase(rules, members, count, other, separator, 0, UNBOUNDED);

    phrase parts[2 + MOST_UNORDERED] = {separator, other};
    uint32_t required = 0;
    for (size_t i = 0; i < count; i++) {
        parts[2 + i] = members[i].text;
        if (members[i].is_required)
            set_bit(&required, i);
    }
    return add_phrase(rules, PHRASE_UNORDERED, parts, 2 + count, &required, 1);
}

/* Automata ----------------------------------------------------------------------------------- */

phrase automaton_phrase(grammar *rules, const state_graph *graph, uint32_t most) {
    word_list labels = {0}, data = {0};
    for (uint32_t i = 0; i < graph->transition_count; i++)
        push_word(rules, &labels, graph->transitions[i].label);

    push_words(rules, &data, (uint32_t[]){most, graph->state_count}, 2);
    push_words(rules, &data, graph->accepts, graph->state_count);
    push_words(rules, &data, graph->transitions, graph->transition_count * WORDS_IN(transition));

    phrase paths =
        add_phrase(rules, PHRASE_AUTOMATON, labels.words, labels.count, data.words, data.count);
    free(labels.words);
    free(data.words);
    return paths;
}

state_graph graph_of_phrase(phrase_view automaton, uint32_t *most) {
    *most = automaton.data[0];
    uint32_t state_count = automaton.data[1];
    const uint32_t *accepts = automaton.data + 2;
    return (state_graph){.state_count = state_count,
                         .transition_count = automaton.part_count,
                         .accepts = accepts,
                         .transitions = (const transition *)(accepts + state_count)};
}
