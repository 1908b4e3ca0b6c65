/* Reads the values of settings: numbers, sizes, choices, lists and paths. */
#ifndef CORE_VALUES_H
#define CORE_VALUES_H

#include "support/util.h"

/* What parts the names in a list. */
#define NAME_SEPARATORS ", \t"
/* In a list of paths, it stands for the setting's default. */
#define DEFAULT_PATHS "@default"

/* Checks a value against its key's type. *number is 0 for a type that has none. */
bp_status parse_value(const bp_setting *key, const char *text, int64_t *number, bp_error *error);

/* Copies the next item of a list, trimmed, and advances. False at the end. */
bool next_list_item(const char **list, const char *separators, char *item, size_t size);
/* In any letter case. */
bool list_has(const char *list, const char *name);

/* Of ASCII letters only. Not tolower: in a Turkish locale it would spoil "I". */
void make_lower_case(char *name);

/* These return a heap string, or null if memory ran out. A null folder is the working directory. */
char *absolute_path(const char *folder, const char *path);
char *absolute_paths(const char *folder, const char *list, const char *default_list);

#endif
