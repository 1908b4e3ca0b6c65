#include "strays.h"

/* [device.cuda] is a real section if there is a [device.cuda:0]. */
static size_t section_distance(const char *typed, const char *real) {
    if (starts_with(real, typed) && real[strlen(typed)] == ':')
        return 0;
    return edit_distance(typed, real);
}

/* The nearest key in the nearest section. */
static const bp_setting_report *find_nearest(const settings *all, const assignment *stray) {
    const bp_setting_report *nearest = &all->declared[0].report;
    size_t least_for_section = SIZE_MAX, least_for_key = SIZE_MAX;

    for (size_t i = 0; i < all->declared_count; i++) {
        const bp_setting_report *real = &all->declared[i].report;
        size_t for_section = section_distance(stray->section, real->section);
        if (for_section > least_for_section)
            continue;

        size_t for_key = edit_distance(stray->key, real->key);
        if (for_section < least_for_section || for_key < least_for_key) {
            nearest = real;
            least_for_section = for_section;
            least_for_key = for_key;
        }
    }
    return nearest;
}

static const bp_setting_report *find_in_any_section(const settings *all, const char *key) {
    for (size_t i = 0; i < all->declared_count; i++)
        if (strcmp(all->declared[i].report.key, key) == 0)
            return &all->declared[i].report;
    return NULL;
}

stray_kind describe_stray(const settings *all, const assignment *stray, char *message,
                          size_t size) {
    const bp_setting_report *nearest = find_nearest(all, stray);
    size_t distance = section_distance(stray->section, nearest->section);

    /* One file may serve many machines, so a section for what is absent here is normal. */
    bool is_for_plugin = starts_with(stray->section, "plugin.");
    if (distance && (is_for_plugin || starts_with(stray->section, "device."))) {
        format_into(message, size,
                    "%s: %s.%s has no effect, as there is no such %s here; the nearest is [%s]",
                    stray->origin, stray->section, stray->key, is_for_plugin ? "plugin" : "device",
                    nearest->section);
        bool is_override = !stray->folder;
        return is_override || distance == 1 ? STRAY_SUSPECT : STRAY_HARMLESS;
    }

    /* A real key under the wrong section is likelier than a misspelt one. */
    const bp_setting_report *misplaced = find_in_any_section(all, stray->key);
    if (misplaced)
        nearest = misplaced;

    char problem[400];
    if (distance == 0)
        format_into(problem, sizeof problem, "unknown key '%s' in [%s]", stray->key,
                    stray->section);
    else if (!*stray->section)
        format_into(problem, sizeof problem, "key '%s' stands before any section", stray->key);
    else
        format_into(problem, sizeof problem, "unknown section [%s]", stray->section);
    format_into(message, size, "%s: %s; did you mean '%s' in [%s]?", stray->origin, problem,
                nearest->key, nearest->section);
    return STRAY_WRONG;
}
