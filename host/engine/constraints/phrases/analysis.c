/* Finds which phrases can match anything. Leaving out the others is what rules out dead ends. */
#include "grammar.h"

uint32_t *measure_distances(grammar *rules, const state_graph *graph, const phrase_facts *facts) {
    size_t states = graph->state_count, steps = graph->transition_count;
    if (!spend_work(rules, states + steps))
        return NULL;

    uint32_t *distances = NEW_ARRAY(uint32_t, 3 * states + steps);
    if (!distances) {
        fail_for_memory(rules);
        return NULL;
    }

    /* The transitions into each state are a linked list of their numbers + 1. */
    uint32_t *queue = distances + states, *first_in = queue + states, *next_in = first_in + states;
    for (uint32_t i = 0; i < steps; i++) {
        const transition *step = &graph->transitions[i];
        if (!facts || facts[step->label].is_possible) {
            next_in[i] = first_in[step->to];
            first_in[step->to] = i + 1;
        }
    }

    size_t queued = 0;
    for (uint32_t state = 0; state < states; state++) {
        distances[state] = graph->accepts[state] ? 0 : UNBOUNDED;
        if (graph->accepts[state])
            queue[queued++] = state;
    }

    for (size_t done = 0; done < queued; done++) {
        for (uint32_t in = first_in[queue[done]]; in; in = next_in[in - 1]) {
            uint32_t from = graph->transitions[in - 1].from;
            if (distances[from] == UNBOUNDED) {
                distances[from] = distances[queue[done]] + 1;
                queue[queued++] = from;
            }
        }
    }
    return distances;
}

/* A depth-first search with a stack of its own, as a chain of rules can be any length. */
static void list_phrases(grammar *rules, phrase root, grammar_analysis *result) {
    uint32_t *parts_seen = NEW_ARRAY(uint32_t, rules->phrases.count);
    if (!parts_seen) {
        fail_for_memory(rules);
        return;
    }

    const uint32_t finished = UINT32_MAX;
    word_list path = {0};
    push_word(rules, &path, root);
    result->facts[root].uses = 1;

    while (path.count && spend_work(rules, 1)) {
        phrase top = path.words[path.count - 1];
        phrase_view view = view_phrase(rules, top);
        if (parts_seen[top] == view.part_count) {
            parts_seen[top] = finished;
            push_word(rules, &result->order, top);
            path.count--;
            continue;
        }

        phrase part = view.parts[parts_seen[top]++];
        phrase_facts *facts = &result->facts[part];
        if (facts->uses == 0)
            push_word(rules, &path, part);
        else if (parts_seen[part] != finished)
            facts->is_recursive = true;
        facts->uses = facts->uses ? 2 : 1;
    }

    free(path.words);
    free(parts_seen);
}

typedef struct {
    bool is_possible, may_be_empty;
} verdict;

static verdict judge_parts(phrase_view view, const phrase_facts *facts) {
    uint32_t possible = 0, empty = 0;
    for (uint32_t i = 0; i < view.part_count; i++) {
        possible += facts[view.parts[i]].is_possible;
        empty += facts[view.parts[i]].may_be_empty;
    }

    uint32_t needed = view.kind == PHRASE_CHOICE ? 1 : view.part_count;
    return (verdict){possible >= needed, empty >= needed};
}

static verdict judge_unordered(phrase_view view, const phrase_facts *facts) {
    uint32_t required = view.data[0];
    bool is_possible = __builtin_popcount(required) < 2 || facts[view.parts[0]].is_possible;
    for (uint32_t i = 2; i < view.part_count; i++)
        if (has_bit(&required, i - 2) && !facts[view.parts[i]].is_possible)
            is_possible = false;

    return (verdict){is_possible, required == 0};
}

static verdict judge_automaton(grammar *rules, phrase_view view, const phrase_facts *facts) {
    uint32_t most;
    state_graph graph = graph_of_phrase(view, &most);
    uint32_t *distances = measure_distances(rules, &graph, facts);
    uint32_t shortest = distances ? distances[0] : UNBOUNDED;
    free(distances);

    return (verdict){shortest != UNBOUNDED && shortest <= most, shortest == 0};
}

static bool has_usable_byte(const uint32_t *bits, const byte_set *usable) {
    for (size_t i = 0; i < WORDS_IN(byte_set); i++)
        if (!usable || bits[i] & usable->bits[i])
            return true;
    return false;
}

static verdict judge_phrase(grammar *rules, phrase_view view, const phrase_facts *facts,
                            const byte_set *usable) {
    if (view.kind == PHRASE_REPEAT && view.data[0] == 0)
        return (verdict){true, true};

    switch (view.kind) {
    case PHRASE_BYTE: return (verdict){has_usable_byte(view.data, usable), false};
    case PHRASE_TOKEN: return (verdict){true, false};
    case PHRASE_UNORDERED: return judge_unordered(view, facts);
    case PHRASE_AUTOMATON: return judge_automaton(rules, view, facts);
    default: return judge_parts(view, facts);
    }
}

bool analyse_grammar(grammar *rules, phrase root, const byte_set *usable,
                     grammar_analysis *result) {
    *result = (grammar_analysis){0};
    if (!spend_work(rules, rules->phrases.count / 16))
        return false;

    phrase_facts *facts = result->facts = NEW_ARRAY(phrase_facts, rules->phrases.count);
    if (!facts) {
        fail_for_memory(rules);
        return false;
    }
    list_phrases(rules, root, result);

    /* Parts come first, so only news about a recursive phrase calls for another pass. */
    for (bool is_settled = false; !is_settled && !has_failed(rules);) {
        is_settled = true;
        for (size_t i = 0; i < result->order.count; i++) {
            phrase_view view = view_phrase(rules, result->order.words[i]);
            phrase_facts *known = &facts[result->order.words[i]];
            if (!spend_work(rules, 1 + view.part_count))
                break;

            verdict found = judge_phrase(rules, view, facts, usable);
            if (found.is_possible != known->is_possible ||
                found.may_be_empty != known->may_be_empty)
                is_settled &= !known->is_recursive;
            known->is_possible = found.is_possible;
            known->may_be_empty = found.may_be_empty;
        }
    }
    return !has_failed(rules);
}

void free_analysis(grammar_analysis *analysis) {
    free(analysis->facts);
    free(analysis->order.words);
}

bool is_satisfiable(grammar *rules, phrase root) {
    grammar_analysis analysis;
    bool is_possible =
        analyse_grammar(rules, root, NULL, &analysis) && analysis.facts[root].is_possible;
    free_analysis(&analysis);
    return is_possible;
}
