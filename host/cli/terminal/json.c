/* Results as JSON. */
#include <utf8proc.h>

#include "terminal.h"

#define REPLACEMENT_CHARACTER 0xfffd

json_t *json_bytes(const char *text, size_t length) {
    /* A stray byte becomes three. */
    uint8_t *valid = malloc(3 * length + 1);
    if (!valid)
        return NULL;

    size_t used = 0;
    for (size_t at = 0; at < length;) {
        int32_t code;
        ptrdiff_t size =
            utf8proc_iterate((const uint8_t *)text + at, (ptrdiff_t)(length - at), &code);
        if (size < 0) {
            code = REPLACEMENT_CHARACTER;
            size = 1;
        }
        used += (size_t)utf8proc_encode_char(code, valid + used);
        at += (size_t)size;
    }

    json_t *string = json_stringn((const char *)valid, used);
    free(valid);
    return string;
}

json_t *json_text(const char *text) {
    return json_bytes(text, strlen(text));
}

json_t *json_ids(const int32_t *ids, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(ids[i]));
    return list;
}

bp_status print_json(json_t *root, bp_error *error) {
    char *text = json_dumps(root, JSON_REAL_PRECISION(9));
    json_decref(root);
    if (!text)
        return NO_MEMORY(error);

    /* Jansson escapes the C0 controls, but neither DEL nor C1, which is C2 80 to C2 9F in UTF-8. */
    hide_progress();
    for (const unsigned char *at = (unsigned char *)text; *at; at++) {
        bool is_c1 = at[0] == 0xc2 && at[1] < 0xa0;
        if (is_c1)
            at++;

        if (is_c1 || *at == 0x7f)
            printf("\\u%04X", *at);
        else
            putchar(*at);
    }
    putchar('\n');
    (void)fflush(stdout);

    free(text);
    return BP_OK;
}
