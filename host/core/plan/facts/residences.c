#include "residences.h"

bp_status init_residences(residence_table *table, size_t resource_count, bp_error *error) {
    *table = (residence_table){.newest = NEW_ARRAY(uint32_t, resource_count),
                               .resource_count = resource_count};
    if (!table->newest || !RESERVE(table->entries, table->capacity, 1))
        return NO_MEMORY(error);

    table->count = 1;
    return BP_OK;
}

void free_residences(residence_table *table) {
    free(table->entries);
    free(table->newest);
    *table = (residence_table){0};
}

static void link_residence(residence_table *table, size_t index) {
    residence *entry = &table->entries[index];
    entry->older = table->newest[entry->resource];
    table->newest[entry->resource] = (uint32_t)index;
}

void relink_residences(residence_table *table) {
    memset(table->newest, 0, table->resource_count * sizeof *table->newest);
    for (size_t i = 1; i < table->count; i++)
        link_residence(table, i);
}

bp_status copy_residences(residence_table *table, const residence_table *original,
                          bp_error *error) {
    if (!RESERVE(table->entries, table->capacity, original->count))
        return NO_MEMORY(error);

    memcpy(table->entries, original->entries, original->count * sizeof *table->entries);
    table->count = original->count;
    relink_residences(table);
    return BP_OK;
}

bp_status add_residence(residence_table *table, residence added, bp_error *error) {
    if (!RESERVE(table->entries, table->capacity, table->count + 1))
        return NO_MEMORY(error);

    table->entries[table->count] = added;
    link_residence(table, table->count++);
    return BP_OK;
}

uint32_t find_residence(const residence_table *table, bp_resource resource, uint32_t device,
                        uint32_t layout) {
    for (uint32_t i = newest_residence(table, resource); i; i = table->entries[i].older) {
        const residence *entry = &table->entries[i];
        bool is_readable = !entry->packing.layout || entry->packing.layout == layout;
        if (entry->device == device && is_readable)
            return i;
    }
    return 0;
}
