/* Explains a stray: an assignment whose key nobody declared. */
#ifndef CORE_STRAYS_H
#define CORE_STRAYS_H

#include "settings.h"

typedef enum {
    STRAY_HARMLESS, /* for a plugin or device that this machine lacks */
    STRAY_SUSPECT,  /* the same, but it may well be a typing mistake */
    STRAY_WRONG     /* its section or key doesn't exist */
} stray_kind;

/* Writes a message that names the nearest real key. Some key must have been declared. */
stray_kind describe_stray(const settings *all, const assignment *stray, char *message, size_t size);

#endif
