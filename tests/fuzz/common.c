#include "fuzz.h"

span next_part(span *rest) {
    span part = {rest->bytes, strnlen(rest->bytes, rest->length)};
    size_t taken = MIN(part.length + 1, rest->length);
    rest->bytes += taken;
    rest->length -= taken;
    return part;
}

void save(const char *name, span content) {
    FILE *file = fopen(name, "wbe");
    if (!file)
        abort();

    size_t written = fwrite(content.bytes, 1, content.length, file);
    if (fclose(file) != 0 || written != content.length)
        abort();
}
