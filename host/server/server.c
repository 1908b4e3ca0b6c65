/* Puts the parts together, and starts and stops them. */
#include "server.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "routes/routes.h"

#define PATROL_MS 250
#define DRAIN_PATROL_MS 20
/* For the error that ends a reply to reach its client. */
#define FAREWELL_SECONDS 2

struct server {
    server_options options;
    site served;
    int stop_signal; /* an eventfd that counts calls of server_stop */
};

bp_status server_create(const server_options *options, server **created, bp_error *error) {
    server *self = *created = NEW_ARRAY(server, 1);
    if (!self)
        return NO_MEMORY(error);
    self->options = *options;
    self->stop_signal = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
    if (self->stop_signal < 0)
        return FAIL(error, BP_FAILED, "cannot make an eventfd: %s", strerror(errno));

    site *served = &self->served;
    served->access = &self->options.access;
    served->host = options->models.host;
    served->log = options->models.log;
    served->start_ns = now_ns();
    served->counts = metrics_create();
    served->responses = history_create();
    if (!served->counts || !served->responses)
        return NO_MEMORY(error);

    TRY(http_bind(&options->http, &served->http, error));
    if (!http_is_loopback(served->http) && !options->access.keys[0])
        return FAIL(error, BP_INVALID,
                    "other machines can reach %s, so it needs a key: set BACKPLANE_API_KEY, or "
                    "give --api-key-file",
                    options->http.address);
    return catalog_create(&options->models, &served->models, error);
}

void server_destroy(server *self) {
    if (!self)
        return;

    http_close(self->served.http);
    catalog_destroy(self->served.models);
    history_destroy(self->served.responses);
    metrics_destroy(self->served.counts);
    if (self->stop_signal >= 0)
        close(self->stop_signal);
    free(self);
}

catalog *server_models(server *self) {
    return self->served.models;
}

bp_status server_start(server *self, bp_error *error) {
    TRY(catalog_start(self->served.models, error));

    const http_handler handler = site_handler(&self->served);
    return http_start(self->served.http, &handler, error);
}

const char *server_url(const server *self) {
    return http_url(self->served.http);
}

void server_stop(server *self) {
    (void)eventfd_write(self->stop_signal, 1);
}

/* Drops the clients that have stalled, and waits a while. True if server_stop was called. */
static bool patrol(server *self, int milliseconds) {
    http_drop_stalled(self->served.http);
    (void)poll(&(struct pollfd){.fd = self->stop_signal, .events = POLLIN}, 1, milliseconds);

    eventfd_t count;
    return eventfd_read(self->stop_signal, &count) == 0;
}

static void wait_for_replies(server *self, uint32_t seconds) {
    uint64_t deadline = now_ns() + seconds * SECOND_NS;
    while (http_busy_count(self->served.http) && now_ns() < deadline)
        if (patrol(self, DRAIN_PATROL_MS))
            return;
}

void server_run(server *self) {
    site *served = &self->served;
    while (!patrol(self, PATROL_MS))
        continue;

    served->is_draining = true;
    http_stop_listening(served->http);
    uint32_t busy = http_busy_count(served->http);
    if (busy)
        log_line(served->log, LOG_NOTE,
                 "stopping once %u requests have ended, or in %u s; signal again to stop now", busy,
                 self->options.drain_seconds);
    wait_for_replies(self, self->options.drain_seconds);

    http_interrupt_waits(served->http);
    catalog_cancel_loading(served->models);
    wait_for_replies(self, FAREWELL_SECONDS);
}
