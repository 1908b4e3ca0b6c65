/* The plugin at WRAPPED_PATH, but stating no rates, so that the planner keeps the order in which
 * its devices are listed. A software GPU would otherwise never come before the CPU. */
#include <dlfcn.h>
#include <string.h>

#include <backplane/plugin.h>

#ifndef WRAPPED_PATH
#define WRAPPED_PATH ""
#endif

static const bp_plugin *wrapped;

static bp_status device_info(bp_instance *instance, uint32_t index, bp_device_info *info,
                             bp_error *error) {
    bp_status status = wrapped->device_info(instance, index, info, error);
    info->memory_rate = 0;
    info->compute_rate = 0;
    return status;
}

const bp_plugin *bp_plugin_v1(void) {
    const bp_plugin *(*entry_point)(void);
    void *symbol = dlsym(dlopen(WRAPPED_PATH, RTLD_NOW), "bp_plugin_v1");
    memcpy(&entry_point, &symbol, sizeof entry_point);
    wrapped = entry_point();

    static bp_plugin table;
    table = *wrapped;
    table.device_info = device_info;
    return &table;
}
