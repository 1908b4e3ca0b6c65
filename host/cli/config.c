/* backplane config. Its text is itself a valid settings file. */
#include "cli.h"

bp_status config_command(cli *c) {
    TRY(parse_options(c, NULL));
    TRY(open_host(c, BP_HOST_DIAGNOSE));
    json_t *list = c->json ? json_array() : NULL;
    const bp_setting_report *entry, *previous = NULL;
    for (uint32_t i = 0; (entry = bp_host_setting(c->host, i)); i++, previous = entry) {
        if (c->json) {
            json_array_append_new(
                list, json_pack("{ss so so so so}", "section", entry->section, "key",
                                json_text(entry->key), "value", json_text(entry->value), "origin",
                                json_text(entry->origin), "help", json_text(entry->help)));
            continue;
        }
        if (!previous || strcmp(previous->section, entry->section) != 0)
            printf("%s[%s]\n", previous ? "\n" : "", entry->section);
        const char *quote = *entry->value && !strpbrk(entry->value, ";#") ? ""
                            : strchr(entry->value, '"')                   ? "'"
                                                                          : "\"";
        printf("; %s\n%s = %s%s%s  ; %s\n", entry->help, entry->key, quote, entry->value, quote,
               entry->origin);
    }
    return c->json ? print_json(c, json_pack("{so}", "settings", list)) : BP_OK;
}
