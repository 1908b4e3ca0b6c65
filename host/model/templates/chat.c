/* Chat templates: finding a model's own, and turning a conversation into its prompt. */
#include <limits.h>

#include "host/model/text/text.h"
#include "syntax.h"

struct bp_chat_template {
    const bp_tokenizer *tokenizer;
    engine parsed; /* owns the tree */
    text_span source;
    const node *body;
};

static bp_status find_chat_template(const bp_model *model, char **source, bp_error *error) {
    json_t *templates;
    TRY(read_chat_templates(model, &templates, error));
    bool exists = json_object_get(templates, "default") != NULL;
    *source = exists ? strdup(json_text_at(templates, "default")) : NULL;
    json_decref(templates);
    if (!exists)
        return FAIL(error, BP_NOT_FOUND, "%s has no chat template", model->path);
    return *source ? BP_OK : NO_MEMORY(error);
}

static void parse(engine *e, void *user) {
    bp_chat_template *chat = user;
    chat->body = parse_template(e, chat->source.bytes, chat->source.length);
}

bp_status bp_chat_template_create(const bp_tokenizer *tokenizer, const char *source,
                                  bp_chat_template **result, bp_error *error) {
    char *own = NULL;
    *result = NULL;
    if (!source)
        TRY(find_chat_template(model_of_tokenizer(tokenizer), &own, error));
    source = source ? source : own;
    bp_chat_template *chat = NEW_ARRAY(bp_chat_template, 1);
    bp_status status = chat ? BP_OK : NO_MEMORY(error);
    if (chat) {
        *chat = (bp_chat_template){tokenizer, {.error = error}, {source, strlen(source)}, NULL};
        status = WITH_CONTEXT(run_engine(&chat->parsed, parse, chat), error, "the chat template");
    }
    free(own);
    if (status == BP_OK)
        *result = chat;
    else
        bp_chat_template_destroy(chat);
    return status;
}

void bp_chat_template_destroy(bp_chat_template *chat) {
    if (chat)
        free_arena(&chat->parsed);
    free(chat);
}

typedef struct {
    const bp_chat_template *chat;
    const json_t *conversation;
    char *text;
    uint8_t *is_plain; /* by byte */
    size_t length;
} rendering;

static value entry_or_none(engine *e, value dict, const char *name) {
    const value *entry = find_entry(e, dict, text_value(e, name));
    return entry ? *entry : NONE;
}

/* Transformers drops nulls, and gives a message's reasoning the names that templates read. */
static value tidy_message(engine *e, value given, const json_t *json) {
    static const char *const reasoning_names[] = {"reasoning", "thinking", "reasoning_content"};
    value message = new_list(e, VALUE_DICT), reasoning = NONE;
    for (size_t i = 0; i < COUNT_OF(reasoning_names); i++)
        if (entry_or_none(e, given, reasoning_names[i]).kind != VALUE_NONE)
            reasoning = entry_or_none(e, given, reasoning_names[i]);
    if (reasoning.kind != VALUE_NONE)
        set_entry(e, message, text_value(e, "thinking"), reasoning);
    for (size_t i = 0; i < given.list->count; i += 2)
        if (given.list->items[i + 1].kind != VALUE_NONE)
            set_entry(e, message, given.list->items[i], given.list->items[i + 1]);
    if (reasoning.kind != VALUE_NONE)
        set_entry(e, message, text_value(e, "reasoning_content"), reasoning);
    /* Some templates build a control token around the role, so a plain word counts as their own. */
    const char *role = json_text_at(json, "role");
    if (!role[strspn(role, "abcdefghijklmnopqrstuvwxyz_")])
        set_entry(e, message, text_value(e, "role"), text_value(e, role));
    return message;
}

static const json_t *messages_of(const json_t *conversation) {
    return json_is_array(conversation) ? conversation : json_object_get(conversation, "messages");
}

static value gather_variables(engine *e, const rendering *job) {
    value variables = value_from_json(e, named_tokens(job->chat->tokenizer), 0);
    value messages = new_list(e, VALUE_LIST);
    set_entry(e, variables, text_value(e, "add_generation_prompt"), BOOL(true));
    set_entry(e, variables, text_value(e, "tools"), NONE);
    set_entry(e, variables, text_value(e, "documents"), NONE);
    const char *name;
    const json_t *entry;
    json_object_foreach ((json_t *)job->conversation, name, entry) {
        if (strcmp(name, "messages") != 0)
            set_entry(e, variables, text_value(e, name), value_from_json(e, entry, FROM_MESSAGE));
    }
    size_t index;
    json_array_foreach (messages_of(job->conversation), index, entry) {
        append(e, messages, tidy_message(e, value_from_json(e, entry, FROM_MESSAGE), entry));
    }
    set_entry(e, variables, text_value(e, "messages"), messages);
    return variables;
}

static void render(engine *e, void *user) {
    rendering *job = user;
    string text = render_template(e, job->chat->body, gather_variables(e, job));
    job->text = allocate(e, text.length + 1, 4);
    job->is_plain = allocate(e, text.length + 1, 4);
    for (size_t i = 0; i < text.length; i++) {
        size_t size = encode_character(text.chars[i], job->text + job->length);
        memset(job->is_plain + job->length, (text.chars[i] & FROM_MESSAGE) ? ORIGIN_MESSAGE : 0,
               size);
        job->length += size;
    }
}

static bp_status check_conversation(const json_t *conversation, bp_error *error) {
    const json_t *messages = messages_of(conversation), *message;
    size_t index;
    if (!json_array_size(messages))
        return FAIL(error, BP_INVALID,
                    "expected a list of messages, or an object with one under \"messages\"");
    json_array_foreach (messages, index, message) {
        if (!*json_text_at(message, "role"))
            return FAIL(error, BP_INVALID,
                        "message %zu has no role; write it as {\"role\": \"user\", \"content\": "
                        "\"...\"}",
                        index + 1);
    }
    return BP_OK;
}

/* The report, its ids and its text are one allocation. */
static bp_status make_prompt(const rendering *job, bp_prompt **prompt, bp_error *error) {
    int32_t *ids;
    size_t count;
    TRY(tokenize_prompt(job->chat->tokenizer, (text_span){job->text, job->length}, job->is_plain,
                        &ids, &count, error));
    *prompt = malloc(sizeof **prompt + count * sizeof *ids + job->length + 1);
    if (*prompt) {
        int32_t *kept = memcpy(*prompt + 1, ids, count * sizeof *ids);
        **prompt = (bp_prompt){.text = memcpy(kept + count, job->text, job->length + 1),
                               .length = job->length,
                               .ids = kept,
                               .count = count};
    }
    free(ids);
    return *prompt ? BP_OK : NO_MEMORY(error);
}

bp_status bp_chat_render(const bp_chat_template *chat, const char *conversation, bp_prompt **prompt,
                         bp_error *error) {
    json_error_t problem;
    json_t *root = json_loads(conversation, JSON_ALLOW_NUL, &problem);
    *prompt = NULL;
    if (!root && !problem.text[0])
        return NO_MEMORY(error);
    if (!root)
        return FAIL(error, BP_INVALID, "the messages aren't valid JSON: line %d: %s", problem.line,
                    problem.text);
    engine e = {.error = error};
    rendering job = {.chat = chat, .conversation = root};
    bp_status status = check_conversation(root, error);
    if (status == BP_OK)
        status = WITH_CONTEXT(run_engine(&e, render, &job), error, "the chat template");
    if (status == BP_OK)
        status = make_prompt(&job, prompt, error);
    free_arena(&e);
    json_decref(root);
    return status;
}
