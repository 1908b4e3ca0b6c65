#include "plugins/common/runtime/library.h"

#include <dlfcn.h>

bp_status load_library(const char *const *sonames, const library_symbol *symbols, size_t count,
                       void *table, bp_error *error) {
    void *library = NULL;
    const char *soname = NULL;
    char reasons[800] = "";
    while (!library && *sonames) {
        soname = *sonames++;
        library = dlopen(soname, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
        if (!library)
            format_into(reasons + strlen(reasons), sizeof reasons - strlen(reasons), "%s%s",
                        *reasons ? "; " : "", dlerror());
    }
    if (!library)
        return FAIL(error, BP_NOT_FOUND, "the driver isn't installed (%s)", reasons);
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address && !symbols[i].optional)
            return FAIL(error, BP_NOT_FOUND, "the driver is too old: %s lacks %s; upgrade it",
                        soname, symbols[i].name);
        memcpy((char *)table + symbols[i].offset, &address, sizeof address);
    }
    return BP_OK;
}
