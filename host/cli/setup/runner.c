/* Gives a model a tokenizer, and an engine on the host's devices. */
#include <strings.h>

#include "setup.h"

static bp_status choose_precision(const char *name, uint32_t *activations, bp_error *error) {
    static const char *const names[] = {[BP_ACTIVATIONS_AUTO] = "auto",
                                        [BP_ACTIVATIONS_F32] = "f32",
                                        [BP_ACTIVATIONS_F16] = "f16",
                                        [BP_ACTIVATIONS_Q8] = "q8"};
    for (uint32_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(name, names[i]) == 0) {
            *activations = i;
            return BP_OK;
        }
    }
    return FAIL(error, CLI_USAGE, "--precision takes auto, f32, f16 or q8, not '%s'", name);
}

static bp_status choose_cache(const char *name, uint32_t *cache, bp_error *error) {
    if (strcasecmp(name, "f16") == 0)
        *cache = BP_CACHE_F16;
    else if (strcasecmp(name, "q8_0") == 0)
        *cache = BP_CACHE_Q8_0;
    else
        return FAIL(error, CLI_USAGE, "--cache-type takes f16 or q8_0, not '%s'", name);
    return BP_OK;
}

bp_status choose_engine_options(const context_choices *choices, bp_engine_options *options,
                                bp_error *error) {
    *options = (bp_engine_options){.size = sizeof *options,
                                   .length = choices->length,
                                   .batch = choices->batch,
                                   .image_tokens = choices->image_tokens,
                                   .projector = choices->projector,
                                   .flags = draft_flags(choices->draft)};
    if (choices->no_mmap)
        options->flags |= BP_ENGINE_NO_MMAP;
    if (choices->all_logits)
        options->flags |= BP_ENGINE_ALL_LOGITS;

    if (choices->precision)
        TRY(choose_precision(choices->precision, &options->activations, error));
    if (choices->cache)
        TRY(choose_cache(choices->cache, &options->cache, error));
    return BP_OK;
}

bp_sampler_options default_sampling(void) {
    return (bp_sampler_options){.size = sizeof(bp_sampler_options),
                                .flags = BP_SAMPLER_UNMASKED,
                                .temperature = 0.8F,
                                .top_k = 40,
                                .top_p = 0.95F,
                                .min_p = 0.05F,
                                .repeat_penalty = 1};
}

static bp_status open_adapter(const text_list *paths, runner *opened, bp_error *error) {
    if (paths->count > 1)
        return FAIL(error, CLI_USAGE, "only one --lora can apply to a text");
    if (!paths->count)
        return BP_OK;

    opened->options.adapters = (const bp_adapter *const *)&opened->adapter;
    opened->options.adapter_count = 1;
    return bp_adapter_open(paths->items[0], &opened->adapter, error);
}

bp_status open_runner(const command_line *line, const context_choices *choices, uint32_t pull_flags,
                      runner *opened, bp_error *error) {
    TRY(choose_engine_options(choices, &opened->options, error));
    opened->options.sequences = 1;
    opened->draft_choice = choices->draft;
    TRY(open_adapter(&choices->adapters, opened, error));

    /* A download would try the tokenizer as the file describes it, which the user overrides. */
    if (choices->pre_tokenizer)
        pull_flags &= ~(uint32_t)(BP_PULL_TO_TOKENIZE | BP_PULL_TO_CHAT);

    /* The model comes last, so that no mistake in the settings waits for a download. */
    TRY(open_host(line, 0, &opened->host, error));
    return open_model(line->model_name, BP_PULL_TO_RUN | pull_flags, &opened->model, error);
}

bp_status open_tokenizer(runner *opened, const char *pre_tokenizer, bp_error *error) {
    const bp_tokenizer_options options = {.size = sizeof options, .pre_tokenizer = pre_tokenizer};
    TRY(bp_tokenizer_create_with(opened->model, &options, &opened->tokenizer, error));

    const char *warning = bp_tokenizer_warning(opened->tokenizer);
    if (warning)
        note("warning: %s; --pre-tokenizer overrides it", warning);
    return BP_OK;
}

bp_status shorten_context(runner *opened, uint64_t most, bp_error *error) {
    if (opened->options.length)
        return BP_OK;

    bp_engine *unloaded;
    TRY(bp_engine_create(NULL, opened->model, NULL, &unloaded, error));
    opened->options.length = (uint32_t)MIN(most, bp_engine_about(unloaded)->trained_length);
    bp_engine_destroy(unloaded);
    return BP_OK;
}

bp_status add_engine(runner *opened, uint64_t wanted_length, bp_error *error) {
    bp_engine_options options = opened->options;
    TRY(open_draft_model(opened->host, opened->draft_choice, &options, &opened->small, error));
    options.drafter = opened->small.engine;
    options.tokenizer = opened->tokenizer;
    TRY(bp_engine_create(opened->host, opened->model, &options, &opened->engine, error));

    const bp_engine_report *about = bp_engine_about(opened->engine);
    if (about->length > about->trained_length)
        note("warning: the model was trained on %u tokens; past that its text will suffer",
             about->trained_length);

    /* Only an engine tells what fits, so this takes a second one. */
    uint32_t length = (uint32_t)MIN(wanted_length, about->trained_length);
    if (options.length || length <= about->length)
        return BP_OK;

    bp_engine_destroy(opened->engine);
    options.length = length;
    return bp_engine_create(opened->host, opened->model, &options, &opened->engine, error);
}

static void describe_placement(const bp_session *session, char *text, size_t size) {
    text[0] = 0;
    for (uint32_t i = 0; bp_session_usage(session, i); i++) {
        const bp_usage *usage = bp_session_usage(session, i);
        if (!usage->weight_bytes && !usage->state_bytes)
            continue;

        size_t used = strlen(text);
        format_into(text + used, size - used, "%s%s (%s of weights, %s of cache)", used ? ", " : "",
                    usage->device, format_size(usage->weight_bytes).text,
                    format_size(usage->state_bytes).text);
    }
}

bp_status load_engine(const runner *opened, bp_error *error) {
    uint64_t start = now_ns();
    TRY(bp_engine_load(opened->engine, error));
    double seconds = (double)(now_ns() - start) * 1e-9;

    char placement[512];
    describe_placement(bp_engine_session(opened->engine), placement, sizeof placement);
    note("%s on %s, loaded in %.2f s", bp_model_about(opened->model)->architecture, placement,
         seconds);
    return BP_OK;
}

void close_engine(runner *opened) {
    bp_engine_destroy(opened->engine);
    opened->engine = NULL;
}

void close_runner(runner *opened) {
    close_engine(opened);
    close_draft_model(&opened->small);
    bp_adapter_close(opened->adapter);
    bp_tokenizer_destroy(opened->tokenizer);
    bp_model_close(opened->model);
    bp_host_close(opened->host);
}

json_t *json_devices_used(bp_engine *engine) {
    bp_error ignored;
    bp_engine_layout *layout;
    if (bp_engine_get_layout(engine, &layout, &ignored) != BP_OK)
        return NULL;

    json_t *names = json_array();
    for (uint32_t i = 0; i < layout->device_count; i++) {
        const bp_usage *usage = layout->devices[i];
        if (usage->nodes_run || usage->weight_bytes)
            json_array_append_new(names, json_text(usage->device));
    }
    bp_free(layout);
    return names;
}
