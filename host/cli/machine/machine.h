/* The commands that describe and test this machine's plugins, devices and settings. */
#ifndef CLI_MACHINE_H
#define CLI_MACHINE_H

#include "host/cli/command/command.h"

extern const command devices_command;
extern const command doctor_command;
extern const command config_command;
extern const command check_command;

/* The list that `devices` prints, and `doctor` too. */
json_t *json_devices(const bp_host *host);
void print_devices(const bp_host *host);

/* The list that `config` prints. */
json_t *json_settings(const bp_host *host, bool with_defaults);

static inline const char *text_of(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

/* The GPUs that no plugin serves, with advice for each. */
json_t *json_unserved_gpus(const bp_host *host);
void print_unserved_gpus(const json_t *list);

#endif
