/* The record of each plugin file, and how one is loaded into this process. */
#ifndef CORE_PLUGIN_H
#define CORE_PLUGIN_H

#include "host/core/settings/config.h"

typedef enum {
    PLUGIN_WAITING,  /* not yet looked at */
    PLUGIN_STANDBY,  /* from the usual folder, in case host.plugin_path has nothing for the CPU */
    PLUGIN_ISOLATED, /* to be started in another process */
    PLUGIN_SETTLED   /* it has its verdict */
} plugin_stage;

typedef struct {
    file_record file; /* its name is the file's, until the table has been read */
    host_config *config;
    plugin_stage stage;

    bp_plugin table;
    bp_services services;
    char section[80]; /* "plugin.NAME"; empty unless this file won that name */
    char *cache_folder;

    bool is_open, is_isolated;
    bp_instance *instance;
    uint32_t device_count;
} host_plugin;

/* An array of pointers, because reports and services point into the records. */
typedef struct {
    host_plugin **items;
    size_t count, capacity;
} plugin_list;

/* Appends a waiting record for a file, by its absolute path. */
bp_status add_plugin(plugin_list *list, host_config *config, const char *path, bp_error *error);
/* Closes and frees the records from `first` on. */
void drop_plugins(plugin_list *list, size_t first);

/* Settles a plugin, unless it is to be isolated. Only a bad setting or a lack of memory is a
 * failure; a bad plugin just gets its verdict. */
bp_status load_in_place(const plugin_list *list, host_plugin *plugin, bp_error *error);

/* The steps of that which an isolated plugin needs too. */
bp_status declare_plugin_settings(host_plugin *plugin, bp_error *error);
void mark_open(host_plugin *plugin);

/* Calls device_info, and ends every string. A device that can't be queried is unusable. */
void query_device(const host_plugin *plugin, uint32_t index, bp_device_info *info);
/* An extension of a plugin that has no devices, or null. */
const void *plugin_extension(const host_plugin *plugin, const char *name);

#endif
