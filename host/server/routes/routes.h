/* The routes, and all that answering them needs. */
#ifndef SERVER_ROUTES_H
#define SERVER_ROUTES_H

#include <stdatomic.h>

#include "host/server/apis/apis.h"
#include "host/server/http/http.h"
#include "host/server/models/models.h"

typedef struct metrics metrics;

metrics *metrics_create(void); /* null if memory ran out */
void metrics_destroy(metrics *counts);

/* What all requests share. */
typedef struct {
    http_server *http;
    const access_rules *access;
    bp_host *host;
    catalog *models;
    history *responses;
    metrics *counts;
    logger log;
    uint64_t start_ns;
    atomic_bool is_draining; /* new requests are turned away */
} site;

http_handler site_handler(site *served);

#endif
