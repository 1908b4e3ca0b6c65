/* Where an engine's guesses come from: --draft. */
#include "setup.h"

/* A longer text goes on with lookup alone. The smaller model is loaded first, and mustn't take the
 * memory that the larger one needs. */
#define DRAFT_CACHE_TOKENS 32768

uint32_t draft_flags(const char *choice) {
    if (choice && strcmp(choice, "lookup") == 0)
        return BP_ENGINE_NO_PREDICTOR;
    return choice && strcmp(choice, "none") == 0 ? BP_ENGINE_NO_DRAFTS : 0;
}

static bp_status create_draft_engine(bp_host *host, const bp_engine_options *larger,
                                     draft_model *small, bp_error *error) {
    bp_engine *unloaded;
    TRY(bp_engine_create(NULL, small->model, NULL, &unloaded, error));
    uint32_t length = MIN(bp_engine_about(unloaded)->trained_length, DRAFT_CACHE_TOKENS);
    bp_engine_destroy(unloaded);

    if (larger->length)
        length = MIN(length, larger->length);
    bp_engine_options options = {.size = sizeof options,
                                 .flags = (larger->flags & BP_ENGINE_NO_MMAP) | BP_ENGINE_NO_DRAFTS,
                                 .length = length,
                                 .sequences = larger->sequences,
                                 .cache_tokens = larger->sequences == 1 ? 0 : DRAFT_CACHE_TOKENS,
                                 .cache = larger->cache,
                                 .tokenizer = small->tokenizer};
    TRY(bp_engine_create(host, small->model, &options, &small->engine, error));
    return bp_engine_load(small->engine, error);
}

static bp_status load_draft_model(bp_host *host, const char *name, const bp_engine_options *larger,
                                  draft_model *small, bp_error *error) {
    TRY(open_model(name, BP_PULL_TO_RUN, &small->model, error));

    /* Its tokenizer only shows whether the two models agree. */
    if (bp_tokenizer_create(small->model, &small->tokenizer, error) == BP_OUT_OF_MEMORY)
        return BP_OUT_OF_MEMORY;
    return create_draft_engine(host, larger, small, error);
}

bp_status open_draft_model(bp_host *host, const char *choice, const bp_engine_options *larger,
                           draft_model *small, bp_error *error) {
    if (!choice || strcmp(choice, "auto") == 0 || strcmp(choice, "lookup") == 0 ||
        strcmp(choice, "none") == 0)
        return BP_OK;

    bp_status status = load_draft_model(host, choice, larger, small, error);
    if (status != BP_OK && status != BP_CANCELLED)
        prefix_error(error, "--draft takes auto, none, lookup or a model");
    return status;
}

void close_draft_model(draft_model *small) {
    bp_engine_destroy(small->engine);
    bp_tokenizer_destroy(small->tokenizer);
    bp_model_close(small->model);
}
