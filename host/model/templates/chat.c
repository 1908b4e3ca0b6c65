/* Making a chat template, and rendering a conversation with it. */
#include "conversation.h"
#include "interpreter/interpreter.h"

/* One of a model's templates. */
typedef struct {
    char *source;           /* null if the model has no such template */
    template_engine parser; /* owns the tree */
    const node *body;
    bp_status status; /* of parsing */
    bp_error problem;
} parsed_template;

struct bp_chat_template {
    const bp_tokenizer *tokenizer;
    parsed_template plain, with_tools;
};

static void parse(template_engine *engine, void *user) {
    parsed_template *parsed = user;
    size_t length = strlen(parsed->source);
    if (length > LONGEST_TEMPLATE)
        fail(engine, "the template is past the limit of %s", format_size(LONGEST_TEMPLATE).text);
    parsed->body = parse_template(engine, parsed->source, length);
}

/* A mistake in the source is kept for when the template is needed. `source` may be null. */
static bp_status load_template(parsed_template *parsed, const char *source, bp_error *error) {
    if (!source)
        return BP_OK;

    parsed->source = format_string("%.*s", (int)LONGEST_TEMPLATE + 1, source);
    if (!parsed->source)
        return NO_MEMORY(error);

    parsed->parser.error = &parsed->problem;
    parsed->status = run_engine(&parsed->parser, parse, parsed);
    if (parsed->status == BP_OUT_OF_MEMORY)
        return NO_MEMORY(error);
    return BP_OK;
}

static bp_status check_parsed(const parsed_template *parsed, bp_error *error) {
    if (parsed->status != BP_OK)
        return FAIL(error, parsed->status, "the chat template: %s", parsed->problem.message);
    return BP_OK;
}

static bp_status load_own_templates(bp_chat_template *chat, bp_error *error) {
    const bp_model *model = model_of_tokenizer(chat->tokenizer);
    json_t *sources;
    TRY(read_chat_templates(model, &sources, error));

    const char *plain = json_string_value(json_object_get(sources, "default"));
    const char *with_tools = json_string_value(json_object_get(sources, "tool_use"));
    bp_status status = load_template(&chat->plain, plain, error);
    if (status == BP_OK)
        status = load_template(&chat->with_tools, with_tools, error);

    if (!json_object_size(sources))
        status = FAIL(error, BP_NOT_FOUND, "%s has no chat template", model->path);
    else if (!plain && !with_tools)
        status = FAIL(error, BP_INVALID, "it has a chat template named '%s', but no default one",
                      json_object_iter_key(json_object_iter(sources)));

    json_decref(sources);
    return status;
}

bp_status bp_chat_template_create(const bp_tokenizer *tokenizer, const char *source,
                                  bp_chat_template **result, bp_error *error) {
    bp_chat_template *chat = NEW_ARRAY(bp_chat_template, 1);
    *result = NULL;
    if (!chat)
        return NO_MEMORY(error);

    chat->tokenizer = tokenizer;
    bp_status status;
    if (source)
        status = load_template(&chat->plain, source, error);
    else
        status = load_own_templates(chat, error);
    if (status == BP_OK)
        status = check_parsed(&chat->plain, error);

    if (status == BP_OK)
        *result = chat;
    else
        bp_chat_template_destroy(chat);
    return status;
}

void bp_chat_template_destroy(bp_chat_template *chat) {
    if (!chat)
        return;

    free_arena(&chat->plain.parser);
    free_arena(&chat->with_tools.parser);
    free(chat->plain.source);
    free(chat->with_tools.source);
    free(chat);
}

/* One rendering of a conversation, in one shape. */
typedef struct {
    const bp_tokenizer *tokenizer;
    const parsed_template *template;
    const json_t *conversation;
    unsigned shape;
    bool trusts_replies;

    template_engine renderer; /* owns the text and the origins */
    prompt_losses losses;
    text_span text;
    uint8_t *origins;
} rendering;

/* Blanks can't forge a token, and some tokens start with the space before them. */
static text_origin origin_of_character(character c, bool trusts_replies) {
    if (label_of(c) == TEMPLATE_LABEL || code_of(c) == ' ')
        return ORIGIN_TEMPLATE;
    if (trusts_replies && label_of(c) / LABELS_PER_KIND == PART_REPLY)
        return ORIGIN_REPLY;
    return ORIGIN_MESSAGE;
}

static void render(template_engine *engine, void *user) {
    rendering *job = user;
    value variables =
        gather_variables(engine, job->conversation, named_tokens(job->tokenizer), job->shape);
    string prompt = render_template(engine, job->template->body, variables);
    job->losses = find_losses(job->conversation, job->template->source, prompt);
    if (continues_final_message(job->conversation))
        prompt = cut_at_mark(engine, prompt);

    char *bytes = allocate(engine, prompt.length + 1, 4);
    job->origins = allocate(engine, prompt.length + 1, 4);
    size_t length = 0;
    for (size_t i = 0; i < prompt.length; i++) {
        size_t size = encode_character(prompt.chars[i], bytes + length);
        memset(job->origins + length, origin_of_character(prompt.chars[i], job->trusts_replies),
               size);
        length += size;
    }
    job->text = (text_span){bytes, length};
}

/* The best rendering so far has failed, or has losses that another shape might mend. */
static bool may_improve(const rendering *best) {
    if (best->renderer.status == BP_OK)
        return best->losses.shapes != 0;
    return best->renderer.status == BP_INVALID && !best->renderer.is_past_limit;
}

/* Of two failures the later is kept, as it no longer is about what reshaping could mend. */
static bool is_better(const rendering *candidate, const rendering *best) {
    if (best->renderer.status != BP_OK || candidate->renderer.status == BP_OUT_OF_MEMORY)
        return true;
    return candidate->renderer.status == BP_OK && candidate->losses.count < best->losses.count;
}

/* Tries each combination of the shapes that might help, the mildest first. There are at most a few,
 * so the time stays linear in the conversation's length. */
static bp_status render_best_shape(rendering *best, bp_error *error) {
    rendering blank = *best;
    best->renderer.error = error;
    unsigned helpful = shapes_after_failure(best->conversation);
    if (run_engine(&best->renderer, render, best) == BP_OK)
        helpful = best->losses.shapes;

    for (unsigned shape = 1; shape <= helpful && may_improve(best); shape++) {
        if (shape & ~helpful || (shape & MERGE_SYSTEM && shape & FOLD_SYSTEM))
            continue;

        bp_error problem = {""};
        rendering candidate = blank;
        candidate.shape = shape;
        candidate.renderer.error = &problem;
        bp_status status = run_engine(&candidate.renderer, render, &candidate);
        if (!is_better(&candidate, best)) {
            free_arena(&candidate.renderer);
            continue;
        }

        free_arena(&best->renderer);
        *best = candidate;
        best->renderer.error = error;
        if (status != BP_OK)
            bp_fail(error, status, "%s", problem.message);
    }

    if (best->renderer.status != BP_OK)
        prefix_error(error, "the chat template");
    return best->renderer.status;
}

/* The report, its ids and its texts are one allocation. */
static bp_status pack_prompt(const rendering *job, text_span text, const prompt_draft *draft,
                             bp_prompt **result, bp_error *error) {
    const char *warning = job->losses.warning;
    size_t id_bytes = draft->count * sizeof *draft->ids;
    size_t text_bytes = text.length + 1;
    bp_prompt *prompt = malloc(sizeof *prompt + id_bytes + text_bytes + sizeof job->losses.warning);
    if (!prompt)
        return NO_MEMORY(error);

    char *rest = (char *)(prompt + 1);
    *prompt = (bp_prompt){.ids = memcpy(rest, draft->ids, id_bytes),
                          .count = draft->count,
                          .text = memcpy(rest + id_bytes, text.bytes, text_bytes),
                          .length = text.length};
    if (*warning)
        prompt->warning = memcpy(rest + id_bytes + text_bytes, warning, strlen(warning) + 1);

    *result = prompt;
    return BP_OK;
}

static bp_status make_prompt(const rendering *job, prompt_images *images, bp_prompt **result,
                             bp_error *error) {
    prompt_draft draft = {0};
    text_span text = job->text;
    bp_status status;
    if (images) {
        status = place_images(job->tokenizer, job->conversation, text, job->origins, images, &draft,
                              error);
        text = (text_span){draft.text, draft.length};
    } else {
        status =
            tokenize_prompt(job->tokenizer, text, job->origins, &draft.ids, &draft.count, error);
    }
    if (status == BP_OK)
        status = pack_prompt(job, text, &draft, result, error);

    free(draft.text);
    free(draft.origins);
    free(draft.ids);
    return status;
}

static bp_status check_conversation(const json_t *conversation, bp_error *error) {
    const json_t *messages = messages_of(conversation);
    if (!json_array_size(messages))
        return FAIL(error, BP_INVALID,
                    "expected a list of messages, or an object with one under \"messages\"");

    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!*json_text_at(json_array_get(messages, i), "role"))
            return FAIL(error, BP_INVALID,
                        "message %zu has no role; write it as {\"role\": \"user\", \"content\": "
                        "\"...\"}",
                        i + 1);
    return BP_OK;
}

/* As in Transformers, even an empty list of tools chooses the template for them. */
static bp_status choose_template(const bp_chat_template *chat, const json_t *conversation,
                                 const parsed_template **chosen, bp_error *error) {
    const json_t *tools = json_object_get(conversation, "tools");
    bool has_tools = tools && !json_is_null(tools);
    *chosen = has_tools && chat->with_tools.source ? &chat->with_tools : &chat->plain;
    if (!(*chosen)->source)
        return FAIL(error, BP_INVALID,
                    "the model has a chat template only for conversations with tools ('tool_use')");
    return check_parsed(*chosen, error);
}

bp_status render_conversation(const bp_chat_template *chat, json_t *conversation,
                              bool trusts_replies, prompt_images *images, bp_prompt **prompt,
                              bp_error *error) {
    rendering job = {.tokenizer = chat->tokenizer,
                     .conversation = conversation,
                     .trusts_replies = trusts_replies};
    *prompt = NULL;
    TRY(choose_template(chat, conversation, &job.template, error));
    if (continues_final_message(conversation))
        TRY(mark_final_message(conversation, error));

    bp_status status = render_best_shape(&job, error);
    if (status == BP_OK)
        status = make_prompt(&job, images, prompt, error);

    free_arena(&job.renderer);
    return status;
}

bp_status read_conversation(const char *text, json_t **conversation, bp_error *error) {
    json_error_t problem;
    json_t *root = json_loads(text, JSON_ALLOW_NUL, &problem);
    *conversation = NULL;
    if (!root && !problem.text[0])
        return NO_MEMORY(error);
    if (!root)
        return FAIL(error, BP_INVALID, "the messages aren't valid JSON: line %d: %s", problem.line,
                    problem.text);

    bp_status status = check_conversation(root, error);
    if (status == BP_OK)
        *conversation = root;
    else
        json_decref(root);
    return status;
}

bp_status bp_chat_render(const bp_chat_template *chat, const char *conversation, bp_prompt **prompt,
                         bp_error *error) {
    json_t *root;
    *prompt = NULL;
    TRY(read_conversation(conversation, &root, error));

    bp_status status = render_conversation(chat, root, true, NULL, prompt, error);
    json_decref(root);
    return status;
}

bool template_mentions(const bp_chat_template *chat, const char *text) {
    return (chat->plain.source && strstr(chat->plain.source, text)) ||
           (chat->with_tools.source && strstr(chat->with_tools.source, text));
}

bool template_quotes(const bp_chat_template *chat, const char *word) {
    char in_single[64], in_double[64];
    format_into(in_single, sizeof in_single, "'%s'", word);
    format_into(in_double, sizeof in_double, "\"%s\"", word);
    return template_mentions(chat, in_single) || template_mentions(chat, in_double);
}
