/* Stands in for host/trial in a build of core alone, which has no GPU to try. */
#include "host/core/load/host.h"

bp_status bp_host_open(const bp_host_options *options, bp_host **host, bp_error *error) {
    return open_host_with(NULL, options, host, error);
}
