/* Parses hf:OWNER/NAME[@REVISION][:TYPE|/FILE]. */
#include "hub.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"
#define NAME_CHARACTERS LETTERS DIGITS "-_."

bool is_hash_text(const char *text) {
    size_t length = strlen(text);
    return (length == 40 || length == 64) && strspn(text, DIGITS "abcdef") == length;
}

static bool has_control_character(const char *text) {
    const uint8_t *bytes = (const uint8_t *)text;
    for (size_t i = 0; bytes[i]; i++) {
        bool is_c1 = bytes[i] == 0xc2 && bytes[i + 1] >= 0x80 && bytes[i + 1] < 0xa0;
        if (bytes[i] < ' ' || bytes[i] == 0x7f || is_c1)
            return true;
    }
    return false;
}

bool is_safe_hub_path(const char *path) {
    if (strlen(path) >= LONGEST_HUB_FILE || has_control_character(path))
        return false;

    /* An empty part, "." or ".." could lead out of the folder. */
    for (const char *part = path;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return false;
        part += length;
        if (!*part)
            return true;
    }
}

/* Moves the first `length` bytes of *rest into a field. False if they don't fit, or are none. */
static bool take(const char **rest, size_t length, char *field, size_t size) {
    format_into(field, size, "%.*s", (int)length, *rest);
    *rest += length;
    return length > 0 && length < size;
}

static bool take_repository(const char **rest, hub_name *name) {
    const char *owner = *rest;
    size_t owner_length = strspn(owner, NAME_CHARACTERS);
    if (!owner_length || owner[owner_length] != '/')
        return false;

    size_t length = owner_length + 1 + strspn(owner + owner_length + 1, NAME_CHARACTERS);
    if (!take(rest, length, name->repository, sizeof name->repository))
        return false;

    /* The cache joins the two parts with "--", so the hub allows that in neither. */
    return is_safe_hub_path(name->repository) && !strstr(name->repository, "--");
}

/* Both a revision and a file may hold slashes. A file is known by its extension, as in ".gguf". */
static size_t measure_revision(const char *text) {
    size_t length = strcspn(text, ":");
    const char *last_slash = strrchr(text, '/');
    if (text[length] || !last_slash)
        return length;

    const char *dot = strrchr(last_slash, '.');
    bool ends_in_file = !last_slash[1] || (dot && strspn(dot + 1, LETTERS) > 1);
    if (!ends_in_file)
        return length;

    size_t prefix = starts_with(text, "refs/pr/") ? strlen("refs/pr/") : 0;
    return prefix + strcspn(text + prefix, "/");
}

/* As in a URL, "%2F" is a slash that belongs to the revision. */
static void decode_slashes(char *revision) {
    for (char *at = strcasestr(revision, "%2f"); at; at = strcasestr(at, "%2f")) {
        *at = '/';
        memmove(at + 1, at + 3, strlen(at + 3) + 1);
    }
}

/* Does nothing unless *rest starts with '@'. */
static bool take_revision(const char **rest, hub_name *name) {
    if (**rest != '@')
        return true;

    ++*rest;
    if (!take(rest, measure_revision(*rest), name->revision, sizeof name->revision))
        return false;

    decode_slashes(name->revision);
    return is_safe_hub_path(name->revision);
}

static bool take_type_or_file(const char **rest, hub_name *name) {
    if (**rest == ':') {
        ++*rest;
        return take(rest, strspn(*rest, NAME_CHARACTERS), name->type, sizeof name->type);
    }
    if (**rest != '/')
        return true;

    /* The shell's completion leaves a slash after a name. */
    ++*rest;
    if (!**rest)
        return true;

    /* A file's name may hold '@', but not right after this extension. */
    const char *extension = strstr(*rest, ".gguf@");
    size_t length = extension ? (size_t)(extension - *rest) + strlen(".gguf") : strlen(*rest);
    return take(rest, length, name->file, sizeof name->file) && is_safe_hub_path(name->file);
}

static bool take_name(const char *rest, hub_name *name) {
    if (!take_repository(&rest, name) || !take_revision(&rest, name) ||
        !take_type_or_file(&rest, name))
        return false;

    /* The revision may come last instead. */
    if (!name->revision[0] && !take_revision(&rest, name))
        return false;
    return !*rest;
}

bp_status parse_hub_name(const char *text, hub_name *name, bp_error *error) {
    *name = (hub_name){0};
    if (starts_with(text, "hf:") && take_name(text + strlen("hf:"), name)) {
        if (!name->revision[0])
            format_into(name->revision, sizeof name->revision, DEFAULT_REVISION);
        return BP_OK;
    }

    const char *forms = "write hf:OWNER/NAME, and after it any @REVISION, and :TYPE or /FILE";
    /* A pasted URL may hold a password or a signature. */
    if (strstr(text, "://") || strchr(text, '?') || has_control_character(text))
        return FAIL(error, BP_INVALID, "that isn't a model's name; %s", forms);
    return FAIL(error, BP_INVALID, "'%.700s' isn't a model's name; %s", text, forms);
}
