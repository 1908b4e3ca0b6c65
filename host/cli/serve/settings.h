/* The server's settings: the [server] section, which its options override, and its keys. */
#ifndef CLI_SERVE_SETTINGS_H
#define CLI_SERVE_SETTINGS_H

#include "host/cli/command/command.h"
#include "host/server/server.h"

/* Start it zeroed, and free it even after a failure. Its texts last until then. */
typedef struct {
    text_list models, aliases, adapters, hosts, origins, keys;
    const char *draft;
    char *texts[7]; /* that the lists point into */
    size_t text_count;
} server_settings;

/* Fills in the lists that the command line left empty, and all that they and the section say of
 * `options`. */
bp_status read_server_settings(const bp_host *host, server_settings *settings,
                               server_options *options, bp_error *error);
void free_server_settings(server_settings *settings);

#endif
