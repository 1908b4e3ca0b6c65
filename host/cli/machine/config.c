/* backplane config. Its text is itself a valid settings file. */
#include "machine.h"

static bp_status list_settings(const command_line *line, const bp_host *host, bp_error *error) {
    json_t *list = line->json ? json_array() : NULL;
    const bp_setting_report *entry, *previous = NULL;
    for (uint32_t i = 0; (entry = bp_host_setting(host, i)); i++, previous = entry) {
        if (line->json) {
            json_array_append_new(
                list, json_pack("{ss so so so so}", "section", entry->section, "key",
                                json_text(entry->key), "value", json_text(entry->value), "origin",
                                json_text(entry->origin), "help", json_text(entry->help)));
            continue;
        }
        if (!previous || strcmp(previous->section, entry->section) != 0) {
            if (previous)
                putchar('\n');
            print_line("[%s]", entry->section);
        }
        const char *quote = *entry->value && !strpbrk(entry->value, ";#") ? ""
                            : strchr(entry->value, '"')                   ? "'"
                                                                          : "\"";
        print_line("; %s", entry->help);
        print_line("%s = %s%s%s  ; %s", entry->key, quote, entry->value, quote, entry->origin);
    }
    return line->json ? print_json(json_pack("{so}", "settings", list), error) : BP_OK;
}

static bp_status config(command_line *line, bp_error *error) {
    TRY(parse_options(line, NULL, error));

    bp_host *host;
    bp_status status = open_host(line, BP_HOST_DIAGNOSE, &host, error);
    if (status == BP_OK)
        status = list_settings(line, host, error);
    bp_host_close(host);
    return status;
}

const command config_command = {
    .name = "config",
    .summary = "list every setting with its value and origin",
    .run = config,
    .uses_devices = true,
};
