/* What is said of a finished text: its JSON, and its speed. */
#include "generation.h"

double per_second(uint64_t tokens, uint64_t ns) {
    if (!ns)
        return 0;
    return (double)tokens * 1e9 / (double)ns;
}

static uint32_t computed_prompt_tokens(const generated_text *result) {
    return result->end.read_tokens - result->end.cached_tokens;
}

static double prompt_rate(const generated_text *result) {
    return per_second(computed_prompt_tokens(result), result->end.reading_ns);
}

/* The first token comes with the prompt, so it doesn't count. */
static double generation_rate(const generated_text *result) {
    return per_second(MAX(result->id_count, 1) - 1, result->end.generating_ns);
}

static json_t *json_part(const growing_text *part) {
    return json_bytes(part->text.bytes, part->text.length);
}

json_t *json_generated(const generated_text *result) {
    static const char *const reasons[] = {
        [BP_END_TOKEN] = "end",   [BP_END_CALLS] = "end",    [BP_END_STOP] = "stop",
        [BP_END_LIMIT] = "limit", [BP_END_FULL] = "context", [BP_END_CANCELLED] = "interrupt"};

    json_t *reasoning = NULL, *answer = NULL;
    if (result->reasoning.text.length) {
        reasoning = json_part(&result->reasoning);
        answer = json_part(&result->answer);
    }

    const bp_prompt *prompt = bp_request_prompt(result->request);
    // clang-format off
    return json_pack("{so so so so* so* sO* sO* so ss sI sI sI sI sf sf}",
        "prompt_ids", json_ids(prompt->ids, prompt->count),
        "ids", json_ids(result->ids, result->id_count),
        "text", json_part(&result->whole),
        "reasoning", reasoning,
        "answer", answer,
        "tool_calls", result->calls,
        "logprobs", result->logprobs,
        "devices", json_devices_used(result->runner->engine),
        "stop", reasons[result->end.reason],
        "seed", (json_int_t)result->seed,
        "cached_tokens", (json_int_t)result->end.cached_tokens,
        "drafted", (json_int_t)result->end.drafted_tokens,
        "accepted", (json_int_t)result->end.accepted_tokens,
        "prompt_tokens_per_second", prompt_rate(result),
        "tokens_per_second", generation_rate(result));
    // clang-format on
}

void note_speed(const generated_text *result) {
    note("%u prompt tokens at %.1f a second, %zu generated at %.1f a second%s",
         computed_prompt_tokens(result), prompt_rate(result), result->id_count,
         generation_rate(result), result->end.reason == BP_END_LIMIT ? " (the limit of -n)" : "");
}
