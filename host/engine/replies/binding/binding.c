/* Chooses what binds a reply, and keeps that in step with the parser. */
#include "rules.h"

/* All that a grammar depends on, within one model. */
static void write_key(reply_buffer *key, const reply_rules *job, bool is_whole) {
    const reply_parser *parser = job->parser;
    const bp_request_options *options = job->request->options;
    char choices[96] = "calls";
    if (is_whole)
        format_into(choices, sizeof choices, "reply %u %u %d %d %d %d", options->tool_choice,
                    options->constraint_kind, parser->place, parser->has_reasoned,
                    parser->is_text_opened, may_open_reasoning(parser));
    add_span(key, (text_span){choices, strlen(choices) + 1});

    if (is_whole && options->constraint_kind)
        add_span(key, (text_span){options->constraint, strlen(options->constraint) + 1});
    if (!parser->settings.calls)
        return;

    add_span(key, (text_span){(const char *)parser->settings.calls, sizeof(call_format)});
    add_words(key, job->request->named ? job->request->named->name : "");
    char *tools = json_dumps(job->request->tools, JSON_COMPACT);
    key->has_failed |= !tools;
    add_words(key, tools ? tools : "");
    free(tools);
}

static bp_status compile_rules(reply_binding *binding, reply_rules *job, bp_error *error) {
    reply_buffer key = {0};
    write_key(&key, job, binding->is_whole);
    grammar_recipe recipe = {key.bytes, key.length,
                             binding->is_whole ? build_reply_grammar : build_calls_grammar, job};

    bp_status status;
    if (key.has_failed)
        status = NO_MEMORY(error);
    else
        status = create_matcher(job->request->store, &recipe, &binding->place, error);
    free(key.bytes);
    return status;
}

static bool has_strict_tool(const tool_list *tools) {
    for (size_t i = 0; i < tools->count; i++)
        if (tools->items[i].is_strict)
            return true;
    return false;
}

/* Nobody asked for this grammar, so tools that are too many for one still work without it. */
static bp_status prepare_for_calls(reply_binding *binding, reply_rules *job, reply_parser *parser,
                                   bp_error *error) {
    bp_status status = compile_rules(binding, job, error);
    if (status == BP_OUT_OF_MEMORY || (status != BP_OK && has_strict_tool(parser->settings.tools)))
        return status;
    return follow_parser(binding, parser, false, error);
}

static bp_status bind_whole_reply(reply_binding *binding, reply_rules *job, reply_parser *parser,
                                  bp_error *error) {
    const binding_request *request = job->request;

    /* A required call ends the text that the prompt began. */
    if (request->options->tool_choice == BP_TOOLS_REQUIRED && parser->place == IN_TEXT &&
        !parser->is_text_opened)
        parser->place = AT_MESSAGE_START;

    binding->is_whole = binding->is_active = true;
    TRY(compile_rules(binding, job, error));
    restart_matcher(binding->place, request->drops_space);

    /* An opening that fits the constraint counts as its start. Any other only comes before it. */
    bool fits;
    if (is_reasoning(parser) || !request->opening.length)
        return BP_OK;
    return match_bytes(binding->place, request->opening.bytes, request->opening.length, &fits,
                       error);
}

bp_status start_binding(reply_binding *binding, const binding_request *request,
                        reply_parser *parser, bp_error *error) {
    const bp_request_options *options = request->options;
    binding->vocabulary_size = request->vocabulary_size;
    if (!parser && !options->constraint_kind)
        return BP_OK;
    if (!parser) {
        binding->is_whole = binding->is_active = true;
        return create_source_matcher(request->store, options->constraint_kind, options->constraint,
                                     &binding->place, error);
    }

    /* Where calls have a channel of their own, a ban would only garble that channel's header. */
    const parser_settings *settings = &parser->settings;
    bool forbids_calls = settings->calls && settings->refuses_calls;
    reply_rules job = {request, parser};
    if (settings->is_always_bound || (forbids_calls && settings->frame->has_channels))
        return bind_whole_reply(binding, &job, parser, error);
    if (forbids_calls)
        return start_ban(binding, parser, error);
    if (settings->calls)
        return prepare_for_calls(binding, &job, parser, error);
    return BP_OK;
}

void free_binding(reply_binding *binding) {
    destroy_matcher(binding->place);
    free(binding->harmless);
    free(binding->trial.bytes);
}

bp_status find_bound_tokens(reply_binding *binding, const reply_parser *parser,
                            const uint32_t **allowed, bp_error *error) {
    *allowed = NULL;
    if (binding->is_active)
        return find_token_mask(binding->place, allowed, error);
    if (binding->harmless)
        return find_unbanned_tokens(binding, parser, allowed, error);
    return BP_OK;
}

bp_status follow_token(reply_binding *binding, reply_parser *parser, int32_t id, bp_error *error) {
    bool fits = true;
    if (binding->is_active)
        TRY(match_token(binding->place, id, &fits, error));
    if (fits)
        return BP_OK;
    if (binding->is_whole)
        return FAIL(error, BP_INVALID, "token %d breaks the reply's constraint", id);

    binding->is_active = parser->is_bound = false;
    return BP_OK;
}

static bp_status match_marked_text(matcher *place, text_span text, bool *fits, bp_error *error) {
    *fits = true;
    while (text.length && *fits) {
        const char *lead = memchr(text.bytes, TOKEN_LEAD, text.length);
        size_t length = lead ? (size_t)(lead - text.bytes) : text.length;
        if (length)
            TRY(match_bytes(place, text.bytes, length, fits, error));
        else
            TRY(match_token(place, marked_token_id(lead), fits, error));
        text = span_after(text, length ? length : TOKEN_SIZE);
    }
    return BP_OK;
}

bp_status follow_parser(reply_binding *binding, reply_parser *parser, bool is_within_character,
                        bp_error *error) {
    if (!binding->place || binding->is_whole)
        return BP_OK;

    text_span call = {"", 0};
    if (!is_within_character)
        call = take_begun_call(parser);
    if (call.length) {
        restart_matcher(binding->place, false);
        TRY(match_marked_text(binding->place, call, &parser->is_bound, error));
    }
    binding->is_active = parser->is_bound;
    return BP_OK;
}
