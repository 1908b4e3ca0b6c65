/* backplane config. Its text is itself a valid settings file. */
#include "machine.h"

json_t *json_settings(const bp_host *host, bool with_defaults) {
    json_t *list = json_array();
    for (uint32_t i = 0; bp_host_setting(host, i); i++) {
        const bp_setting_report *entry = bp_host_setting(host, i);
        if (!with_defaults && strcmp(entry->origin, "default") == 0)
            continue;

        json_array_append_new(
            list, json_pack("{so so so so so}", "section", json_text(entry->section), "key",
                            json_text(entry->key), "value", json_text(entry->value), "origin",
                            json_text(entry->origin), "help", json_text(entry->help)));
    }
    return list;
}

/* What to put around a value so that it reads back the same. */
static const char *quote_for(const char *value) {
    bool is_plain =
        *value && !strpbrk(value, ";#\"'") && !starts_with(value, " ") && !ends_with(value, " ");
    bool has_both_quotes = strchr(value, '"') && strchr(value, '\'');
    if (is_plain || has_both_quotes)
        return "";

    return strchr(value, '"') ? "'" : "\"";
}

static void print_settings(const bp_host *host) {
    const char *section = "";
    for (uint32_t i = 0; bp_host_setting(host, i); i++) {
        const bp_setting_report *entry = bp_host_setting(host, i);
        if (strcmp(entry->section, section) != 0) {
            if (i > 0)
                putchar('\n');
            section = entry->section;
            print_line("[%s]", section);
        }

        const char *quote = quote_for(entry->value);
        print_line("; %s", entry->help);
        print_line("%s = %s%s%s  ; %s", entry->key, quote, entry->value, quote, entry->origin);
    }
}

static bp_status list_settings(const command_line *line, const bp_host *host, bp_error *error) {
    if (line->json)
        return print_json(json_pack("{so}", "settings", json_settings(host, true)), error);

    print_settings(host);
    return BP_OK;
}

static bp_status config(command_line *line, bp_error *error) {
    TRY(parse_options(line, NULL, error));

    bp_host *host;
    bp_status status = open_host(line, BP_HOST_DIAGNOSE | BP_HOST_NO_TRIALS, &host, error);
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
