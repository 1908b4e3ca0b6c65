/* HTTP, by libmicrohttpd. Each connection has a thread of its own, so a handler may block, and a
 * slow client holds up nobody else. */
#ifndef SERVER_HTTP_H
#define SERVER_HTTP_H

#include <netinet/in.h>

#include "host/server/base/base.h"

typedef struct http_server http_server;
typedef struct http_connection http_connection;

/* Exchanges: exchange.c */

/* One request and its response. It belongs to its connection's thread. */
typedef struct {
    const char *method, *path;
    const char *client_address;
    const char *own_address; /* that the client connected to */
    uint64_t start_ns;
    buffer body;
    unsigned code; /* of the response; 0 until there is one */
    void *state;   /* the handler's */

    /* The rest is this folder's. */
    http_connection *connection;
    struct MHD_Connection *library;
    uint64_t body_bytes;
    bp_status body_problem;
    bool has_whole_body;
    buffer stream; /* produced, of which `sent` bytes have gone */
    size_t sent;
    bool has_more;
} exchange;

typedef struct {
    void *user;
    /* The headers have come. If it responds, the body isn't read. */
    void (*begin)(void *user, exchange *current);
    /* The body has come too, unless `status` says why not. If it doesn't respond, the connection
     * is closed. */
    void (*answer)(exchange *current, bp_status status, const bp_error *error);
    /* For a stream: waits for more, and adds it to `out`. False after the last. */
    bool (*produce)(exchange *current, buffer *out);
    /* Comes once for each `begin`. */
    void (*end)(exchange *current, bool was_delivered);
} http_handler;

/* Null if the request has none. */
const char *header_of(const exchange *current, const char *name);

typedef struct {
    const char *name, *value; /* one with a null value isn't sent */
} http_header;

/* Sends a copy of `body`, or if that is null, whatever the handler produces. */
void respond(exchange *current, unsigned code, const http_header *headers, size_t header_count,
             const char *body, size_t length);

/* Waits for wake_exchange, or gives BP_PENDING after a while. It fails with SERVER_CLIENT_LEFT or
 * SERVER_STOPPING as soon as either is so. */
bp_status wait_in_exchange(const exchange *current, int milliseconds, bp_error *error);
/* Takes an exchange, on any thread. */
void wake_exchange(void *current);

/* The server: listener.c, connections.c */

typedef struct {
    const char *address; /* a name or a number */
    uint16_t port;       /* 0 picks one */
    uint32_t most_connections;
    uint64_t most_body_bytes;
    uint32_t client_seconds; /* for which a client may stall */
} http_options;

/* Close *created even after a failure. Closing ends all connections, and allows null. */
bp_status http_bind(const http_options *options, http_server **created, bp_error *error);
void http_close(http_server *http);

bool http_is_loopback(const http_server *http);
const char *http_url(const http_server *http);

bp_status http_start(http_server *http, const http_handler *handler, bp_error *error);
/* Ends the connections whose clients have run out of time. Call it several times a second. */
void http_drop_stalled(http_server *http);
/* Connections that are open stay so. */
void http_stop_listening(http_server *http);
/* From now on wait_in_exchange fails. */
void http_interrupt_waits(http_server *http);

/* How many exchanges are under way, and how many connections are open. */
uint32_t http_busy_count(const http_server *http);
uint32_t http_connection_count(const http_server *http);

/* Who may ask: access.c */

/* Each list ends with a null. Hosts and origins are patterns, as for fnmatch. */
typedef struct {
    const char *const *keys; /* if there is any, a client must give one */
    const char *const *hosts;
    const char *const *origins;
    const char *address; /* as in http_options; it is an allowed host too */
} access_rules;

/* Both give SERVER_FOREIGN. The second sets *shared_origin to the origin of an allowed web page
 * from elsewhere, for the CORS headers, or to null. */
bp_status check_host(const access_rules *rules, const exchange *current, bp_error *error);
bp_status check_origin(const access_rules *rules, const exchange *current,
                       const char **shared_origin, bp_error *error);
/* Gives SERVER_NO_KEY. */
bp_status check_key(const access_rules *rules, const exchange *current, bp_error *error);

#endif
