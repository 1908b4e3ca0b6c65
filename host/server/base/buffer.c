/* Bytes that grow at the end. A zero follows them. */
#include "base.h"

void put_bytes(buffer *out, const char *bytes, size_t length) {
    if (out->has_failed || !RESERVE(out->bytes, out->capacity, out->length + length + 1)) {
        out->has_failed = true;
        return;
    }

    if (length)
        memcpy(out->bytes + out->length, bytes, length);
    out->length += length;
    out->bytes[out->length] = 0;
}

void put_text(buffer *out, const char *text) {
    put_bytes(out, text, strlen(text));
}

void put_format(buffer *out, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        out->has_failed = true;
        return;
    }

    put_bytes(out, text, (size_t)length);
    free(text);
}
