/* Base64, as JSON carries bytes. */
#ifndef SUPPORT_BASE64_H
#define SUPPORT_BASE64_H

#include "support/util.h"

/* On the heap, after `prefix`, and with a zero at its end. Null if memory ran out. */
char *encode_base64(const char *prefix, const void *bytes, size_t size);

/* Takes either alphabet, with or without padding and line breaks, alone or in a URL like
 * "data:image/png;base64,...". Any other URL is refused. The caller frees *bytes, which is null
 * after a failure. */
bp_status decode_base64(const char *text, size_t length, uint8_t **bytes, size_t *size,
                        bp_error *error);

#endif
