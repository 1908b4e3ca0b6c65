/* The HTTP server behind `backplane serve`. docs/server.md is its guide. Includes run downward:
 *
 *   routes/   the table of routes, and what answers each
 *   apis/     OpenAI's, Anthropic's and Ollama's shapes, to an order and from a reply
 *   orders/   the one kind of request that all APIs become, and the reply that its events build
 *   models/   which models are served, and loading and unloading them
 *   http/     connections, their limits, and who may use them
 *   base/     statuses, buffers and JSON
 *   page/     the web page's files, which are built into the program
 */
#ifndef SERVER_SERVER_H
#define SERVER_SERVER_H

#include "host/server/http/http.h"
#include "host/server/models/models.h"

typedef struct server server;

/* All that these point to must outlive the server. */
typedef struct {
    http_options http;
    access_rules access;
    catalog_options models;
    uint32_t drain_seconds; /* that replies get to finish when the server stops */
} server_options;

/* Claims the port, but answers nobody yet. Destroy *created even after a failure.
 * BP_INVALID: other machines could reach the address, and there is no key. */
bp_status server_create(const server_options *options, server **created, bp_error *error);
void server_destroy(server *self);

/* For catalog_add, before the server starts. */
catalog *server_models(server *self);

/* Loads the first model that was added, and starts to answer on threads of its own. */
bp_status server_start(server *self, bp_error *error);
const char *server_url(const server *self);

/* Returns once server_stop has been called and the replies under way have ended. */
void server_run(server *self);
/* A second call cuts those replies short. It is safe in a signal handler. */
void server_stop(server *self);

#endif
