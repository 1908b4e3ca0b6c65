/* Makes a state: Earley's predicting and completing, with the callers of each rule as a context. */
#include "states.h"

/* Places ------------------------------------------------------------------------------------- */

void start_closure(state_table *table) {
    table->round++;
    table->reached.count = table->calls.count = table->kept.count = table->open_count = 0;
}

static seen_slot *find_slot(const state_table *table, place_item item) {
    uint64_t mixed = ((uint64_t)item.context << 32 | item.at) ^ (uint64_t)item.count << 20;
    size_t last = table->seen_count - 1;
    for (size_t i = next_random(&mixed) & last;; i = (i + 1) & last) {
        seen_slot *slot = &table->seen[i];
        if (slot->round != table->round ||
            memcmp(&table->reached.items[slot->index], &item, sizeof item) == 0)
            return slot;
    }
}

static bool grow_seen(state_table *table) {
    size_t count = MAX(table->seen_count * 2, 256);
    seen_slot *slots = NEW_ARRAY(seen_slot, count);
    if (!slots) {
        table->failure = BP_OUT_OF_MEMORY;
        return false;
    }

    free(table->seen);
    table->seen = slots;
    table->seen_count = count;
    for (uint32_t i = 0; i < table->reached.count; i++)
        *find_slot(table, table->reached.items[i]) = (seen_slot){table->round, i};
    return true;
}

void reach_place(state_table *table, uint32_t at, uint32_t context, uint32_t count) {
    if (at == AT_FAIL || !spend_table_work(table, 1))
        return;
    if (table->reached.count * 2 >= table->seen_count && !grow_seen(table))
        return;

    place_item item = {.at = at, .context = context, .count = count};
    seen_slot *slot = find_slot(table, item);
    if (slot->round != table->round) {
        *slot = (seen_slot){table->round, (uint32_t)table->reached.count};
        push_item(table, &table->reached, item);
    }
}

/* Calls and returns -------------------------------------------------------------------------- */

static void follow_call(state_table *table, place_item item, const instruction *call) {
    const program_rule *callee = &table->compiled->rules[call->value];
    rule_calls *calls = &table->called[call->value];
    if (calls->round != table->round) {
        *calls = (rule_calls){.round = table->round, .context = OWN_CONTEXT};
        table->open_rules[table->open_count++] = call->value;
        reach_place(table, callee->entry, OWN_CONTEXT, 0);
    }

    push_item(table, &table->calls,
              (place_item){calls->latest, call->next, item.context, item.count});
    calls->latest = (uint32_t)table->calls.count;

    if (callee->may_be_empty && call->operation == DO_CALL)
        reach_place(table, call->next, item.context, item.count);
}

/* The place that an item of a context stands for. */
static place_item caller_in(uint32_t context, place_item item) {
    if (item.context == OWN_CONTEXT)
        item.context = context;
    return item;
}

static void follow_return(state_table *table, uint32_t context, uint32_t rule) {
    /* The rule has read nothing, which follow_call has allowed for. */
    if (context == OWN_CONTEXT)
        return;
    if (context == UNKNOWN_CONTEXT) {
        reach_place(table, AT_LEAVE, UNKNOWN_CONTEXT, 0);
        return;
    }

    item_span callers = items_of(&table->contexts, context);
    spend_table_work(table, callers.count / 4);
    for (size_t i = 0; i < callers.count; i++) {
        place_item caller = caller_in(context, callers.items[i]);
        if (caller.callee == rule)
            reach_place(table, caller.at, caller.context, caller.count);
    }
}

/* Whether an instruction on the count lets it pass, and what it then is. */
static bool passes(const instruction *step, uint32_t *count) {
    uint32_t before = *count, value = step->value;
    switch (step->operation) {
    case DO_AT_MOST: return before <= value;
    case DO_AT_LEAST: *count = 0; return before >= value;
    case DO_COUNT: *count += before < value; return true;
    case DO_TAKE: *count |= value; return !(before & value);
    case DO_LACK: return (before & value) != value;
    case DO_HAVE: *count = 0; return (before & value) == value;
    default: return false;
    }
}

static void follow(state_table *table, place_item item) {
    const instruction *step = &table->compiled->code[item.at];
    switch (step->operation) {
    case DO_FORK:
        reach_place(table, step->next, item.context, item.count);
        reach_place(table, step->value, item.context, item.count);
        break;
    case DO_CALL:
    case DO_CALL_SOLID: follow_call(table, item, step); break;
    case DO_RETURN: follow_return(table, item.context, step->rule); break;
    default:
        if (passes(step, &item.count))
            reach_place(table, step->next, item.context, item.count);
    }
}

/* Contexts ----------------------------------------------------------------------------------- */

/* Gives an item of a rule that was just called the context that has since been made, if any. */
static place_item settle(const state_table *table, place_item item) {
    if (item.context == OWN_CONTEXT)
        item.context = table->called[table->compiled->code[item.at].rule].context;
    return item;
}

static bool waits_for_other_rule(state_table *table, uint32_t rule) {
    uint32_t link = table->called[rule].latest;
    while (link && spend_table_work(table, 1)) {
        place_item call = settle(table, table->calls.items[link - 1]);
        if (call.context == OWN_CONTEXT && table->compiled->code[call.at].rule != rule)
            return true;
        link = call.callee;
    }
    return false;
}

/* A caller that has nothing left to do is replaced by its own callers. So a rule that ends by
 * calling itself comes back to the same state, rather than to an ever deeper one. */
static void keep_caller(state_table *table, place_item caller) {
    const instruction *next = &table->compiled->code[caller.at];
    if (next->operation != DO_RETURN || !has_context(caller)) {
        push_item(table, &table->kept, caller);
        return;
    }

    item_span outer = items_of(&table->contexts, caller.context);
    for (size_t i = 0; i < outer.count && spend_table_work(table, 1); i++) {
        place_item item = caller_in(caller.context, outer.items[i]);
        if (item.callee == next->rule) {
            item.callee = caller.callee;
            push_item(table, &table->kept, item);
        }
    }
}

static void make_context(state_table *table, const uint32_t *rules, size_t count) {
    for (size_t i = 0; i < count; i++) {
        for (uint32_t link = table->called[rules[i]].latest; link;) {
            place_item call = settle(table, table->calls.items[link - 1]);
            link = call.callee;
            call.callee = rules[i];
            keep_caller(table, call);
        }
    }

    uint32_t context = keep_context(table);
    for (size_t i = 0; i < count; i++)
        table->called[rules[i]].context = context;
}

/* Each rule gets a context of its own, after those of its callers. Rules that are left-recursive
 * through one another wait for one another, and share one. */
static void make_contexts(state_table *table) {
    while (table->open_count && table->failure == BP_OK) {
        size_t waiting = 0;
        for (size_t i = 0; i < table->open_count && table->failure == BP_OK; i++) {
            uint32_t rule = table->open_rules[i];
            if (waits_for_other_rule(table, rule))
                table->open_rules[waiting++] = rule;
            else
                make_context(table, &rule, 1);
        }

        if (waiting == table->open_count) {
            make_context(table, table->open_rules, waiting);
            return;
        }
        table->open_count = waiting;
    }
}

uint32_t finish_closure(state_table *table) {
    for (size_t i = 0; i < table->reached.count && table->failure == BP_OK; i++)
        follow(table, table->reached.items[i]);
    make_contexts(table);

    for (size_t i = 0; i < table->reached.count; i++) {
        place_item item = table->reached.items[i];
        if (table->compiled->code[item.at].operation < DO_FAIL)
            push_item(table, &table->kept, settle(table, item));
    }
    return keep_state(table);
}
