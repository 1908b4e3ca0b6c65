/* The tensors that no layer asks for: a tied output matrix, parts that aren't run, and any that
 * show the model to be another. */
#include <fnmatch.h>

#include "table.h"

#define COMPARED_BYTES (32 * KIB)

/* Buffers that older Transformers saved and now works out, and a head that only training uses. */
static const char *const always_unused[] = {"*rotary_emb.inv_freq", "*rotary_emb.cos_cached",
                                            "*rotary_emb.sin_cached", "*position_ids", "v_head.*"};

static bp_status compare_weights(const weight *a, const weight *b, bool *are_equal,
                                 bp_error *error) {
    uint64_t bytes = weight_bytes(a);
    *are_equal = a->type == b->type && memcmp(&a->shape, &b->shape, sizeof a->shape) == 0;

    for (uint64_t at = 0; *are_equal && at < bytes; at += COMPARED_BYTES) {
        char from_a[COMPARED_BYTES], from_b[COMPARED_BYTES];
        uint64_t count = MIN(bytes - at, COMPARED_BYTES);
        TRY(read_weight(a, at, count, from_a, error));
        TRY(read_weight(b, at, count, from_b, error));
        *are_equal = memcmp(from_a, from_b, count) == 0;
    }
    return BP_OK;
}

static bp_status compare_tensors(const bp_model *files, const model_tensor *a,
                                 const model_tensor *b, bool *are_equal, bp_error *error) {
    weight *first = weight_of_tensor(files, a), *second = weight_of_tensor(files, b);
    bp_status status;
    if (first && second)
        status = compare_weights(first, second, are_equal, error);
    else
        status = NO_MEMORY(error);

    free(first);
    free(second);
    return status;
}

/* As in Transformers, a stored output matrix counts even where the settings say that it is tied. */
bp_status choose_output(weight_table *table, bool may_tie, bool compares, tensor_role *role,
                        bp_error *error) {
    const model_tensor *output =
        locate(table, stored_name(table, (weight_request){.role = TENSOR_OUTPUT}));
    const model_tensor *embedding =
        locate(table, stored_name(table, (weight_request){.role = TENSOR_EMBEDDING}));

    /* Of two tied tensors, safetensors saves only one, and it may be either. */
    table->embedding_is_stored_as_output = may_tie && is_folder(table) && output && !embedding;

    bool is_copy = false;
    if (may_tie && compares && output && embedding)
        TRY(compare_tensors(table->files, output, embedding, &is_copy, error));
    if (is_copy)
        table->is_used[output - table->files->tensors] = true;

    bool is_tied = may_tie && (!output || is_copy || table->embedding_is_stored_as_output);
    *role = is_tied ? TENSOR_EMBEDDING : TENSOR_OUTPUT;
    return BP_OK;
}

static bool matches_any(const char *const *patterns, size_t count, const char *name) {
    for (size_t i = 0; i < count && patterns[i]; i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

static bool may_go_unused(const tensor_layout *layout, const model_tensor *tensor) {
    return matches_any(always_unused, COUNT_OF(always_unused), tensor->report.name) ||
           matches_any(layout->unused, COUNT_OF(layout->unused), tensor->report.name);
}

void excuse_tensor(weight_table *table, weight_request request) {
    const model_tensor *tensor = locate(table, stored_name(table, request));
    if (tensor)
        table->is_used[tensor - table->files->tensors] = true;
}

void excuse_layers(weight_table *table, int64_t first, int64_t count) {
    const char *prefix = layer_prefix(table);
    for (size_t i = 0; count && i < table->files->tensor_count; i++) {
        const char *start = strstr(table->files->tensors[i].report.name, prefix);
        int64_t layer = start ? strtoll(start + strlen(prefix), NULL, 10) : -1;
        if (layer >= first && layer < first + count)
            table->is_used[i] = true;
    }
}

bp_status refuse_unused_tensors(const weight_table *table, bp_error *error) {
    const bp_model *files = table->files;
    const model_tensor *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < files->tensor_count; i++) {
        if (table->is_used[i] || may_go_unused(table->layout, &files->tensors[i]))
            continue;
        if (!first)
            first = &files->tensors[i];
        count++;
    }

    if (!first)
        return BP_OK;
    return FAIL(
        error, BP_UNSUPPORTED,
        "nothing uses the tensor %s (%zu in all are unused), so the results would be "
        "wrong: the settings don't match the weights, or this variant of %s isn't supported",
        first->report.name, count, files->architecture);
}

bp_status refuse_unsupported_types(const bp_model *files, const tensor_layout *layout,
                                   bp_error *error) {
    for (size_t i = 0; i < files->tensor_count; i++)
        if (!may_go_unused(layout, &files->tensors[i]) &&
            !ends_with(files->tensors[i].report.name, COLUMN_ORDER_SUFFIX))
            TRY(check_type(&files->tensors[i], error));
    return BP_OK;
}
