/* The routes for embeddings and reranking. The connection's thread waits in the embedder, which
 * batches its texts with those of other requests. */
#include "job.h"
#include "support/notation/base64.h"
#include "support/notation/decimal.h"

#define MOST_INPUTS 16384

/* One request's texts and results. Start it with start_call, and free it even after a failure. */
typedef struct {
    const char *key; /* of the field that has the inputs */
    bp_embedding_input query, *inputs;
    size_t count;
    bp_embedding_options options;

    float *results;
    uint32_t result_size;
    uint64_t load_ns;
} embedding_call;

static embedding_call start_call(const char *key) {
    return (embedding_call){.key = key, .options.size = sizeof(bp_embedding_options)};
}

static void free_call(embedding_call *call) {
    for (size_t i = 0; call->inputs && i < call->count; i++)
        free((void *)call->inputs[i].ids);
    free(call->inputs);
    free(call->results);
}

/* Reading ------------------------------------------------------------------------------------ */

static bp_status read_tokens(const json_t *list, bp_embedding_input *input, bp_error *error) {
    int32_t *ids = NEW_ARRAY(int32_t, json_array_size(list));
    *input = (bp_embedding_input){.ids = ids, .length = json_array_size(list)};
    if (!ids)
        return NO_MEMORY(error);

    for (size_t i = 0; i < input->length; i++) {
        const json_t *id = json_array_get(list, i);
        if (!json_is_integer(id) || json_integer_value(id) != (int32_t)json_integer_value(id))
            return FAIL(error, BP_INVALID, "a list of tokens must hold only their ids");
        ids[i] = (int32_t)json_integer_value(id);
    }
    return BP_OK;
}

static bp_embedding_input input_of_text(const json_t *text) {
    return (bp_embedding_input){.text = json_string_value(text),
                                .length = json_string_length(text)};
}

/* Cohere's and Jina's clients may wrap a text in an object. */
static bp_status read_input(const json_t *item, bp_embedding_input *input, bp_error *error) {
    if (json_is_array(item))
        return read_tokens(item, input, error);

    const json_t *text = json_is_object(item) ? json_object_get(item, "text") : item;
    if (!json_is_string(text))
        return FAIL(error, BP_INVALID, "it must be a string");

    *input = input_of_text(text);
    return BP_OK;
}

/* One input, or a list of them. */
static bp_status read_inputs(const json_t *body, embedding_call *call, bp_error *error) {
    const json_t *given = field_of(body, call->key);
    bool is_list = json_is_array(given) && !json_is_integer(json_array_get(given, 0));
    size_t count = is_list ? json_array_size(given) : given != NULL;
    if (count > MOST_INPUTS)
        return FAIL(error, BP_INVALID, "'%s' has %zu items, but may have %d at most", call->key,
                    count, MOST_INPUTS);

    call->inputs = NEW_ARRAY(bp_embedding_input, count);
    if (!call->inputs)
        return NO_MEMORY(error);

    call->count = count;
    for (size_t i = 0; i < count; i++) {
        bp_status status =
            read_input(is_list ? json_array_get(given, i) : given, &call->inputs[i], error);
        if (status != BP_OK) {
            prefix_error(error, "%s[%zu]", call->key, i);
            return status;
        }
    }
    return BP_OK;
}

static bp_status read_call(const json_t *body, embedding_call *call, bp_error *error) {
    static const refused_field refused[] = {
        {"truncate_prompt_tokens", NULL, "'truncate' cuts texts to the model's length"},
        {"max_tokens_per_doc", NULL, "'truncate' cuts texts to the model's length"},
        {0}};
    TRY(refuse_fields(body, refused, error));

    bool truncates = false;
    TRY(read_flag(body, "truncate", &truncates, error));
    if (truncates)
        call->options.flags |= BP_EMBED_TRUNCATE;

    TRY(read_text(body, "input_type", &call->options.prompt_name, error));
    TRY(read_text(body, "prompt_name", &call->options.prompt_name, error));
    TRY(read_text(body, "instruction", &call->options.prompt, error));
    return read_inputs(body, call, error);
}

/* Unless it `normalizes_by_default`, the model decides that. */
static bp_status read_vector_options(const json_t *body, bool normalizes_by_default,
                                     embedding_call *call, bp_error *error) {
    bool normalizes = normalizes_by_default;
    TRY(read_flag(body, "normalize", &normalizes, error));
    if (normalizes_by_default || field_of(body, "normalize"))
        call->options.flags |= normalizes ? BP_EMBED_NORMALIZE : BP_EMBED_RAW;

    TRY(read_count(body, "dimensions", 1, INT32_MAX, &call->options.dimensions, error));
    return read_call(body, call, error);
}

/* Computing ---------------------------------------------------------------------------------- */

static bp_status check_progress(void *http, size_t done, bp_error *error) {
    (void)done;
    return check_client(http, error);
}

static bp_status compute(job *work, uint32_t task, embedding_call *call, bp_error *error) {
    uint64_t start = now_ns();
    bool only_unloads = !call->count && work->asked.unloads;
    TRY(claim_model(work, task, only_unloads ? MODEL_CLOSED : MODEL_LOADED, 1, error));
    call->load_ns = now_ns() - start;
    if (!call->count)
        return BP_OK;

    bp_embedder *embedder = work->claim.model->embedder;
    uint32_t most = bp_embedder_about(embedder)->dimensions, wanted = call->options.dimensions;
    call->result_size = wanted ? MIN(wanted, most) : most;
    call->results = NEW_ARRAY(float, call->count * call->result_size);
    if (!call->results)
        return NO_MEMORY(error);

    call->options.check = check_progress;
    call->options.user = work->http;
    bp_embedding_outcome outcome = {.size = sizeof outcome};
    bp_status status;
    if (task == BP_TASK_RERANK)
        status = bp_rerank(embedder, &call->query, call->inputs, call->count, &call->options,
                           call->results, &outcome, error);
    else
        status = bp_embed(embedder, call->inputs, call->count, &call->options, call->results,
                          &outcome, error);

    work->embedded_tokens = outcome.tokens;
    if (outcome.failed_text != SIZE_MAX)
        prefix_error(error, "%s[%zu]", call->key, outcome.failed_text);
    if (!outcome.too_long)
        return status;

    const bp_error cause = *error;
    return FAIL(error, SERVER_TOO_LONG, "%s; shorten it, or set \"truncate\": true to have it cut",
                cause.message);
}

/* Writing ------------------------------------------------------------------------------------ */

/* It goes straight to text, as a JSON value for each number would cost more than a GPU's work. */
static void put_vector(buffer *out, const embedding_call *call, size_t index, bool as_base64) {
    const float *values = call->results + index * call->result_size;
    if (as_base64) {
        char *text = encode_base64("\"", values, call->result_size * sizeof *values);
        out->has_failed |= !text;
        put_text(out, text ? text : "");
        put_text(out, "\"");
        free(text);
        return;
    }

    put_text(out, "[");
    for (uint32_t i = 0; i < call->result_size; i++) {
        char text[1 + LONGEST_DECIMAL] = ",";
        size_t length = write_decimal(values[i], text + 1);
        put_bytes(out, i ? text : text + 1, length + (i != 0));
    }
    put_text(out, "]");
}

/* `out` has the start of an object, and `rest` its other fields. It takes both over. */
static bp_status send_with_rest(job *work, buffer *out, json_t *rest, bp_error *error) {
    size_t brace = out->length;
    put_json(out, rest);
    if (!out->has_failed) {
        out->bytes[brace] = ',';
        send_body(work, JSON_TYPE, out->bytes, out->length);
    }

    free(out->bytes);
    return out->has_failed ? NO_MEMORY(error) : BP_OK;
}

static json_t *write_usage(const job *work) {
    json_int_t tokens = (json_int_t)work->embedded_tokens;
    return json_pack("{s:s, s:o, s:{s:I, s:I}}", "object", "list", "model",
                     string_from_text(work->named->name), "usage", "prompt_tokens", tokens,
                     "total_tokens", tokens);
}

/* OpenAI ------------------------------------------------------------------------------------- */

static bp_status embed_for_openai(job *work, embedding_call *call, bp_error *error) {
    const char *format = "float";
    TRY(read_text(work->asked.body, "encoding_format", &format, error));
    bool as_base64 = strcmp(format, "base64") == 0;
    if (!as_base64 && strcmp(format, "float") != 0)
        return FAIL(error, BP_INVALID, "'encoding_format' must be \"float\" or \"base64\"");

    TRY(read_vector_options(work->asked.body, false, call, error));
    if (!call->count)
        return FAIL(error, BP_INVALID, "'input' is required, and may not be an empty list");
    TRY(compute(work, BP_TASK_EMBED, call, error));

    buffer out = {0};
    put_text(&out, "{\"data\":[");
    for (size_t i = 0; i < call->count; i++) {
        put_format(&out, "%s{\"object\":\"embedding\",\"index\":%zu,\"embedding\":", i ? "," : "",
                   i);
        put_vector(&out, call, i, as_base64);
        put_text(&out, "}");
    }
    put_text(&out, "]");
    return send_with_rest(work, &out, write_usage(work), error);
}

/* Ollama ------------------------------------------------------------------------------------- */

/* An empty text only loads or unloads the model. */
static bp_status compute_for_ollama(job *work, bool normalizes, embedding_call *call,
                                    bp_error *error) {
    const json_t *body = work->asked.body;
    work->asked.unloads = asks_to_unload(field_of(body, "keep_alive"));
    TRY(read_vector_options(body, normalizes, call, error));

    const json_t *given = field_of(body, call->key);
    if (json_is_string(given) && !json_string_length(given))
        call->count = 0;
    return compute(work, BP_TASK_EMBED, call, error);
}

static bp_status embed_for_ollama(job *work, embedding_call *call, bp_error *error) {
    TRY(compute_for_ollama(work, true, call, error));

    buffer out = {0};
    put_text(&out, "{\"embeddings\":[");
    for (size_t i = 0; i < call->count; i++) {
        put_text(&out, i ? "," : "");
        put_vector(&out, call, i, false);
    }
    put_text(&out, "]");

    json_t *rest = json_pack("{s:o, s:I, s:I, s:I}", "model", string_from_text(work->named->name),
                             "total_duration", (json_int_t)(now_ns() - work->http->start_ns),
                             "load_duration", (json_int_t)call->load_ns, "prompt_eval_count",
                             (json_int_t)work->embedded_tokens);
    return send_with_rest(work, &out, rest, error);
}

static bp_status embed_one_for_ollama(job *work, embedding_call *call, bp_error *error) {
    json_t *prompt;
    TRY(read_value(work->asked.body, call->key, JSON_STRING, &prompt, error));
    TRY(compute_for_ollama(work, false, call, error));

    buffer out = {0};
    put_text(&out, "{\"embedding\":");
    if (call->count)
        put_vector(&out, call, 0, false);
    else
        put_text(&out, "[]");
    return send_with_rest(work, &out,
                          json_pack("{s:o}", "model", string_from_text(work->named->name)), error);
}

/* Reranking ---------------------------------------------------------------------------------- */

typedef struct {
    float score;
    size_t index;
} ranked_document;

static int compare_ranks(const void *first, const void *second) {
    const ranked_document *a = first, *b = second;
    if (a->score != b->score)
        return a->score < b->score ? 1 : -1;
    return (a->index > b->index) - (a->index < b->index);
}

static json_t *write_ranking(const embedding_call *call, size_t most, bool quotes_documents) {
    ranked_document *ranked = NEW_ARRAY(ranked_document, call->count);
    if (!ranked)
        return NULL;

    for (size_t i = 0; i < call->count; i++)
        ranked[i] = (ranked_document){call->results[i], i};
    qsort(ranked, call->count, sizeof *ranked, compare_ranks);

    json_t *results = json_array();
    for (size_t i = 0; i < MIN(call->count, most); i++) {
        const bp_embedding_input *document = &call->inputs[ranked[i].index];
        json_t *result = json_pack("{s:I, s:f}", "index", (json_int_t)ranked[i].index,
                                   "relevance_score", (double)ranked[i].score);
        if (quotes_documents)
            result = with_field(result, "document",
                                json_pack("{s:s%}", "text", document->text, document->length));
        results = with_item(results, result);
    }

    free(ranked);
    return results;
}

static bp_status rerank(job *work, embedding_call *call, bp_error *error) {
    const json_t *body = work->asked.body;
    json_t *query, *documents;
    TRY(require_value(body, "query", JSON_STRING, &query, error));
    TRY(require_value(body, call->key, JSON_ARRAY, &documents, error));
    call->query = input_of_text(query);

    uint32_t most = MOST_INPUTS;
    bool quotes_documents = false, is_raw = false;
    TRY(read_count(body, "top_n", 1, INT32_MAX, &most, error));
    TRY(read_flag(body, "return_documents", &quotes_documents, error));
    TRY(read_flag(body, "raw_scores", &is_raw, error));
    call->options.flags = is_raw ? BP_EMBED_RAW : 0;

    TRY(read_call(body, call, error));
    TRY(compute(work, BP_TASK_RERANK, call, error));
    json_t *results = write_ranking(call, most, quotes_documents);
    return send_json(work, with_field(write_usage(work), "results", results), error);
}

/* The routes --------------------------------------------------------------------------------- */

static bp_status answer_by(bp_status (*answer)(job *, embedding_call *, bp_error *),
                           const char *key, job *work, bp_error *error) {
    embedding_call call = start_call(key);
    bp_status status = answer(work, &call, error);
    free_call(&call);
    return status;
}

bp_status answer_embeddings(job *work, bp_error *error) {
    return answer_by(embed_for_openai, "input", work, error);
}

bp_status answer_ollama_embed(job *work, bp_error *error) {
    return answer_by(embed_for_ollama, "input", work, error);
}

bp_status answer_ollama_embedding(job *work, bp_error *error) {
    return answer_by(embed_one_for_ollama, "prompt", work, error);
}

bp_status answer_rerank(job *work, bp_error *error) {
    return answer_by(rerank, "documents", work, error);
}
