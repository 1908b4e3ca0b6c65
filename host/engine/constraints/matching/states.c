/* The table of states, and the steps between them, which are worked out as they are needed. */
#include "states.h"

/* For one token or mask. Only a grammar that reads a long text in very many ways comes near it. */
#define MOST_WORK 16000000

state_table *create_state_table(const program *compiled) {
    state_table *table = NEW_ARRAY(state_table, 1);
    if (!table)
        return NULL;

    size_t depths = compiled->tokens->longest + 1;
    table->compiled = compiled;
    table->called = NEW_ARRAY(rule_calls, compiled->rule_count);
    table->open_rules = NEW_ARRAY(uint32_t, compiled->rule_count);
    table->scratch_mask = NEW_ARRAY(uint32_t, compiled->tokens->mask_words + 1);
    table->path_states = NEW_ARRAY(uint32_t, depths);
    table->path_nodes = NEW_ARRAY(uint32_t, depths);

    /* The first state has no items, and is DEAD_STATE. */
    keep_state(table);
    if (table->failure == BP_OK && table->called && table->open_rules && table->scratch_mask &&
        table->path_states && table->path_nodes)
        return table;

    destroy_state_table(table);
    return NULL;
}

void destroy_state_table(state_table *table) {
    if (!table)
        return;

    free_interner(&table->states);
    free_interner(&table->contexts);
    free_interner(&table->masks);

    void *arrays[] = {table->notes,       table->steps,      table->reached.items,
                      table->calls.items, table->kept.items, table->seen,
                      table->called,      table->open_rules, table->scratch_mask,
                      table->path_states, table->path_nodes};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
    free(table);
}

size_t size_of_state_table(const state_table *table) {
    size_t items = table->reached.capacity + table->calls.capacity + table->kept.capacity;
    return table->states.bytes + table->contexts.bytes + table->masks.bytes +
           table->note_capacity * sizeof(state_notes) + table->step_capacity * sizeof(uint32_t) +
           items * sizeof(place_item) + table->seen_count * sizeof(seen_slot);
}

bool spend_table_work(state_table *table, uint64_t steps) {
    table->work += steps;
    if (table->work > MOST_WORK && table->failure == BP_OK)
        table->failure = BP_UNSUPPORTED;
    return table->failure == BP_OK;
}

bp_status take_table_failure(state_table *table, bp_error *error) {
    bp_status failure = table->failure;
    table->failure = BP_OK;
    table->work = table->kept.count = 0;

    if (failure == BP_OUT_OF_MEMORY)
        return NO_MEMORY(error);
    if (failure != BP_OK)
        return FAIL(error, failure,
                    "the grammar is too ambiguous: following it for one token passes the limit of "
                    "%d million steps",
                    MOST_WORK / 1000000);
    return BP_OK;
}

/* Lists of items ----------------------------------------------------------------------------- */

void push_item(state_table *table, item_list *list, place_item item) {
    if (list->count < list->capacity || RESERVE(list->items, list->capacity, list->count + 1))
        list->items[list->count++] = item;
    else
        table->failure = BP_OUT_OF_MEMORY;
}

static int compare_items(const void *left, const void *right) {
    const place_item *a = left, *b = right;
    if (a->at != b->at)
        return a->at < b->at ? -1 : 1;
    return memcmp(a, b, sizeof *a);
}

static uint32_t keep_list(state_table *table, interner *lists) {
    place_item *items = table->kept.items;
    size_t count = table->kept.count, distinct = 0;
    table->kept.count = 0;
    if (!spend_table_work(table, 4 * count))
        return 0;

    if (count > 1)
        qsort(items, count, sizeof *items, compare_items);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || compare_items(&items[i], &items[distinct - 1]) != 0)
            items[distinct++] = items[i];

    uint32_t number = 0;
    if (!intern_words(lists, items, distinct * WORDS_IN(place_item), &number))
        table->failure = BP_OUT_OF_MEMORY;
    return number;
}

uint32_t keep_context(state_table *table) {
    return keep_list(table, &table->contexts);
}

uint32_t keep_state(state_table *table) {
    size_t known = table->states.count, classes = table->compiled->class_count;
    if (!RESERVE(table->notes, table->note_capacity, known + 1) ||
        !RESERVE(table->steps, table->step_capacity, (known + 1) * classes))
        table->failure = BP_OUT_OF_MEMORY;

    uint32_t state = keep_list(table, &table->states);
    if (table->states.count > known) {
        table->notes[state].may_leave = state_is_at(table, state, AT_LEAVE);
        spend_table_work(table, classes / 2);
    }
    return state;
}

/* The items are sorted, so those at the fixed places come first. */
bool state_is_at(const state_table *table, uint32_t state, uint32_t at) {
    item_span span = items_of(&table->states, state);
    for (size_t i = 0; i < span.count && span.items[i].at <= at; i++)
        if (span.items[i].at == at)
            return true;
    return false;
}

bool state_may_end(const state_table *table, uint32_t state) {
    return state_is_at(table, state, AT_ACCEPT);
}

/* Steps -------------------------------------------------------------------------------------- */

uint32_t first_state(state_table *table, bool drops_space) {
    start_closure(table);
    reach_place(table, table->compiled->start, UNKNOWN_CONTEXT, 0);
    if (drops_space)
        reach_place(table, AT_FIRST_SPACE, UNKNOWN_CONTEXT, 0);
    return finish_closure(table);
}

static void read_byte(state_table *table, uint32_t state, uint8_t byte) {
    const program *compiled = table->compiled;
    item_span span = items_of(&table->states, state);
    spend_table_work(table, span.count / 4);

    for (size_t i = 0; i < span.count; i++) {
        const instruction *step = &compiled->code[span.items[i].at];
        if (step->operation == DO_BYTE &&
            has_bit(compiled->byte_sets.entries[step->value].words, byte))
            reach_place(table, step->next, span.items[i].context, span.items[i].count);
    }
}

uint32_t work_out_step(state_table *table, uint32_t state, uint8_t byte) {
    if (table->failure != BP_OK)
        return DEAD_STATE;

    uint32_t next = DEAD_STATE;
    if (byte == ' ' && state_is_at(table, state, AT_FIRST_SPACE)) {
        next = first_state(table, false);
    } else {
        start_closure(table);
        read_byte(table, state, byte);
        if (table->reached.count)
            next = finish_closure(table);
    }
    if (table->failure != BP_OK)
        return DEAD_STATE;

    const program *compiled = table->compiled;
    table->steps[(size_t)state * compiled->class_count + compiled->class_of[byte]] = next + 1;
    return next;
}

uint32_t state_after_bytes(state_table *table, uint32_t state, const char *bytes, size_t length) {
    for (size_t i = 0; i < length && state != DEAD_STATE; i++)
        state = state_after_byte(table, state, (uint8_t)bytes[i]);
    return state;
}

/* As add_token_set has it. */
static bool is_in_token_set(const token_index *tokens, const interned *set, uint32_t id) {
    bool is_listed = false;
    for (size_t i = 1; i < set->count; i += 2)
        is_listed |= set->words[i] <= id && id <= set->words[i + 1];

    if (set->words[0])
        return !is_listed && has_bit(tokens->text_tokens, id);

    bool is_alone = set->count == 3 && set->words[1] == set->words[2];
    return is_listed && (is_alone || !has_bit(tokens->end_tokens, id));
}

uint32_t state_after_token(state_table *table, uint32_t state, uint32_t id, const char *bytes,
                           size_t length) {
    const program *compiled = table->compiled;
    const token_index *tokens = compiled->tokens;
    if (has_bit(tokens->end_tokens, id) && state_may_end(table, state))
        return state;

    uint32_t as_text = DEAD_STATE;
    if (has_bit(tokens->text_tokens, id) && !has_bit(compiled->named_tokens, id))
        as_text = state_after_bytes(table, state, bytes, length);
    if (compiled->token_sets.count == 0)
        return as_text;

    start_closure(table);
    item_span span = items_of(&table->states, state);
    for (size_t i = 0; i < span.count; i++) {
        const instruction *step = &compiled->code[span.items[i].at];
        if (step->operation == DO_TOKEN &&
            is_in_token_set(tokens, &compiled->token_sets.entries[step->value], id))
            reach_place(table, step->next, span.items[i].context, span.items[i].count);
    }
    if (table->reached.count == 0)
        return as_text;

    span = items_of(&table->states, as_text);
    for (size_t i = 0; i < span.count; i++)
        reach_place(table, span.items[i].at, span.items[i].context, span.items[i].count);
    return finish_closure(table);
}

/* Copying ------------------------------------------------------------------------------------ */

static void mark_contexts(item_span span, uint32_t *copies) {
    for (size_t i = 0; i < span.count; i++)
        if (has_context(span.items[i]))
            copies[span.items[i].context] = 1;
}

static void copy_items(state_table *table, item_span span, const uint32_t *copies) {
    /* It was all within the allowance once, though not for one token. */
    table->work = 0;

    for (size_t i = 0; i < span.count; i++) {
        place_item item = span.items[i];
        if (has_context(item))
            item.context = copies[item.context];
        push_item(table, &table->kept, item);
    }
}

uint32_t copy_state(state_table *table, const state_table *source, uint32_t state) {
    uint32_t count = (uint32_t)source->contexts.count;
    uint32_t *copies = NEW_ARRAY(uint32_t, count);
    if (!copies) {
        table->failure = BP_OUT_OF_MEMORY;
        return DEAD_STATE;
    }

    /* A context refers only to older ones. */
    mark_contexts(items_of(&source->states, state), copies);
    for (uint32_t context = count; context-- > 0;)
        if (copies[context])
            mark_contexts(items_of(&source->contexts, context), copies);

    for (uint32_t context = 0; context < count; context++) {
        if (copies[context]) {
            copy_items(table, items_of(&source->contexts, context), copies);
            copies[context] = keep_context(table);
        }
    }

    copy_items(table, items_of(&source->states, state), copies);
    free(copies);
    return keep_state(table);
}
