#include "settings.h"

#include "support/text_file.h"

#define KEY_VARIABLE "BACKPLANE_API_KEY"
#define BLANKS " \t\r"

/* The host has checked each against its type and range. */
static const char *text_setting(const bp_host *host, const char *key) {
    for (uint32_t i = 0; bp_host_setting(host, i); i++) {
        const bp_setting_report *setting = bp_host_setting(host, i);
        if (strcmp(setting->section, "server") == 0 && strcmp(setting->key, key) == 0)
            return setting->value;
    }
    return "";
}

static uint32_t number_setting(const bp_host *host, const char *key) {
    return (uint32_t)strtoul(text_setting(host, key), NULL, 10);
}

/* Adds the parts of `text`, which it takes over, without the blanks around them. */
static bp_status split_into(server_settings *settings, text_list *list, char *text,
                            const char *separators, bp_error *error) {
    if (!text)
        return NO_MEMORY(error);
    settings->texts[settings->text_count++] = text;

    while (text) {
        char *item = strsep(&text, separators);
        item += strspn(item, BLANKS);
        for (size_t end = strlen(item); end && strchr(BLANKS, item[end - 1]);)
            item[--end] = 0;
        if (!*item || *item == '#')
            continue;

        if (list->count == MOST_REPEATS)
            return FAIL(error, BP_INVALID, "a list may have %d entries at most", MOST_REPEATS);
        list->items[list->count++] = item;
    }
    return BP_OK;
}

static bp_status read_list(const bp_host *host, server_settings *settings, const char *key,
                           text_list *list, bp_error *error) {
    if (list->count)
        return BP_OK;
    return split_into(settings, list, strdup(text_setting(host, key)), ",", error);
}

static bp_status read_key_file(server_settings *settings, const char *path, bp_error *error) {
    utf8_text text;
    TRY(read_text_path(path, MIB, &text, error));
    bool has_zero = strlen(text.bytes) != text.length;
    TRY(split_into(settings, &settings->keys, text.bytes, "\r\n", error));

    if (has_zero)
        return FAIL(error, BP_INVALID, "it has a zero byte; save it as UTF-8");
    if (!settings->keys.count)
        return FAIL(error, BP_INVALID, "it has no key");
    return BP_OK;
}

static bp_status read_keys(const bp_host *host, server_settings *settings, bp_error *error) {
    const char *path = text_setting(host, "api_key_file");
    bp_status status = *path ? read_key_file(settings, path, error) : BP_OK;
    if (status != BP_OK) {
        prefix_error(error, "the key file %s", path);
        return status;
    }

    const char *key = getenv(KEY_VARIABLE);
    if (!key)
        return BP_OK;

    /* Whoever sets it wants a key, so a slip mustn't leave the server open. */
    TRY(split_into(settings, &settings->keys, strdup(key), "\r\n", error));
    if (!settings->keys.count)
        return FAIL(error, BP_INVALID,
                    KEY_VARIABLE " is empty or starts with #; give it a key, or "
                                 "unset it");
    return BP_OK;
}

/* A browser sends just the scheme, the host and the port, so anything else would never match. */
static bp_status check_origins(const text_list *origins, bp_error *error) {
    for (size_t i = 0; i < origins->count; i++) {
        const char *origin = origins->items[i], *host = strstr(origin, "://");
        bool is_bare = strcmp(origin, "*") == 0 || strcmp(origin, "null") == 0;
        if (!is_bare && (!host || strchr(host + strlen("://"), '/')))
            return FAIL(error, CLI_USAGE,
                        "an origin is written as in http://localhost:3000, with no path, not '%s'",
                        origin);
    }
    return BP_OK;
}

bp_status read_server_settings(const bp_host *host, server_settings *settings,
                               server_options *options, bp_error *error) {
    TRY(read_list(host, settings, "models", &settings->models, error));
    TRY(read_list(host, settings, "alias", &settings->aliases, error));
    TRY(read_list(host, settings, "lora", &settings->adapters, error));
    TRY(read_list(host, settings, "allow_host", &settings->hosts, error));
    TRY(read_list(host, settings, "allow_origin", &settings->origins, error));
    TRY(check_origins(&settings->origins, error));
    TRY(read_keys(host, settings, error));
    if (settings->aliases.count && !settings->models.count)
        return FAIL(error, CLI_USAGE, "an alias needs a MODEL to stand for");

    if (!settings->draft)
        settings->draft = text_setting(host, "draft");

    options->http = (http_options){.address = text_setting(host, "host"),
                                   .port = (uint16_t)number_setting(host, "port"),
                                   .most_connections = number_setting(host, "connections"),
                                   .most_body_bytes = number_setting(host, "max_body_mib") * MIB,
                                   .client_seconds = number_setting(host, "client_timeout")};
    options->access = (access_rules){.keys = settings->keys.items,
                                     .hosts = settings->hosts.items,
                                     .origins = settings->origins.items,
                                     .address = options->http.address};
    options->models.engine.length = number_setting(host, "context");
    options->models.engine.sequences = number_setting(host, "parallel");
    options->models.queue = number_setting(host, "queue");
    options->drain_seconds = number_setting(host, "drain_timeout");
    return BP_OK;
}

void free_server_settings(server_settings *settings) {
    for (size_t i = 0; i < settings->text_count; i++)
        free(settings->texts[i]);
}
