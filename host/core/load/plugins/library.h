/* Opens a plugin's file, and vets both the file and the table that it exports. */
#ifndef CORE_LIBRARY_H
#define CORE_LIBRARY_H

#include "support/util.h"

/* Gives a copy of the plugin's table, or says what is wrong with the file and what to do. */
bp_status open_library(const char *path, bp_plugin *table, bp_error *error);

/* Copies a table of any version. Slots that it lacks become null. */
void copy_table(bp_plugin *ours, const bp_plugin *theirs);
/* Likewise one of the settings that a table declares. */
bp_setting table_setting(const bp_plugin *table, uint32_t index);

bool is_plugin_name(const char *name);

#endif
