/* The mock with its table altered by the statement ALTER, for testing the loader. */
#include <dlfcn.h>
#include <string.h>

#include <backplane/plugin.h>

#ifndef ALTER
#define ALTER
#define MOCK_PATH ""
#endif

const bp_plugin *bp_plugin_v1(void) {
    /* With bytes after the table, as a later version's would have. */
    static struct {
        bp_plugin table;
        char later[64];
    } longer;
    memset(longer.later, 0xff, sizeof longer.later);

    const bp_plugin *(*mock_entry_point)(void);
    void *symbol = dlsym(dlopen(MOCK_PATH, RTLD_NOW), "bp_plugin_v1");
    memcpy(&mock_entry_point, &symbol, sizeof mock_entry_point);

    bp_plugin *table = &longer.table;
    *table = *mock_entry_point();
    table->name = "altered";
    ALTER;
    return table;
}
