/* Reads huggingface_hub's environment variables as it does. */
#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include "hub.h"
#include "support/text_file.h"

#define VARIABLE_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define BLANKS " \t\r\n"
#define LARGEST_TOKEN_FILE (64 * KIB)

/* Leaves room in a path for the longest names inside the cache. */
#define LONGEST_CACHE_PATH (PATH_MAX / 2)

hub_path hub_path_of(const char *format, ...) {
    hub_path path;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

const char *hub_variable(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

static const char *variable_or_older(const char *name, const char *older_name) {
    const char *value = hub_variable(name);
    if (value)
        return value;
    return hub_variable(older_name);
}

static bool is_true(const char *value) {
    static const char *const spellings[] = {"1", "on", "yes", "true"};
    for (size_t i = 0; value && i < COUNT_OF(spellings); i++)
        if (strcasecmp(value, spellings[i]) == 0)
            return true;
    return false;
}

bool hub_variable_is_true(const char *name) {
    return is_true(hub_variable(name));
}

bool hub_is_offline(void) {
    return is_true(variable_or_older("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
}

/* Replaces a leading "~" or "~user", if there is such a home. */
static hub_path expand_home(const char *path) {
    if (path[0] != '~')
        return hub_path_of("%s", path);

    size_t user_length = strcspn(path + 1, "/");
    const char *rest = path + 1 + user_length;
    if (!user_length && hub_variable("HOME"))
        return hub_path_of("%s%s", hub_variable("HOME"), rest);

    hub_path user = hub_path_of("%.*s", (int)user_length, path + 1);
    struct passwd entry, *found = NULL;
    char strings[4096];
    if (user_length)
        getpwnam_r(user.text, &entry, strings, sizeof strings, &found);
    else
        getpwuid_r(getuid(), &entry, strings, sizeof strings, &found);

    if (!found)
        return hub_path_of("%s", path);
    return hub_path_of("%s%s", found->pw_dir, rest);
}

/* Replaces $NAME and ${NAME} where they are set. Service files and Dockerfiles have no shell to do
 * that, and wordexp would also split the path at its spaces. */
static hub_path expand_path(const char *path) {
    hub_path source = expand_home(path), result = {""};
    for (const char *at = source.text; *at;) {
        const char *value = NULL;
        size_t length = 1 + strcspn(at + 1, "$");
        if (*at == '$') {
            size_t braces = at[1] == '{';
            size_t name_length = strspn(at + 1 + braces, VARIABLE_CHARACTERS);
            hub_path name = hub_path_of("%.*s", (int)name_length, at + 1 + braces);
            if (!braces || at[2 + name_length] == '}')
                value = secure_getenv(name.text);
            if (value)
                length = 1 + name_length + 2 * braces;
        }

        if (value)
            result = hub_path_of("%s%s", result.text, value);
        else
            result = hub_path_of("%s%.*s", result.text, (int)length, at);
        at += length;
    }
    return result;
}

/* The path that a variable gives, or else one in huggingface_hub's own folder. */
static hub_path chosen_or_default(const char *chosen, const char *name) {
    if (chosen)
        return expand_path(chosen);

    const char *home = hub_variable("HF_HOME"), *caches = hub_variable("XDG_CACHE_HOME");
    hub_path path;
    if (home)
        path = hub_path_of("%s/%s", home, name);
    else
        path = hub_path_of("%s/huggingface/%s", caches ? caches : "~/.cache", name);
    return expand_path(path.text);
}

bp_status find_hub_cache(hub_path *cache, bp_error *error) {
    *cache = chosen_or_default(variable_or_older("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub");
    if (cache->text[0] == '~')
        return FAIL(error, BP_INVALID, "there is no home folder to keep models in; set HF_HOME");
    if (strlen(cache->text) > LONGEST_CACHE_PATH)
        return FAIL(error, BP_INVALID, "the cache's path is longer than %d bytes; change HF_HOME",
                    LONGEST_CACHE_PATH);
    return BP_OK;
}

static bp_status copy_token(const char *text, const char *source, char **token, bp_error *error) {
    text += strspn(text, BLANKS);
    size_t length = 0;
    while (text[length] > ' ' && text[length] < 0x7f)
        length++;

    if (text[length + strspn(text + length, BLANKS)])
        return FAIL(error, BP_INVALID,
                    "%s holds more than a token, or a character that no token has", source);
    if (!length)
        return BP_OK;

    *token = format_string("%.*s", (int)length, text);
    if (!*token)
        return NO_MEMORY(error);
    return BP_OK;
}

bp_status find_hub_token(char **token, bp_error *error) {
    *token = NULL;
    if (hub_variable_is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return BP_OK;

    const char *given = variable_or_older("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (given)
        TRY(copy_token(given, "HF_TOKEN", token, error));
    if (*token)
        return BP_OK;

    /* Public models need no token, so a file that is another user's must not stop them. */
    hub_path path = chosen_or_default(hub_variable("HF_TOKEN_PATH"), "token");
    utf8_text contents;
    if (read_text_path(path.text, LARGEST_TOKEN_FILE, &contents, NULL) != BP_OK)
        return BP_OK;

    bp_status status = copy_token(contents.bytes, path.text, token, error);
    free(contents.bytes);
    return status;
}
