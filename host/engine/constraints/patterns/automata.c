#include "automata.h"

struct automaton_builder {
    grammar *rules;
    interner keys; /* a state's value is the index + 1 of the latest step into it */
    word_list accepts, steps;
    uint32_t current;
};

static transition *steps_of(const automaton_builder *builder) {
    return (transition *)builder->steps.words;
}

void add_transition(automaton_builder *builder, character_set label, const void *key,
                    size_t key_words) {
    grammar *rules = builder->rules;
    if (label == NO_CHARACTERS)
        return;

    uint32_t target = number_words(rules, &builder->keys, key, key_words);
    if (target >= MOST_STATES)
        fail_grammar(rules, BP_UNSUPPORTED,
                     "a pattern or a list of names needs more than the limit of %d states",
                     MOST_STATES);
    if (has_failed(rules))
        return;

    uint32_t *latest = &builder->keys.entries[target].value;
    if (*latest && steps_of(builder)[*latest - 1].from == builder->current) {
        transition *same = &steps_of(builder)[*latest - 1];
        same->label = either_characters(rules, same->label, label);
        return;
    }

    push_words(rules, &builder->steps, &(transition){builder->current, target, label},
               WORDS_IN(transition));
    *latest = (uint32_t)(builder->steps.count / WORDS_IN(transition));
}

/* Keeps the states from which it can still accept, and numbers them anew. */
static automaton keep_live_states(automaton_builder *builder) {
    grammar *rules = builder->rules;
    uint32_t *accepts = builder->accepts.words;
    transition *steps = steps_of(builder);
    automaton whole = {(uint32_t)builder->accepts.count,
                       (uint32_t)(builder->steps.count / WORDS_IN(transition)), accepts, steps};
    uint32_t *numbers = measure_distances(rules, &whole, NULL);
    if (!numbers)
        return (automaton){0};

    automaton live = {0};
    for (uint32_t state = 0; state < whole.state_count; state++) {
        if (numbers[state] != UNBOUNDED) {
            accepts[live.state_count] = accepts[state];
            numbers[state] = live.state_count++;
        }
    }
    for (uint32_t i = 0; i < whole.transition_count; i++)
        if (numbers[steps[i].to] != UNBOUNDED)
            steps[live.transition_count++] =
                (transition){numbers[steps[i].from], numbers[steps[i].to], steps[i].label};
    free(numbers);

    live.accepts = keep_words(rules, accepts, live.state_count);
    live.transitions =
        (const transition *)keep_words(rules, steps, live.transition_count * WORDS_IN(transition));
    return has_failed(rules) ? (automaton){0} : live;
}

automaton explore_states(grammar *rules, const void *key, size_t key_words, state_expander expand,
                         void *user) {
    automaton_builder builder = {.rules = rules};
    number_words(rules, &builder.keys, key, key_words);
    for (; builder.current < builder.keys.count && !has_failed(rules); builder.current++) {
        interned state = builder.keys.entries[builder.current];
        push_word(rules, &builder.accepts, expand(&builder, state.words, state.count, user));
    }

    automaton machine = keep_live_states(&builder);
    free_interner(&builder.keys);
    free(builder.accepts.words);
    free(builder.steps.words);
    return machine;
}

/* Running ------------------------------------------------------------------------------------ */

const transition *steps_from(const automaton *machine, uint32_t state, uint32_t *count) {
    uint32_t first = 0;
    for (uint32_t end = machine->transition_count; first < end;) {
        uint32_t middle = (first + end) / 2;
        if (machine->transitions[middle].from < state)
            first = middle + 1;
        else
            end = middle;
    }

    *count = 0;
    while (first + *count < machine->transition_count &&
           machine->transitions[first + *count].from == state)
        ++*count;
    return *count ? machine->transitions + first : NULL;
}

uint32_t step_automaton(const grammar *rules, const automaton *machine, uint32_t state,
                        uint32_t character) {
    uint32_t count;
    const transition *steps = steps_from(machine, state, &count);
    for (uint32_t i = 0; i < count; i++)
        if (has_character(rules, steps[i].label, character))
            return steps[i].to;
    return UNBOUNDED;
}

bool automaton_accepts(grammar *rules, automaton machine, text_view text) {
    uint32_t state = 0;
    for (const char *at = text.bytes; at < text.bytes + text.length && spend_work(rules, 8);)
        state = step_automaton(rules, &machine, state, take_character(&at));
    return state < machine.state_count && machine.accepts[state];
}

/* Simple automata ---------------------------------------------------------------------------- */

static bool expand_any_text(automaton_builder *builder, const uint32_t *key, size_t key_words,
                            __attribute__((unused)) void *user) {
    add_transition(builder, all_characters(builder->rules), key, key_words);
    return true;
}

automaton any_text_automaton(grammar *rules) {
    return explore_states(rules, NULL, 0, expand_any_text, NULL);
}

/* The key is how many bytes have been read, and then which texts start with them. */
static bool expand_texts(automaton_builder *builder, const uint32_t *key, size_t key_words,
                         void *user) {
    grammar *rules = builder->rules;
    const text_view *texts = user;
    bool accepts = false;

    word_list characters = {0}, next = {0};
    for (size_t i = 1; i < key_words; i++) {
        const char *at = texts[key[i]].bytes + key[0];
        if (key[0] == texts[key[i]].length)
            accepts = true;
        else
            push_word(rules, &characters, take_character(&at));
    }
    sort_words(&characters);

    for (size_t c = 0; c < characters.count && spend_work(rules, key_words); c++) {
        next.count = 0;
        for (size_t i = 1; i < key_words; i++) {
            const char *start = texts[key[i]].bytes, *at = start + key[0];
            if (key[0] == texts[key[i]].length || take_character(&at) != characters.words[c])
                continue;
            if (next.count == 0)
                push_word(rules, &next, (uint32_t)(at - start));
            push_word(rules, &next, key[i]);
        }
        add_transition(builder, one_character(rules, characters.words[c]), next.words, next.count);
    }

    free(characters.words);
    free(next.words);
    return accepts;
}

automaton automaton_of_texts(grammar *rules, const text_view *texts, size_t count) {
    word_list key = {0};
    push_word(rules, &key, 0);
    for (uint32_t i = 0; i < count; i++)
        push_word(rules, &key, i);

    automaton machine = explore_states(rules, key.words, key.count, expand_texts, (void *)texts);
    free(key.words);
    return machine;
}

typedef struct {
    word_list characters;
    bool is_wanted;
} marker_search;

/* The longest start of the marker that a text ends with, once `next` follows `matched` of it. */
static uint32_t match_further(const uint32_t *marker, uint32_t matched, uint32_t next) {
    for (uint32_t kept = matched + 1; kept-- > 0;)
        if (marker[kept] == next && !memcmp(marker, marker + matched - kept, kept * sizeof *marker))
            return kept + 1;
    return 0;
}

static bool expand_marker(automaton_builder *builder, const uint32_t *key,
                          __attribute__((unused)) size_t key_words, void *user) {
    grammar *rules = builder->rules;
    const marker_search *search = user;
    if (*key >= search->characters.count)
        return search->is_wanted;

    character_set rest = all_characters(rules);
    for (uint32_t i = 0; i <= *key && spend_work(rules, *key); i++) {
        uint32_t character = search->characters.words[i];
        uint32_t matched = match_further(search->characters.words, *key, character);
        add_transition(builder, one_character(rules, character), &matched, 1);
        rest = characters_without(rules, rest, one_character(rules, character));
    }

    add_transition(builder, rest, &(uint32_t){0}, 1);
    return !search->is_wanted;
}

automaton marker_automaton(grammar *rules, const char *marker, bool wanted) {
    marker_search search = {.is_wanted = wanted};
    while (*marker)
        push_word(rules, &search.characters, take_character(&marker));

    automaton machine = explore_states(rules, &(uint32_t){0}, 1, expand_marker, &search);
    free(search.characters.words);
    return machine;
}

/* Products ----------------------------------------------------------------------------------- */

typedef struct {
    automaton a, b;
    bool subtracts;
} automaton_pair;

/* The key is a state of each. The second's is UNBOUNDED once it can no longer accept. */
static bool expand_pair(automaton_builder *builder, const uint32_t *key,
                        __attribute__((unused)) size_t key_words, void *user) {
    grammar *rules = builder->rules;
    const automaton_pair *pair = user;
    uint32_t a_count, b_count;
    const transition *a = steps_from(&pair->a, key[0], &a_count);
    const transition *b = steps_from(&pair->b, key[1], &b_count);

    for (uint32_t i = 0; i < a_count && !has_failed(rules); i++) {
        character_set rest = a[i].label;
        for (uint32_t j = 0; j < b_count; j++) {
            character_set common = common_characters(rules, a[i].label, b[j].label);
            add_transition(builder, common, (uint32_t[]){a[i].to, b[j].to}, 2);
            if (pair->subtracts && common != NO_CHARACTERS)
                rest = characters_without(rules, rest, common);
        }
        if (pair->subtracts)
            add_transition(builder, rest, (uint32_t[]){a[i].to, UNBOUNDED}, 2);
    }

    bool b_accepts = key[1] != UNBOUNDED && pair->b.accepts[key[1]];
    return pair->a.accepts[key[0]] && b_accepts != pair->subtracts;
}

automaton intersect_automata(grammar *rules, automaton a, automaton b) {
    if (!a.state_count || !b.state_count)
        return (automaton){0};
    return explore_states(rules, (uint32_t[]){0, 0}, 2, expand_pair,
                          &(automaton_pair){a, b, false});
}

automaton subtract_automata(grammar *rules, automaton a, automaton b) {
    if (!a.state_count || !b.state_count)
        return a;
    return explore_states(rules, (uint32_t[]){0, 0}, 2, expand_pair, &(automaton_pair){a, b, true});
}

/* Spelling ----------------------------------------------------------------------------------- */

static bool expand_length(automaton_builder *builder, const uint32_t *key,
                          __attribute__((unused)) size_t key_words, void *user) {
    uint32_t least = *(const uint32_t *)user, next = MIN(*key + 1, least);
    add_transition(builder, all_characters(builder->rules), &next, 1);
    return *key == least;
}

phrase spell_automaton(grammar *rules, automaton machine, char quote, uint32_t least,
                       uint32_t most) {
    if (machine.state_count == 1 && machine.transition_count == 1) {
        phrase character = character_phrase(rules, machine.transitions[0].label, quote);
        return repeat_phrase(rules, character, least, most);
    }

    /* The least length becomes states. The most is then a matter of the shortest way to an end. */
    if (least > 0)
        machine = intersect_automata(
            rules, machine, explore_states(rules, &(uint32_t){0}, 1, expand_length, &least));

    uint32_t *distances = measure_distances(rules, &machine, NULL);
    bool is_possible = distances && machine.state_count && distances[0] <= most;
    free(distances);
    if (!is_possible)
        return NO_PHRASE;

    word_list steps = {0};
    for (uint32_t i = 0; i < machine.transition_count; i++) {
        transition step = machine.transitions[i];
        step.label = character_phrase(rules, step.label, quote);
        push_words(rules, &steps, &step, WORDS_IN(step));
    }

    machine.transitions = (const transition *)steps.words;
    phrase paths = has_failed(rules) ? NO_PHRASE : automaton_phrase(rules, &machine, most);
    free(steps.words);
    return paths;
}
