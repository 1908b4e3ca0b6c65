/* Compiles phrases to instructions. Each is written after what follows it, so `next` is known. */
#include "matching.h"

#define MOST_INSTRUCTIONS 1000000
/* A phrase becomes a rule if it is used twice and is larger than this, or nests deeper. */
#define LARGEST_COPY 128
#define DEEPEST_COPY 32

typedef struct {
    uint32_t size, depth; /* when written in place */
    bool is_called;
    uint32_t rule; /* + 1, once it has one */
} phrase_plan;

typedef struct {
    grammar *rules;
    program *out;
    size_t code_capacity, rule_capacity, counter_capacity;
    byte_set usable;
    const phrase_facts *facts;
    phrase_plan *plans;
    word_list bodies;       /* the phrase of each rule */
    uint32_t rule, counter; /* of the instructions being written */
} compiler;

static void plan_phrases(compiler *c, const word_list *order) {
    for (size_t i = 0; i < order->count; i++) {
        phrase which = order->words[i];
        phrase_view view = view_phrase(c->rules, which);
        phrase_plan plan = {.size = view.kind != PHRASE_SEQUENCE, .depth = 1};

        for (uint32_t j = 0; j < view.part_count; j++) {
            const phrase_plan *part = &c->plans[view.parts[j]];
            uint32_t size = part->is_called ? 1 : part->size;
            plan.size = MIN(plan.size + size, MOST_INSTRUCTIONS);
            if (!part->is_called)
                plan.depth = MAX(plan.depth, part->depth + 1);
        }

        plan.is_called = view.kind == PHRASE_SHARED || c->facts[which].is_recursive ||
                         plan.depth > DEEPEST_COPY ||
                         (c->facts[which].uses > 1 && plan.size > LARGEST_COPY);
        c->plans[which] = plan;
    }
}

static uint32_t put(compiler *c, operation what, uint32_t value, uint32_t next) {
    program *out = c->out;
    if (out->length == MOST_INSTRUCTIONS)
        fail_grammar(c->rules, BP_INVALID,
                     "the constraint is too large: it passes the limit of %d instructions",
                     MOST_INSTRUCTIONS);
    else if (!RESERVE(out->code, c->code_capacity, out->length + 1))
        fail_for_memory(c->rules);
    if (has_failed(c->rules))
        return AT_FAIL;

    out->code[out->length] = (instruction){what, value, next, c->rule, c->counter};
    return (uint32_t)out->length++;
}

/* An instruction that is pointless unless what follows it is possible. */
static uint32_t put_before(compiler *c, operation what, uint32_t value, uint32_t next) {
    return next == AT_FAIL ? AT_FAIL : put(c, what, value, next);
}

static uint32_t put_either(compiler *c, uint32_t one, uint32_t other) {
    if (one == AT_FAIL || other == AT_FAIL)
        return MAX(one, other);
    return put(c, DO_FORK, one, other);
}

/* For a loop: a place to go to, whose ways on are added later. */
static uint32_t put_junction(compiler *c) {
    return put(c, DO_FORK, AT_FAIL, AT_FAIL);
}

static void add_way(compiler *c, uint32_t junction, uint32_t way) {
    if (has_failed(c->rules))
        return;

    uint32_t earlier = put_either(c, c->out->code[junction].value, c->out->code[junction].next);
    c->out->code[junction].value = earlier;
    c->out->code[junction].next = way;
}

static uint32_t put_call(compiler *c, operation call, phrase callee, uint32_t next) {
    if (!c->facts[callee].is_possible || next == AT_FAIL)
        return AT_FAIL;

    if (!c->plans[callee].rule) {
        push_word(c->rules, &c->bodies, callee);
        c->plans[callee].rule = (uint32_t)c->bodies.count;
    }
    return put(c, call, c->plans[callee].rule - 1, next);
}

static void start_counter(compiler *c, uint32_t least, uint32_t most) {
    program *out = c->out;
    if (!RESERVE(out->counters, c->counter_capacity, out->counter_count + 1)) {
        fail_for_memory(c->rules);
        return;
    }

    out->counters[out->counter_count] = (counter_range){least, most};
    c->counter = (uint32_t)out->counter_count++;
}

static bool needs_counter(phrase_view view) {
    if (view.kind == PHRASE_REPEAT)
        return view.data[0] > 1 || view.data[1] != UNBOUNDED;
    if (view.kind == PHRASE_AUTOMATON)
        return view.data[0] != UNBOUNDED;
    return view.kind == PHRASE_UNORDERED;
}

// NOLINTBEGIN(misc-no-recursion): no deeper than DEEPEST_COPY

static uint32_t put_phrase(compiler *c, phrase which, uint32_t next);

static uint32_t put_byte(compiler *c, phrase_view view, uint32_t next) {
    byte_set bytes;
    for (size_t i = 0; i < WORDS_IN(bytes); i++)
        bytes.bits[i] = view.data[i] & c->usable.bits[i];
    return put(c, DO_BYTE, number_words(c->rules, &c->out->byte_sets, &bytes, WORDS_IN(bytes)),
               next);
}

static uint32_t put_loop(compiler *c, phrase_view view, uint32_t next) {
    uint32_t loop = put_junction(c);
    uint32_t body = put_phrase(c, view.parts[0], loop);
    add_way(c, loop, body);
    add_way(c, loop, next);
    return view.data[0] == 0 ? loop : body;
}

static uint32_t put_counted_loop(compiler *c, phrase_view view, uint32_t next) {
    /* Empty rounds could make up any count, so none is needed, and none is counted. */
    bool may_be_empty = c->facts[view.parts[0]].may_be_empty;
    uint32_t least = may_be_empty ? 0 : view.data[0], most = view.data[1];
    start_counter(c, least, most);

    uint32_t loop = put_junction(c), body;
    if (may_be_empty)
        body = put_call(c, DO_CALL_SOLID, view.parts[0], loop);
    else
        body = put_phrase(c, view.parts[0], loop);

    body = put_before(c, DO_COUNT, most == UNBOUNDED ? least : most, body);
    add_way(c, loop, put_before(c, DO_AT_MOST, most - 1, body));
    add_way(c, loop, put(c, DO_AT_LEAST, least, next));
    return loop;
}

static uint32_t put_unordered(compiler *c, phrase_view view, uint32_t next) {
    start_counter(c, 0, 0);
    uint32_t after_member = put_junction(c);
    uint32_t other = put_call(c, DO_CALL, view.parts[1], after_member);

    uint32_t member = other, possible = 0;
    for (uint32_t i = 2; i < view.part_count; i++) {
        uint32_t bit = 1U << (i - 2), call = put_call(c, DO_CALL, view.parts[i], after_member);
        member = put_either(c, member, put_before(c, DO_TAKE, bit, call));
        if (call != AT_FAIL)
            possible |= bit;
    }

    uint32_t more = put_phrase(c, view.parts[0], member);
    if (other == AT_FAIL)
        more = put_before(c, DO_LACK, possible, more);

    /* Without a separator, no member may come before the one that is required. */
    uint32_t required = view.data[0], end = put(c, DO_HAVE, required, next);
    add_way(c, after_member, more);
    add_way(c, after_member, end);
    if (required && !c->facts[view.parts[0]].is_possible)
        return put_call(c, DO_CALL, view.parts[2 + __builtin_ctz(required)], next);
    return put_either(c, member, end);
}

/* A step is taken only if the nearest accepting state is then still within the count. */
static uint32_t put_automaton(compiler *c, phrase_view view, uint32_t next) {
    uint32_t most;
    state_graph graph = graph_of_phrase(view, &most);
    uint32_t *distances = measure_distances(c->rules, &graph, c->facts);
    if (!distances)
        return AT_FAIL;

    if (most != UNBOUNDED) {
        uint32_t farthest = 0;
        for (uint32_t state = 0; state < graph.state_count; state++)
            if (distances[state] < most)
                farthest = MAX(farthest, distances[state]);
        start_counter(c, 0, most - farthest);
        next = put(c, DO_AT_LEAST, 0, next);
    }

    uint32_t start = (uint32_t)c->out->length;
    for (uint32_t state = 0; state < graph.state_count; state++)
        put(c, DO_FORK, AT_FAIL, graph.accepts[state] ? next : AT_FAIL);

    for (uint32_t i = 0; i < graph.transition_count; i++) {
        transition step = graph.transitions[i];
        if (distances[step.to] >= most)
            continue;

        uint32_t way = put_phrase(c, step.label, start + step.to);
        if (most != UNBOUNDED)
            way = put_before(c, DO_AT_MOST, most - 1 - distances[step.to],
                             put_before(c, DO_COUNT, most, way));
        add_way(c, start + step.from, way);
    }

    free(distances);
    return start;
}

static uint32_t put_in_place(compiler *c, phrase_view view, uint32_t next) {
    uint32_t start = AT_FAIL;
    switch (view.kind) {
    case PHRASE_BYTE: return put_byte(c, view, next);
    case PHRASE_TOKEN:
        return put(c, DO_TOKEN,
                   number_words(c->rules, &c->out->token_sets, view.data, view.data_count), next);
    case PHRASE_UNORDERED: return put_unordered(c, view, next);
    case PHRASE_AUTOMATON: return put_automaton(c, view, next);
    case PHRASE_REPEAT:
        if (needs_counter(view))
            return put_counted_loop(c, view, next);
        return put_loop(c, view, next);
    case PHRASE_CHOICE:
        for (uint32_t i = 0; i < view.part_count; i++)
            start = put_either(c, start, put_phrase(c, view.parts[i], next));
        return start;
    default:
        for (uint32_t i = view.part_count; i-- > 0;)
            next = put_phrase(c, view.parts[i], next);
        return next;
    }
}

static uint32_t put_phrase(compiler *c, phrase which, uint32_t next) {
    if (!c->facts[which].is_possible || next == AT_FAIL || !spend_work(c->rules, 1))
        return AT_FAIL;

    phrase_view view = view_phrase(c->rules, which);
    if (c->plans[which].is_called || (c->counter && needs_counter(view)))
        return put_call(c, DO_CALL, which, next);

    uint32_t outer_counter = c->counter;
    uint32_t start = put_in_place(c, view, next);
    c->counter = outer_counter;
    return start;
}

// NOLINTEND(misc-no-recursion)

static void put_rules(compiler *c, phrase root) {
    program *out = c->out;
    start_counter(c, 0, 0);
    put(c, DO_FAIL, 0, AT_FAIL);
    put(c, DO_ACCEPT, 0, AT_FAIL);
    put(c, DO_LEAVE, 0, AT_FAIL);
    put(c, DO_FIRST_SPACE, 0, AT_FAIL);
    out->start = put_call(c, DO_CALL, root, AT_ACCEPT);

    /* Writing a rule may add others to the list. */
    for (c->rule = 0; c->rule < c->bodies.count && !has_failed(c->rules); c->rule++) {
        if (!RESERVE(out->rules, c->rule_capacity, c->rule + 1)) {
            fail_for_memory(c->rules);
            return;
        }

        phrase body = c->bodies.words[c->rule];
        c->counter = 0;
        uint32_t end = put(c, DO_RETURN, 0, AT_FAIL);
        uint32_t entry = put_in_place(c, view_phrase(c->rules, body), end);
        out->rules[out->rule_count++] = (program_rule){entry, c->facts[body].may_be_empty};
    }
}

void compile_program(grammar *rules, phrase root, const token_index *tokens, program *compiled) {
    *compiled = (program){.tokens = tokens};
    compiler c = {.rules = rules, .out = compiled};
    c.usable = find_usable_bytes(rules, root, compiled);

    grammar_analysis analysis;
    if (analyse_grammar(rules, root, &c.usable, &analysis)) {
        c.facts = analysis.facts;
        c.plans = NEW_ARRAY(phrase_plan, rules->phrases.count);
        if (!c.plans) {
            fail_for_memory(rules);
        } else if (!c.facts[root].is_possible) {
            fail_grammar(rules, BP_UNSUPPORTED,
                         "the model's tokens can't spell any text that satisfies the constraint");
        } else {
            plan_phrases(&c, &analysis.order);
            put_rules(&c, root);
            find_byte_classes(compiled);
        }
    }

    compiled->bytes = c.code_capacity * sizeof(instruction) + compiled->byte_sets.bytes +
                      compiled->token_sets.bytes + tokens->mask_words * sizeof(uint32_t);
    free_analysis(&analysis);
    free(c.plans);
    free(c.bodies.words);
}

void free_program(program *compiled) {
    free(compiled->code);
    free(compiled->rules);
    free(compiled->counters);
    free(compiled->named_tokens);
    free_interner(&compiled->byte_sets);
    free_interner(&compiled->token_sets);
}
