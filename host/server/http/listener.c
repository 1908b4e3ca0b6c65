/* Opens the listening socket, and starts and stops the library on it. */
#include <errno.h>
#include <netdb.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "internal.h"

/* It holds a request's headers, and a piece of its body. */
#define CONNECTION_MEMORY (64 * KIB)

static bp_status bind_address(http_server *http, const struct addrinfo *address, bp_error *error) {
    http->listener = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (http->listener < 0)
        return FAIL(error, BP_FAILED, "%s", strerror(errno));

    /* So that a restart needn't wait for the last run's connections to time out. */
    setsockopt(http->listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(http->listener, address->ai_addr, address->ai_addrlen) != 0)
        return FAIL(error, BP_FAILED, "%s%s", strerror(errno),
                    errno == EADDRINUSE ? "; choose another with --port" : "");

    /* The port is at the same place for both families. */
    struct sockaddr_in6 bound = {0};
    getsockname(http->listener, (struct sockaddr *)&bound, &(socklen_t){sizeof bound});
    char number[INET6_ADDRSTRLEN];
    spell_address(address->ai_addr, number);
    http->is_loopback = starts_with(number, "127.") || strcmp(number, "::1") == 0;

    bool has_brackets = strchr(number, ':') != NULL;
    format_into(http->url, sizeof http->url, "http://%s%s%s:%u", has_brackets ? "[" : "", number,
                has_brackets ? "]" : "", ntohs(bound.sin6_port));
    return BP_OK;
}

static bp_status bind_name(http_server *http, bp_error *error) {
    char port[8];
    format_into(port, sizeof port, "%u", http->options.port);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    int problem = getaddrinfo(http->options.address, port, &hints, &found);
    if (problem)
        return FAIL(error, BP_INVALID, "%s", gai_strerror(problem));

    /* Of the addresses of a name such as "localhost", IPv4's is the one that all clients try. */
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;

    bp_status status = bind_address(http, chosen, error);
    freeaddrinfo(found);
    return status;
}

bp_status http_bind(const http_options *options, http_server **created, bp_error *error) {
    http_server *http = *created = NEW_ARRAY(http_server, 1);
    if (!http)
        return NO_MEMORY(error);
    http->options = *options;
    http->listener = -1;
    pthread_mutex_init(&http->lock, NULL);
    http->stop_signal = eventfd(0, EFD_CLOEXEC);
    if (http->stop_signal < 0)
        return FAIL(error, BP_FAILED, "cannot make an eventfd: %s", strerror(errno));

    bp_status status = bind_name(http, error);
    if (status != BP_OK)
        prefix_error(error, "cannot listen on %s, port %u", options->address, options->port);
    return status;
}

bool http_is_loopback(const http_server *http) {
    return http->is_loopback;
}

const char *http_url(const http_server *http) {
    return http->url;
}

bp_status http_start(http_server *http, const http_handler *handler, bp_error *error) {
    if (listen(http->listener, SOMAXCONN) != 0)
        return FAIL(error, BP_FAILED, "cannot listen at %s: %s", http->url, strerror(errno));

    http->handler = *handler;
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC;
    // clang-format off
    http->daemon = MHD_start_daemon(flags, 0, NULL, NULL, on_request, http,
        MHD_OPTION_LISTEN_SOCKET, http->listener,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)http->options.most_connections,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, http,
        MHD_OPTION_NOTIFY_COMPLETED, on_request_end, http,
        MHD_OPTION_END);
    // clang-format on
    if (!http->daemon)
        return FAIL(error, BP_FAILED, "libmicrohttpd could not start: %s", strerror(errno));

    http->listener = -1; /* the library's now */
    return BP_OK;
}

/* The socket may be closed only once the library has stopped, so it is shut down meanwhile. */
void http_stop_listening(http_server *http) {
    http->listener = MHD_quiesce_daemon(http->daemon);
    shutdown(http->listener, SHUT_RDWR);
}

void http_interrupt_waits(http_server *http) {
    (void)eventfd_write(http->stop_signal, 1);
}

void http_close(http_server *http) {
    if (!http)
        return;

    if (http->daemon)
        MHD_stop_daemon(http->daemon);
    if (http->listener >= 0)
        close(http->listener);
    if (http->stop_signal >= 0)
        close(http->stop_signal);
    pthread_mutex_destroy(&http->lock);
    free(http);
}
