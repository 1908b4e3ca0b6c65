/* Layered settings. Assignments are gathered first, in order. A key gets its value, and is checked,
 * when its owner (the host, a plugin or a device) declares it. */
#ifndef CORE_SETTINGS_H
#define CORE_SETTINGS_H

#include <backplane/backplane.h>

#include "support/util.h"

typedef struct {
    char *section, *key, *value, *origin;
    char *folder; /* of its file; null for an override */
    bool claimed;
} assignment;

typedef struct {
    bp_setting_report report;
    char *section, *value;
    int64_t number;
} setting;

typedef struct {
    assignment *assignments;
    size_t assignment_count, assignment_capacity;
    setting *declared;
    size_t declared_count, declared_capacity;
} settings;

void settings_free(settings *all);
/* `file` is null for an override. */
bp_status settings_assign(settings *all, const char *section, const char *key, const char *value,
                          const char *file, unsigned line, bp_error *error);
bp_status settings_override(settings *all, const char *text, bp_error *error);
/* BP_NOT_FOUND if there is no such file. In ini.c. */
bp_status settings_read_file(settings *all, const char *path, bp_error *error);

/* Assignments under `alias`, if given, count too. The strings of `key` must outlive the settings.
 */
bp_status settings_declare(settings *all, const char *section, const char *alias,
                           const bp_setting *key, bp_error *error);
/* Whether a declaration is complete, and its default valid. */
bp_status setting_check_declaration(const bp_setting *key, bp_error *error);
/* Valid until the next declaration. Null if it isn't declared. */
const setting *settings_find(const settings *all, const char *section, const char *key);

/* Whether an undeclared key was last set to yes. Claims it. */
bool settings_peek_bool(settings *all, const char *section, const char *key);
void settings_claim_section(settings *all, const char *section);

typedef enum { STRAY_HARMLESS, STRAY_SUSPECT, STRAY_WRONG } stray_kind;
/* Describes an assignment that nobody claimed, with the nearest real name. */
stray_kind settings_describe_stray(const settings *all, const assignment *stray, bp_error *text);

/* Copies the next item of a list, trimmed, and advances. False at the end. */
bool next_list_item(const char **list, const char *separators, char *item, size_t size);
bool list_has(const char *list, const char *name);

#endif
