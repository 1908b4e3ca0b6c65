#include "plugins/common/runtime/library.h"

#include <dlfcn.h>

static bp_status find_symbols(void *library, const char *soname, const library_symbol *symbols,
                              size_t count, void *table, bp_error *error) {
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address && !symbols[i].optional)
            return FAIL(error, BP_NOT_FOUND, "the driver is too old: %s lacks %s; upgrade it",
                        soname, symbols[i].name);
        memcpy((char *)table + symbols[i].offset, &address, sizeof address);
    }
    return BP_OK;
}

bp_status load_library(const char *const *sonames, const library_symbol *symbols, size_t count,
                       void *table, bp_error *error) {
    char reasons[800] = "";
    for (size_t i = 0; sonames[i]; i++) {
        void *library = dlopen(sonames[i], RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
        if (library)
            return find_symbols(library, sonames[i], symbols, count, table, error);

        size_t used = strlen(reasons);
        format_into(reasons + used, sizeof reasons - used, "%s%s", used ? "; " : "", dlerror());
    }
    return FAIL(error, BP_NOT_FOUND, "the driver isn't installed (%s)", reasons);
}
