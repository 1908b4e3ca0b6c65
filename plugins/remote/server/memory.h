/* Serves buffers and transfers, and the wait that collects what was read. */
#ifndef REMOTE_SERVED_MEMORY_H
#define REMOTE_SERVED_MEMORY_H

#include "device.h"

request_handler serve_alloc, serve_free, serve_set, serve_recall, serve_get, serve_wait;

/* Fails unless there is such a buffer, and it holds the range. */
bp_status find_buffer(const served_device *device, uint32_t handle, uint64_t offset, uint64_t bytes,
                      bp_buffer **buffer, bp_error *error);
/* The device must be idle. */
void free_served_memory(served_device *device);

#endif
