/* What all APIs read from a reply: its counts, its texts and its log-probabilities. */
#include "reply.h"

/* JSON has no infinity, and this is OpenAI's stand-in. */
#define LOWEST_LOGPROB (-9999.0F)

reply_usage usage_of(const reply *answer) {
    reply_usage usage = {0};
    for (uint32_t i = 0; i < answer->choice_count; i++) {
        const bp_request_event *counts = &answer->choices[i].counts;
        if (i % answer->asked->choices == 0) {
            usage.prompt += counts->prompt_tokens;
            usage.cached += counts->cached_tokens;
        }

        usage.generated += counts->generated_tokens;
        usage.reasoning += counts->reasoning_tokens;
        usage.waiting_ns = MAX(usage.waiting_ns, counts->waiting_ns);
        usage.reading_ns = MAX(usage.reading_ns, counts->reading_ns);
        usage.generating_ns = MAX(usage.generating_ns, counts->generating_ns);
    }
    return usage;
}

bool was_cut(const reply_choice *choice) {
    return choice->reason == BP_END_LIMIT || choice->reason == BP_END_FULL;
}

json_t *joined_text(const reply_choice *choice, part_kind kind) {
    buffer joined = {0};
    for (size_t i = 0; i < choice->part_count; i++)
        if (choice->parts[i].kind == kind)
            put_bytes(&joined, choice->parts[i].text.bytes, choice->parts[i].text.length);

    json_t *text = string_from_buffer(&joined);
    free(joined.bytes);
    return text;
}

static json_t *write_chance(const bp_tokenizer *tokenizer, bp_token_chance chance) {
    size_t length = 0;
    const char *bytes = bp_token_bytes(tokenizer, chance.id, &length);
    if (!bytes)
        length = 0;

    json_t *numbers = json_array();
    for (size_t i = 0; i < length; i++)
        numbers = with_item(numbers, json_integer((unsigned char)bytes[i]));
    return json_pack("{s:o, s:o, s:o}", "token", string_from_bytes(bytes, length), "logprob",
                     short_real(MAX(chance.logprob, LOWEST_LOGPROB)), "bytes", numbers);
}

json_t *write_logprobs(const reply *answer, const reply_choice *choice, size_t first, size_t end) {
    size_t stride = 1 + answer->asked->options.alternatives;
    json_t *tokens = json_array();
    for (size_t token = first; token < end; token++) {
        const bp_token_chance *row = &choice->chances[token * stride];
        json_t *alternatives = json_array();
        for (size_t i = 1; i < stride && row[i].id >= 0; i++)
            alternatives = with_item(alternatives, write_chance(answer->tokenizer, row[i]));

        json_t *entry = write_chance(answer->tokenizer, row[0]);
        tokens = with_item(tokens, with_field(entry, "top_logprobs", alternatives));
    }
    return tokens;
}

void send_event(reply *answer, const char *name, json_t *data) {
    if (name)
        put_format(answer->out, "event: %s\n", name);
    put_text(answer->out, "data: ");
    put_json(answer->out, data);
    put_text(answer->out, "\n\n");
}
