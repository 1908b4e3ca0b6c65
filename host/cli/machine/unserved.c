/* Finds the machine's GPUs that no plugin serves, and what packages.ini advises for each. */
#include <dlfcn.h>
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <strings.h>

#include "machine.h"
#include "support/ini/reader.h"

/* A device that the kernel lists, which may turn out to be a GPU. */
typedef struct {
    char address[NAME_MAX + 1];
    char modalias[512];
    char kind[64];  /* the first section of packages.ini that matches it */
    json_t *advice; /* null unless one does */
} hardware;

typedef struct {
    const bp_host *host;
    hardware *items;
    size_t count;
} inventory;

/* A GPU whose plugin gives no address could be this one, and silence is better than wrong advice.
 */
static bool may_be_served(const bp_host *host, const char *address) {
    for (uint32_t i = 0; bp_host_device(host, i); i++) {
        const bp_device_info *info = bp_host_device(host, i)->info;
        if (*info->machine || *info->unusable)
            continue;

        bool is_gpu = info->kind == BP_KIND_DISCRETE || info->kind == BP_KIND_INTEGRATED;
        if (strcasecmp(info->pci_address, address) == 0 || (is_gpu && !*info->pci_address))
            return true;
    }
    return false;
}

static void list_unserved_hardware(inventory *found) {
    glob_t files = {0};
    (void)glob("/sys/bus/{pci,platform}/devices/*/modalias", GLOB_BRACE, NULL, &files);
    found->items = NEW_ARRAY(hardware, files.gl_pathc);

    for (size_t i = 0; found->items && i < files.gl_pathc; i++) {
        char *path = files.gl_pathv[i];
        hardware *item = &found->items[found->count];
        if (!read_first_line(path, item->modalias, sizeof item->modalias))
            continue;

        /* Its folder is named by its address. */
        *strrchr(path, '/') = 0;
        format_into(item->address, sizeof item->address, "%s", strrchr(path, '/') + 1);
        if (!may_be_served(found->host, item->address))
            found->count++;
    }
    globfree(&files);
}

static const bp_file_report *find_plugin(const bp_host *host, const char *name) {
    for (uint32_t i = 0; bp_host_plugin(host, i); i++)
        if (strcasecmp(bp_host_plugin(host, i)->name, name) == 0)
            return bp_host_plugin(host, i);
    return NULL;
}

static json_t *json_advice(const bp_host *host, const char *plugin, const char *how_to_install) {
    const bp_file_report *file = find_plugin(host, plugin);

    char text[sizeof(bp_error) + 256];
    if (!file)
        format_into(text, sizeof text, "%s", how_to_install);
    else
        format_into(text, sizeof text, "the %s plugin is installed, but: %s", plugin,
                    file->status == BP_FILE_LOADED ? "it has no usable device for this GPU"
                                                   : file->reason);

    return json_pack("{so sb so}", "plugin", json_text(plugin), "installed", file != NULL, "text",
                     json_text(text));
}

static bp_status apply_entry(void *user, const ini_entry *entry, bp_error *error) {
    const inventory *found = user;
    bool is_match = strcasecmp(entry->key, "match") == 0;

    for (hardware *item = found->items; item < found->items + found->count; item++) {
        if (is_match && !item->advice && fnmatch(entry->value, item->modalias, 0) == 0) {
            format_into(item->kind, sizeof item->kind, "%s", entry->section);
            item->advice = json_array();
            if (!item->advice)
                return NO_MEMORY(error);
        }

        if (!is_match && item->advice && strcmp(entry->section, item->kind) == 0)
            json_array_append_new(item->advice, json_advice(found->host, entry->key, entry->value));
    }
    return BP_OK;
}

/* The file lies beside the library, as the plugins do, so that a moved installation works. */
static bp_status read_advice(inventory *found, bp_error *error) {
    Dl_info library;
    if (!dladdr(bp_version(), &library) || !strchr(library.dli_fname, '/'))
        return FAIL(error, BP_NOT_FOUND, "the library's folder is unknown");

    char path[PATH_MAX];
    int folder_length = (int)(strrchr(library.dli_fname, '/') - library.dli_fname);
    format_into(path, sizeof path, "%.*s/backplane/packages.ini", folder_length, library.dli_fname);
    return read_ini_file(path, apply_entry, found, error);
}

json_t *json_unserved_gpus(const bp_host *host) {
    inventory found = {.host = host};
    list_unserved_hardware(&found);

    bp_error error;
    if (found.count && read_advice(&found, &error) != BP_OK)
        note("warning: advice on GPUs may be missing, as packages.ini can't be read: %s",
             error.message);

    json_t *gpus = json_array();
    for (size_t i = 0; i < found.count; i++) {
        const hardware *item = &found.items[i];
        if (item->advice)
            json_array_append_new(
                gpus, json_pack("{so so so}", "description", json_text(item->kind), "address",
                                json_text(item->address), "advice", item->advice));
    }
    free(found.items);
    return gpus;
}

void print_unserved_gpus(const json_t *list) {
    if (json_array_size(list))
        puts("\nGPUs that no plugin serves");

    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *gpu = json_array_get(list, i);
        print_line("%s at %s", text_of(gpu, "description"), text_of(gpu, "address"));

        const json_t *advice = json_object_get(gpu, "advice");
        for (size_t j = 0; j < json_array_size(advice); j++)
            print_line("%10s %s", j ? "or" : "", text_of(json_array_get(advice, j), "text"));
    }
}
