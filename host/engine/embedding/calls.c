/* bp_embed and bp_rerank: their options, and what is done to the graph's results. */
#include <math.h>

#include "embedding.h"

/* The least length that a vector is divided by, as in PyTorch. */
#define LEAST_NORM 1e-12

static bp_status refuse_prompt_name(json_t *prompts, const char *name, bp_error *error) {
    char known[400] = "query, document";
    const char *key;
    const json_t *text;
    json_object_foreach (prompts, key, text) {
        size_t used = strlen(known);
        if (strcmp(key, "query") != 0 && strcmp(key, "document") != 0)
            format_into(known + used, sizeof known - used, ", %s", key);
    }
    return FAIL(error, BP_INVALID, "the model has no prompt named '%.60s'; it has: %s", name,
                known);
}

static bp_status choose_prompt(const embedding_description *embedding,
                               const bp_embedding_options *options, const char **prompt,
                               bp_error *error) {
    static const char *const for_documents[] = {"document", "passage", "corpus"};
    const char *name = options->prompt_name;
    if (name && options->prompt)
        return FAIL(error, BP_INVALID, "give a prompt by its name or by its text, not both");

    *prompt = options->prompt ? options->prompt : default_prompt(embedding);
    if (!name)
        return BP_OK;

    json_t *prompts = named_prompts(embedding);
    bool is_document = strcmp(name, "document") == 0;
    if (!json_object_get(prompts, name) && !is_document && strcmp(name, "query") != 0)
        return refuse_prompt_name(prompts, name, error);

    *prompt = json_text_at(prompts, name);
    for (size_t i = 0; is_document && !**prompt && i < COUNT_OF(for_documents); i++)
        *prompt = json_text_at(prompts, for_documents[i]);
    return BP_OK;
}

static bp_status check_call(const text_request *request, const bp_embedding_options *options,
                            bp_error *error) {
    const uint32_t scaling = BP_EMBED_NORMALIZE | BP_EMBED_RAW;
    const bp_embedder *embedder = request->embedder;
    if (options->flags & ~(BP_EMBED_TRUNCATE | scaling) || options->reserved)
        return FAIL(error, BP_UNSUPPORTED, "the options use values of a newer Backplane");
    if ((options->flags & scaling) == scaling)
        return FAIL(error, BP_INVALID, "vectors can't be both normalized and raw");
    if (!embedder->host)
        return FAIL(error, BP_INVALID, "an embedder with no host can only be inspected");

    if (request->query && embedder->report.task != BP_TASK_RERANK)
        return FAIL(error, BP_UNSUPPORTED, "this is an embedding model, so it can't rerank");
    if (!request->query && embedder->report.task != BP_TASK_EMBED)
        return FAIL(error, BP_UNSUPPORTED, "this is a reranker, so it can't give embeddings");
    if (request->query && request->query->ids)
        return FAIL(error, BP_INVALID, "a reranker takes texts, not tokens");

    if (options->dimensions > embedder->report.dimensions)
        return FAIL(error, BP_INVALID, "%u dimensions are more than the model's %u",
                    options->dimensions, embedder->report.dimensions);
    return BP_OK;
}

/* Texts of like length then share a batch, which keeps its tables narrow. */
static int compare_lengths(const void *first, const void *second) {
    const input_text *a = first, *b = second;
    if (a->count != b->count)
        return a->count < b->count ? 1 : -1;
    return (a->place > b->place) - (a->place < b->place);
}

static bp_status finish_result(const bp_embedder *embedder, uint32_t flags, float *values,
                               uint32_t count, bp_error *error) {
    double squares = 0;
    for (uint32_t i = 0; i < count; i++)
        squares += (double)values[i] * values[i];
    if (!isfinite(squares))
        return FAIL(error, BP_FAILED,
                    "the model's result isn't finite; its weights may be damaged, or it may need "
                    "f32 activations");
    if (flags & BP_EMBED_RAW)
        return BP_OK;

    const embedding_description *embedding = &embedder->model.embedding;
    if (embedding->task == BP_TASK_RERANK) {
        if (embedding->score_activation == ACTIVATION_SIGMOID)
            *values = (float)(1 / (1 + exp(-(double)*values)));
    } else if (embedding->normalizes || flags & BP_EMBED_NORMALIZE) {
        float factor = (float)(1 / fmax(sqrt(squares), LEAST_NORM));
        for (uint32_t i = 0; i < count; i++)
            values[i] *= factor;
    }
    return BP_OK;
}

static bp_status compute_texts(bp_embedder *embedder, const text_request *request,
                               const bp_embedding_options *options, embedding_job *job,
                               bp_embedding_outcome *outcome, bp_error *error) {
    TRY(make_texts(request, job->texts, outcome, error));
    qsort(job->texts, job->count, sizeof *job->texts, compare_lengths);
    if (job->count)
        TRY(run_job(embedder, job, options, error));

    for (size_t i = 0; i < job->count; i++) {
        outcome->failed_text = i;
        TRY(finish_result(embedder, options->flags, job->results + i * job->result_size,
                          job->result_size, error));
    }
    outcome->failed_text = SIZE_MAX;
    return BP_OK;
}

static bp_status carry_out(bp_embedder *embedder, text_request request,
                           const bp_embedding_options *given, float *results,
                           bp_embedding_outcome *outcome, bp_error *error) {
    bp_embedding_options options;
    TRY(copy_sized(&options, sizeof options, given, error));
    TRY(check_call(&request, &options, error));
    TRY(choose_prompt(&embedder->model.embedding, &options, &request.prompt, error));
    request.may_cut = options.flags & BP_EMBED_TRUNCATE;

    embedding_job job = {.texts = NEW_ARRAY(input_text, request.count), .count = request.count};
    if (!job.texts)
        return NO_MEMORY(error);
    job.results = results;
    job.result_size = options.dimensions ? options.dimensions : embedder->report.dimensions;
    bp_status status = compute_texts(embedder, &request, &options, &job, outcome, error);

    for (size_t i = 0; i < job.count; i++)
        free(job.texts[i].ids);
    free(job.texts);
    return status;
}

static bp_status call(bp_embedder *embedder, text_request request,
                      const bp_embedding_options *options, float *results,
                      bp_embedding_outcome *outcome, bp_error *error) {
    bp_embedding_outcome known = {.failed_text = SIZE_MAX};
    request.embedder = embedder;
    bp_status status = carry_out(embedder, request, options, results, &known, error);

    if (outcome) {
        known.size = outcome->size;
        memcpy(outcome, &known, MIN(outcome->size, sizeof known));
    }
    return status;
}

bp_status bp_embed(bp_embedder *embedder, const bp_embedding_input *inputs, size_t count,
                   const bp_embedding_options *options, float *vectors,
                   bp_embedding_outcome *outcome, bp_error *error) {
    text_request request = {.inputs = inputs, .count = count};
    return call(embedder, request, options, vectors, outcome, error);
}

bp_status bp_rerank(bp_embedder *embedder, const bp_embedding_input *query,
                    const bp_embedding_input *documents, size_t count,
                    const bp_embedding_options *options, float *scores,
                    bp_embedding_outcome *outcome, bp_error *error) {
    static const bp_embedding_input empty = {0};
    text_request request = {.query = query ? query : &empty, .inputs = documents, .count = count};
    return call(embedder, request, options, scores, outcome, error);
}
