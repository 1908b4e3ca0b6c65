/* Keeps a plugin's crashes out of this process: by running it elsewhere, or by trying it first. */
#ifndef CORE_ISOLATION_H
#define CORE_ISOLATION_H

#include "plugin.h"

/* Starts it through the first plugin of the list that can isolate others, and settles it. */
bp_status open_isolated(const plugin_list *list, host_plugin *plugin, bp_error *error);
/* Loads it in a forked child, and settles it as failed if it crashes or hangs there. */
bp_status probe_plugin(const plugin_list *list, host_plugin *plugin, bp_error *error);

#endif
