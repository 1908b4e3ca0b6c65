#include "settings.h"

#include <strings.h>

#include "support/ini/reader.h"
#include "values.h"

void settings_free(settings *all) {
    for (size_t i = 0; i < all->assignment_count; i++) {
        assignment *entry = &all->assignments[i];
        free(entry->section);
        free(entry->key);
        free(entry->value);
        free(entry->origin);
        free(entry->folder);
    }
    free(all->assignments);

    for (size_t i = 0; i < all->declared_count; i++) {
        free(all->declared[i].section);
        free(all->declared[i].value);
    }
    free(all->declared);
}

/* Assigning ---------------------------------------------------------------------------------- */

/* Lower case without blanks. */
static char *canonical_name(const char *name) {
    char *copy = strdup(name);
    if (!copy)
        return NULL;

    char *end = copy;
    for (; *name; name++)
        if (*name != ' ' && *name != '\t')
            *end++ = *name;
    *end = 0;

    make_lower_case(copy);
    return copy;
}

/* An entry with no path is an override. */
static bp_status assign(void *user, const ini_entry *entry, bp_error *error) {
    settings *all = user;
    if (!RESERVE(all->assignments, all->assignment_capacity, all->assignment_count + 1))
        return NO_MEMORY(error);

    assignment *added = &all->assignments[all->assignment_count++];
    added->section = canonical_name(entry->section);
    added->key = canonical_name(entry->key);
    added->value = strdup(entry->value);
    if (entry->path)
        added->origin = format_string("%s:%u", entry->path, entry->line);
    else
        added->origin = strdup("--set");
    if (!added->section || !added->key || !added->value || !added->origin)
        return NO_MEMORY(error);

    if (entry->path) {
        added->folder = absolute_path(NULL, entry->path);
        if (!added->folder)
            return NO_MEMORY(error);
        *strrchr(added->folder, '/') = 0;
    }
    return BP_OK;
}

bp_status settings_read_file(settings *all, const char *path, bp_error *error) {
    return read_ini_file(path, assign, all, error);
}

bp_status settings_override(settings *all, const char *text, bp_error *error) {
    size_t name_length = strcspn(text, "=");
    const char *dot = memrchr(text, '.', name_length);
    if (!text[name_length] || !dot || dot == text || dot + 1 == text + name_length)
        return FAIL(error, BP_INVALID, "--set %s: write it as SECTION.KEY=VALUE", text);

    /* A pattern has dots of its own. */
    if (strncasecmp(text, "placement.", strlen("placement.")) == 0)
        dot = strchr(text, '.');

    char *parts = strdup(text);
    if (!parts)
        return NO_MEMORY(error);
    char *key = parts + (dot - text) + 1;
    char *value = parts + name_length + 1;
    key[-1] = value[-1] = 0;

    ini_entry entry = {.section = parts, .key = key, .value = value + strspn(value, " \t")};
    bp_status status = assign(all, &entry, error);
    free(parts);
    return status;
}

/* Declaring ---------------------------------------------------------------------------------- */

static bool assigns(const assignment *entry, const char *section, const char *key) {
    return section && strcmp(entry->section, section) == 0 && strcmp(entry->key, key) == 0;
}

bp_status setting_check_declaration(const bp_setting *key, bp_error *error) {
    if (!key->key || !key->default_value || !key->help ||
        (key->type == BP_SETTING_CHOICE && !key->choices))
        return FAIL(error, BP_INVALID, "a setting lacks its key, default, help or choices");

    int64_t number;
    bp_status status = parse_value(key, key->default_value, &number, error);
    if (status != BP_OK)
        prefix_error(error, "the default of setting '%s'", key->key);
    return status;
}

/* With no winner, the key has its default. */
static bp_status add_setting(settings *all, const char *section, const bp_setting *key,
                             const assignment *winner, bp_error *error) {
    if (!RESERVE(all->declared, all->declared_capacity, all->declared_count + 1))
        return NO_MEMORY(error);

    setting *added = &all->declared[all->declared_count++];
    const char *value = winner ? winner->value : key->default_value;
    added->is_assigned = winner != NULL;
    added->section = strdup(section);
    if (winner && key->type == BP_SETTING_PATHS)
        added->value = absolute_paths(winner->folder, value, key->default_value);
    else
        added->value = strdup(value);
    if (!added->section || !added->value)
        return NO_MEMORY(error);

    added->report = (bp_setting_report){.section = added->section,
                                        .key = key->key,
                                        .value = added->value,
                                        .origin = winner ? winner->origin : "default",
                                        .help = key->help};
    return parse_value(key, value, &added->number, error);
}

bp_status settings_declare(settings *all, const char *section, const char *alias,
                           const bp_setting *key, bp_error *error) {
    const assignment *winner = NULL;
    for (size_t i = 0; i < all->assignment_count; i++) {
        assignment *entry = &all->assignments[i];
        if (!assigns(entry, section, key->key) && !assigns(entry, alias, key->key))
            continue;

        /* A bad value is an error even if a later layer replaces it. */
        int64_t number;
        bp_status status = parse_value(key, entry->value, &number, error);
        if (status != BP_OK) {
            prefix_error(error, "%s: bad value '%s' for %s.%s", entry->origin, entry->value,
                         entry->section, entry->key);
            return status;
        }

        entry->is_claimed = true;
        winner = entry;
    }
    return add_setting(all, section, key, winner, error);
}

static int by_position(const void *a, const void *b) {
    const assignment *first = *(const assignment *const *)a;
    const assignment *second = *(const assignment *const *)b;
    return (first > second) - (first < second);
}

static int by_key_and_position(const void *a, const void *b) {
    int order = strcmp((*(const assignment *const *)a)->key, (*(const assignment *const *)b)->key);
    if (order)
        return order;
    return by_position(a, b);
}

/* Leaves the last mention of each key, in order, and returns how many there are. It sorts, since a
 * generated file may have a line for each of many thousands of tensors. */
static size_t keep_last_mentions(const assignment **entries, size_t count) {
    qsort((void *)entries, count, sizeof(const assignment *), by_key_and_position);

    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (i + 1 == count || strcmp(entries[i]->key, entries[i + 1]->key) != 0)
            entries[kept++] = entries[i];

    qsort((void *)entries, kept, sizeof(const assignment *), by_position);
    return kept;
}

bp_status settings_declare_all(settings *all, const char *section, const char *help,
                               bp_error *error) {
    const assignment **entries = NEW_ARRAY(const assignment *, all->assignment_count);
    if (!entries)
        return NO_MEMORY(error);

    size_t count = 0;
    for (size_t i = 0; i < all->assignment_count; i++)
        if (strcmp(all->assignments[i].section, section) == 0)
            entries[count++] = &all->assignments[i];
    count = keep_last_mentions(entries, count);

    bp_status status = BP_OK;
    for (size_t i = 0; i < count && status == BP_OK; i++) {
        bp_setting key = {.key = entries[i]->key, .default_value = "", .help = help};
        status = add_setting(all, section, &key, entries[i], error);
    }
    free((void *)entries);
    return status;
}

const setting *settings_find(const settings *all, const char *section, const char *key) {
    for (size_t i = 0; i < all->declared_count; i++) {
        const setting *entry = &all->declared[i];
        if (strcmp(entry->section, section) == 0 && strcmp(entry->report.key, key) == 0)
            return entry;
    }
    return NULL;
}

bool settings_peek_bool(settings *all, const char *section, const char *key) {
    static const bp_setting any_bool = {.type = BP_SETTING_BOOL};

    int64_t is_on = 0;
    for (size_t i = 0; i < all->assignment_count; i++) {
        assignment *entry = &all->assignments[i];
        if (assigns(entry, section, key) &&
            parse_value(&any_bool, entry->value, &is_on, NULL) == BP_OK)
            entry->is_claimed = true;
    }
    return is_on;
}

void settings_claim_section(settings *all, const char *section) {
    for (size_t i = 0; i < all->assignment_count; i++)
        if (strcmp(all->assignments[i].section, section) == 0)
            all->assignments[i].is_claimed = true;
}
