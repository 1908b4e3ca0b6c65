#include "values.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <strings.h>
#include <unistd.h>

/* Lists -------------------------------------------------------------------------------------- */

bool next_list_item(const char **list, const char *separators, char *item, size_t size) {
    while (**list) {
        const char *start = *list;
        const char *end = start + strcspn(start, separators);
        *list = *end ? end + 1 : end;

        while (start < end && isspace((unsigned char)*start))
            start++;
        while (end > start && isspace((unsigned char)end[-1]))
            end--;

        if (end > start) {
            format_into(item, size, "%.*s", (int)(end - start), start);
            return true;
        }
    }
    return false;
}

bool list_has(const char *list, const char *name) {
    char item[128];
    while (next_list_item(&list, NAME_SEPARATORS, item, sizeof item))
        if (strcasecmp(item, name) == 0)
            return true;
    return false;
}

void make_lower_case(char *name) {
    for (; *name; name++)
        if (*name >= 'A' && *name <= 'Z')
            *name = (char)(*name - 'A' + 'a');
}

/* Paths -------------------------------------------------------------------------------------- */

char *absolute_path(const char *folder, const char *path) {
    if (path[0] == '/')
        return strdup(path);

    const char *home = secure_getenv("HOME");
    if (home && starts_with(path, "~/"))
        return format_string("%s%s", home, path + 1);

    /* If the working directory is gone, then so is everything in it. */
    char current[PATH_MAX];
    if (!folder && !getcwd(current, sizeof current))
        folder = "/nonexistent";
    return format_string("%s/%s", folder ? folder : current, path);
}

typedef struct {
    char *text;
    size_t length, capacity;
} path_list;

static bool append_path(path_list *list, const char *path) {
    if (!RESERVE(list->text, list->capacity, list->length + strlen(path) + sizeof ":"))
        return false;

    if (list->length)
        list->text[list->length++] = ':';
    list->length = (size_t)(stpcpy(list->text + list->length, path) - list->text);
    return true;
}

char *absolute_paths(const char *folder, const char *list, const char *default_list) {
    path_list joined = {0};
    bool has_memory = append_path(&joined, "");

    char item[PATH_MAX];
    while (has_memory && next_list_item(&list, ":", item, sizeof item)) {
        if (strcasecmp(item, DEFAULT_PATHS) == 0) {
            has_memory = append_path(&joined, default_list);
            continue;
        }

        char *path = absolute_path(folder, item);
        has_memory = path && append_path(&joined, path);
        free(path);
    }

    if (has_memory)
        return joined.text;
    free(joined.text);
    return NULL;
}

/* Numbers ------------------------------------------------------------------------------------ */

/* Bytes in a unit; 0 if it is none. "G", "Gi" and "GiB" are powers of 1024, and "GB" of 1000. */
static double unit_bytes(const char *unit) {
    if (!*unit || strcasecmp(unit, "b") == 0)
        return 1;

    static const char prefixes[] = "KkMmGgTt";
    const char *prefix = strchr(prefixes, *unit);
    const char *suffix = unit + 1;
    if (!prefix || (*suffix && !list_has("b, i, ib", suffix)))
        return 0;

    double step = strcasecmp(suffix, "b") == 0 ? 1000 : 1024;
    double bytes = step;
    for (ptrdiff_t power = (prefix - prefixes) / 2; power > 0; power--)
        bytes *= step;
    return bytes;
}

/* By hand, because strtod follows the caller's locale. */
static bp_status parse_size(const char *text, int64_t *bytes, bp_error *error) {
    if (strcasecmp(text, "auto") == 0)
        return BP_OK;

    double digits = 0, divisor = 1;
    bool has_digit = false, has_point = false;
    for (; isdigit((unsigned char)*text) || (*text == '.' && !has_point); text++) {
        if (*text == '.') {
            has_point = true;
            continue;
        }
        has_digit = true;
        digits = digits * 10 + (*text - '0');
        divisor *= has_point ? 10 : 1;
    }

    /* A fraction with no unit is a mistake: "1.5" can't have meant bytes. */
    double unit = unit_bytes(text + strspn(text, " \t"));
    double amount = digits * unit / divisor;
    if (!has_digit || unit == 0 || (has_point && unit == 1) || !(amount < 0x1p62))
        return FAIL(error, BP_INVALID, "expected a size such as 1.5 GiB or 1536 MiB");

    *bytes = (int64_t)amount;
    return BP_OK;
}

static bp_status parse_bool(const char *text, int64_t *number, bp_error *error) {
    *number = list_has("yes, true, on, 1", text);
    if (!*number && !list_has("no, false, off, 0", text))
        return FAIL(error, BP_INVALID, "expected yes or no");
    return BP_OK;
}

static bp_status parse_integer(const bp_setting *key, const char *text, int64_t *number,
                               bp_error *error) {
    char *end;
    errno = 0;
    *number = strtoll(text, &end, 10);
    if (errno || end == text || *end)
        return FAIL(error, BP_INVALID, "expected a whole number");

    bool has_range = key->minimum || key->maximum;
    if (has_range && (*number < key->minimum || *number > key->maximum))
        return FAIL(error, BP_INVALID, "expected a number from %" PRId64 " to %" PRId64,
                    key->minimum, key->maximum);
    return BP_OK;
}

static bp_status parse_choice(const bp_setting *key, const char *text, int64_t *place,
                              bp_error *error) {
    const char *choices = key->choices;
    char choice[128];
    for (*place = 0; next_list_item(&choices, ",", choice, sizeof choice); ++*place)
        if (strcasecmp(choice, text) == 0)
            return BP_OK;

    return FAIL(error, BP_INVALID, "expected one of: %s", key->choices);
}

bp_status parse_value(const bp_setting *key, const char *text, int64_t *number, bp_error *error) {
    *number = 0;
    switch (key->type) {
    case BP_SETTING_BOOL: return parse_bool(text, number, error);
    case BP_SETTING_INTEGER: return parse_integer(key, text, number, error);
    case BP_SETTING_SIZE: return parse_size(text, number, error);
    case BP_SETTING_CHOICE: return parse_choice(key, text, number, error);
    default: return BP_OK;
    }
}
