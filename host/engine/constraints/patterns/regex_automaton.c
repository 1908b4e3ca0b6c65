/* Makes a deterministic automaton of a regular expression, by following all its threads at once.
 *
 * A lookahead has an automaton of its own. A thread that passes one takes on a duty: to run that
 * automaton on the rest of the text, and to end only if it accepts (or, if negated, doesn't). */
#include "regex.h"

#define MOST_MOVES 200000
#define MOST_DUTIES 32

typedef enum { MOVE_MATCH, MOVE_READ, MOVE_ANYTHING, MOVE_FORK, MOVE_START, MOVE_LOOK } move_kind;

typedef struct {
    uint32_t kind, value, next;
} move;

typedef struct {
    regex node;
    automaton at_start, elsewhere;
} lookahead;

/* A thread is its move, and then its duties in order. A state is its threads in order. */
typedef struct {
    uint32_t state;
    uint32_t lookahead; /* its index, doubled, + 1 if it began at the start of the text */
} duty;

typedef struct {
    uint32_t move;
    duty duties[MOST_DUTIES];
    uint32_t duty_count;
} thread;

typedef struct {
    grammar *rules;
    word_list moves;
    lookahead *lookaheads;
    size_t lookahead_count, lookahead_capacity;

    interner threads; /* a thread's value is the last round that reached it */
    uint32_t round;
    word_list reached, state;
} thread_runner;

static move *move_at(const thread_runner *runner, uint32_t index) {
    return (move *)runner->moves.words + index;
}

static uint32_t add_move(thread_runner *runner, move_kind kind, uint32_t value, uint32_t next) {
    uint32_t index = (uint32_t)(runner->moves.count / WORDS_IN(move));
    if (index == MOST_MOVES)
        fail_grammar(runner->rules, BP_UNSUPPORTED,
                     "its repeats, written out, pass the limit of %d steps", MOST_MOVES);
    if (!has_failed(runner->rules))
        push_words(runner->rules, &runner->moves, &(move){kind, value, next}, WORDS_IN(move));
    return index;
}

// NOLINTBEGIN(misc-no-recursion): as deep as the expression, which the parser limits

static automaton determinize(grammar *rules, regex pattern, bool is_at_start);

static uint32_t find_lookahead(thread_runner *runner, regex which) {
    grammar *rules = runner->rules;
    spend_work(rules, runner->lookahead_count);
    for (uint32_t i = 0; i < runner->lookahead_count; i++)
        if (runner->lookaheads[i].node == which)
            return i;

    if (!RESERVE(runner->lookaheads, runner->lookahead_capacity, runner->lookahead_count + 1))
        return fail_for_memory(rules);

    regex rest = node_of(rules, which)->parts[0];
    lookahead look = {.node = which, .at_start = determinize(rules, rest, true)};
    look.elsewhere = look.at_start;
    if (node_of(rules, rest)->has_assertion)
        look.elsewhere = determinize(rules, rest, false);

    runner->lookaheads[runner->lookahead_count] = look;
    return (uint32_t)runner->lookahead_count++;
}

static uint32_t add_moves(thread_runner *runner, regex which, uint32_t next);

static uint32_t add_repeat(thread_runner *runner, const regex_node *node, uint32_t next) {
    grammar *rules = runner->rules;
    uint32_t start = next;
    if (node->most == UNBOUNDED) {
        start = add_move(runner, MOVE_FORK, next, next);
        uint32_t body = add_moves(runner, node->parts[0], start);
        if (!has_failed(rules))
            move_at(runner, start)->value = body;
    } else {
        for (uint32_t i = node->value; i < node->most && !has_failed(rules); i++)
            start = add_move(runner, MOVE_FORK, add_moves(runner, node->parts[0], start), next);
    }

    for (uint32_t i = 0; i < node->value && !has_failed(rules); i++)
        start = add_moves(runner, node->parts[0], start);
    return start;
}

static uint32_t add_moves(thread_runner *runner, regex which, uint32_t next) {
    if (!spend_work(runner->rules, 4))
        return 0;

    const regex_node *node = node_of(runner->rules, which);
    switch (node->kind) {
    case REGEX_CHARACTER: return add_move(runner, MOVE_READ, node->value, next);
    case REGEX_ANYTHING: return add_move(runner, MOVE_ANYTHING, 0, 0);
    case REGEX_START: return add_move(runner, MOVE_START, 0, next);
    case REGEX_END:
    case REGEX_AHEAD: return add_move(runner, MOVE_LOOK, find_lookahead(runner, which), next);
    case REGEX_REPEAT: return add_repeat(runner, node, next);
    case REGEX_SEQUENCE:
        for (uint32_t i = node->part_count; i-- > 0;)
            next = add_moves(runner, node->parts[i], next);
        return next;
    default: break;
    }

    uint32_t start = add_moves(runner, node->parts[0], next);
    for (uint32_t i = 1; i < node->part_count; i++)
        start = add_move(runner, MOVE_FORK, add_moves(runner, node->parts[i], next), start);
    return start;
}

/* Threads ------------------------------------------------------------------------------------ */

static const automaton *automaton_of_duty(const thread_runner *runner, duty task) {
    const lookahead *look = &runner->lookaheads[task.lookahead / 2];
    return task.lookahead % 2 ? &look->at_start : &look->elsewhere;
}

static bool is_negated(const thread_runner *runner, duty task) {
    return node_of(runner->rules, runner->lookaheads[task.lookahead / 2].node)->value;
}

static bool accepts_all(grammar *rules, const automaton *machine, uint32_t state) {
    uint32_t count;
    const transition *steps = steps_from(machine, state, &count);
    return machine->accepts[state] && count == 1 && steps->to == state &&
           cover_of(rules, steps->label, 0, LAST_CHARACTER) == COVERS_ALL;
}

/* A duty whose outcome is certain isn't kept. Gives false if it has failed. */
static bool add_duty(thread_runner *runner, thread *owner, duty task) {
    const automaton *machine = automaton_of_duty(runner, task);
    if (task.state >= machine->state_count)
        return is_negated(runner, task);
    if (accepts_all(runner->rules, machine, task.state))
        return !is_negated(runner, task);

    uint32_t at = 0;
    while (at < owner->duty_count && memcmp(&owner->duties[at], &task, sizeof task) < 0)
        at++;
    if (at < owner->duty_count && memcmp(&owner->duties[at], &task, sizeof task) == 0)
        return true;
    if (owner->duty_count == MOST_DUTIES)
        return fail_grammar(runner->rules, BP_UNSUPPORTED,
                            "more than the limit of %d lookaheads are open at once", MOST_DUTIES);

    memmove(&owner->duties[at + 1], &owner->duties[at], (owner->duty_count++ - at) * sizeof task);
    owner->duties[at] = task;
    return true;
}

static void load_thread(const thread_runner *runner, uint32_t number, thread *loaded) {
    const interned *entry = &runner->threads.entries[number];
    memcpy(loaded, entry->words, entry->count * sizeof(uint32_t));
    loaded->duty_count = (entry->count - 1) / WORDS_IN(duty);
}

static void reach_move(thread_runner *runner, thread *walker, uint32_t index) {
    grammar *rules = runner->rules;
    walker->move = index;
    uint32_t number =
        number_words(rules, &runner->threads, walker, 1 + walker->duty_count * WORDS_IN(duty));

    if (!has_failed(rules) && runner->threads.entries[number].value != runner->round) {
        runner->threads.entries[number].value = runner->round;
        push_word(rules, &runner->reached, number);
    }
}

/* Follows the moves that read nothing, from `reached` to `state`. */
static void gather_state(thread_runner *runner, bool is_at_start) {
    runner->state.count = 0;
    for (size_t i = 0; i < runner->reached.count && !has_failed(runner->rules); i++) {
        thread walker;
        load_thread(runner, runner->reached.words[i], &walker);
        move step = *move_at(runner, walker.move);

        if (step.kind == MOVE_FORK) {
            reach_move(runner, &walker, step.value);
            reach_move(runner, &walker, step.next);
        } else if (step.kind == MOVE_START) {
            if (is_at_start)
                reach_move(runner, &walker, step.next);
        } else if (step.kind == MOVE_LOOK) {
            if (add_duty(runner, &walker, (duty){0, 2 * step.value + is_at_start}))
                reach_move(runner, &walker, step.next);
        } else if (step.kind == MOVE_ANYTHING && walker.duty_count == 0) {
            /* Whatever follows matches, so the other threads no longer matter. */
            runner->state.count = 0;
            push_word(runner->rules, &runner->state, runner->reached.words[i]);
            break;
        } else {
            push_word(runner->rules, &runner->state, runner->reached.words[i]);
        }
    }

    sort_words(&runner->state);
    runner->reached.count = 0;
    runner->round++;
}

static void read_in_thread(thread_runner *runner, uint32_t number, uint32_t character) {
    thread before, after;
    load_thread(runner, number, &before);
    move step = *move_at(runner, before.move);
    if (step.kind == MOVE_MATCH ||
        (step.kind == MOVE_READ && !has_character(runner->rules, step.value, character)))
        return;

    after.duty_count = 0;
    for (uint32_t i = 0; i < before.duty_count; i++) {
        duty task = before.duties[i];
        task.state =
            step_automaton(runner->rules, automaton_of_duty(runner, task), task.state, character);
        if (!add_duty(runner, &after, task))
            return;
    }
    reach_move(runner, &after, step.kind == MOVE_READ ? step.next : before.move);
}

/* Adds the sets of characters that the thread tells apart, and says whether it may end here. */
static bool inspect_thread(thread_runner *runner, uint32_t number, word_list *labels) {
    thread walker;
    load_thread(runner, number, &walker);
    move step = *move_at(runner, walker.move);
    bool may_end = step.kind != MOVE_READ;
    if (step.kind == MOVE_READ)
        push_word(runner->rules, labels, step.value);

    for (uint32_t i = 0; i < walker.duty_count; i++) {
        duty task = walker.duties[i];
        const automaton *machine = automaton_of_duty(runner, task);
        may_end &= machine->accepts[task.state] != is_negated(runner, task);

        uint32_t count;
        const transition *steps = steps_from(machine, task.state, &count);
        for (uint32_t j = 0; j < count && spend_work(runner->rules, 1); j++)
            push_word(runner->rules, labels, steps[j].label);
    }
    return may_end;
}

/* Cuts all characters into parts, each of which is wholly in or out of every label. */
static word_list cut_characters(grammar *rules, word_list *labels) {
    word_list parts = {0};
    push_word(rules, &parts, all_characters(rules));
    sort_words(labels);

    for (size_t i = 0; i < labels->count && !has_failed(rules); i++) {
        for (size_t j = parts.count; j-- > 0;) {
            character_set whole = parts.words[j];
            character_set inside = common_characters(rules, whole, labels->words[i]);
            if (inside != NO_CHARACTERS && inside != whole) {
                parts.words[j] = inside;
                push_word(rules, &parts, characters_without(rules, whole, inside));
            }
        }
    }
    return parts;
}

static bool expand_threads(automaton_builder *builder, const uint32_t *threads, size_t count,
                           void *user) {
    thread_runner *runner = user;
    grammar *rules = runner->rules;
    bool accepts = false;
    word_list labels = {0};
    for (size_t i = 0; i < count; i++)
        accepts |= inspect_thread(runner, threads[i], &labels);

    word_list parts = cut_characters(rules, &labels);
    for (size_t part = 0; part < parts.count && spend_work(rules, count); part++) {
        for (size_t i = 0; i < count; i++)
            read_in_thread(runner, threads[i], first_character(rules, parts.words[part]));

        gather_state(runner, false);
        if (runner->state.count)
            add_transition(builder, parts.words[part], runner->state.words, runner->state.count);
    }

    free(labels.words);
    free(parts.words);
    return accepts;
}

static automaton determinize(grammar *rules, regex pattern, bool is_at_start) {
    thread_runner runner = {.rules = rules, .round = 1};
    uint32_t start = add_moves(&runner, pattern, add_move(&runner, MOVE_MATCH, 0, 0));
    reach_move(&runner, &(thread){0}, start);
    gather_state(&runner, is_at_start);

    automaton machine =
        explore_states(rules, runner.state.words, runner.state.count, expand_threads, &runner);
    free(runner.moves.words);
    free(runner.lookaheads);
    free_interner(&runner.threads);
    free(runner.reached.words);
    free(runner.state.words);
    return machine;
}

// NOLINTEND(misc-no-recursion)

automaton automaton_of_regex(grammar *rules, regex pattern) {
    memo_key key = {MEMO_AUTOMATON, {pattern}};
    uint32_t kept;
    if (!recall_memo(rules, key, &kept)) {
        automaton machine = determinize(rules, pattern, true);
        kept =
            keep_memo(rules, key, number_words(rules, &rules->arrays, &machine, WORDS_IN(machine)));
    }

    automaton machine = {0};
    if (!has_failed(rules))
        memcpy(&machine, rules->arrays.entries[kept].words, sizeof machine);
    return machine;
}
