#include "base64.h"

#include <strings.h>

#define DATA_SCHEME "data:"
#define BASE64_MARK ";base64"
/* A scheme's colon comes within this many characters. */
#define LONGEST_SCHEME 16

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/* What a character is, if not a digit. */
enum { BLANK = 64, PADDING, FOREIGN };

char *encode_base64(const char *prefix, const void *bytes, size_t size) {
    char *text = malloc(strlen(prefix) + CEIL_DIV(size, 3) * 4 + 1);
    if (!text)
        return NULL;

    char *out = stpcpy(text, prefix);
    for (size_t at = 0; at < size; at += 3, out += 4) {
        uint8_t group[3] = {0};
        size_t count = MIN(size - at, sizeof group);
        memcpy(group, (const uint8_t *)bytes + at, count);

        uint32_t bits = (uint32_t)group[0] << 16 | (uint32_t)group[1] << 8 | group[2];
        memset(out, '=', 4);
        for (size_t i = 0; i <= count; i++)
            out[i] = alphabet[bits >> (18 - 6 * i) & 63];
    }
    *out = 0;
    return text;
}

static void fill_values(uint8_t values[256]) {
    memset(values, FOREIGN, 256);
    for (uint8_t i = 0; i < 64; i++)
        values[(uint8_t)alphabet[i]] = i;

    values['-'] = values['+'];
    values['_'] = values['/'];
    values[' '] = values['\t'] = values['\r'] = values['\n'] = BLANK;
    values['='] = PADDING;
}

static bp_status decode_digits(const char *text, size_t length, uint8_t *bytes, size_t *size,
                               bp_error *error) {
    uint8_t values[256];
    fill_values(values);

    uint8_t *out = bytes;
    uint32_t bits = 0, bit_count = 0;
    bool has_ended = false;
    for (size_t i = 0; i < length; i++) {
        uint8_t value = values[(uint8_t)text[i]];
        if (value == BLANK || value == PADDING) {
            has_ended |= value == PADDING;
            continue;
        }
        if (value == FOREIGN || has_ended)
            return FAIL(error, BP_INVALID, "the data isn't base64, from its character %zu on",
                        i + 1);

        bits = bits << 6 | value;
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            *out++ = (uint8_t)(bits >> bit_count);
        }
    }

    *size = (size_t)(out - bytes);
    return BP_OK;
}

/* How much of the text comes before the digits. */
static bp_status measure_url_start(const char *text, size_t length, size_t *skipped,
                                   bp_error *error) {
    *skipped = 0;
    if (!memchr(text, ':', MIN(length, LONGEST_SCHEME)))
        return BP_OK;
    if (strncasecmp(text, DATA_SCHEME, MIN(length, strlen(DATA_SCHEME))) != 0)
        return FAIL(error, BP_UNSUPPORTED,
                    "no URL is fetched, and no path is opened; send the bytes themselves, as in "
                    "data:image/png;base64,...");

    const char *comma = memchr(text, ',', length);
    size_t mark = strlen(BASE64_MARK);
    if (!comma || (size_t)(comma - text) < mark ||
        strncasecmp(comma - mark, BASE64_MARK, mark) != 0)
        return FAIL(error, BP_INVALID, "a data URL must be like data:image/png;base64,...");

    *skipped = (size_t)(comma + 1 - text);
    return BP_OK;
}

bp_status decode_base64(const char *text, size_t length, uint8_t **bytes, size_t *size,
                        bp_error *error) {
    size_t skipped;
    *bytes = NULL;
    TRY(measure_url_start(text, length, &skipped, error));

    uint8_t *decoded = malloc(length / 4 * 3 + 3);
    if (!decoded)
        return NO_MEMORY(error);

    bp_status status = decode_digits(text + skipped, length - skipped, decoded, size, error);
    if (status == BP_OK)
        *bytes = decoded;
    else
        free(decoded);
    return status;
}
