/* What the lowering knows of each kernel, and which of them a device takes. */
#include "lowering.h"

#define LEAST_PLAIN_THREADS 16

enum {
    TAKES_PRODUCT = 1, /* product_arguments, rather than a node's */
    READS_WEIGHTS = 2, /* its key's type is always that of the weights */
    IS_PLUGINS_OWN = 4 /* the plugin sized its shared memory, and so knows that it fits */
};

static const uint8_t traits[KERNEL_flash + 1] = {
    [KERNEL_route] = TAKES_PRODUCT,
    [KERNEL_to_halves] = TAKES_PRODUCT,
    [KERNEL_to_codes] = TAKES_PRODUCT,
    [KERNEL_join_tiles] = TAKES_PRODUCT,
    [KERNEL_finish_heads] = TAKES_PRODUCT,
    [KERNEL_few_pairs] = TAKES_PRODUCT,
    [KERNEL_matvec_codes] = TAKES_PRODUCT | READS_WEIGHTS,
    [KERNEL_matvec_floats] = TAKES_PRODUCT | READS_WEIGHTS,
    [KERNEL_tiles] = TAKES_PRODUCT | READS_WEIGHTS,
    [KERNEL_code_tiles] = TAKES_PRODUCT | READS_WEIGHTS,
    [KERNEL_matrix_tiles] = TAKES_PRODUCT | READS_WEIGHTS | IS_PLUGINS_OWN,
    [KERNEL_flash] = IS_PLUGINS_OWN,
};

const char *kernel_name(kernel function) {
#define KERNEL_NAME(name) #name,
    static const char *const names[] = {SHARED_KERNELS(KERNEL_NAME) "matrix_tiles", "flash"};
    return names[function];
}

bool is_product_kernel(kernel function) {
    return traits[function] & TAKES_PRODUCT;
}

static const char *name_key_type(uint32_t type) {
    if (type == ANY_TYPE)
        return "blocks";
    if (type == ANY_EXTRA_TYPE)
        return "extra types";
    if (type == ANY_PLAIN_TYPE)
        return "floats";

#define LABEL_CASE(with, name, label, ...)                                                         \
    case BP_TYPE_##name: return #label;
    switch (type) {
        WEIGHT_TYPE_TABLE(LABEL_CASE, 0)
    default: return "?";
    }
}

void describe_kernel(const kernel_key *key, char *text, size_t size) {
    /* A type of 0 is f32 only where there are weights. Elsewhere it means that none was chosen. */
    if (!key->type && !(traits[key->function] & READS_WEIGHTS)) {
        format_into(text, size, "%s", kernel_name(key->function));
        return;
    }

    format_into(text, size, "%s for %s", kernel_name(key->function), name_key_type(key->type));
}

static bool is_same_code(const kernel_key *a, const kernel_key *b) {
    return a->function == b->function && a->type == b->type &&
           (a->scale == b->scale || a->function == KERNEL_matrix_tiles);
}

static bool was_refused(const gpu_backend *backend, const kernel_key *key) {
    for (size_t i = 0; i < backend->kernel_count; i++) {
        const known_kernel *known = &backend->kernels[i];
        if (known->verdict == BP_OK || !is_same_code(&known->key, key))
            continue;

        /* The other verdict, BP_INVALID, says that fewer threads may do. */
        if (known->verdict == BP_UNSUPPORTED || key->threads >= known->key.threads)
            return true;
    }
    return false;
}

bool is_usable(const gpu_backend *backend, const kernel_key *key) {
    if (!key->threads || key->threads > backend->most_threads || was_refused(backend, key))
        return false;
    if (traits[key->function] & IS_PLUGINS_OWN)
        return true;
    return 4 * key->shared_words + 16 * key->shared_quads <= backend->shared_bytes;
}

static bool carries_heads(kernel function) {
    return function == KERNEL_head_scan || function == KERNEL_gated_delta;
}

static void size_shared_memory(kernel_key *key) {
    if (key->function == KERNEL_attention) {
        key->shared_words = ATTENTION_ROWS * (key->threads + ATTENTION_KEYS);
        key->shared_quads = ATTENTION_KEYS * ATTENTION_VALUES / 4;
    } else if (key->function == KERNEL_plain_product) {
        key->shared_words = PLAIN_PRODUCT_TOKENS * key->threads;
    } else if (carries_heads(key->function)) {
        key->shared_words = (4 + 4) * key->threads; /* the crews' sums, and the staged inputs */
        key->shared_quads = STAGED_QUADS * key->threads;
    } else if (key->function == KERNEL_channel_scan || key->function == KERNEL_survey_parts) {
        key->shared_words = 4 * key->threads;
    } else if (key->function == KERNEL_shortlist) {
        /* Its scale bounds the count, and so the threads that have candidates. */
        uint32_t candidates = key->scale + (MIN(key->scale, key->threads) + 1) * THREAD_ENTRIES;
        key->shared_words = 2 * (key->threads + 2 * MOST_SHORTLIST + candidates);
    } else if (key->function == KERNEL_pick_experts) {
        key->shared_words = key->threads + 3 * MOST_RANKED;
    } else if (key->function == KERNEL_merge_splits) {
        key->shared_words = 2 * key->threads;
        key->shared_quads = key->threads;
    } else if (key->function == KERNEL_finish_heads) {
        key->shared_words = 3 * key->threads;
    } else {
        key->shared_words = key->threads;
    }
}

bool size_plain(const gpu_backend *backend, kernel_key *key) {
    bool attends = key->function == KERNEL_attention;
    uint32_t most = attends ? MOST_ATTENTION_THREADS : MOST_PLAIN_THREADS;
    uint32_t least = attends ? ATTENTION_VALUES / 4 : LEAST_PLAIN_THREADS;
    if (carries_heads(key->function))
        most = MOST_HEAD_THREADS;

    for (key->threads = most; key->threads >= least; key->threads /= 2) {
        key->team = MIN(backend->team, key->threads);
        size_shared_memory(key);
        if (is_usable(backend, key))
            return true;
    }
    return false;
}

bp_status choose_plain(const lowering *work, kernel_key *key) {
    if (size_plain(work->backend, key))
        return BP_OK;

    char name[64];
    describe_kernel(key, name, sizeof name);
    return FAIL(work->error, BP_UNSUPPORTED, "the driver can't build the kernel %s", name);
}

static const known_kernel *find_known(const gpu_backend *backend, const kernel_key *key) {
    for (size_t i = 0; i < backend->kernel_count; i++)
        if (memcmp(&backend->kernels[i].key, key, sizeof *key) == 0)
            return &backend->kernels[i];
    return NULL;
}

bp_status build_once(gpu_backend *backend, launch *call, bool *is_built, bp_error *error) {
    const known_kernel *known = find_known(backend, &call->key);
    if (!known) {
        if (!RESERVE(backend->kernels, backend->kernel_capacity, backend->kernel_count + 1))
            return NO_MEMORY(error);

        known_kernel added = {.key = call->key};
        added.verdict = backend->build(backend->device, &call->key, &added.built, error);
        bool is_refusal = added.verdict == BP_UNSUPPORTED || added.verdict == BP_INVALID;
        if (added.verdict != BP_OK && !is_refusal)
            return added.verdict;

        backend->kernels[backend->kernel_count] = added;
        known = &backend->kernels[backend->kernel_count++];
    }

    call->built = known->built;
    *is_built = known->verdict == BP_OK;
    return BP_OK;
}
