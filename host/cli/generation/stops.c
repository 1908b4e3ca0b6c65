/* Finds --stop texts, which may start in one token and end in another. */
#include "generation.h"

/* Where the first of the stops starts, or `length` if none is there. */
static size_t find_whole_stop(const text_list *stops, const char *text, size_t length) {
    size_t first = length;
    for (size_t i = 0; i < stops->count; i++) {
        const char *found = memmem(text, length, stops->items[i], strlen(stops->items[i]));
        if (found)
            first = MIN(first, (size_t)(found - text));
    }
    return first;
}

static bool begins_a_stop(const text_list *stops, const char *text, size_t length) {
    for (size_t i = 0; i < stops->count; i++) {
        const char *stop = stops->items[i];
        if (strlen(stop) > length && memcmp(stop, text, length) == 0)
            return true;
    }
    return false;
}

size_t length_before_stop(const text_list *stops, const char *text, size_t length, bool *is_found) {
    size_t start = find_whole_stop(stops, text, length);
    *is_found = start < length;
    if (*is_found)
        return start;

    size_t safe = 0;
    while (safe < length && !begins_a_stop(stops, text + safe, length - safe))
        safe++;
    return safe;
}
