/* Threads that take none of the program's signals. */
#ifndef SUPPORT_THREADS_H
#define SUPPORT_THREADS_H

#include <pthread.h>

#include "support/util.h"

#define MOST_PARTS 256

/* Those that this process may run on. */
uint32_t usable_cores(void);
/* pthread_create. */
bp_status start_thread(pthread_t *thread, void *(*run)(void *), void *argument, bp_error *error);
/* Calls `work` for each of 1 to MOST_PARTS parts, side by side, and waits for all. The caller's own
 * thread takes part 0, and afterwards any part whose thread couldn't be started. */
void run_parts(uint32_t count, void (*work)(void *context, uint32_t part), void *context);

#endif
