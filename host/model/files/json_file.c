/* Reads a folder's text and JSON files. */
#include <limits.h>
#include <math.h>
#include <unistd.h>

#include "readers.h"

bool folder_has(const char *folder, const char *name) {
    char path[PATH_MAX];
    format_into(path, sizeof path, "%s/%s", folder, name);
    return access(path, F_OK) == 0;
}

static bp_status read_whole(model_file *file, const char *path, uint64_t limit, utf8_text *text,
                            bp_error *error) {
    TRY(open_file(file, path, error));
    TRY(refuse_by_first_bytes(file, error));

    bp_status status = read_text_descriptor(file->descriptor, limit, text, error);
    if (status != BP_OK)
        prefix_error(error, "%s", path);
    return status;
}

bp_status read_folder_text(const char *folder, const char *name, uint64_t limit, utf8_text *text,
                           bp_error *error) {
    char path[PATH_MAX];
    format_into(path, sizeof path, "%s/%s", folder, name);
    *text = (utf8_text){0};

    model_file file;
    bp_status status = read_whole(&file, path, limit, text, error);
    close_file(&file);
    return status;
}

/* The length of the string, or of the bare word or number, that starts `text`; otherwise 1. */
static size_t token_length(const char *text) {
    if (*text != '"') {
        size_t length = strcspn(text, " \t\r\n\",:[]{}");
        return MAX(length, 1);
    }

    size_t length = 1;
    while (text[length] && text[length] != '"')
        length += text[length] == '\\' && text[length + 1] ? 2 : 1;
    return length + (text[length] == '"');
}

static bool is_non_finite(const char *token, size_t length) {
    char *end;
    double value = strtod(token, &end);
    return end == token + length && !isfinite(value);
}

/* Python reads and writes NaN and Infinity, which JSON lacks. This copies the text with each such
 * number wrapped in an object, so that only a setting that is used gets refused for one. */
static bp_status wrap_non_finite(const char *text, utf8_text *wrapped, bp_error *error) {
    static const char opening[] = "{\"__float__\":\"", closing[] = "\"}";
    size_t capacity = 0;
    while (*text) {
        size_t length = token_length(text);
        if (!RESERVE(wrapped->bytes, capacity,
                     wrapped->length + sizeof opening + length + sizeof closing))
            return NO_MEMORY(error);

        bool wraps = *text > ' ' && is_non_finite(text, length);
        char *end = stpcpy(wrapped->bytes + wrapped->length, wraps ? opening : "");
        end = mempcpy(end, text, length);
        end = stpcpy(end, wraps ? closing : "");
        wrapped->length = (size_t)(end - wrapped->bytes);
        text += length;
    }
    return BP_OK;
}

bp_status parse_json_object(const char *path, text_span text, size_t flags, json_t **root,
                            bp_error *error) {
    /* Whole numbers become reals, since some configs hold 1e30 written out. */
    json_error_t problem;
    *root = json_loadb(text.bytes, text.length, flags | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL,
                       &problem);
    if (!*root && !problem.text[0])
        return NO_MEMORY(error);
    if (!*root)
        return FAIL(error, BP_INVALID, "%s: damaged JSON at line %d: %s; download it again", path,
                    problem.line, problem.text);

    if (!json_is_object(*root)) {
        json_decref(*root);
        *root = NULL;
        return FAIL(error, BP_INVALID, "%s: expected a JSON object", path);
    }
    return BP_OK;
}

static bp_status parse_as_python_does(const char *path, utf8_text text, json_t **root,
                                      bp_error *error) {
    bp_status status =
        parse_json_object(path, (text_span){text.bytes, text.length}, 0, root, error);
    if (status != BP_INVALID || !text.length || strlen(text.bytes) != text.length)
        return status;

    utf8_text wrapped = {0};
    status = wrap_non_finite(text.bytes, &wrapped, error);
    if (status == BP_OK)
        status =
            parse_json_object(path, (text_span){wrapped.bytes, wrapped.length}, 0, root, error);
    free(wrapped.bytes);
    return status;
}

bp_status read_json(const char *folder, const char *name, json_t **root, bp_error *error) {
    *root = NULL;
    utf8_text text;
    TRY(read_folder_text(folder, name, LARGEST_JSON, &text, error));

    char path[PATH_MAX];
    format_into(path, sizeof path, "%s/%s", folder, name);
    bp_status status = parse_as_python_does(path, text, root, error);
    free(text.bytes);
    return status;
}

bp_status read_optional_json(const char *folder, const char *name, json_t **root, bp_error *error) {
    bp_status status = read_json(folder, name, root, error);
    if (status != BP_NOT_FOUND)
        return status;

    *root = json_object();
    if (!*root)
        return NO_MEMORY(error);
    return BP_OK;
}

bp_status read_json_key(const bp_model *model, const char *name, json_t **object, bp_error *error) {
    const model_key *key = find_key(model, name);
    *object = NULL;
    if (!key || key->is_array || key->type != GGUF_STRING)
        return BP_OK;

    const uint8_t *cursor = key->data;
    text_span text = next_string(&cursor);
    json_error_t problem;
    *object = json_loadb(text.bytes, text.length, JSON_ALLOW_NUL, &problem);
    if (!*object && !problem.text[0])
        return NO_MEMORY(error);
    if (!json_is_object(*object))
        return FAIL(error, BP_INVALID, "its key %s isn't a JSON object, so it is damaged", name);
    return BP_OK;
}

json_t *json_as_string(const json_t *object) {
    size_t length = json_dumpb(object, NULL, 0, JSON_COMPACT);
    char *text = NEW_ARRAY(char, length);
    json_t *string = NULL;
    if (length && text && json_dumpb(object, text, length, JSON_COMPACT) == length)
        string = json_stringn_nocheck(text, length);

    free(text);
    return string;
}

const char *json_text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}
