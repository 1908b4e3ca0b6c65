/* JSON in and out, where Jansson alone isn't enough. */
#include <ctype.h>
#include <errno.h>
#include <time.h>
#include <utf8proc.h>

#include "base.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"
#define ESCAPE_LENGTH 6 /* of \uXXXX */

/* Reading ------------------------------------------------------------------------------------ */

/* Whether the text starts with \uD800 to \uDBFF, or else with \uDC00 to \uDFFF. */
static bool is_surrogate(const char *text, bool is_first_half) {
    return text[0] == '\\' && text[1] == 'u' && tolower((unsigned char)text[2]) == 'd' &&
           isxdigit((unsigned char)text[3]) &&
           strchr(is_first_half ? "89abAB" : "cdefCDEF", text[3]) &&
           isxdigit((unsigned char)text[4]) && isxdigit((unsigned char)text[5]);
}

/* Gives the end of the string whose first character is `at`. A client in JavaScript that shortens a
 * text may leave half of an emoji, which Jansson would refuse; that becomes U+FFFD. */
static char *mend_string(char *at) {
    for (at += strcspn(at, "\"\\"); *at == '\\' && at[1]; at += strcspn(at, "\"\\")) {
        if (is_surrogate(at, true) && is_surrogate(at + ESCAPE_LENGTH, false))
            at += ESCAPE_LENGTH;
        else if (is_surrogate(at, true) || is_surrogate(at, false))
            memcpy(at + 2, (char[]){'f', 'f', 'f', 'd'}, 4);
        at += 2;
    }
    return *at ? at + 1 : at;
}

/* Gives the end of the number at `at`. Jansson refuses an integer past 64 bits, such as the
 * "maximum" in many a tool's schema, so its last two digits become "e2", which makes it a real. */
static char *mend_number(char *at) {
    char *end = at + strspn(at, "0123456789+-.eE"), *integer_end;
    errno = 0;
    (void)strtoll(at, &integer_end, 10);
    if (errno == ERANGE && integer_end == end)
        memcpy(end - 2, (char[]){'e', '2'}, 2);
    return end;
}

/* Limits are checked before parsing, as a value takes up to a hundred times its text in memory. */
static bp_status mend_and_measure(char *at, bp_error *error) {
    long depth = 0, values = 0;
    while (*at) {
        if (*at == '"') {
            at = mend_string(at + 1);
            continue;
        }
        if (*at == '-' || isdigit((unsigned char)*at)) {
            at = mend_number(at);
            continue;
        }

        bool opens = *at == '[' || *at == '{';
        depth += opens - (*at == ']' || *at == '}');
        values += opens || *at == ',';
        if (depth > MOST_JSON_DEPTH)
            return FAIL(error, BP_INVALID, "the JSON is nested more than %d deep", MOST_JSON_DEPTH);
        if (values > MOST_JSON_VALUES)
            return FAIL(error, SERVER_TOO_LARGE, "the JSON has more than %d values",
                        MOST_JSON_VALUES);
        at++;
    }
    return BP_OK;
}

bp_status parse_body(buffer *body, json_t **root, bp_error *error) {
    *root = NULL;
    if (body->has_failed)
        return NO_MEMORY(error);
    if (!body->length)
        return FAIL(error, BP_INVALID, "the body is empty, but must be a JSON object");

    size_t start = starts_with(body->bytes, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    TRY(mend_and_measure(body->bytes + start, error));

    json_error_t problem;
    json_t *parsed = json_loadb(body->bytes + start, body->length - start,
                                JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);
    if (!parsed)
        return FAIL(error, BP_INVALID, "the body isn't JSON in UTF-8: %s, at line %d, column %d",
                    problem.text, problem.line, problem.column);
    if (!json_is_object(parsed)) {
        json_decref(parsed);
        return FAIL(error, BP_INVALID, "the body must be a JSON object");
    }

    *root = parsed;
    return BP_OK;
}

json_t *parse_object(const buffer *text) {
    buffer copy = {0};
    put_bytes(&copy, text->bytes, text->length);

    json_t *root;
    (void)parse_body(&copy, &root, NULL);
    free(copy.bytes);
    return root;
}

/* Writing ------------------------------------------------------------------------------------ */

static double round_to_digits(double number, int digits) {
    char text[32];
    format_into(text, sizeof text, "%.*g", digits, number);
    return strtod(text, NULL);
}

// NOLINTNEXTLINE(misc-no-recursion): no value is deeper than a body may be
static bool needs_all_digits(json_t *value) {
    if (json_is_real(value))
        return round_to_digits(json_real_value(value), 15) != json_real_value(value);

    size_t index;
    const char *key;
    json_t *member;
    json_array_foreach (value, index, member)
        if (needs_all_digits(member))
            return true;
    json_object_foreach (value, key, member)
        if (needs_all_digits(member))
            return true;
    return false;
}

/* By default Jansson writes 0.1 as 0.10000000000000001. */
char *dump_json(const json_t *value) {
    size_t digits = needs_all_digits((json_t *)value) ? 17 : 15;
    return json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
}

void put_json(buffer *out, json_t *value) {
    char *text = dump_json(value);
    if (text)
        put_text(out, text);
    else
        out->has_failed = true;

    free(text);
    json_decref(value);
}

/* Building ----------------------------------------------------------------------------------- */

json_t *string_from_bytes(const char *bytes, size_t length) {
    buffer valid = {0};
    size_t copied = 0;
    for (size_t at = 0; at < length;) {
        int32_t code;
        ptrdiff_t size =
            utf8proc_iterate((const uint8_t *)bytes + at, (ptrdiff_t)(length - at), &code);
        if (size > 0) {
            at += (size_t)size;
            continue;
        }

        put_bytes(&valid, bytes + copied, at - copied);
        put_text(&valid, REPLACEMENT_CHARACTER);
        copied = ++at;
    }
    if (!copied)
        return json_stringn_nocheck(length ? bytes : "", length);

    put_bytes(&valid, bytes + copied, length - copied);
    json_t *string = valid.has_failed ? NULL : json_stringn_nocheck(valid.bytes, valid.length);
    free(valid.bytes);
    return string;
}

json_t *string_from_text(const char *text) {
    return string_from_bytes(text, strlen(text));
}

json_t *string_from_buffer(const buffer *text) {
    if (text->has_failed)
        return NULL;
    return string_from_bytes(text->bytes, text->length);
}

json_t *string_from_time(int64_t seconds) {
    struct tm parts = {0};
    char text[40] = "";
    gmtime_r(&(time_t){seconds}, &parts);
    (void)strftime(text, sizeof text, "%FT%TZ", &parts);
    return json_string(text);
}

json_t *short_real(double number) {
    return json_real(round_to_digits(number, 9));
}

json_t *with_item(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) == 0)
        return list;

    json_decref(list);
    return NULL;
}

json_t *with_field(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0)
        return object;

    json_decref(object);
    return NULL;
}

json_t *with_fields(json_t *object, json_t *fields) {
    if (json_object_update_new(object, fields) == 0)
        return object;

    json_decref(object);
    return NULL;
}

const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

bool has_text_at(const json_t *object, const char *key, const char *text) {
    return strcmp(text_at(object, key), text) == 0;
}
