#include "library.h"

#include <dlfcn.h>

#include "elf_file.h"
#include "host/core/settings/settings.h"

#define ENTRY_POINT "bp_plugin_v1"
#define LONGEST_NAME 32

void copy_table(bp_plugin *ours, const bp_plugin *theirs) {
    size_t whole_slots = theirs->size - theirs->size % sizeof(void *);

    *ours = (bp_plugin){0};
    memcpy(ours, theirs, MIN(whole_slots, sizeof *ours));
}

bp_setting table_setting(const bp_plugin *table, uint32_t index) {
    const char *theirs = (const char *)table->settings + (size_t)index * table->setting_stride;

    bp_setting key = {0};
    memcpy(&key, theirs, MIN(sizeof key, table->setting_stride));
    return key;
}

bool is_plugin_name(const char *name) {
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_");
    return length > 0 && length <= LONGEST_NAME && !name[length];
}

static bp_status check_slots(const bp_plugin *table, bp_error *error) {
    const struct {
        const char *name;
        bool is_filled;
    } slots[] = {
        {"name", table->name != NULL},
        {"open", table->open != NULL},
        {"close", table->close != NULL},
        {"device_info", table->device_info != NULL},
        {"device_open", table->device_open != NULL},
        {"device_close", table->device_close != NULL},
        {"alloc", table->alloc != NULL},
        {"free", table->free != NULL},
        {"set_tensor", table->set_tensor != NULL},
        {"get_tensor", table->get_tensor != NULL},
        {"supports", table->supports != NULL},
        {"prepare", table->prepare != NULL},
        {"compute", table->compute != NULL},
        {"release", table->release != NULL},
        {"event_wait", table->event_wait != NULL},
    };

    for (size_t i = 0; i < COUNT_OF(slots); i++)
        if (!slots[i].is_filled)
            return FAIL(error, BP_INVALID,
                        "the required slot '%s' of its table is null; tell its author",
                        slots[i].name);
    return BP_OK;
}

static bp_status check_table(const bp_plugin *table, bp_error *error) {
    TRY(check_slots(table, error));
    if (!is_plugin_name(table->name))
        return FAIL(error, BP_INVALID,
                    "its name must be 1 to %d lower-case letters, digits, '-' or '_'",
                    LONGEST_NAME);

    /* No node can be run without the fields before these. */
    if (table->node_size < offsetof(bp_node, params) ||
        table->tensor_size < offsetof(bp_tensor, reserved))
        return FAIL(error, BP_INVALID,
                    "its table doesn't state the sizes of nodes and tensors; start it with "
                    "BP_PLUGIN_HEADER");

    if (table->setting_count && !table->settings)
        return FAIL(error, BP_INVALID, "its table counts settings but lists none");
    for (uint32_t i = 0; i < table->setting_count; i++) {
        bp_setting key = table_setting(table, i);
        TRY(setting_check_declaration(&key, error));
    }
    return BP_OK;
}

static bp_status check_version(const bp_plugin *theirs, bp_error *error) {
    bool states_version = theirs->size >= offsetof(bp_plugin, node_size);
    if (states_version && theirs->abi_major != BP_ABI_MAJOR)
        return FAIL(error, BP_INVALID,
                    "built for plugin ABI version %u.%u, but this host speaks %d.x; install a "
                    "matching build",
                    theirs->abi_major, theirs->abi_minor, BP_ABI_MAJOR);

    if (theirs->size < offsetof(bp_plugin, extension))
        return FAIL(error, BP_INVALID, "its table has %u bytes, too few for the required slots",
                    theirs->size);
    return BP_OK;
}

static bp_status explain_dlopen(const char *message, bp_error *error) {
    const char *after_name = strstr(message, ": cannot open shared object file");
    if (after_name)
        return FAIL(error, BP_INVALID, "it needs the library %.*s, which is missing; install that",
                    (int)(after_name - message), message);
    return FAIL(error, BP_INVALID, "the dynamic linker refused it: %s", message);
}

bp_status open_library(const char *path, bp_plugin *table, bp_error *error) {
    TRY(check_elf_file(path, error));

    /* Never closed: drivers leave threads and exit handlers behind. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return explain_dlopen(dlerror(), error);
    void *symbol = dlsym(library, ENTRY_POINT);
    if (!symbol)
        return FAIL(error, BP_INVALID, "not a Backplane plugin: it doesn't export " ENTRY_POINT);

    const bp_plugin *(*entry_point)(void);
    memcpy(&entry_point, &symbol, sizeof entry_point);
    const bp_plugin *theirs = entry_point();
    if (!theirs)
        return FAIL(error, BP_INVALID, ENTRY_POINT " returned no table");

    TRY(check_version(theirs, error));
    copy_table(table, theirs);
    return check_table(table, error);
}
