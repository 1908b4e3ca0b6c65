/* Serves what concerns graphs. The host's validator checks their nodes and views, and this checks
 * where their memory is. */
#ifndef REMOTE_SERVED_PLANS_H
#define REMOTE_SERVED_PLANS_H

#include "device.h"

request_handler serve_supports, serve_choose, serve_prepare, serve_bind, serve_compute,
    serve_release;

/* The device must be idle. */
void free_served_plans(served_device *device);

#endif
