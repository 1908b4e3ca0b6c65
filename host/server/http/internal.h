/* What the files of this folder share. */
#ifndef SERVER_HTTP_INTERNAL_H
#define SERVER_HTTP_INTERNAL_H

#include <microhttpd.h>
#include <pthread.h>
#include <stdatomic.h>

#include "http.h"

struct http_connection {
    http_server *http;
    http_connection *next, **link; /* `link` is what points to this one */
    int socket;
    int wake_signal;              /* an eventfd */
    _Atomic uint64_t deadline_ns; /* 0 while it is the server's turn */
    char client_address[INET6_ADDRSTRLEN], own_address[INET6_ADDRSTRLEN];
};

struct http_server {
    http_options options;
    http_handler handler;
    struct MHD_Daemon *daemon;
    int listener;
    int stop_signal; /* an eventfd that is never read, so it wakes every waiter */
    bool is_loopback;
    char url[INET6_ADDRSTRLEN + 20];

    pthread_mutex_t lock; /* of the list */
    http_connection *connections;
    _Atomic uint32_t connection_count, busy_count;
    _Atomic uint64_t body_bytes; /* of all exchanges */
};

/* connections.c */

/* As a number. IPv4 within IPv6 is written as IPv4. */
void spell_address(const struct sockaddr *address, char text[INET6_ADDRSTRLEN]);
/* It is the client's turn, and it has so many bytes to send or read. */
void start_client_clock(http_connection *connection, uint64_t bytes);
void on_connection(void *http, struct MHD_Connection *library, void **state,
                   enum MHD_ConnectionNotificationCode change);

/* exchange.c */

enum MHD_Result on_request(void *http, struct MHD_Connection *library, const char *path,
                           const char *method, const char *version, const char *upload,
                           size_t *upload_size, void **state);
void on_request_end(void *http, struct MHD_Connection *library, void **state,
                    enum MHD_RequestTerminationCode how);

#endif
