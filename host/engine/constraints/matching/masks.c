/* The tokens that a state allows.
 *
 * Inside a string nearly every token is allowed, so the whole trie has to be walked; and each
 * string of a schema, and each count of its length, is another state. But those states have the
 * same outline: their places, without the callers, and with counts that are far from a bound made
 * equal. So the trie is walked once for an outline. That settles all tokens but the few doubtful
 * ones that run on past the end of the rule, or are very long; only those are tried on each state.
 */
#include "states.h"

/* An outline's counts act as the real ones do for this many bytes. */
#define HORIZON 32
/* An outline is of no use if more than this share of the trie is doubtful. */
#define DOUBTFUL_SHARE 16
#define FEW_NODES 256

/* The place with a count that acts as its own does for so many bytes, and that is the same for all
 * counts that are far from a bound. */
static place_item round_count(const program *compiled, place_item item, size_t bytes) {
    counter_range range = compiled->counters[compiled->code[item.at].counter];
    size_t margin = bytes + 2;
    if (item.count + margin < range.least)
        item.count = range.least - (uint32_t)margin;
    else if (item.count >= range.least && item.count + margin < range.most)
        item.count = range.least;
    return item;
}

/* A state with the same mask, which stands for many that differ only in their counts. */
static uint32_t stand_in_for(state_table *table, uint32_t state) {
    const program *compiled = table->compiled;
    item_span span = items_of(&table->states, state);
    for (size_t i = 0; i < span.count; i++)
        push_item(table, &table->kept,
                  round_count(compiled, span.items[i], compiled->tokens->longest));
    return keep_state(table);
}

static uint32_t outline_of(state_table *table, uint32_t state) {
    const program *compiled = table->compiled;
    item_span span = items_of(&table->states, state);
    for (size_t i = 0; i < span.count; i++) {
        place_item item = round_count(compiled, span.items[i], HORIZON);
        item.context = UNKNOWN_CONTEXT;
        if (compiled->code[item.at].operation == DO_BYTE)
            push_item(table, &table->kept, item);
    }
    return keep_state(table);
}

static size_t horizon_of(const state_table *table, uint32_t outline) {
    item_span span = items_of(&table->states, outline);
    for (size_t i = 0; i < span.count; i++)
        if (table->compiled->code[span.items[i].at].counter)
            return HORIZON;
    return SIZE_MAX;
}

static const uint32_t *keep_words_in_table(state_table *table, const void *words, size_t count) {
    uint32_t number;
    if (table->failure != BP_OK)
        return NULL;
    if (!intern_words(&table->masks, words, count, &number)) {
        table->failure = BP_OUT_OF_MEMORY;
        return NULL;
    }
    return table->masks.entries[number].words;
}

/* Adds the trie's tokens that the state can read to the scratch mask. */
static void walk_trie(state_table *table, uint32_t state, trie tokens) {
    uint32_t *states = table->path_states, *mask = table->scratch_mask;
    states[0] = state;

    for (size_t i = 0; i < tokens.count;) {
        trie_node node = tokens.nodes[i];
        uint32_t next = state_after_byte(table, states[node.depth - 1], (uint8_t)node.byte);
        if (next == DEAD_STATE) {
            i = node.after;
            continue;
        }

        states[node.depth] = next;
        set_bit(mask, node.id);
        i++;
    }
}

typedef struct {
    trie_node *nodes;
    size_t count, capacity;
    size_t latest; /* the index in the whole trie of the last subtree that was added */
} doubtful_list;

/* Adds a node with all below it, after those above it. Gives false if there are now too many. */
static bool add_doubtful(state_table *table, doubtful_list *list, size_t index) {
    trie whole = table->compiled->tokens->spellings;
    trie_node top = whole.nodes[index];
    size_t below = top.after - index, needed = list->count + top.depth + below;
    if (needed > FEW_NODES + whole.count / DOUBTFUL_SHARE)
        return false;
    if (!RESERVE(list->nodes, list->capacity, needed)) {
        table->failure = BP_OUT_OF_MEMORY;
        return false;
    }

    bool is_first = list->count == 0;
    for (size_t depth = 1; depth < top.depth; depth++)
        if (is_first || table->path_nodes[depth] > list->latest)
            list->nodes[list->count++] = whole.nodes[table->path_nodes[depth]];

    memcpy(list->nodes + list->count, whole.nodes + index, below * sizeof top);
    list->count += below;
    list->latest = index;
    return true;
}

/* As walk_trie, over the whole trie. Gives false if it gave up. */
static bool sort_tokens(state_table *table, uint32_t outline, doubtful_list *doubtful) {
    trie whole = table->compiled->tokens->spellings;
    uint32_t *states = table->path_states, *nodes = table->path_nodes, *mask = table->scratch_mask;
    size_t horizon = horizon_of(table, outline);
    states[0] = outline;

    for (size_t i = 0; i < whole.count;) {
        trie_node node = whole.nodes[i];
        uint32_t next = state_after_byte(table, states[node.depth - 1], (uint8_t)node.byte);
        if (next != DEAD_STATE && node.depth <= horizon) {
            states[node.depth] = next;
            nodes[node.depth] = (uint32_t)i++;
            set_bit(mask, node.id);
            continue;
        }

        bool is_doubtful = node.depth > horizon;
        for (size_t depth = node.depth; !is_doubtful && depth-- > 1;)
            is_doubtful = table->notes[states[depth]].may_leave;
        if (is_doubtful && !add_doubtful(table, doubtful, i))
            return false;
        i = node.after;
    }
    return true;
}

static void walk_outline(state_table *table, uint32_t outline) {
    size_t words = table->compiled->tokens->mask_words;
    memset(table->scratch_mask, 0, words * sizeof(uint32_t));

    doubtful_list doubtful = {0};
    const uint32_t *sure = NULL, *nodes = NULL;
    if (sort_tokens(table, outline, &doubtful)) {
        link_trie(doubtful.nodes, doubtful.count);
        sure = keep_words_in_table(table, table->scratch_mask, words);
        nodes = keep_words_in_table(table, doubtful.nodes, doubtful.count * WORDS_IN(trie_node));
    }
    free(doubtful.nodes);

    state_notes *notes = &table->notes[outline];
    notes->is_walked = table->failure == BP_OK;
    notes->sure_tokens = sure;
    notes->doubtful_tokens = (trie){(const trie_node *)nodes, doubtful.count};
}

/* Leaves them in the scratch mask. */
static void find_text_tokens(state_table *table, uint32_t state) {
    const token_index *tokens = table->compiled->tokens;
    size_t mask_bytes = tokens->mask_words * sizeof(uint32_t);

    state_notes known = {0};
    if (!state_is_at(table, state, AT_FIRST_SPACE)) {
        uint32_t outline = outline_of(table, state);
        if (!table->notes[outline].is_walked)
            walk_outline(table, outline);
        known = table->notes[outline];
    }
    if (table->failure != BP_OK)
        return;

    if (known.sure_tokens) {
        memcpy(table->scratch_mask, known.sure_tokens, mask_bytes);
        walk_trie(table, state, known.doubtful_tokens);
    } else {
        memset(table->scratch_mask, 0, mask_bytes);
        walk_trie(table, state, tokens->spellings);
    }
}

static void apply_token_sets(state_table *table, uint32_t state) {
    const program *compiled = table->compiled;
    size_t words = compiled->tokens->mask_words;
    for (size_t i = 0; i < words; i++)
        table->scratch_mask[i] &= ~compiled->named_tokens[i];

    item_span span = items_of(&table->states, state);
    for (size_t i = 0; i < span.count; i++) {
        const instruction *step = &compiled->code[span.items[i].at];
        bool is_repeat = i > 0 && span.items[i].at == span.items[i - 1].at;
        if (step->operation != DO_TOKEN || is_repeat)
            continue;

        const interned *set = &compiled->token_sets.entries[step->value];
        if (spend_table_work(table, set->count * words / 32))
            add_token_set(compiled->tokens, set, table->scratch_mask);
    }
}

static const uint32_t *find_mask(state_table *table, uint32_t state) {
    if (table->notes[state].mask || table->failure != BP_OK)
        return table->notes[state].mask;

    const token_index *tokens = table->compiled->tokens;
    find_text_tokens(table, state);
    if (table->compiled->token_sets.count)
        apply_token_sets(table, state);
    if (state_may_end(table, state))
        for (size_t i = 0; i < tokens->mask_words; i++)
            table->scratch_mask[i] |= tokens->end_tokens[i];

    table->notes[state].mask = keep_words_in_table(table, table->scratch_mask, tokens->mask_words);
    return table->notes[state].mask;
}

const uint32_t *mask_of_state(state_table *table, uint32_t state) {
    if (!table->notes[state].mask) {
        const uint32_t *mask = find_mask(table, stand_in_for(table, state));
        table->notes[state].mask = mask;
    }
    return table->notes[state].mask;
}
