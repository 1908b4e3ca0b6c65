/* Saves a conversation to a file, and takes one up again. */
#include <errno.h>
#include <sys/stat.h>

#include "conversation.h"
#include "host/cli/input/input.h"
#include "support/output_file.h"

static bool is_list_of_messages(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_object_get(json_array_get(list, i), "role")))
            return false;
    return json_is_array(list);
}

static bool holds_conversation(const char *path) {
    bp_error ignored;
    utf8_text text;
    if (read_text_path(path, LARGEST_TEXT, &text, &ignored) != BP_OK)
        return false;

    json_t *root = json_loadb(text.bytes, text.length, JSON_ALLOW_NUL, NULL);
    bool holds_one =
        is_list_of_messages(root) || is_list_of_messages(json_object_get(root, "messages"));
    json_decref(root);
    free(text.bytes);
    return holds_one;
}

bool is_blank_file(const char *path) {
    struct stat file;
    if (stat(path, &file) != 0)
        return errno == ENOENT;
    return S_ISREG(file.st_mode) && !file.st_size;
}

bp_status check_saving(const char *path, bp_error *error) {
    struct stat file;
    bool is_regular = stat(path, &file) == 0 && S_ISREG(file.st_mode);
    if (!is_blank_file(path) && !(is_regular && holds_conversation(path)))
        return FAIL(error, BP_INVALID,
                    "%s isn't a saved conversation, so it is left alone; name another file", path);

    output_file trial;
    TRY(open_output_file(&trial, path, error));
    close_output_file(&trial, BP_CANCELLED, error);
    return BP_OK;
}

/* As --messages takes it: a plain list, unless the template has other variables. */
static json_t *json_conversation(const conversation *talk) {
    if (!json_object_size(talk->variables))
        return json_incref(talk->transcript);

    json_t *root = json_copy(talk->variables);
    if (json_object_set(root, "messages", talk->transcript) == 0)
        return root;
    json_decref(root);
    return NULL;
}

bp_status save_conversation(const conversation *talk, const char *path, bp_error *error) {
    json_t *root = json_conversation(talk);
    char *text = json_dumps(root, JSON_INDENT(2));
    json_decref(root);
    if (!text)
        return NO_MEMORY(error);

    output_file file;
    bp_status status = open_output_file(&file, path, error);
    if (status == BP_OK) {
        (void)fprintf(file.stream, "%s\n", text);
        status = close_output_file(&file, BP_OK, error);
    }
    free(text);
    return status;
}

static void swap_lists(json_t **a, json_t **b) {
    json_t *held = *a;
    *a = *b;
    *b = held;
}

bp_status load_conversation(conversation *talk, const char *path, bp_error *error) {
    conversation loaded = {0};
    bp_status status =
        read_conversation(&(conversation_choices){.messages_file = path}, &loaded, error);
    if (status == BP_OK && !is_list_of_messages(loaded.messages))
        status = FAIL(error, BP_INVALID, "%s: each message needs a \"role\"", path);

    if (status == BP_OK) {
        swap_lists(&talk->variables, &loaded.variables);
        swap_lists(&talk->messages, &loaded.messages);
        swap_lists(&talk->transcript, &loaded.transcript);
    }
    close_conversation(&loaded);
    return status;
}
