/* Runs a plugin, the "guest", in a worker process. plugin.c is the remote plugin, which starts
 * workers through launch.c, and main.c is the worker program. This is what the two agree on. */
#ifndef REMOTE_WORKER_H
#define REMOTE_WORKER_H

#include <stdint.h>

#define WORKER_PROGRAM "backplane-worker"

/* What a worker inherits. Either socket also tells when the other side has gone. */
enum {
    BELL_DESCRIPTOR = 3,  /* a socket that only wakes the other side */
    NOTES_DESCRIPTOR = 4, /* a socket for notes from the worker */
    MEMORY_DESCRIPTOR = 5 /* the memory of both rings */
};

enum {
    NOTE_LOG,     /* `number` is the level, and the first text the message */
    NOTE_SETTING, /* the texts are its key, value and help */
    NOTE_STARTED  /* `number` is a status; the texts are the plugin's name, and the reason */
};

typedef struct {
    uint32_t kind;
    int32_t number;
    char texts[3][1024];
} worker_note;

#endif
