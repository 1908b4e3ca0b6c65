/* Checks a request's options, makes its prompt, and sets up its reply. */
#include "reply.h"

static bp_status check_options(const language *words, const bp_request_options *options,
                               bp_error *error) {
    if ((options->ids != NULL) + (options->text != NULL) + (options->conversation != NULL) != 1)
        return FAIL(error, BP_INVALID, "give exactly one of ids, a text and a conversation");
    if (options->image_count && (!options->conversation || !options->images))
        return FAIL(error, BP_INVALID, "images need their list, and a conversation to be in");
    if (options->constraint_kind > BP_CONSTRAINT_GRAMMAR)
        return FAIL(error, BP_INVALID, "%u is no kind of constraint", options->constraint_kind);
    if (!options->constraint_kind != !options->constraint)
        return FAIL(error, BP_INVALID, "give a constraint together with its kind");
    if (options->tool_choice > BP_TOOLS_REQUIRED)
        return FAIL(error, BP_INVALID, "%u is no choice of tools", options->tool_choice);
    if (options->tool_name && options->tool_choice != BP_TOOLS_REQUIRED)
        return FAIL(error, BP_INVALID, "a tool can be named only where a call is required");

    if (!words->tokenizer && !options->ids)
        return FAIL(error, BP_UNSUPPORTED, "the model has no tokenizer, so give the prompt as ids");
    if (!words->tokenizer && options->constraint)
        return FAIL(error, BP_UNSUPPORTED, "a constraint needs the model's tokenizer");
    if (options->conversation && !words->chat)
        return FAIL(error, BP_UNSUPPORTED, "the model has no chat template");
    return BP_OK;
}

static bp_status check_prompt(const language *words, const bp_prompt *prompt, bp_error *error) {
    if (!prompt->count)
        return FAIL(error, BP_INVALID, "the prompt is empty");

    for (size_t i = 0; i < prompt->count; i++)
        if ((uint32_t)prompt->ids[i] >= words->vocabulary_size)
            return FAIL(error, BP_INVALID, "token %d is outside the model's vocabulary of %u",
                        prompt->ids[i], words->vocabulary_size);
    return BP_OK;
}

static bp_status choose_tool(const tool_list *tools, binding_request *request, bp_error *error) {
    const char *name = request->options->tool_name;
    if (request->options->tool_choice == BP_TOOLS_REQUIRED && !tools->count)
        return FAIL(error, BP_INVALID, "a tool call is required, but there are no tools");

    for (size_t i = 0; name && i < tools->count; i++)
        if (strcmp(tools->items[i].name, name) == 0)
            request->named = &tools->items[i];
    if (name && !request->named)
        return FAIL(error, BP_INVALID, "the tool '%s' is required, but isn't among the tools",
                    name);
    return BP_OK;
}

static bp_status create_parser(reply *answer, const bp_request_options *options,
                               const prompt_maker *maker, bp_error *error) {
    answer->parser = malloc(sizeof *answer->parser);
    if (!answer->parser)
        return NO_MEMORY(error);

    bool requires_call = options->tool_choice == BP_TOOLS_REQUIRED;
    start_parser(answer->parser,
                 &(parser_settings){.tokenizer = maker->tokenizer,
                                    .frame = &maker->habits->frame,
                                    .calls = answer->tools.count ? &maker->tools->format : NULL,
                                    .tools = &answer->tools,
                                    .is_verbatim = maker->is_verbatim,
                                    .is_exact = options->constraint && !requires_call,
                                    .is_always_bound = options->constraint || requires_call,
                                    .refuses_calls = options->tool_choice == BP_TOOLS_NONE,
                                    .takes_one_call = options->flags & BP_REQUEST_ONE_CALL});
    return BP_OK;
}

/* A reply loses the space before its first word, but a continuation keeps it, unless it takes the
 * place of one that the template trimmed. A constraint's text loses only the tokenizer's own. */
static void settle_first_space(reply *answer, const bp_prompt *prompt, binding_request *request) {
    text_span *opening = &request->opening;
    bool is_trimmed = false;
    while (opening->length && is_blank_byte(opening->bytes[opening->length - 1]) &&
           prompt->length && !is_blank_byte(prompt->text[prompt->length - 1])) {
        opening->length--;
        is_trimmed = true;
    }

    bool is_bound = answer->parser->settings.is_always_bound;
    request->drops_space = is_bound && !opening->length && adds_prefix(answer->words->tokenizer);
    if (is_bound ? request->drops_space : !opening->length || is_trimmed)
        bp_text_stream_start_reply(answer->stream);
}

static bp_status start_conversation(reply *answer, json_t *conversation, binding_request *request,
                                    bp_prompt **prompt, bp_error *error) {
    request->tools = answer->offered = json_incref(json_object_get(conversation, "tools"));
    TRY(read_tool_list(answer->offered, &answer->tools, error));
    TRY(choose_tool(&answer->tools, request, error));

    prompt_maker maker;
    TRY(prepare_prompt_maker(answer->words, conversation, &maker, error));
    maker.is_verbatim = request->options->flags & BP_REQUEST_VERBATIM;
    if (answer->images) {
        TRY(gather_images(conversation, request->options, answer->images, error));
        maker.images = answer->images->in_prompt.count ? &answer->images->in_prompt : NULL;
    }
    TRY(make_chat_prompt(&maker, conversation, prompt, error));

    reply_opening opening = find_reply_opening(conversation);
    TRY(create_parser(answer, request->options, &maker, error));
    TRY(prime_parser(answer->parser, (text_span){(*prompt)->text, (*prompt)->length}, opening,
                     error));

    TRY(start_reasoning_limit(&answer->reasoning, answer->parser,
                              request->options->most_reasoning_tokens, request->vocabulary_size,
                              error));

    request->opening = opening.text;
    settle_first_space(answer, *prompt, request);
    return start_binding(&answer->binding, request, answer->parser, error);
}

static bp_status start_reply(reply *answer, const bp_request_options *options, bp_prompt **prompt,
                             bp_error *error) {
    const language *words = answer->words;
    TRY(check_options(words, options, error));
    TRY(start_stop_finder(&answer->stops, words->tokenizer, options, words->stops, error));
    if (words->tokenizer)
        TRY(bp_text_stream_create(words->tokenizer, &answer->stream, error));

    binding_request request = {
        .store = words->constraints, .vocabulary_size = words->vocabulary_size, .options = options};
    if (!options->conversation) {
        TRY(choose_tool(&answer->tools, &request, error));
        TRY(make_plain_prompt(words->tokenizer, options, prompt, error));
        return start_binding(&answer->binding, &request, NULL, error);
    }

    json_t *conversation;
    TRY(read_conversation(options->conversation, &conversation, error));
    bp_status status = start_conversation(answer, conversation, &request, prompt, error);
    json_decref(conversation);
    return status;
}

bp_status create_reply(language *words, const bp_request_options *options, request_images *images,
                       bp_prompt **prompt, reply **result, bp_error *error) {
    *prompt = NULL;
    *result = NULL;
    reply *answer = NEW_ARRAY(reply, 1);
    if (!answer)
        return NO_MEMORY(error);

    answer->words = words;
    answer->images = images;
    answer->ignores_end = options->flags & BP_REQUEST_IGNORE_END;
    bp_status status = start_reply(answer, options, prompt, error);
    if (status == BP_OK)
        status = check_prompt(words, *prompt, error);
    if (status != BP_OK) {
        destroy_reply(answer);
        bp_free(*prompt);
        *prompt = NULL;
        return status;
    }

    *result = answer;
    return BP_OK;
}

void destroy_reply(reply *answer) {
    if (!answer)
        return;

    if (answer->parser)
        free_parser(answer->parser);
    free(answer->parser);
    free_reasoning_limit(&answer->reasoning);
    free_binding(&answer->binding);
    free(answer->tools.items);
    json_decref(answer->offered);
    free_stop_finder(&answer->stops);
    bp_text_stream_destroy(answer->stream);
    free(answer);
}
