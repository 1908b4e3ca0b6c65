/* Stands in for host/core/settings/ini.c in a worker for another processor, where inih isn't
 * installed. */
#include "host/core/settings/settings.h"

bp_status settings_read_file(settings *all, const char *path, bp_error *error) {
    (void)all;
    return FAIL(error, BP_NOT_FOUND, "%s: this build reads no settings files", path);
}
