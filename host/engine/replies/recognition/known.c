/* The formats that probes can't show. A row applies if the template's source has all of its clues.
 */
#include "probes.h"

#define MOST_CLUES 2

typedef struct {
    const char *clues[MOST_CLUES];
    const char *open_reasoning, *close_reasoning;
    const char *open_text, *close_text, *other_text;
    const char *next_message;
    bool has_channels;
} known_frame;

static const known_frame known_frames[] = {
    /* gpt-oss */
    {.clues = {"<|channel|>", "<|message|>"},
     .open_reasoning = "<|channel|>analysis<|message|>",
     .close_reasoning = "<|end|>",
     .open_text = "<|channel|>final<|message|>",
     .close_text = "<|end|>",
     .other_text = "<|channel|>" ANY_HEADER "<|message|>",
     .next_message = "<|start|>assistant",
     .has_channels = true},
    /* Muse */
    {.clues = {"to=self", "<|message|>"},
     .open_reasoning = "to=self<|message|>",
     .close_reasoning = "<|eom|>",
     .open_text = "to=user<|message|>",
     .close_text = "<|eom|>",
     .other_text = MAYBE("to=commentary") "<|message|>",
     .next_message = "<|start|>assistant",
     .has_channels = true},
    /* Solar Open */
    {.clues = {"<|begin|>assistant", "<|content|>"},
     .open_reasoning = "<|think|>",
     .close_reasoning = "<|end|>",
     .open_text = "<|content|>",
     .close_text = "<|end|>",
     .next_message = "<|begin|>assistant",
     .has_channels = true},
    /* Inkling */
    {.clues = {"<|content_thinking|>"},
     .open_reasoning = "<|content_thinking|>",
     .close_reasoning = "<|end_message|>",
     .open_text = "<|content_text|>",
     .close_text = "<|end_message|>",
     .next_message = "<|message_model|>",
     .has_channels = true},
    /* Kimi K3 */
    {.clues = {"<|open|>", "<|end_of_msg|>"},
     .open_reasoning = "<|open|>think<|sep|>",
     .close_reasoning = "<|close|>think<|sep|>",
     .open_text = "<|open|>response<|sep|>",
     .close_text = "<|close|>" EITHER("response", "message") "<|sep|>",
     .has_channels = true},
    /* Gemma 4 */
    {.clues = {"<|channel>", "<channel|>"},
     .open_reasoning = "<|channel>thought",
     .close_reasoning = "<channel|>"},
    /* Mistral */
    {.clues = {"[THINK]"}, .open_reasoning = "[THINK]", .close_reasoning = "[/THINK]"},
    /* Command R7B and later */
    {.clues = {"<|START_THINKING|>"},
     .open_reasoning = "<|START_THINKING|>",
     .close_reasoning = "<|END_THINKING|>",
     .open_text = EITHER("<|START_RESPONSE|>", "<|START_TEXT|>"),
     .close_text = EITHER("<|END_RESPONSE|>", "<|END_TEXT|>")},
    /* Apertus */
    {.clues = {"<|inner_prefix|>"},
     .open_reasoning = "<|inner_prefix|>",
     .close_reasoning = "<|inner_suffix|>"},
    /* Apriel */
    {.clues = {"[BEGIN FINAL RESPONSE]"},
     .open_reasoning = "Here are my reasoning steps:",
     .close_reasoning = "[BEGIN FINAL RESPONSE]",
     .close_text = "[END FINAL RESPONSE]"},
    /* Granite 3 */
    {.clues = {"<think></think>", "<response></response>"},
     .open_reasoning = "<think>",
     .close_reasoning = "</think>",
     .open_text = "<response>",
     .close_text = "</response>"},
    /* Functionary 3.2 */
    {.clues = {">>>all"}, .open_text = MAYBE(">>>") "all" LINE_END},
};

typedef struct {
    const char *clues[MOST_CLUES];
    const char *heads[MOST_CALL_HEADS];
    const char *next, *last;
    argument_spelling spelling;
    bool repeats;
    bool is_written_here; /* the template can't be left to render earlier calls */
} known_calls;

#define JSON_CALL(arguments_key)                                                                   \
    "\"name\"" GAP ": \"" TOOL_NAME "\"" GAP ", \"" arguments_key "\"" GAP ": "
#define LLAMA_CALL                                                                                 \
    "{" GAP MAYBE("\"type\": \"function\", ") JSON_CALL(EITHER("parameters", "arguments"))
#define CHANNEL "<|channel|>" EITHER("commentary", "analysis")
#define RECIPIENT "to=" CALL_BEGUN "functions." TOOL_NAME
#define CONTENT_TYPE " " MAYBE("<|constrain|>") GAP MAYBE("json") MAYBE("code") "<|message|>"
#define DEEPSEEK_CALL "<｜tool▁call▁begin｜>function<｜tool▁sep｜>" TOOL_NAME "\n```json\n"
#define KIMI_CALL                                                                                  \
    "<|tool_call_begin|>functions." TOOL_NAME ":" ANY_NUMBER "<|tool_call_argument_begin|>"
#define COMMAND_CALL "{\n\"tool_name\": \"" TOOL_NAME "\",\n\"parameters\": "
#define DEEPSEEK_CALL_END "\n```<｜tool▁call▁end｜>"

static const known_calls generic_calls = {
    .heads = {"<tool_call>" CALL_BEGUN "\n{" GAP JSON_CALL("arguments")},
    .last = GAP "}\n</tool_call>",
    .repeats = true};

static const known_calls known_call_formats[] = {
    /* gpt-oss names the tool after the channel, though its template does so before. */
    {.clues = {"<|channel|>", "<|call|>"},
     .heads = {CHANNEL " " RECIPIENT CONTENT_TYPE, RECIPIENT GAP CHANNEL CONTENT_TYPE}},
    /* Llama 3 writes more spellings than its template does. */
    {.clues = {"<|start_header_id|>ipython", "\"parameters\": "},
     .heads = {LLAMA_CALL, "<|python_tag|>" GAP LLAMA_CALL},
     .next = GAP "}" GAP "; " LLAMA_CALL,
     .last = GAP "}"},
    /* The templates of DeepSeek R1 and V3 drop calls, or garble those after the first turn. */
    {.clues = {"<｜tool▁sep｜>", "```json"},
     .heads = {"<｜tool▁calls▁begin｜>" CALL_BEGUN DEEPSEEK_CALL},
     .next = DEEPSEEK_CALL_END "\n" DEEPSEEK_CALL,
     .last = DEEPSEEK_CALL_END "<｜tool▁calls▁end｜>",
     .is_written_here = true},
    /* Some copies of Kimi K2's template change lists as they render calls, which isn't allowed. */
    {.clues = {"<|tool_call_argument_begin|>", ".append("},
     .heads = {"<|tool_calls_section_begin|>" CALL_BEGUN KIMI_CALL},
     .next = "<|tool_call_end|>" KIMI_CALL,
     .last = "<|tool_call_end|><|tool_calls_section_end|>",
     .is_written_here = true},
    /* Granite 3 */
    {.clues = {"<|tool_call|> followed by a JSON list"},
     .heads = {"<|tool_call|>" CALL_BEGUN GAP "[" GAP "{" GAP JSON_CALL("arguments"),
               "<tool_call>" CALL_BEGUN GAP "[" GAP "{" GAP JSON_CALL("arguments")},
     .next = GAP "}" GAP ", {" GAP JSON_CALL("arguments"),
     .last = GAP "}" GAP "]"},
    /* The template of the first Command R doesn't end a turn that has calls. */
    {.clues = {"Action:", "directly-answer"},
     .heads = {"Action:\n```json\n[\n" COMMAND_CALL},
     .next = "\n},\n" COMMAND_CALL,
     .last = "\n}\n]" GAP "```"},
    /* LFM2 */
    {.clues = {"List of tools: "},
     .heads = {"<|tool_call_start|>" CALL_BEGUN GAP "[" TOOL_NAME "("},
     .next = GAP ", " TOOL_NAME "(",
     .last = GAP "]" GAP "<|tool_call_end|>",
     .spelling = ARGUMENTS_PYTHON},
    /* Functionary 3.2, whose prompt ends with the first marker. */
    {.clues = {">>>all"},
     .heads = {TOOL_NAME "\n", ">>>" TOOL_NAME "\n"},
     .next = ">>>" TOOL_NAME "\n"},
};

static bool has_clues(const template_prober *prober, const char *const *clues) {
    for (size_t i = 0; i < MOST_CLUES; i++)
        if (clues[i] && !template_mentions(prober->chat, clues[i]))
            return false;
    return true;
}

bool find_known_frame(template_prober *prober, reply_frame *frame) {
    for (size_t i = 0; i < COUNT_OF(known_frames); i++) {
        const known_frame *row = &known_frames[i];
        if (!has_clues(prober, row->clues))
            continue;

        set_pattern(prober, &frame->open_reasoning, row->open_reasoning);
        set_pattern(prober, &frame->close_reasoning, row->close_reasoning);
        set_pattern(prober, &frame->open_text, row->open_text);
        set_pattern(prober, &frame->close_text, row->close_text);
        set_pattern(prober, &frame->other_text, row->other_text);
        set_pattern(prober, &frame->next_message, row->next_message);
        frame->has_channels = row->has_channels;
        frame->is_guessed = !row->open_reasoning;
        return true;
    }
    return false;
}

static void set_calls(template_prober *prober, const known_calls *row, call_format *format) {
    *format = (call_format){.spelling = row->spelling, .repeats = row->repeats};
    for (size_t i = 0; i < MOST_CALL_HEADS; i++)
        set_pattern(prober, &format->heads[i], row->heads[i]);
    set_pattern(prober, &format->next, row->next);
    set_pattern(prober, &format->last, row->last);
}

bool find_known_calls(template_prober *prober, tool_habits *habits) {
    for (size_t i = 0; i < COUNT_OF(known_call_formats); i++) {
        const known_calls *row = &known_call_formats[i];
        if (!has_clues(prober, row->clues))
            continue;

        set_calls(prober, row, &habits->format);
        if (row->is_written_here)
            habits->shows_calls = false;
        return true;
    }
    return false;
}

void set_generic_calls(template_prober *prober, call_format *format) {
    set_calls(prober, &generic_calls, format);
    format->is_untrained = true;
}
