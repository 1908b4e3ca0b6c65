/* Recognizes the tokens that structure a chat by their spellings. Many files name only one end
 * token, though the model ends its turns with another, and some type their markers as plain text.
 */
#include <ctype.h>

#include "vocabulary.h"

#define WIDE_BAR "\xef\xbd\x9c"
#define CODE_LLAMA_END (SPACE_MARK "<EOT>")
#define DEEPSEEK_END ("<" WIDE_BAR "end" SPACE_MARK "of" SPACE_MARK "sentence" WIDE_BAR ">")

const char *const end_spellings[] = {"<|eot_id|>",
                                     "<|eom_id|>",
                                     "<|eot|>",
                                     "<|end_of_text|>",
                                     "<|endoftext|>",
                                     "<|im_end|>",
                                     "<|ifm|im_end|>",
                                     "<|end_of_turn|>",
                                     "<|END_OF_TURN_TOKEN|>",
                                     "<|EOT|>",
                                     "<|return|>",
                                     "<|call|>",
                                     "<|calls|>",
                                     "<|flush|>",
                                     "<end_of_turn>",
                                     "<end_of_utterance>",
                                     "<eos>",
                                     "<turn|>",
                                     "<|tool_response>",
                                     "<EOT>",
                                     "_<EOT>",
                                     CODE_LLAMA_END,
                                     "[EOT]",
                                     "[EOS]",
                                     "[e~[",
                                     DEEPSEEK_END,
                                     NULL};

static const char *const start_spellings[] = {"<start_of_turn>", "<|turn>", "<bos>", NULL};

/* The frame of gpt-oss's channels, and the marks of calls that have no telling word in them. */
static const char *const reply_spellings[] = {
    "<|start|>",      "<|message|>", "<|constrain|>", "<|end|>", "<|content|>",
    "<|python_tag|>", "[ARGS]",      "[CALL_ID]",     "<|\"|>",  NULL};

static const char *const reply_words[] = {"think", "thought", "reason", "channel", NULL};

static bool is_among(text_span spelling, const char *const *choices) {
    for (; *choices; choices++)
        if (spans_equal(spelling, span_of_string(*choices)))
            return true;
    return false;
}

static bool has_token(const vocabulary *words, const char *spelling) {
    return find_token(words, span_of_string(spelling)) != NO_TOKEN;
}

static void flag_ends(vocabulary *words) {
    for (const char *const *spelling = end_spellings; *spelling; spelling++)
        flag_token(words, find_token(words, span_of_string(*spelling)), TOKEN_ENDS);

    /* In gpt-oss and its relatives, <|end|> closes the reasoning, and the answer follows. */
    if (!has_token(words, "<|return|>") && !has_token(words, "<|flush|>"))
        flag_token(words, find_token(words, span_of_string("<|end|>")), TOKEN_ENDS);

    /* Some vocabularies have </s> as HTML's tag. */
    int32_t id = find_token(words, span_of_string("</s>"));
    if (id != NO_TOKEN && words->tokens[id].kind == TOKEN_CONTROL)
        flag_token(words, id, TOKEN_ENDS);
}

/* Such as <|im_start|>. Merging never makes these, since text is split at punctuation first. */
static bool is_barred_word(text_span spelling) {
    return spelling.length > 4 && span_starts_with(spelling, "<|") &&
           isalpha((unsigned char)spelling.bytes[2]) &&
           memcmp(spelling.bytes + spelling.length - 2, "|>", 2) == 0;
}

static void retype(vocabulary *words, int32_t id) {
    if (id == NO_TOKEN || is_added(&words->tokens[id]))
        return;

    words->tokens[id].kind = TOKEN_CONTROL;
    words->tokens[id].bytes = words->tokens[id].spelling;
}

void retype_markers(vocabulary *words) {
    for (const char *const *spelling = end_spellings; *spelling; spelling++)
        retype(words, find_token(words, span_of_string(*spelling)));
    for (const char *const *spelling = start_spellings; *spelling; spelling++)
        retype(words, find_token(words, span_of_string(*spelling)));

    for (int32_t id = 0; (size_t)id < words->count; id++) {
        const token *entry = &words->tokens[id];
        text_span spelling = spelling_of(words, id);
        bool is_bracketed = span_starts_with(spelling, "<") || span_starts_with(spelling, "[");
        bool is_named_end = entry->flags & TOKEN_ENDS && is_bracketed && spelling.length > 2;
        if (is_named_end || (entry->kind == TOKEN_NORMAL && is_barred_word(spelling)))
            retype(words, id);
    }
}

static bool marks_reply(text_span spelling) {
    if (is_among(spelling, reply_spellings))
        return true;

    char text[64];
    format_into(text, sizeof text, "%.*s", (int)spelling.length, spelling.bytes);
    for (const char *const *word = reply_words; *word; word++)
        if (strcasestr(text, *word))
            return true;

    bool is_about_tools = strcasestr(text, "tool") || strcasestr(text, "function");
    return is_about_tools && (strcasestr(text, "call") || strcasestr(text, "sep"));
}

static bool steers(const token *entry, text_span spelling) {
    return entry->kind != TOKEN_ADDED || entry->flags & TOKEN_ENDS ||
           span_starts_with(spelling, "<|") || span_starts_with(spelling, "<" WIDE_BAR) ||
           is_among(spelling, start_spellings);
}

void flag_markers(vocabulary *words) {
    flag_ends(words);

    for (int32_t id = 0; (size_t)id < words->count; id++) {
        token *entry = &words->tokens[id];
        text_span spelling = spelling_of(words, id);
        if (!is_added(entry))
            continue;

        /* A lone character, such as a "!" that serves as padding, has no other way to be written.
         */
        bool is_one_character =
            spelling.length && character_at(spelling, 0).size == spelling.length;
        if (steers(entry, spelling) && !(is_one_character && entry->flags & TOKEN_MERGEABLE))
            entry->flags |= TOKEN_STEERS;

        if (!(entry->flags & TOKEN_ENDS) && marks_reply(spelling))
            entry->flags |= TOKEN_MARKS_REPLY;
    }
}
