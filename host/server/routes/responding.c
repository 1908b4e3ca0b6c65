/* Sends responses, each with the headers that keep a browser from misusing it. */
#include "job.h"

#define RETRY_SECONDS "1"
#define CONTENT_POLICY                                                                             \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "              \
    "font-src 'self'; connect-src 'self'; manifest-src 'self'; base-uri 'none'; "                  \
    "form-action 'none'; frame-ancestors 'none'"

typedef struct {
    unsigned code;
    const char *type, *body;
    size_t length;
    http_header extra[4];
} response;

static void send_response(job *work, const response *sent) {
    const char *origin = work->shared_origin;
    const http_header headers[] = {
        {"Content-Type", sent->type},
        {"Cache-Control", "no-store"},
        {"Content-Security-Policy", CONTENT_POLICY},
        {"X-Content-Type-Options", "nosniff"},
        {"Referrer-Policy", "no-referrer"},
        {"Cross-Origin-Resource-Policy", "same-origin"},
        {"Access-Control-Allow-Origin", origin},
        {"Access-Control-Expose-Headers", origin ? "Retry-After" : NULL},
        {"X-Accel-Buffering", sent->body ? NULL : "no"}, /* for nginx in front */
        sent->extra[0],
        sent->extra[1],
        sent->extra[2],
        sent->extra[3]};
    respond(work->http, sent->code, headers, COUNT_OF(headers), sent->body, sent->length);
}

void send_body(job *work, const char *type, const char *body, size_t length) {
    send_response(work, &(response){.code = 200, .type = type, .body = body, .length = length});
}

static bp_status send_value(job *work, response sent, json_t *value, bp_error *error) {
    buffer text = {0};
    put_json(&text, value);
    sent.type = JSON_TYPE;
    sent.body = text.bytes;
    sent.length = text.length;

    if (!text.has_failed)
        send_response(work, &sent);
    free(text.bytes);
    return text.has_failed ? NO_MEMORY(error) : BP_OK;
}

bp_status send_json(job *work, json_t *value, bp_error *error) {
    return send_value(work, (response){.code = 200}, value, error);
}

void send_failure(job *work) {
    response sent = {.code = names_of_status(work->outcome)->http_code};
    if (sent.code == 429 || sent.code == 503)
        sent.extra[0] = (http_header){"Retry-After", RETRY_SECONDS};
    if (work->outcome == SERVER_NO_KEY)
        sent.extra[0] = (http_header){"WWW-Authenticate", "Bearer"};
    if (work->outcome == SERVER_WRONG_METHOD)
        sent.extra[0] = (http_header){"Allow", work->target->method};

    /* The official clients would otherwise try twice more. */
    if (work->outcome == SERVER_NOT_IMPLEMENTED)
        sent.extra[0] = (http_header){"X-Should-Retry", "false"};
    (void)send_value(work, sent, work->errors->write(work->outcome, work->problem.message), NULL);
}

void send_permission(job *work) {
    const char *wanted = header_of(work->http, "Access-Control-Request-Headers");
    const response permission = {.code = 204,
                                 .body = "",
                                 .extra = {{"Access-Control-Allow-Methods", "GET, POST, DELETE"},
                                           {"Access-Control-Allow-Headers", wanted},
                                           {"Access-Control-Allow-Private-Network", "true"},
                                           {"Access-Control-Max-Age", "600"}}};
    send_response(work, work->shared_origin ? &permission : &(response){.code = 204, .body = ""});
}

const char *name_in_path(const job *work) {
    return work->http->path + strlen(work->target->path);
}
