/* Layered settings. Assignments are gathered first, in order. A key gets its value, and is checked,
 * when its owner (the host, a plugin or a device) declares it. */
#ifndef CORE_SETTINGS_H
#define CORE_SETTINGS_H

#include <backplane/backplane.h>

#include "support/util.h"

/* One line of a file, or one override. */
typedef struct {
    char *section, *key, *value;
    char *origin;    /* "FILE:LINE" or "--set" */
    char *folder;    /* of its file; null for an override */
    bool is_claimed; /* some owner knows its key */
} assignment;

/* A declared key, with the value that won. */
typedef struct {
    bp_setting_report report;
    char *section, *value;
    int64_t number;
    bool is_assigned; /* rather than left at its default */
} setting;

typedef struct {
    assignment *assignments;
    size_t assignment_count, assignment_capacity;
    setting *declared;
    size_t declared_count, declared_capacity;
} settings;

void settings_free(settings *all);

/* BP_NOT_FOUND if there is no such file. */
bp_status settings_read_file(settings *all, const char *path, bp_error *error);
/* Takes "SECTION.KEY=VALUE". */
bp_status settings_override(settings *all, const char *text, bp_error *error);

/* Whether a declaration is complete, and its default valid. */
bp_status setting_check_declaration(const bp_setting *key, bp_error *error);
/* Assignments under `alias`, if given, count too. The key's strings must outlive the settings. */
bp_status settings_declare(settings *all, const char *section, const char *alias,
                           const bp_setting *key, bp_error *error);
/* For a section whose keys the user makes up: declares each, in the order of its last mention. */
bp_status settings_declare_all(settings *all, const char *section, const char *help,
                               bp_error *error);
/* Valid until the next declaration. Null if it isn't declared. */
const setting *settings_find(const settings *all, const char *section, const char *key);

/* Whether a key that isn't declared yet was last set to yes. Claims it. */
bool settings_peek_bool(settings *all, const char *section, const char *key);
/* Keeps every key of a section from being reported as unknown. */
void settings_claim_section(settings *all, const char *section);

#endif
