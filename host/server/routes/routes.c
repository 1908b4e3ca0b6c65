/* The table of routes, and the course of a job. */
#include "job.h"

/* Small routes ------------------------------------------------------------------------------- */

static bp_status answer_health(job *work, bp_error *error) {
    return send_json(work, json_pack("{s:s}", "status", "ok"), error);
}

static bp_status answer_version(job *work, bp_error *error) {
    return send_json(work, json_pack("{s:s}", "version", bp_version()), error);
}

static bp_status refuse_response(const job *work, bp_error *error) {
    return FAIL(error, BP_NOT_FOUND, "the response '%.60s' was not found", name_in_path(work));
}

static bp_status answer_response(job *work, bp_error *error) {
    json_t *response = find_response(work->served->responses, name_in_path(work));
    if (!response)
        return refuse_response(work, error);
    return send_json(work, response, error);
}

static bp_status delete_response(job *work, bp_error *error) {
    const char *id = name_in_path(work);
    if (!history_remove(work->served->responses, id))
        return refuse_response(work, error);
    return send_json(
        work, json_pack("{s:s, s:s, s:b}", "id", id, "object", "response", "deleted", true), error);
}

static bp_status refuse_management(job *work, bp_error *error) {
    return FAIL(error, SERVER_NOT_IMPLEMENTED,
                "%s is not supported: no request may download or change a model; use `backplane "
                "pull` or `backplane remove` on the server's machine",
                work->target->path);
}

/* The first row that fits counts. Those under /v1 answer without it too, as llama-server's do. */
static const route routes[] = {
    {"POST", "/v1/chat/completions", answer_generation, &chat_api, 0},
    {"POST", "/v1/completions", answer_generation, &completions_api, 0},
    {"POST", "/v1/responses", answer_generation, &responses_api, 0},
    {"POST", "/v1/responses/input_tokens", answer_token_count, &responses_api, 0},
    {"GET", "/v1/responses/", answer_response, NULL, ROUTE_PREFIX},
    {"DELETE", "/v1/responses/", delete_response, NULL, ROUTE_PREFIX},
    {"GET", "/v1/models", answer_models, NULL, 0},
    {"GET", "/v1/models/", answer_model, NULL, ROUTE_PREFIX},
    {"POST", "/v1/embeddings", answer_embeddings, NULL, 0},
    {"POST", "/v1/rerank", answer_rerank, NULL, 0},
    {"POST", "/v1/reranking", answer_rerank, NULL, 0},
    {"POST", "/v2/rerank", answer_rerank, NULL, 0},

    {"POST", "/v1/messages", answer_generation, &messages_api, 0},
    {"POST", "/v1/messages/count_tokens", answer_token_count, &messages_api, 0},

    {"POST", "/api/chat", answer_generation, &ollama_chat_api, 0},
    {"POST", "/api/generate", answer_generation, &ollama_generate_api, 0},
    {"GET", "/api/tags", answer_ollama_tags, NULL, 0},
    {"GET", "/api/ps", answer_ollama_running, NULL, 0},
    {"POST", "/api/show", answer_ollama_show, NULL, 0},
    {"GET", "/api/version", answer_version, NULL, 0},
    {"POST", "/api/embed", answer_ollama_embed, NULL, 0},
    {"POST", "/api/embeddings", answer_ollama_embedding, NULL, 0},
    {"POST", "/api/pull", refuse_management, NULL, 0},
    {"POST", "/api/push", refuse_management, NULL, 0},
    {"POST", "/api/create", refuse_management, NULL, 0},
    {"POST", "/api/copy", refuse_management, NULL, 0},
    {"DELETE", "/api/delete", refuse_management, NULL, 0},

    {"POST", "/tokenize", answer_tokenize, NULL, 0},
    {"POST", "/detokenize", answer_detokenize, NULL, 0},
    {"GET", "/health", answer_health, NULL, ROUTE_PUBLIC},
    {"GET", "/v1/health", answer_health, NULL, ROUTE_PUBLIC},
    {"GET", "/metrics", answer_metrics, NULL, 0},
    {"GET", "/status", answer_status, NULL, ROUTE_POLLED},
};

/* Finding the route -------------------------------------------------------------------------- */

static bool has_path(const route *row, const char *path) {
    if (row->flags & ROUTE_PREFIX)
        return starts_with(path, row->path) && path[strlen(row->path)];

    const char *wanted = row->path;
    if (starts_with(wanted, "/v1/") && !starts_with(path, "/v1/"))
        wanted += strlen("/v1");
    return starts_with(path, wanted) &&
           (!path[strlen(wanted)] || strcmp(path + strlen(wanted), "/") == 0);
}

static bool has_method(const route *row, const char *method) {
    return strcmp(row->method, strcmp(method, "HEAD") == 0 ? "GET" : method) == 0;
}

/* It has another method only if none has the request's. */
static const route *find_route(const exchange *http) {
    const route *found = NULL;
    for (const route *row = routes; row < routes + COUNT_OF(routes); row++) {
        if (!has_path(row, http->path))
            continue;
        if (has_method(row, http->method))
            return row;
        if (!found)
            found = row;
    }
    return found ? found : find_page_route(http->path);
}

static const error_style *choose_errors(const job *work) {
    if (work->target && work->target->speaks)
        return work->target->speaks->errors;
    if (starts_with(work->http->path, "/api/"))
        return &ollama_errors;
    if (header_of(work->http, "anthropic-version"))
        return &anthropic_errors;
    return &openai_errors;
}

/* A job's course ----------------------------------------------------------------------------- */

static bp_status admit(job *work, bp_error *error) {
    const exchange *http = work->http;
    const access_rules *rules = work->served->access;
    TRY(check_host(rules, http, error));
    TRY(check_origin(rules, http, &work->shared_origin, error));

    /* A browser sends no key with this question. */
    if (strcmp(http->method, "OPTIONS") == 0) {
        send_permission(work);
        return BP_OK;
    }

    const route *target = work->target;
    if (!target || !(target->flags & ROUTE_PUBLIC))
        TRY(check_key(rules, http, error));
    if (!target)
        return FAIL(error, BP_NOT_FOUND, "there is no route %.200s", http->path);
    if (!has_method(target, http->method))
        return FAIL(error, SERVER_WRONG_METHOD, "%s takes %s", target->path, target->method);
    if (work->served->is_draining)
        return FAIL(error, SERVER_STOPPING, "the server is stopping");
    return BP_OK;
}

static void begin(void *served, exchange *http) {
    job *work = http->state = NEW_ARRAY(job, 1);
    if (!work)
        return;

    work->served = served;
    work->http = http;
    work->target = find_route(http);
    work->errors = choose_errors(work);
    work->outcome = admit(work, &work->problem);
    if (work->outcome != BP_OK)
        send_failure(work);
}

static bp_status carry_out(job *work, bp_error *error) {
    exchange *http = work->http;
    if (strcmp(http->method, "POST") == 0) {
        json_t *body;
        TRY(parse_body(&http->body, &body, error));
        free(http->body.bytes);
        http->body = (buffer){0};
        TRY(start_order(&work->asked, body, error));
    }
    return work->target->answer(work, error);
}

static void answer(exchange *http, bp_status status, const bp_error *error) {
    /* Memory ran out for the job, or for its refusal. */
    job *work = http->state;
    if (!work || work->outcome != BP_OK)
        return;

    work->outcome = status;
    work->problem = *error;
    if (status == BP_OK)
        status = carry_out(work, &work->problem);
    if (status == BP_OK)
        return;

    work->outcome = status;
    release_model(work);
    if (status != SERVER_CLIENT_LEFT)
        send_failure(work);
}

static bool produce(exchange *http, buffer *out) {
    return produce_stream(http->state, out);
}

/* A message may quote the request, so only those about the server's own failures are logged. */
static void log_job(const job *work, unsigned code) {
    const exchange *http = work->http;
    buffer line = {0};
    put_format(&line, "%s %.10s %.80s", http->client_address, http->method,
               work->target ? work->target->path : http->path);
    for (size_t i = strlen(http->client_address); i < line.length; i++)
        if (line.bytes[i] < ' ' || line.bytes[i] > '~')
            line.bytes[i] = '?';
    if (work->target && !work->target->path[1])
        put_text(&line, http->path + 1);

    put_format(&line, " %u %.3f s", code, (double)(now_ns() - http->start_ns) / SECOND_NS);
    if (work->named)
        put_format(&line, " model=%s", work->named->name);
    reply_usage usage = usage_of(&work->answer);
    if (usage.prompt)
        put_format(&line, " prompt=%u cached=%u generated=%u first_token=%.3f", usage.prompt,
                   usage.cached, usage.generated, (double)work->first_token_ns / SECOND_NS);
    if (work->embedded_tokens)
        put_format(&line, " prompt=%ju", (uintmax_t)work->embedded_tokens);
    if (work->outcome != BP_OK)
        put_format(&line, " error=%s", names_of_status(work->outcome)->code);

    bool is_own_fault = code == 500 || work->outcome == BP_OUT_OF_MEMORY;
    if (is_own_fault)
        put_format(&line, ": %s", work->problem.message);

    log_level level = is_own_fault ? LOG_PROBLEM : LOG_NOTE;
    if (work->outcome == BP_OK && work->target && work->target->flags & ROUTE_POLLED)
        level = LOG_DETAIL;
    if (!line.has_failed)
        work->served->log(level, line.bytes);
    free(line.bytes);
}

static void end(exchange *http, bool was_delivered) {
    job *work = http->state;
    if (!work)
        return;

    release_model(work);
    if (!was_delivered && work->outcome == BP_OK)
        work->outcome = SERVER_CLIENT_LEFT;

    /* A stream that fails has long since been sent with 200. */
    unsigned code = work->outcome == BP_OK ? http->code : names_of_status(work->outcome)->http_code;
    count_job(work, code);
    log_job(work, code);

    free_reply(&work->answer);
    free_order(&work->asked);
    free(work);
}

http_handler site_handler(site *served) {
    return (http_handler){served, begin, answer, produce, end};
}
