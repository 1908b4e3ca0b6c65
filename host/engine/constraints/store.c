/* Compiles constraints, and keeps those that were used last. */
#include "store.h"

#define MOST_KEPT 64
#define MOST_KEPT_BYTES (128 * MIB)

struct constraint_store {
    const bp_tokenizer *tokenizer;
    uint32_t vocabulary_size;

    /* Apart from `lock`, so that nobody who is generating waits for the index. */
    pthread_mutex_t index_lock;
    bool is_indexed;
    token_index tokens;

    pthread_mutex_t lock;
    constraint *kept[MOST_KEPT + 1]; /* the latest first */
    size_t kept_count;
};

bp_status create_constraint_store(const bp_tokenizer *tokenizer, uint32_t vocabulary_size,
                                  constraint_store **store, bp_error *error) {
    *store = malloc(sizeof **store);
    if (!*store)
        return NO_MEMORY(error);

    **store = (constraint_store){.tokenizer = tokenizer,
                                 .vocabulary_size = vocabulary_size,
                                 .index_lock = PTHREAD_MUTEX_INITIALIZER,
                                 .lock = PTHREAD_MUTEX_INITIALIZER};
    return BP_OK;
}

void destroy_constraint_store(constraint_store *store) {
    if (!store)
        return;

    for (size_t i = 0; i < store->kept_count; i++)
        release_constraint(store->kept[i]);
    free_token_index(&store->tokens);
    pthread_mutex_destroy(&store->index_lock);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

void release_table(shared_table *states) {
    if (states && --states->users == 0) {
        destroy_state_table(states->table);
        free(states);
    }
}

void release_constraint(constraint *shared) {
    if (atomic_fetch_sub(&shared->users, 1) > 1)
        return;

    release_table(shared->newest);
    free_program(&shared->compiled);
    pthread_mutex_destroy(&shared->lock);
    free(shared->key);
    free(shared);
}

/* Compiling ---------------------------------------------------------------------------------- */

phrase constraint_phrase(grammar *rules, uint32_t kind, const char *source) {
    switch (kind) {
    case BP_CONSTRAINT_JSON_SCHEMA: return schema_text_phrase(rules, source);
    case BP_CONSTRAINT_REGEX: return regex_phrase(rules, source);
    case BP_CONSTRAINT_GRAMMAR: return gbnf_phrase(rules, source);
    default: return fail_grammar(rules, BP_INVALID, "there is no kind of constraint %u", kind);
    }
}

static bp_status index_vocabulary(constraint_store *store, bp_error *error) {
    if (!store->tokenizer)
        return FAIL(error, BP_INVALID, "a constraint needs a tokenizer");

    bp_status status = BP_OK;
    pthread_mutex_lock(&store->index_lock);
    if (!store->is_indexed) {
        free_token_index(&store->tokens);
        status = index_tokens(store->tokenizer, store->vocabulary_size, &store->tokens, error);
        store->is_indexed = status == BP_OK;
    }
    pthread_mutex_unlock(&store->index_lock);
    return status;
}

static bp_status compile_recipe(constraint_store *store, const grammar_recipe *recipe,
                                program *compiled, bp_error *error) {
    TRY(index_vocabulary(store, error));

    grammar rules;
    start_grammar(&rules, store->tokenizer);
    phrase root = recipe->build(&rules, recipe->user);
    compile_program(&rules, root, &store->tokens, compiled);
    free_grammar(&rules);

    if (has_failed(&rules))
        return FAIL(error, rules.status, "%s", rules.error.message);
    return BP_OK;
}

static bp_status create_constraint(constraint_store *store, const grammar_recipe *recipe,
                                   uint64_t hash, constraint **made, bp_error *error) {
    constraint *shared = malloc(sizeof *shared);
    if (!shared)
        return NO_MEMORY(error);
    *shared = (constraint){.key = malloc(recipe->key_length + 1),
                           .key_length = recipe->key_length,
                           .key_hash = hash,
                           .tokenizer = store->tokenizer,
                           .users = 1,
                           .lock = PTHREAD_MUTEX_INITIALIZER};

    bp_status status;
    if (shared->key)
        status = compile_recipe(store, recipe, &shared->compiled, error);
    else
        status = NO_MEMORY(error);
    if (status != BP_OK) {
        release_constraint(shared);
        return status;
    }

    memcpy(shared->key, recipe->key, recipe->key_length);
    *made = shared;
    return BP_OK;
}

/* Keeping; these need the lock --------------------------------------------------------------- */

/* Moves those before `index` back by one, and takes a use of the constraint. */
static constraint *put_first(constraint_store *store, size_t index, constraint *shared) {
    for (; index > 0; index--)
        store->kept[index] = store->kept[index - 1];
    store->kept[0] = shared;

    atomic_fetch_add(&shared->users, 1);
    return shared;
}

static constraint *find_kept(constraint_store *store, const grammar_recipe *recipe, uint64_t hash) {
    for (size_t i = 0; i < store->kept_count; i++) {
        constraint *shared = store->kept[i];
        if (shared->key_hash == hash && shared->key_length == recipe->key_length &&
            memcmp(shared->key, recipe->key, recipe->key_length) == 0)
            return put_first(store, i, shared);
    }
    return NULL;
}

static void drop_oldest(constraint_store *store) {
    size_t count = 0, bytes = 0;
    for (; count < MIN(store->kept_count, MOST_KEPT); count++) {
        const constraint *shared = store->kept[count];
        bytes += shared->key_length + shared->compiled.bytes + atomic_load(&shared->table_bytes);
        if (count > 0 && bytes > MOST_KEPT_BYTES)
            break;
    }

    while (store->kept_count > count)
        release_constraint(store->kept[--store->kept_count]);
}

/* Obtaining ---------------------------------------------------------------------------------- */

void trim_store(constraint_store *store) {
    pthread_mutex_lock(&store->lock);
    drop_oldest(store);
    pthread_mutex_unlock(&store->lock);
}

bp_status obtain_constraint(constraint_store *store, uint32_t key_kind,
                            const grammar_recipe *recipe, constraint **found, bp_error *error) {
    /* Equal keys of different kinds get different hashes. */
    uint64_t hash = hash_bytes(0, recipe->key, recipe->key_length) + key_kind;
    pthread_mutex_lock(&store->lock);
    *found = find_kept(store, recipe, hash);
    pthread_mutex_unlock(&store->lock);
    if (*found)
        return BP_OK;

    constraint *made;
    TRY(create_constraint(store, recipe, hash, &made, error));

    /* Another thread may have compiled the same meanwhile. */
    pthread_mutex_lock(&store->lock);
    *found = find_kept(store, recipe, hash);
    if (!*found) {
        *found = put_first(store, store->kept_count++, made);
        made = NULL;
        drop_oldest(store);
    }
    pthread_mutex_unlock(&store->lock);

    if (made)
        release_constraint(made);
    return BP_OK;
}
