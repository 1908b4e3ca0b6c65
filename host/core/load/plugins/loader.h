/* What this folder offers: from host.plugin_path to a list of plugins, each open or with a reason.
 */
#ifndef CORE_LOADER_H
#define CORE_LOADER_H

#include "plugin.h"

/* Fills a zeroed list. Only a bad setting or a lack of memory is a failure; a bad plugin just gets
 * its verdict. Call unload_plugins even if it fails. */
bp_status load_plugins(plugin_list *list, host_config *config, bp_error *error);
void unload_plugins(plugin_list *list);

/* Fails unless every plugin in host.require has loaded. */
bp_status check_required_plugins(const plugin_list *list, const host_config *config,
                                 bp_error *error);

#endif
