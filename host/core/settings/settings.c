#include "settings.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <strings.h>
#include <unistd.h>

void settings_free(settings *all) {
    for (size_t i = 0; i < all->assignment_count; i++) {
        assignment *entry = &all->assignments[i];
        free(entry->section);
        free(entry->key);
        free(entry->value);
        free(entry->origin);
        free(entry->folder);
    }
    for (size_t i = 0; i < all->declared_count; i++) {
        free(all->declared[i].section);
        free(all->declared[i].value);
    }
    free(all->assignments);
    free(all->declared);
}

bool next_list_item(const char **list, const char *separators, char *item, size_t size) {
    while (**list) {
        const char *start = *list, *end = start + strcspn(start, separators);
        *list = *end ? end + 1 : end;
        while (start < end && isspace((unsigned char)*start))
            start++;
        while (end > start && isspace((unsigned char)end[-1]))
            end--;
        if (end > start) {
            format_into(item, size, "%.*s", (int)(end - start), start);
            return true;
        }
    }
    return false;
}

bool list_has(const char *list, const char *name) {
    for (char item[128]; next_list_item(&list, ", \t", item, sizeof item);)
        if (strcasecmp(item, name) == 0)
            return true;
    return false;
}

/* Lower case without blanks. Not tolower: in a Turkish locale it would spoil "I". */
static char *canonical_name(const char *name) {
    char *copy = strdup(name), *end = copy;
    if (!copy)
        return NULL;
    for (; *name; name++)
        if (*name != ' ' && *name != '\t')
            *end++ = (char)(*name >= 'A' && *name <= 'Z' ? *name - 'A' + 'a' : *name);
    *end = 0;
    return copy;
}

static char *absolute_path(const char *folder, const char *path) {
    char current[PATH_MAX];
    const char *home = secure_getenv("HOME");
    if (path[0] == '/')
        return strdup(path);
    if (starts_with(path, "~/") && home)
        return format_string("%s%s", home, path + 1);
    if (!folder)
        folder = getcwd(current, sizeof current) ? current : "/nonexistent";
    return format_string("%s/%s", folder, path);
}

bp_status settings_assign(settings *all, const char *section, const char *key, const char *value,
                          const char *file, unsigned line, bp_error *error) {
    if (!RESERVE(all->assignments, all->assignment_capacity, all->assignment_count + 1))
        return NO_MEMORY(error);
    assignment *entry = &all->assignments[all->assignment_count++];
    *entry = (assignment){.section = canonical_name(section),
                          .key = canonical_name(key),
                          .value = strdup(value),
                          .origin = file ? format_string("%s:%u", file, line) : strdup("--set"),
                          .folder = file ? absolute_path(NULL, file) : NULL};
    if (!entry->section || !entry->key || !entry->value || !entry->origin ||
        (file && !entry->folder))
        return NO_MEMORY(error);
    if (file)
        *strrchr(entry->folder, '/') = 0;
    return BP_OK;
}

bp_status settings_override(settings *all, const char *text, bp_error *error) {
    const char *equals = strchr(text, '=');
    const char *dot = equals ? memrchr(text, '.', (size_t)(equals - text)) : NULL;
    if (!dot || dot == text || dot + 1 == equals)
        return FAIL(error, BP_INVALID, "--set %s: write it as SECTION.KEY=VALUE", text);
    /* A pattern has dots of its own. */
    if (strncasecmp(text, "placement.", strlen("placement.")) == 0)
        dot = strchr(text, '.');
    char section[256], key[256];
    format_into(section, sizeof section, "%.*s", (int)(dot - text), text);
    format_into(key, sizeof key, "%.*s", (int)(equals - dot - 1), dot + 1);
    return settings_assign(all, section, key, equals + 1 + strspn(equals + 1, " \t"), NULL, 0,
                           error);
}

/* By hand, because strtod follows the caller's locale. */
static bool parse_size(const char *text, int64_t *bytes) {
    *bytes = 0;
    if (strcasecmp(text, "auto") == 0)
        return true;
    double amount = 0, place = 1;
    size_t digits = 0;
    for (; isdigit((unsigned char)*text); text++, digits++)
        amount = amount * 10 + (*text - '0');
    bool fraction = *text == '.';
    for (text += fraction; fraction && isdigit((unsigned char)*text); text++, digits++) {
        amount = amount * 10 + (*text - '0');
        place *= 10;
    }
    text += strspn(text, " \t");
    static const char prefixes[] = "KkMmGgTt";
    const char *prefix = *text ? strchr(prefixes, *text) : NULL;
    if (prefix) {
        text++;
        bool decimal = strcasecmp(text, "b") == 0;
        if (!decimal && *text && strcasecmp(text, "ib") != 0 && strcasecmp(text, "i") != 0)
            return false;
        for (ptrdiff_t power = 0; power <= (prefix - prefixes) / 2; power++)
            amount *= decimal ? 1000 : 1024;
    } else if (fraction || (*text && strcasecmp(text, "b") != 0)) {
        return false;
    }
    if (!digits || !(amount / place < 0x1p62))
        return false;
    *bytes = (int64_t)(amount / place);
    return true;
}

static bp_status parse_number(const bp_setting *key, const char *text, int64_t *number,
                              bp_error *error) {
    *number = 0;
    switch (key->type) {
    case BP_SETTING_BOOL:
        *number = list_has("yes,true,on,1", text);
        if (!*number && !list_has("no,false,off,0", text))
            return FAIL(error, BP_INVALID, "expected yes or no");
        return BP_OK;
    case BP_SETTING_INTEGER: {
        char *end;
        errno = 0;
        *number = strtoll(text, &end, 10);
        if (errno || end == text || *end)
            return FAIL(error, BP_INVALID, "expected a whole number");
        if ((key->minimum || key->maximum) && (*number < key->minimum || *number > key->maximum))
            return FAIL(error, BP_INVALID, "expected a number from %" PRId64 " to %" PRId64,
                        key->minimum, key->maximum);
        return BP_OK;
    }
    case BP_SETTING_SIZE:
        if (!parse_size(text, number))
            return FAIL(error, BP_INVALID, "expected a size such as 1.5 GiB or 1536 MiB");
        return BP_OK;
    case BP_SETTING_CHOICE: {
        const char *list = key->choices;
        for (char item[128]; next_list_item(&list, ",", item, sizeof item); ++*number)
            if (strcasecmp(item, text) == 0)
                return BP_OK;
        return FAIL(error, BP_INVALID, "expected one of: %s", key->choices);
    }
    default: return BP_OK;
    }
}

bp_status setting_check_declaration(const bp_setting *key, bp_error *error) {
    if (!key->key || !key->default_value || !key->help ||
        (key->type == BP_SETTING_CHOICE && !key->choices))
        return FAIL(error, BP_INVALID, "a setting lacks its key, default, help or choices");
    int64_t number;
    return WITH_CONTEXT(parse_number(key, key->default_value, &number, error), error,
                        "the default of setting '%s'", key->key);
}

static char *absolute_paths(const char *folder, const char *list) {
    char *joined = strdup("");
    for (char item[PATH_MAX]; joined && next_list_item(&list, ":", item, sizeof item);) {
        char *path = absolute_path(folder, item), *before = joined;
        joined = path ? format_string("%s%s%s", before, *before ? ":" : "", path) : NULL;
        free(path);
        free(before);
    }
    return joined;
}

bp_status settings_declare(settings *all, const char *section, const char *alias,
                           const bp_setting *key, bp_error *error) {
    int64_t number;
    const assignment *winner = NULL;
    TRY(parse_number(key, key->default_value, &number, error));
    for (size_t i = 0; i < all->assignment_count; i++) {
        assignment *entry = &all->assignments[i];
        bool here =
            strcmp(entry->section, section) == 0 || (alias && strcmp(entry->section, alias) == 0);
        if (!here || strcmp(entry->key, key->key) != 0)
            continue;
        entry->claimed = true;
        winner = entry;
        TRY(WITH_CONTEXT(parse_number(key, entry->value, &number, error), error,
                         "%s: bad value '%s' for %s.%s", entry->origin, entry->value,
                         entry->section, entry->key));
    }
    if (!RESERVE(all->declared, all->declared_capacity, all->declared_count + 1))
        return NO_MEMORY(error);
    setting *result = &all->declared[all->declared_count++];
    result->number = number;
    result->section = strdup(section);
    result->value = winner && key->type == BP_SETTING_PATHS
                        ? absolute_paths(winner->folder, winner->value)
                        : strdup(winner ? winner->value : key->default_value);
    result->report = (bp_setting_report){result->section, key->key, result->value,
                                         winner ? winner->origin : "default", key->help};
    return result->section && result->value ? BP_OK : NO_MEMORY(error);
}

bool settings_peek_bool(settings *all, const char *section, const char *key) {
    int64_t is_on = 0;
    for (size_t i = 0; i < all->assignment_count; i++) {
        assignment *entry = &all->assignments[i];
        if (strcmp(entry->section, section) == 0 && strcmp(entry->key, key) == 0)
            entry->claimed |= parse_number(&(bp_setting){.type = BP_SETTING_BOOL}, entry->value,
                                           &is_on, NULL) == BP_OK;
    }
    return is_on;
}

void settings_claim_section(settings *all, const char *section) {
    for (size_t i = 0; i < all->assignment_count; i++)
        all->assignments[i].claimed |= strcmp(all->assignments[i].section, section) == 0;
}

const setting *settings_find(const settings *all, const char *section, const char *key) {
    for (size_t i = 0; i < all->declared_count; i++) {
        const setting *entry = &all->declared[i];
        if (strcmp(entry->section, section) == 0 && strcmp(entry->report.key, key) == 0)
            return entry;
    }
    return NULL;
}

stray_kind settings_describe_stray(const settings *all, const assignment *stray, bp_error *text) {
    const bp_setting_report *nearest = NULL, *elsewhere = NULL;
    size_t section_distance = SIZE_MAX, key_distance = SIZE_MAX, length = strlen(stray->section);
    for (size_t i = 0; i < all->declared_count; i++) {
        const bp_setting_report *real = &all->declared[i].report;
        bool by_plugin = starts_with(real->section, stray->section) && real->section[length] == ':';
        size_t sections = by_plugin ? 0 : edit_distance(stray->section, real->section);
        size_t keys = edit_distance(stray->key, real->key);
        if (keys == 0 && !elsewhere)
            elsewhere = real;
        if (sections < section_distance || (sections == section_distance && keys < key_distance)) {
            nearest = real;
            section_distance = sections;
            key_distance = keys;
        }
    }
    if (!nearest)
        return STRAY_HARMLESS;
    if (section_distance == 0) {
        if (elsewhere)
            nearest = elsewhere;
        bp_fail(text, BP_INVALID, "%s: unknown key '%s' in [%s]; did you mean '%s' in [%s]?",
                stray->origin, stray->key, stray->section, nearest->key, nearest->section);
        return STRAY_WRONG;
    }
    if (starts_with(stray->section, "plugin.") || starts_with(stray->section, "device.")) {
        /* One file may serve many machines, so a section for what is absent here is normal. */
        bp_fail(text, BP_INVALID,
                "%s: %s.%s has no effect, as there is no such %.6s here; the nearest is [%s]",
                stray->origin, stray->section, stray->key, stray->section, nearest->section);
        return !stray->folder || section_distance == 1 ? STRAY_SUSPECT : STRAY_HARMLESS;
    }
    if (elsewhere)
        nearest = elsewhere;
    if (length == 0)
        bp_fail(text, BP_INVALID,
                "%s: key '%s' stands before any section; did you mean '%s' in [%s]?", stray->origin,
                stray->key, nearest->key, nearest->section);
    else
        bp_fail(text, BP_INVALID, "%s: unknown section [%s]; did you mean '%s' in [%s]?",
                stray->origin, stray->section, nearest->key, nearest->section);
    return STRAY_WRONG;
}
