/* Finds each adapter's pair for a matrix, and tells when an adapter is for another model. */
#include "adapted.h"

#include "table.h"

static bp_status refuse_base(const bp_adapter *adapter, bp_error *error) {
    if (*adapter->base)
        prefix_error(error, "the adapter %s was made for another model, %s", adapter->path,
                     adapter->base);
    else
        prefix_error(error, "the adapter %s was made for another model", adapter->path);
    return BP_INVALID;
}

static bp_status check_architecture(const bp_model *files, const bp_adapter *adapter,
                                    bp_error *error) {
    if (!adapter->is_gguf || files->config ||
        strcmp(adapter->architecture, files->architecture) == 0)
        return BP_OK;

    bp_fail(error, BP_INVALID, "its architecture is '%s', not '%s'", adapter->architecture,
            files->architecture);
    return refuse_base(adapter, error);
}

bp_status open_adapter_table(adapter_table *table, const weight_table *weights,
                             adapter_list adapters, bp_error *error) {
    *table = (adapter_table){.weights = weights};
    table->index = json_object();
    table->uses = NEW_ARRAY(adapter_use, adapters.count);
    if (!table->index || !table->uses)
        return NO_MEMORY(error);

    table->adapters = adapters;
    for (uint32_t i = 0; i < adapters.count; i++) {
        TRY(check_architecture(weights->files, adapters.items[i], error));
        table->uses[i].is_used = NEW_ARRAY(bool, adapters.items[i]->pair_count);
        if (!table->uses[i].is_used)
            return NO_MEMORY(error);
    }
    return BP_OK;
}

void close_adapter_table(adapter_table *table) {
    for (size_t i = 0; i < table->count; i++) {
        free(table->stacks[i]->foreign_rows);
        free(table->stacks[i]->foreign_columns);
        free(table->stacks[i]);
    }
    for (uint32_t i = 0; i < table->adapters.count; i++)
        free(table->uses[i].is_used);

    free((void *)table->stacks);
    free(table->uses);
    json_decref(table->index);
}

static const adapter_pair *find_pair(const weight_table *weights, const bp_adapter *adapter,
                                     weight_request matrix) {
    const json_t *place = json_object_get(adapter->index, gguf_name(weights, matrix).text);
    if (!adapter->is_gguf)
        place = find_by_folder_name(weights, matrix, adapter->index);
    return place ? &adapter->pairs[json_integer_value(place)] : NULL;
}

/* `adapter` is its place in the table's list. */
static bp_status match_pair(adapter_table *table, uint32_t adapter, weight_request matrix,
                            matched_pair *match, bp_error *error) {
    const bp_adapter *source = table->adapters.items[adapter];
    adapter_use *use = &table->uses[adapter];
    match->is_foreign = source->is_gguf == is_folder(table->weights);
    match->pair = find_pair(table->weights, source, matrix);

    weight_request holder = matrix;
    if (!match->pair && matrix.joined.rows) {
        holder.role = matrix.joined.role;
        holder.rows = matrix.joined.rows;
        match->pair = find_pair(table->weights, source, holder);
        match->first_row = matrix.joined.first;
    }

    const adapter_pair *pair = match->pair;
    if (!pair && source->is_for_every_layer && use->has_changed_role[matrix.role]) {
        bp_fail(error, BP_INVALID, "it has nothing for layer %jd", (intmax_t)matrix.layer);
        return refuse_base(source, error);
    }
    if (!pair)
        return BP_OK;

    if (pair->outputs != holder.rows || pair->inputs != holder.columns) {
        bp_fail(error, BP_INVALID, "its %s has %jd inputs and %jd outputs, not %jd and %jd",
                pair->name, (intmax_t)pair->inputs, (intmax_t)pair->outputs,
                (intmax_t)holder.columns, (intmax_t)holder.rows);
        return refuse_base(source, error);
    }
    use->is_used[pair - source->pairs] = true;
    use->has_changed_role[matrix.role] = true;
    return BP_OK;
}

static bp_status add_stacks(adapter_table *table, short_text name, adapter_stacks **added,
                            bp_error *error) {
    adapter_stacks *stacks =
        calloc(1, sizeof *stacks + table->adapters.count * sizeof *stacks->matches);
    // NOLINTNEXTLINE(bugprone-sizeof-expression): an array of pointers
    if (!stacks || !RESERVE(table->stacks, table->capacity, table->count + 1)) {
        free(stacks);
        return NO_MEMORY(error);
    }

    format_into(stacks->name, sizeof stacks->name, "%s", name.text);
    stacks->adapter_count = table->adapters.count;
    table->stacks[table->count++] = *added = stacks;
    return BP_OK;
}

bp_status find_adapter_stacks(adapter_table *table, adapted_part part, adapter_stacks **found,
                              bp_error *error) {
    short_text name = gguf_name(table->weights, part.matrix);
    size_t length = strlen(name.text);
    if (part.first)
        format_into(name.text + length, sizeof name.text - length, "+%jd", (intmax_t)part.first);

    const json_t *place = json_object_get(table->index, name.text);
    if (place) {
        *found = table->stacks[json_integer_value(place)];
        return BP_OK;
    }

    TRY(add_stacks(table, name, found, error));
    (*found)->part = part;
    for (uint32_t i = 0; i < table->adapters.count; i++)
        TRY(match_pair(table, i, part.matrix, &(*found)->matches[i], error));
    TRY(lay_out_stacks(*found, !is_folder(table->weights), error));

    if (json_object_set_new(table->index, name.text, json_integer((json_int_t)table->count - 1)))
        return NO_MEMORY(error);
    return BP_OK;
}

bp_status refuse_unused_pairs(const adapter_table *table, bp_error *error) {
    for (uint32_t i = 0; i < table->adapters.count; i++) {
        const bp_adapter *adapter = table->adapters.items[i];
        for (size_t p = 0; p < adapter->pair_count; p++)
            if (!table->uses[i].is_used[p] && !adapter->pairs[p].is_idle)
                return FAIL(error, BP_UNSUPPORTED,
                            "the adapter %s changes %s, which this model lacks or which can't be "
                            "adapted; check that it is for this model, or merge it in",
                            adapter->path, adapter->pairs[p].name);
    }
    return BP_OK;
}
