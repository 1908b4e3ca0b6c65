/* Finds the machine's GPUs that no plugin serves, and what packages.ini advises for each. */
#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <ini.h>
#include <limits.h>
#include <strings.h>

#include "machine.h"

typedef struct {
    const bp_host *host;
    char modalias[512];
    char kind[64]; /* the first section that matches */
    json_t *advice;
} inquiry;

static const bp_file_report *plugin_named(const bp_host *host, const char *name) {
    const bp_file_report *file = NULL;
    for (uint32_t i = 0; (file = bp_host_plugin(host, i)) && strcmp(file->name, name) != 0; i++) {
    }
    return file;
}

static int take_advice(void *user, const char *section, const char *key, const char *value) {
    inquiry *gpu = user;
    if (strcmp(key, "match") == 0) {
        if (!*gpu->kind && fnmatch(value, gpu->modalias, 0) == 0)
            format_into(gpu->kind, sizeof gpu->kind, "%s", section);
    } else if (*gpu->kind && strcmp(section, gpu->kind) == 0) {
        const bp_file_report *file = plugin_named(gpu->host, key);
        char text[sizeof(bp_error) + 256];
        if (!file)
            format_into(text, sizeof text, "%s", value);
        else
            format_into(text, sizeof text, "the %s plugin is installed, but: %s", key,
                        file->status == BP_FILE_LOADED ? "it has no usable device for this GPU"
                                                       : file->reason);
        json_array_append_new(gpu->advice,
                              json_pack("{so sb so}", "plugin", json_text(key), "installed",
                                        file != NULL, "text", json_text(text)));
    }
    return 1;
}

/* A GPU whose plugin gives no address could be this one, and silence is better than wrong advice.
 */
static bool may_be_served(const bp_host *host, const char *address) {
    const bp_device_report *device;
    for (uint32_t i = 0; (device = bp_host_device(host, i)); i++) {
        const bp_device_info *info = device->info;
        bool is_gpu = info->kind == BP_KIND_DISCRETE || info->kind == BP_KIND_INTEGRATED;
        if (!*info->machine && !*info->unusable &&
            (*info->pci_address ? strcasecmp(info->pci_address, address) == 0 : is_gpu))
            return true;
    }
    return false;
}

/* It lies beside the library, as the plugins do, so that a moved prefix works. */
static void find_advice_file(char *path, size_t size) {
    Dl_info library;
    const char *name = dladdr(bp_version(), &library) ? library.dli_fname : "";
    const char *slash = strrchr(name, '/');
    format_into(path, size, "%.*s/backplane/packages.ini", slash ? (int)(slash - name) : 0, name);
}

json_t *json_unserved_gpus(const bp_host *host) {
    char path[PATH_MAX];
    find_advice_file(path, sizeof path);
    json_t *list = json_array();
    glob_t files = {0};
    (void)glob("/sys/bus/{pci,platform}/devices/*/modalias", GLOB_BRACE, NULL, &files);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        char *device = files.gl_pathv[i];
        inquiry gpu = {.host = host};
        if (!read_first_line(device, gpu.modalias, sizeof gpu.modalias))
            continue;
        *strrchr(device, '/') = 0;
        const char *address = strrchr(device, '/') + 1;
        gpu.advice = json_array();
        int bad_line = ini_parse(path, take_advice, &gpu);
        if (bad_line < 0)
            note("warning: no advice on GPUs, as %s can't be read: %s", path, strerror(errno));
        else if (bad_line)
            note("warning: %s:%d: expected '[section]' or 'key = value'", path, bad_line);
        else if (*gpu.kind && !may_be_served(host, address))
            json_array_append_new(list,
                                  json_pack("{so so sO}", "description", json_text(gpu.kind),
                                            "address", json_text(address), "advice", gpu.advice));
        json_decref(gpu.advice);
        if (bad_line)
            break;
    }
    globfree(&files);
    return list;
}

void print_unserved_gpus(const json_t *list) {
    size_t i, j;
    const json_t *gpu, *advice;
    if (json_array_size(list))
        puts("\nGPUs that no plugin serves");
    json_array_foreach (list, i, gpu) {
        print_line("%s at %s", json_string_value(json_object_get(gpu, "description")),
                   json_string_value(json_object_get(gpu, "address")));
        json_array_foreach (json_object_get(gpu, "advice"), j, advice)
            print_line("%-10s %s", j ? "        or" : "",
                       json_string_value(json_object_get(advice, "text")));
    }
}
