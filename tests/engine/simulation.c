#include "simulation.h"

#include "tests/support/harness.h"

#define SPOILED 0xbadU

static const graph_shape largest = {.tokens = MOST_BATCH + 1,
                                    .sequences = MOST_PARTS,
                                    .table_pages = CEIL_DIV(LONGEST, PAGE_TOKENS),
                                    .rows = MOST_PARTS};

simulation *start_simulation(cache_sizes sizes) {
    simulation *world = NEW_ARRAY(simulation, 1);
    assert_non_null(world);
    assert_ok(open_cache(&world->cache, sizes, &test_error));
    assert_ok(allocate_inputs(&world->inputs, largest, &test_error));
    return world;
}

void stop_simulation(simulation *world) {
    forget_all(&world->cache);
    assert_int_equal(world->cache.slots.held_count, 0);
    for (int kind = 0; kind < PAGE_KINDS; kind++)
        assert_int_equal(world->cache.pages[kind].held_count, 0);

    close_cache(&world->cache);
    free_inputs(&world->inputs);
    free(world);
}

static uint64_t add_token(uint64_t hash, int32_t id) {
    return hash_bytes(hash, &id, sizeof id);
}

/* hashes[i] is for the first i tokens. */
static void hash_prefixes(const step_part *part, uint64_t hashes[LONGEST + 1]) {
    const cached_text *text = part->text;
    hashes[0] = text->regime;
    for (uint32_t i = 0; i < text->length + part->guesses; i++)
        hashes[i + 1] = add_token(hashes[i], text->tokens[i]);
}

static void write_row(simulation *world, int kind, int32_t row, uint64_t hash) {
    if (row < 0)
        return;

    assert_true((uint32_t)row < world->cache.pages[kind].count * PAGE_TOKENS);
    world->rows[kind][row] = hash;
    world->is_row_unsure[kind][row] = true;
}

static void copy_pages(simulation *world, const step_part *part) {
    if (!fill_copier(&world->inputs, part))
        return;

    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        for (int i = 0; i < PAGE_TOKENS; i++) {
            int32_t from = world->inputs.copied_from[kind][i];
            write_row(world, kind, world->inputs.copied_to[kind][i],
                      from < 0 ? 0 : world->rows[kind][from]);
        }
    }
}

static const int32_t *table_row(const simulation *world, int kind, uint32_t sequence) {
    return world->inputs.page_tables[kind] +
           (size_t)sequence * (SEQUENCE_PAGES + largest.table_pages);
}

static void write_keys(simulation *world, uint32_t sequence, const uint64_t *hashes) {
    const step_inputs *inputs = &world->inputs;
    const int32_t *table = table_row(world, FULL_PAGES, sequence);
    for (int32_t i = 0; i < table[SEQUENCE_QUERY_COUNT]; i++) {
        int32_t token = table[SEQUENCE_FIRST_QUERY] + i;
        uint64_t hash = add_token(hashes[inputs->positions[token]], inputs->ids[token]);
        for (int kind = 0; kind < PAGE_KINDS; kind++)
            write_row(world, kind, inputs->cache_rows[kind][token], hash);
    }
}

static void attend(const simulation *world, int kind, uint32_t sequence, const uint64_t *hashes) {
    const int32_t *table = table_row(world, kind, sequence);
    int32_t length = table[SEQUENCE_LENGTH];
    int32_t first = 0;
    if (kind == WINDOW_PAGES)
        first =
            MAX(length - table[SEQUENCE_QUERY_COUNT] - (int32_t)world->cache.sizes.window + 1, 0);

    for (int32_t position = first; position < length; position++) {
        int32_t page = table[SEQUENCE_PAGES + position / PAGE_TOKENS];
        assert_true(page >= 0);
        assert_true(world->rows[kind][page * PAGE_TOKENS + position % PAGE_TOKENS] ==
                    hashes[position + 1]);
    }
}

/* Runs may take any order, so none may end in a slot that another uses. */
static void recur(simulation *world, const step_plan *step, uint32_t sequence,
                  const uint64_t *hashes) {
    const int32_t *run = world->inputs.runs + (size_t)sequence * BP_RUN_FIELDS;
    for (uint32_t i = 0; i < step->part_count; i++) {
        const int32_t *other = world->inputs.runs + (size_t)i * BP_RUN_FIELDS;
        assert_true(other == run || (other[BP_RUN_START_SLOT] != run[BP_RUN_END_SLOT] &&
                                     other[BP_RUN_END_SLOT] != run[BP_RUN_END_SLOT]));
    }

    uint64_t state = run[BP_RUN_START_SLOT] < 0 ? hashes[0] : world->slots[run[BP_RUN_START_SLOT]];
    for (int32_t i = 0; i < run[BP_RUN_TOKENS]; i++)
        state = add_token(state, world->inputs.ids[run[BP_RUN_FIRST] + i]);

    const step_part *part = &step->parts[sequence];
    assert_true(state == hashes[part->text->computed + part->count]);
    world->slots[run[BP_RUN_END_SLOT]] = state;
    world->is_slot_unsure[run[BP_RUN_END_SLOT]] = true;
}

static void settle(uint64_t *values, bool *is_unsure, size_t count, step_outcome outcome) {
    for (size_t i = 0; outcome != STEP_SUBMITTED && i < count; i++) {
        if (is_unsure[i] && outcome == STEP_FAILED)
            values[i] = SPOILED;
        is_unsure[i] = false;
    }
}

void simulate_step(simulation *world, step_plan *step, step_outcome outcome) {
    uint64_t hashes[MOST_PARTS][LONGEST + 1] = {0};
    for (uint32_t i = 0; i < step->part_count; i++) {
        copy_pages(world, &step->parts[i]);
        hash_prefixes(&step->parts[i], hashes[i]);
    }

    fill_inputs(&world->inputs, step, largest);
    for (uint32_t i = 0; i < step->part_count; i++)
        write_keys(world, i, hashes[i]);

    for (uint32_t i = 0; i < step->part_count; i++) {
        for (int kind = 0; kind < PAGE_KINDS; kind++)
            if (world->cache.pages[kind].count)
                attend(world, kind, i, hashes[i]);
        if (world->cache.slots.count)
            recur(world, step, i, hashes[i]);
    }

    for (int kind = 0; kind < PAGE_KINDS; kind++)
        settle(world->rows[kind], world->is_row_unsure[kind],
               (size_t)world->cache.pages[kind].count * PAGE_TOKENS, outcome);
    settle(world->slots, world->is_slot_unsure, MOST_SLOTS, outcome);
    end_step(&world->cache, step, outcome);
}

static void count_holder(pool_unit *units, int32_t unit, bool is_live) {
    if (unit != NO_UNIT) {
        units[unit].holders++;
        units[unit].live_holders += is_live;
    }
}

static void assert_pool_is(const unit_pool *pool, const pool_unit *counted) {
    uint32_t held = 0, live = 0;
    for (uint32_t i = 0; i < pool->count; i++) {
        assert_int_equal(pool->units[i].holders, counted[i].holders);
        assert_int_equal(pool->units[i].live_holders, counted[i].live_holders);
        held += counted[i].holders != 0;
        live += counted[i].live_holders != 0;
    }
    assert_int_equal(pool->held_count, held);
    assert_int_equal(pool->live_count, live);
}

void assert_books_balance(const text_cache *cache) {
    pool_unit pages[PAGE_KINDS][MOST_PAGES] = {0}, slots[MOST_SLOTS] = {0};
    const struct text_list *lists[] = {&cache->live, &cache->remembered};
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        const cached_text *text;
        TAILQ_FOREACH (text, lists[list], link) {
            count_holder(slots, text->slot, text->is_live);
            for (int kind = 0; kind < PAGE_KINDS; kind++)
                for (uint32_t i = text->pages[kind].first; i < text->pages[kind].end; i++)
                    count_holder(pages[kind], text->pages[kind].units[i], text->is_live);
        }
    }

    for (int kind = 0; kind < PAGE_KINDS; kind++)
        assert_pool_is(&cache->pages[kind], pages[kind]);
    assert_pool_is(&cache->slots, slots);
    assert_true(cache->remembered_count <= cache->sizes.most_remembered);
}
