/* A few threads that share short jobs with their caller. They last from one job to the next, as
 * starting them anew would take longer than such a job does. */
#ifndef COMMON_CREW_H
#define COMMON_CREW_H

#include "support/util.h"

typedef struct crew crew;

/* With up to so many threads besides the caller's. Null if memory ran out. */
crew *hire_crew(uint32_t helpers);
/* Takes null too. */
void dismiss_crew(crew *team);

/* Calls `work` once for each part, on whichever thread is free, and waits for all. One thread at a
 * time may call it. With a null crew the caller does every part. */
void share_parts(crew *team, uint32_t count, void (*work)(void *context, uint32_t part),
                 void *context);

#endif
