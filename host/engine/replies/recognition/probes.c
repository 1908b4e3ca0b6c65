/* Rendering the probes. */
#include "probes.h"

#define PROPERTY(key, type) "\"" key "\": {\"type\": " type ", \"description\": \"a\"}"
// clang-format off
#define TOOL(name)                                                                                 \
    "{\"type\": \"function\", \"function\": {\"name\": \"" name "\", "                             \
    "\"description\": \"" PROBE_DESCRIPTION "\", "                                                 \
    "\"parameters\": {\"type\": \"object\", \"required\": [], \"properties\": {"                   \
    PROPERTY(FIRST_KEY, "\"string\"") ", " PROPERTY(SECOND_KEY, "\"string\"") ", "                 \
    PROPERTY(NUMBER_KEY, "\"integer\"") "}}}}"
// clang-format on

static void add_probe_call(reply_buffer *json, probe_shape shape, bool is_first) {
    const char *name = is_first ? FIRST_TOOL : SECOND_TOOL;
    char id[64];
    if (shape.has_named_ids)
        format_into(id, sizeof id, "functions.%s:%d", name, !is_first);
    else
        format_into(id, sizeof id, "%s%s", is_first ? FIRST_ID : SECOND_ID,
                    shape.has_long_ids ? "_and_more" : "");

    char head[192];
    format_into(head, sizeof head,
                "%s{\"id\": \"%s\", \"type\": \"function\", \"function\": {\"name\": \"%s\", "
                "\"arguments\": ",
                is_first ? "" : ", ", id, name);
    add_words(json, head);

    if (shape.has_arguments_text) {
        add_words(json, "\"");
        add_json_escaped(json, NULL, span_of_string(PROBE_ARGUMENTS));
        add_words(json, "\"}}");
    } else {
        add_words(json, PROBE_ARGUMENTS "}}");
    }
}

static void add_probe_reply(reply_buffer *json, probe_shape shape) {
    add_words(json, ", {\"role\": \"assistant\", \"content\": ");
    if (shape.has_reasoning_part)
        add_words(json, "[{\"type\": \"thinking\", \"thinking\": \"" PROBE_REASONING "\"}, "
                        "{\"type\": \"text\", \"text\": \"" PROBE_TEXT "\"}]");
    else
        add_words(json, shape.has_text ? "\"" PROBE_TEXT "\"" : "\"\"");
    add_words(json, ", \"reasoning_content\": ");
    add_words(json, shape.has_reasoning ? "\"" PROBE_REASONING "\"" : "\"\"");

    if (shape.call_count) {
        add_words(json, ", \"tool_calls\": [");
        for (int i = 0; i < shape.call_count; i++)
            add_probe_call(json, shape, i == 0);
        add_words(json, "]");
    }
    add_words(json, "}");

    if (shape.has_result && shape.call_count)
        add_words(json, ", {\"role\": \"tool\", \"tool_call_id\": \"" FIRST_ID
                        "\", \"content\": \"" PROBE_RESULT "\"}");
}

static void write_probe(reply_buffer *json, probe_shape shape) {
    add_words(json, "{\"messages\": [{\"role\": \"user\", \"content\": \"" PROBE_QUESTION "\"}");
    if (shape.has_text || shape.has_reasoning_part || shape.call_count) {
        add_probe_reply(json, shape);
        add_words(json, "], \"add_generation_prompt\": false");
    } else {
        add_words(json, "]");
    }

    if (shape.has_tools)
        add_words(json, ", \"tools\": [" TOOL(FIRST_TOOL) ", " TOOL(SECOND_TOOL) "]");
    if (shape.has_reasoning)
        add_words(json, ", \"enable_thinking\": true");
    add_words(json, "}");
}

const char *render_probe(template_prober *prober, probe_shape shape) {
    reply_buffer json = {0};
    write_probe(&json, shape);

    bp_prompt *prompt = NULL;
    if (json.has_failed || !RESERVE(prober->prompts, prober->capacity, prober->count + 1) ||
        bp_chat_render(prober->chat, json.bytes, &prompt, NULL) == BP_OUT_OF_MEMORY)
        prober->lacks_memory = true;
    free(json.bytes);
    if (!prompt)
        return "";

    prober->prompts[prober->count++] = prompt;
    return prompt->text;
}

const char *render_probe_reply(template_prober *prober, probe_shape shape) {
    const char *reply = "";
    const char *rest = render_probe(prober, shape);
    while ((rest = strstr(rest, PROBE_QUESTION)))
        reply = rest += strlen(PROBE_QUESTION);

    /* Other bytes would mean something else in a pattern. */
    text_span text = span_of_string(reply);
    for (size_t i = 0; i < text.length; i++)
        if ((uint8_t)reply[i] < ' ' && !is_blank_byte(reply[i]))
            return "";
    return count_valid_bytes(text) == text.length ? reply : "";
}

void set_pattern(template_prober *prober, reply_pattern *pattern, const char *source) {
    if (make_pattern(prober->tokenizer, source, pattern, NULL) != BP_OK)
        prober->lacks_memory = true;
}

bp_status finish_probing(template_prober *prober, bp_error *error) {
    for (size_t i = 0; i < prober->count; i++)
        bp_free(prober->prompts[i]);
    free(prober->prompts);

    if (prober->lacks_memory)
        return NO_MEMORY(error);
    return BP_OK;
}
