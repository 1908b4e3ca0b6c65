/* Finds the plugin files that host.plugin_path names. */
#ifndef CORE_SEARCH_H
#define CORE_SEARCH_H

#include "plugin.h"

/* Adds a record for each file, once however often it is named, and for each folder that can't be
 * listed. The first *named_count come from the path. If that holds nothing but folders, the usual
 * folder's files follow, on standby. */
bp_status find_plugins(plugin_list *list, host_config *config, size_t *named_count,
                       bp_error *error);

#endif
