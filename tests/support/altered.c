/* The mock with its table altered by the statement ALTER, for testing the loader. */
#include <dlfcn.h>
#include <string.h>

#include <backplane/plugin.h>

#ifndef ALTER
#define ALTER
#define MOCK_PATH ""
#endif

const bp_plugin *bp_plugin_v1(void) {
    static struct {
        bp_plugin table;
        char later[64];
    } longer;
    const bp_plugin *(*mock)(void);
    void *symbol = dlsym(dlopen(MOCK_PATH, RTLD_NOW), "bp_plugin_v1");
    memcpy(&mock, &symbol, sizeof mock);
    bp_plugin *table = &longer.table;
    *table = *mock();
    table->name = "altered";
    memset(longer.later, 0xff, sizeof longer.later);
    ALTER;
    return table;
}
