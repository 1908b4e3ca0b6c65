#include "plugins/common/library.h"

#include <dlfcn.h>

bp_status load_library(const char *soname, const library_symbol *symbols, size_t count, void *table,
                       bp_error *error) {
    void *library = dlopen(soname, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return FAIL(error, BP_NOT_FOUND, "the driver isn't installed (%s)", dlerror());
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address && !symbols[i].optional)
            return FAIL(error, BP_NOT_FOUND, "the driver is too old: %s lacks %s; upgrade it",
                        soname, symbols[i].name);
        memcpy((char *)table + symbols[i].offset, &address, sizeof address);
    }
    return BP_OK;
}
