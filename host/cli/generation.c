/* Samples tokens one after another, and prints their text as it comes. */
#include "generation.h"

#include <errno.h>
#include <unistd.h>

bp_sampler_options default_sampling(void) {
    uint64_t entropy = now_ns() ^ (uint64_t)getpid() << 40;
    return (bp_sampler_options){.size = sizeof(bp_sampler_options),
                                .temperature = 0.8F,
                                .top_k = 40,
                                .top_p = 0.95F,
                                .min_p = 0.05F,
                                .repeat_penalty = 1,
                                .seed = next_random(&entropy) >> 32};
}

bp_status check_sampling(cli *c, bp_sampler_options *sampling) {
    if (sampling->top_p > 1 || sampling->min_p > 1)
        return FAIL(c->error, CLI_USAGE, "--top-p and --min-p take a number from 0 to 1");
    if (sampling->top_p == 0) /* The library reads 0 as "off"; here it leaves one token. */
        sampling->top_k = 1;
    return BP_OK;
}

bp_status start_generating(cli *c, generation *state) {
    TRY(bp_sampler_create(&state->sampling, bp_context_about(c->context)->vocabulary_size,
                          &state->sampler, c->error));
    if (c->tokenizer)
        TRY(bp_text_stream_create(c->tokenizer, &state->stream, c->error));
    state->logits_file = state->logits_path ? fopen(state->logits_path, "wbe") : NULL;
    if (state->logits_path && !state->logits_file)
        return FAIL(c->error, BP_FAILED, "%s: %s", state->logits_path, strerror(errno));
    return BP_OK;
}

bp_status end_generating(cli *c, generation *state, bp_status status) {
    if (state->logits_file && fclose(state->logits_file) != 0 && status == BP_OK)
        status = FAIL(c->error, BP_FAILED, "%s: %s", state->logits_path, strerror(errno));
    bp_sampler_destroy(state->sampler);
    bp_text_stream_destroy(state->stream);
    free(state->ids);
    free(state->text);
    return status;
}

static bp_status add_text(cli *c, generation *state, const char *text, size_t length) {
    if (!RESERVE(state->text, state->text_capacity, state->text_length + length + 1))
        return NO_MEMORY(c->error);
    memcpy(state->text + state->text_length, text, length);
    state->text_length += length;
    state->text[state->text_length] = 0;
    if (!c->json && length && (fwrite(text, 1, length, stdout) != length || fflush(stdout) != 0))
        return FAIL(c->error, interrupted() ? BP_CANCELLED : BP_FAILED, "cannot write the text: %s",
                    strerror(errno));
    return BP_OK;
}

static bp_status add_token(cli *c, generation *state, const float *logits, int32_t *id) {
    size_t count = bp_context_about(c->context)->vocabulary_size, length;
    if (state->logits_file && fwrite(logits, sizeof *logits, count, state->logits_file) != count)
        return FAIL(c->error, BP_FAILED, "%s: %s", state->logits_path, strerror(errno));
    TRY(bp_sample(state->sampler, logits, id, c->error));
    if (!RESERVE(state->ids, state->id_capacity, state->id_count + 1))
        return NO_MEMORY(c->error);
    state->ids[state->id_count++] = *id;
    if (!state->stream && !c->json)
        printf("%s%d", state->id_count > 1 ? "," : "", *id);
    if (!state->stream)
        return BP_OK;
    const char *text = bp_text_stream_push(state->stream, *id, &length);
    return add_text(c, state, text, length);
}

/* Keeps what the context shares with the prompt, but for the last token, whose logits are needed.
 */
static bp_status feed_prompt(cli *c, generation *state, const float **logits) {
    const int32_t *held = bp_context_tokens(c->context);
    size_t same = 0;
    while (same < bp_context_about(c->context)->used && same + 1 < c->id_count &&
           held[same] == c->ids[same])
        same++;
    state->reused = same;
    for (size_t i = same; i < c->id_count; i++)
        bp_sampler_observe(state->sampler, c->ids[i]);
    TRY(bp_context_rewind(c->context, (uint32_t)same, c->error));
    return bp_context_feed(c->context, c->ids + same, c->id_count - same, 1, logits, c->error);
}

static bp_status sample_tokens(cli *c, generation *state) {
    const bp_context_report *about = bp_context_about(c->context);
    const float *logits;
    uint64_t start = now_ns();
    if (!c->id_count)
        return FAIL(c->error, BP_INVALID, "the prompt is empty");
    TRY(feed_prompt(c, state, &logits));
    state->prompt_ns = now_ns() - start;
    state->stop = "limit";
    for (int32_t id; state->id_count < state->limit;) {
        TRY(add_token(c, state, logits, &id));
        state->generation_ns = now_ns() - start - state->prompt_ns;
        bool ends = !state->ignore_eos && c->tokenizer && bp_token_is_end(c->tokenizer, id);
        if (ends || state->id_count == state->limit || about->used == about->length) {
            state->stop = ends ? "end" : state->id_count == state->limit ? "limit" : "context";
            break;
        }
        TRY(bp_context_feed(c->context, &id, 1, 1, &logits, c->error));
    }
    return BP_OK;
}

static double per_second(size_t tokens, uint64_t ns) {
    return ns ? (double)tokens * 1e9 / (double)ns : 0;
}

static double prompt_rate(const cli *c, const generation *state) {
    return per_second(c->id_count - state->reused, state->prompt_ns);
}

static double generation_rate(const generation *state) {
    return per_second(state->id_count - (state->id_count > 0), state->generation_ns);
}

static bp_status finish(cli *c, generation *state) {
    size_t length = 0;
    const char *rest = state->stream ? bp_text_stream_finish(state->stream, &length) : "";
    TRY(add_text(c, state, rest, length));
    if (c->json)
        TRY(print_json(c, json_pack("{so so ss% so ss sI sI sf sf}", "prompt_ids",
                                    json_ids(c->ids, c->id_count), "ids",
                                    json_ids(state->ids, state->id_count), "text", state->text,
                                    state->text_length, "devices", json_devices_used(c), "stop",
                                    state->stop, "seed", (json_int_t)state->sampling.seed,
                                    "cached_tokens", (json_int_t)state->reused,
                                    "prompt_tokens_per_second", prompt_rate(c, state),
                                    "tokens_per_second", generation_rate(state))));
    else if (state->id_count && !ends_with(state->text, "\n"))
        putchar('\n');
    (void)fflush(stdout);
    return BP_OK;
}

bp_status generate(cli *c, generation *state) {
    state->id_count = state->text_length = state->prompt_ns = state->generation_ns = 0;
    bp_status status = sample_tokens(c, state);
    if (status == BP_CANCELLED)
        state->stop = "interrupt";
    if (status == BP_OK || status == BP_CANCELLED)
        TRY(finish(c, state));
    else if (state->text_length && !c->json)
        putchar('\n');
    return status;
}

void note_speed(cli *c, const generation *state) {
    note(c, "%zu prompt tokens at %.1f a second, %zu generated at %.1f a second%s",
         c->id_count - state->reused, prompt_rate(c, state), state->id_count,
         generation_rate(state), strcmp(state->stop, "limit") == 0 ? " (the limit of -n)" : "");
}
