#include "schedule.h"

/* With several pieces each, threads end together though the costs are rough. */
#define PIECES_PER_THREAD 4
/* A shorter part isn't worth merging. */
#define LEAST_PART_KEYS (2 * ATTENTION_KEYS)

/* A tile's cost is keys times queries. Fetching a key costs as much as this many more queries, and
 * starting and ending as much as this many more keys. */
#define FETCHING_QUERIES 12
#define STARTING_KEYS 16

#define SLOT_ALIGNMENT 64

attention_cut choose_cut(const lowering *state) {
    const bp_tensor *q = input_tensor(state, QUERIES), *keys = input_tensor(state, KEYS);
    const int64_t value_size = output_tensor(state)->shape[3];
    const int64_t *table = input_tensor(state, SEQUENCES)->shape;

    attention_cut cut = {.tokens = q->shape[1],
                         .cache_heads = keys->shape[1],
                         .group = q->shape[2] / keys->shape[1],
                         .capacity = (table[3] - FIRST_PAGE) * keys->shape[2],
                         .partial_floats = value_size + PARTIAL_EXTRAS,
                         .kernel_floats = attention_workspace_floats(q->shape[3], value_size)};
    cut.tile_tokens = MIN(MAX(MOST_ATTENTION_QUERIES / cut.group, 1), cut.tokens);
    cut.slot_floats = cut.tile_tokens * cut.group * cut.partial_floats;

    int64_t enough_pieces = PIECES_PER_THREAD * (int64_t)state->threads;
    int64_t most_parts = MAX(cut.capacity / LEAST_PART_KEYS, 1);
    if (state->threads > 1 && most_parts > 1)
        cut.slots = enough_pieces;

    int64_t full_tiles = cut.cache_heads * CEIL_DIV(cut.tokens, cut.tile_tokens);
    int64_t most_pieces = cut.cache_heads * cut.tokens * most_parts;
    cut.chunks = MAX(full_tiles, MIN(most_pieces, enough_pieces));
    return cut;
}

static int64_t bytes_before_slots(const attention_cut *cut) {
    int64_t per_token = sizeof(tile) + sizeof(int32_t);
    int64_t counts = (1 + cut->slots) * (int64_t)sizeof(int64_t);
    return ROUND_UP(counts + cut->tokens * per_token, SLOT_ALIGNMENT);
}

int64_t schedule_bytes(const attention_cut *cut) {
    return bytes_before_slots(cut) + cut->slots * cut->slot_floats * (int64_t)sizeof(float);
}

schedule schedule_of(const task *work) {
    const attention_cut *cut = work->detail;
    schedule found = {.tile_count = (int64_t *)work->shared,
                      .slots = (float *)(work->shared + bytes_before_slots(cut))};
    found.tiles = (tile *)(found.tile_count + 1);
    found.parts_left = (int64_t *)(found.tiles + cut->tokens);
    found.owners = (int32_t *)(found.parts_left + cut->slots);
    return found;
}

/* Backwards, as the first sequence to claim a query has it. */
static void find_owners(operand table, int64_t tokens, int32_t *owners) {
    memset(owners, -1, (size_t)tokens * sizeof *owners);

    for (int64_t s = table.shape[2]; s--;) {
        const int32_t *row = row_at(table, (row_index){0, 0, s});
        int64_t end = MIN((int64_t)row[FIRST_QUERY] + row[QUERY_COUNT], tokens);
        for (int64_t token = MAX(row[FIRST_QUERY], 0); token < end; token++)
            owners[token] = (int32_t)s;
    }
}

/* The keys that any of a tile's tokens sees. */
static int64_t count_keys(const task *work, const tile *tokens) {
    if (!tokens->sequence)
        return 0;

    const bp_attention_params *params = &work->node->params.attention;
    int64_t position = first_position_of(work->detail, tokens);
    int64_t start = 0, end = length_of(work->detail, tokens->sequence);
    if (params->window)
        start = MAX(position - params->window + 1, 0);
    if (params->causal)
        end = MIN(position + tokens->count, end);
    return MAX(end - start, 0);
}

/* Leaves in each tile's `parts` the most that it is worth. Returns the cost of one head. */
static int64_t cut_tiles(const task *work, const schedule *plan) {
    const attention_cut *cut = work->detail;
    operand table = input_of(work, SEQUENCES);
    int64_t cost = 0;
    *plan->tile_count = 0;

    for (int64_t first = 0; first < cut->tokens;) {
        int32_t owner = plan->owners[first];
        tile next = {.first = first, .count = 1, .start = cost};
        while (next.count < MIN(cut->tile_tokens, cut->tokens - first) &&
               plan->owners[first + next.count] == owner)
            next.count++;
        if (owner >= 0)
            next.sequence = row_at(table, (row_index){0, 0, owner});

        int64_t keys = count_keys(work, &next);
        next.cost = (keys + STARTING_KEYS) * (next.count * cut->group + FETCHING_QUERIES);
        next.parts = keys / LEAST_PART_KEYS;

        plan->tiles[(*plan->tile_count)++] = next;
        cost += next.cost;
        first += next.count;
    }
    return cost;
}

void make_schedule(const task *work) {
    const attention_cut *cut = work->detail;
    const schedule plan = schedule_of(work);
    find_owners(input_of(work, SEQUENCES), cut->tokens, plan.owners);
    const int64_t whole_cost = cut_tiles(work, &plan) * cut->cache_heads;

    /* A tile gets its share of the slots, rounded down, so they never run out. */
    int64_t slot = 0;
    for (tile *next = plan.tiles; next < plan.tiles + *plan.tile_count; next++) {
        next->parts = MAX(MIN(next->parts, next->cost * cut->slots / whole_cost), 1);
        next->first_slot = slot;

        for (int64_t head = 0; next->parts > 1 && head < cut->cache_heads; head++) {
            plan.parts_left[slot] = next->parts;
            slot += next->parts;
        }
    }
}
