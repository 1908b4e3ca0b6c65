/* Samples tokens one after another, and prints their text as it comes. */
#include <errno.h>

#include "generation.h"

static bp_status find_stop_ids(generator *writer, bp_error *error) {
    const text_list *stops = &writer->choices->stops;
    if (stops->count && !writer->tokenizer)
        return FAIL(error, BP_UNSUPPORTED, "--stop needs the model's tokenizer");

    for (size_t i = 0; i < stops->count; i++) {
        token_list tokens;
        TRY(bp_tokenize(writer->tokenizer, stops->items[i], strlen(stops->items[i]),
                        BP_TOKENIZE_SPECIAL, &tokens.ids, &tokens.count, error));
        if (tokens.count == 1)
            writer->stop_ids[writer->stop_id_count++] = tokens.ids[0];
        bp_free(tokens.ids);
    }
    return BP_OK;
}

bp_status reset_sampler(generator *writer, bp_error *error) {
    bp_sampler_destroy(writer->sampler);
    writer->sampler = NULL;

    uint32_t vocabulary_size = bp_context_about(writer->context)->vocabulary_size;
    TRY(bp_sampler_create(&writer->sampling, vocabulary_size, &writer->sampler, error));
    return bp_sampler_suppress(writer->sampler, writer->model, error);
}

bp_status start_generator(generator *writer, const bp_model *model, bp_error *error) {
    writer->model = model;
    TRY(choose_sampling(writer->choices, model, &writer->sampling, error));
    TRY(reset_sampler(writer, error));
    if (writer->tokenizer)
        TRY(bp_text_stream_create(writer->tokenizer, &writer->stream, error));
    return find_stop_ids(writer, error);
}

void free_generator(generator *writer) {
    bp_sampler_destroy(writer->sampler);
    bp_text_stream_destroy(writer->stream);
    free(writer->latest.ids);
    free(writer->latest.text.bytes);
}

/* Prints the next `length` bytes of the text. */
static bp_status settle_text(generator *writer, size_t length, bp_error *error) {
    generated_text *result = &writer->latest;
    const char *start = result->text.bytes + result->settled;
    result->settled += length;

    if (writer->prints_json || !length)
        return BP_OK;
    return print_exact(start, length, error);
}

/* Holds back what may be the start of a stop, and cuts the text at a whole one. */
static bp_status add_text(generator *writer, const char *piece, size_t length, bp_error *error) {
    generated_text *result = &writer->latest;
    TRY(append_text(&result->text, &result->text_capacity, piece, length, error));

    bool is_stopped;
    size_t safe = length_before_stop(&writer->choices->stops, result->text.bytes + result->settled,
                                     result->text.length - result->settled, &is_stopped);
    if (is_stopped) {
        result->text.length = result->settled + safe;
        result->end = END_STOP;
    }
    return settle_text(writer, safe, error);
}

static bool is_stop_id(const generator *writer, int32_t id) {
    for (size_t i = 0; i < writer->stop_id_count; i++)
        if (writer->stop_ids[i] == id)
            return true;
    return false;
}

/* Sets the reason for ending if this token gives one. */
static bp_status add_token(generator *writer, int32_t id, bp_error *error) {
    generated_text *result = &writer->latest;
    if (!RESERVE(result->ids, result->id_capacity, result->id_count + 1))
        return NO_MEMORY(error);
    result->ids[result->id_count++] = id;

    if (!writer->tokenizer) {
        if (!writer->prints_json)
            print_part("%s%d", result->id_count > 1 ? "," : "", id);
        return BP_OK;
    }
    if (!writer->choices->ignore_eos && bp_token_is_end(writer->tokenizer, id)) {
        result->end = END_TOKEN;
        return BP_OK;
    }

    size_t length;
    const char *piece = bp_text_stream_push(writer->stream, id, &length);
    if (!length && is_stop_id(writer, id))
        result->end = END_STOP;
    return add_text(writer, piece, length, error);
}

/* Reuses what the KV cache shares with the prompt, but for the last token, whose logits are needed.
 */
static bp_status feed_prompt(generator *writer, const float **logits, bp_error *error) {
    const int32_t *held = bp_context_tokens(writer->context);
    size_t most = MIN(bp_context_about(writer->context)->used, writer->prompt_count - 1);
    size_t shared = 0;
    while (shared < most && held[shared] == writer->prompt[shared])
        shared++;
    writer->latest.cached_tokens = shared;

    /* Cached tokens count toward the repeat penalty like any others. */
    for (size_t i = 0; i < writer->prompt_count; i++)
        bp_sampler_observe(writer->sampler, writer->prompt[i]);

    TRY(bp_context_rewind(writer->context, (uint32_t)shared, error));
    return bp_context_feed(writer->context, writer->prompt + shared, writer->prompt_count - shared,
                           1, logits, error);
}

static bp_status save_logits(const generator *writer, const float *logits, bp_error *error) {
    size_t count = bp_context_about(writer->context)->vocabulary_size;
    if (writer->logits && fwrite(logits, sizeof *logits, count, writer->logits) != count)
        return FAIL(error, BP_FAILED, "cannot write the logits: %s", strerror(errno));
    return BP_OK;
}

static bp_status sample_tokens(generator *writer, bp_error *error) {
    generated_text *result = &writer->latest;
    const bp_context_report *context = bp_context_about(writer->context);
    uint32_t limit = writer->choices->limit;

    const float *logits;
    uint64_t start = now_ns();
    TRY(feed_prompt(writer, &logits, error));
    result->prompt_ns = now_ns() - start;

    while (result->id_count < limit) {
        int32_t id;
        TRY(save_logits(writer, logits, error));
        TRY(bp_sample(writer->sampler, logits, &id, error));
        TRY(add_token(writer, id, error));
        result->generation_ns = now_ns() - start - result->prompt_ns;

        if (result->end != END_LIMIT || result->id_count == limit)
            break;
        if (context->used == context->length) {
            result->end = END_CONTEXT;
            break;
        }
        TRY(bp_context_feed(writer->context, &id, 1, 1, &logits, error));
    }
    return BP_OK;
}

/* Gives out an incomplete character, and what was held back for a stop that never came. */
static bp_status finish_text(generator *writer, bp_error *error) {
    generated_text *result = &writer->latest;
    if (writer->stream && result->end != END_STOP) {
        size_t length;
        const char *rest = bp_text_stream_finish(writer->stream, &length);
        TRY(add_text(writer, rest, length, error));
    }
    return settle_text(writer, result->text.length - result->settled, error);
}

static void end_line(const generator *writer) {
    const generated_text *result = &writer->latest;
    bool is_ended = result->settled && result->text.bytes[result->settled - 1] == '\n';
    if (writer->prints_json || !result->id_count || is_ended || ferror(stdout))
        return;

    putchar('\n');
    (void)fflush(stdout);
}

static bp_status begin_text(generator *writer, bp_error *error) {
    generated_text *result = &writer->latest;
    *result = (generated_text){.ids = result->ids,
                               .id_capacity = result->id_capacity,
                               .text.bytes = result->text.bytes,
                               .text_capacity = result->text_capacity,
                               .end = END_LIMIT};
    if (writer->is_chat)
        bp_text_stream_start_reply(writer->stream);

    /* Even an empty text has a buffer. */
    return append_text(&result->text, &result->text_capacity, "", 0, error);
}

bp_status generate(generator *writer, const int32_t *prompt, size_t count, bp_error *error) {
    if (!count)
        return FAIL(error, BP_INVALID, "the prompt is empty");
    writer->prompt = prompt;
    writer->prompt_count = count;
    TRY(begin_text(writer, error));

    defer_interrupts(bp_context_session(writer->context));
    bp_status status = stop_deferring_interrupts(sample_tokens(writer, error));
    bool is_interrupted = status == BP_CANCELLED;

    /* A write that Ctrl-C broke off would only block again. */
    if (status == BP_OK || (is_interrupted && !ferror(stdout)))
        status = finish_text(writer, error);
    if (is_interrupted)
        writer->latest.end = END_INTERRUPT;
    end_line(writer);
    return status;
}

static double per_second(size_t tokens, uint64_t ns) {
    if (!ns)
        return 0;
    return (double)tokens * 1e9 / (double)ns;
}

static double prompt_rate(const generator *writer) {
    const generated_text *result = &writer->latest;
    return per_second(writer->prompt_count - result->cached_tokens, result->prompt_ns);
}

/* The first token comes with the prompt, so it doesn't count. */
static double generation_rate(const generated_text *result) {
    return per_second(MAX(result->id_count, 1) - 1, result->generation_ns);
}

bp_status print_generated_json(const generator *writer, bp_error *error) {
    static const char *const reasons[] = {[END_LIMIT] = "limit",
                                          [END_TOKEN] = "end",
                                          [END_STOP] = "stop",
                                          [END_CONTEXT] = "context",
                                          [END_INTERRUPT] = "interrupt"};
    if (!writer->prints_json)
        return BP_OK;

    const generated_text *result = &writer->latest;
    // clang-format off
    json_t *root = json_pack("{so so so so ss sI sI sf sf}",
        "prompt_ids", json_ids(writer->prompt, writer->prompt_count),
        "ids", json_ids(result->ids, result->id_count),
        "text", json_bytes(result->text.bytes, result->text.length),
        "devices", json_devices_used(writer->context),
        "stop", reasons[result->end],
        "seed", (json_int_t)writer->sampling.seed,
        "cached_tokens", (json_int_t)result->cached_tokens,
        "prompt_tokens_per_second", prompt_rate(writer),
        "tokens_per_second", generation_rate(result));
    // clang-format on
    return print_json(root, error);
}

void note_speed(const generator *writer) {
    const generated_text *result = &writer->latest;
    note("%zu prompt tokens at %.1f a second, %zu generated at %.1f a second%s",
         writer->prompt_count - result->cached_tokens, prompt_rate(writer), result->id_count,
         generation_rate(result), result->end == END_LIMIT ? " (the limit of -n)" : "");
}
