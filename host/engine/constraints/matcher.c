/* One reply's place in a constraint. */
#include "store.h"

#define LARGEST_TABLE (32 * MIB)

struct matcher {
    constraint_store *store;
    constraint *shared;
    shared_table *states; /* null before its first call */
    uint32_t state;       /* DEAD_STATE before its first call, and after a restart */
    bool drops_space, may_end;
};

static bp_status create_for_key(constraint_store *store, uint32_t key_kind,
                                const grammar_recipe *recipe, matcher **place, bp_error *error) {
    *place = NULL;
    constraint *shared;
    TRY(obtain_constraint(store, key_kind, recipe, &shared, error));

    *place = malloc(sizeof **place);
    if (!*place) {
        release_constraint(shared);
        return NO_MEMORY(error);
    }

    **place = (matcher){.store = store, .shared = shared};
    restart_matcher(*place, false);
    return BP_OK;
}

bp_status create_matcher(constraint_store *store, const grammar_recipe *recipe, matcher **place,
                         bp_error *error) {
    return create_for_key(store, UINT32_MAX, recipe, place, error);
}

typedef struct {
    uint32_t kind;
    const char *text;
} constraint_source;

static phrase build_from_source(grammar *rules, void *user) {
    const constraint_source *source = user;
    return constraint_phrase(rules, source->kind, source->text);
}

bp_status create_source_matcher(constraint_store *store, uint32_t kind, const char *source,
                                matcher **place, bp_error *error) {
    grammar_recipe recipe = {source, strnlen(source, LONGEST_SOURCE + 1), build_from_source,
                             &(constraint_source){kind, source}};
    return create_for_key(store, kind, &recipe, place, error);
}

void destroy_matcher(matcher *place) {
    if (!place)
        return;

    pthread_mutex_lock(&place->shared->lock);
    release_table(place->states);
    pthread_mutex_unlock(&place->shared->lock);

    release_constraint(place->shared);
    trim_store(place->store);
    free(place);
}

void restart_matcher(matcher *place, bool drops_space) {
    place->state = DEAD_STATE;
    place->drops_space = drops_space;
    place->may_end = place->shared->compiled.rules[0].may_be_empty;
}

bool matcher_may_end(const matcher *place) {
    return place->may_end;
}

/* Tables; these need the lock ---------------------------------------------------------------- */

static bp_status replace_table(constraint *shared, bp_error *error) {
    shared_table *fresh = malloc(sizeof *fresh);
    state_table *table = create_state_table(&shared->compiled);
    if (!fresh || !table) {
        free(fresh);
        destroy_state_table(table);
        return NO_MEMORY(error);
    }

    *fresh = (shared_table){.table = table, .users = 1};
    release_table(shared->newest);
    shared->newest = fresh;
    return BP_OK;
}

/* A table starts with copies of its matchers' states, which must not fill it by themselves. */
static bool is_full(const shared_table *states) {
    return size_of_state_table(states->table) > LARGEST_TABLE + 2 * states->copied_bytes;
}

static bp_status move_to_newest_table(matcher *place, bp_error *error) {
    constraint *shared = place->shared;
    if (!shared->newest || is_full(shared->newest))
        TRY(replace_table(shared, error));

    shared_table *newest = shared->newest;
    if (place->states == newest)
        return BP_OK;

    if (place->state != DEAD_STATE) {
        size_t before = size_of_state_table(newest->table);
        uint32_t copy = copy_state(newest->table, place->states->table, place->state);
        TRY(take_table_failure(newest->table, error));
        newest->copied_bytes += size_of_state_table(newest->table) - before;
        place->state = copy;
    }

    release_table(place->states);
    place->states = newest;
    newest->users++;
    return BP_OK;
}

/* Steps -------------------------------------------------------------------------------------- */

/* After a success, the lock is held until end_step. */
static bp_status begin_step(matcher *place, state_table **table, bp_error *error) {
    pthread_mutex_lock(&place->shared->lock);
    bp_status status = move_to_newest_table(place, error);
    if (status == BP_OK && place->state == DEAD_STATE) {
        place->state = first_state(place->states->table, place->drops_space);
        status = take_table_failure(place->states->table, error);
    }

    if (status == BP_OK)
        *table = place->states->table;
    else
        pthread_mutex_unlock(&place->shared->lock);
    return status;
}

/* Moves to `next`, unless that is dead. */
static bp_status end_step(matcher *place, uint32_t next, bp_error *error) {
    state_table *table = place->states->table;
    bp_status status = take_table_failure(table, error);
    if (status == BP_OK && next != DEAD_STATE) {
        place->state = next;
        place->may_end = state_may_end(table, next);
    }

    atomic_store(&place->shared->table_bytes, size_of_state_table(table));
    pthread_mutex_unlock(&place->shared->lock);
    return status;
}

bp_status find_token_mask(matcher *place, const uint32_t **mask, bp_error *error) {
    state_table *table;
    TRY(begin_step(place, &table, error));

    *mask = mask_of_state(table, place->state);
    return end_step(place, place->state, error);
}

bp_status match_token(matcher *place, int32_t id, bool *fits, bp_error *error) {
    *fits = false;
    if (id < 0 || (uint32_t)id >= place->shared->compiled.tokens->size)
        return BP_OK;

    size_t length;
    const char *bytes = bp_token_bytes(place->shared->tokenizer, id, &length);
    state_table *table;
    TRY(begin_step(place, &table, error));

    uint32_t next = state_after_token(table, place->state, (uint32_t)id, bytes, length);
    *fits = next != DEAD_STATE;
    return end_step(place, next, error);
}

bp_status match_bytes(matcher *place, const char *bytes, size_t length, bool *fits,
                      bp_error *error) {
    *fits = false;
    state_table *table;
    TRY(begin_step(place, &table, error));

    uint32_t next = state_after_bytes(table, place->state, bytes, length);
    *fits = next != DEAD_STATE;
    return end_step(place, next, error);
}
