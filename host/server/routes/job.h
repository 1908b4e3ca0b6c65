/* A job is one request, from its headers to its line in the log. */
#ifndef SERVER_JOB_H
#define SERVER_JOB_H

#include "routes.h"

typedef struct job job;

enum {
    ROUTE_PUBLIC = 1, /* it needs no key */
    ROUTE_PREFIX = 2, /* the rest of the path names something */
    ROUTE_POLLED = 4  /* the page asks for it all the time, so only -v logs a success */
};

typedef struct {
    const char *method, *path;
    /* It responds, or fails. For a POST, the job's order has the body. */
    bp_status (*answer)(job *work, bp_error *error);
    const api *speaks; /* null unless it reads an order */
    unsigned flags;
} route;

struct job {
    site *served;
    exchange *http;
    const route *target; /* null if there is none */
    const error_style *errors;
    const char *shared_origin; /* see check_origin */
    bp_status outcome;
    bp_error problem; /* unless the outcome is BP_OK */

    order asked;
    const served_model *named; /* what the order asks for; an adapter's base gets the claim */
    model_claim claim;
    bool holds_claim;

    reply answer;
    bp_request *requests[MOST_CHOICES];
    bool has_backlog;        /* of events that haven't been taken */
    uint64_t first_token_ns; /* from the request's start; 0 if there was none */
    uint64_t last_sent_ns;
    uint64_t embedded_tokens;
};

/* responding.c */

#define JSON_TYPE "application/json; charset=utf-8"

/* A null body starts a stream. */
void send_body(job *work, const char *type, const char *body, size_t length);
/* It takes the value over. */
bp_status send_json(job *work, json_t *value, bp_error *error);
/* The job's outcome and problem. */
void send_failure(job *work);
/* Answers a browser that asks whether a page from elsewhere may make a request. */
void send_permission(job *work);

/* What follows a ROUTE_PREFIX. */
const char *name_in_path(const job *work);

/* generating.c */

/* Fails if the exchange's client has left, or the server is stopping. */
bp_status check_client(void *http, bp_error *error);
/* For the order's model, until the job ends. `task` is as for catalog_find. */
bp_status claim_model(job *work, uint32_t task, model_level level, uint32_t replies,
                      bp_error *error);
/* Stops its work, if it has any, and gives its model up. */
void release_model(job *work);
/* Reads the body by the route's API. */
bp_status read_order(job *work, bp_error *error);
/* The claimed model's template, or an error that says why it has none. */
bp_status require_template(const job *work, bp_error *error);

bp_status answer_generation(job *work, bp_error *error);
bool produce_stream(job *work, buffer *out);

/* lengths.c. Both are for a claimed model, and give SERVER_TOO_LONG in the API's words. */

bp_status check_prompt(const job *work, const bp_prompt *prompt, bp_error *error);
/* Refuses one that is far too long before time and memory go into making it, with an estimate of
 * its tokens. It is a range of `items`, which are messages or texts. */
bp_status check_vast_prompt(const job *work, const json_t *items, size_t first, size_t end,
                            bp_error *error);

/* embedding.c */

bp_status answer_embeddings(job *work, bp_error *error);
bp_status answer_ollama_embed(job *work, bp_error *error);
bp_status answer_ollama_embedding(job *work, bp_error *error);
bp_status answer_rerank(job *work, bp_error *error);

/* tokens.c */

bp_status answer_token_count(job *work, bp_error *error);
bp_status answer_tokenize(job *work, bp_error *error);
bp_status answer_detokenize(job *work, bp_error *error);

/* listings.c */

bp_status answer_models(job *work, bp_error *error);
bp_status answer_model(job *work, bp_error *error);
bp_status answer_ollama_tags(job *work, bp_error *error);
bp_status answer_ollama_running(job *work, bp_error *error);
bp_status answer_ollama_show(job *work, bp_error *error);

/* status.c */

bp_status answer_status(job *work, bp_error *error);

/* metrics.c */

/* Once it has ended. */
void count_job(const job *work, unsigned code);
bp_status answer_metrics(job *work, bp_error *error);

/* page.c */

/* The route for a path of the web page, or null. */
const route *find_page_route(const char *path);

typedef struct {
    const char *path;
    const unsigned char *bytes;
    size_t length;
} page_file;

/* embed-page writes this. It ends with a null path. */
extern const page_file page_files[];

#endif
