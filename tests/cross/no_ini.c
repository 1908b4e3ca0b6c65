/* Stands in for support/ini/reader.c in a worker for another processor, where inih isn't installed.
 */
#include "support/ini/reader.h"

bp_status read_ini_file(const char *path, ini_visitor *visit, void *user, bp_error *error) {
    (void)visit;
    (void)user;
    return FAIL(error, BP_NOT_FOUND, "%s: this build reads no settings files", path);
}
