/* Keeps the list of connections, and drops those that stall. The library's own timeout won't do: a
 * client that sends a byte now and then never meets it, and a long wait for a model does. */
#include <arpa/inet.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "internal.h"

/* A client gets a second more for each so many bytes. */
#define SLOWEST_BYTES_PER_SECOND (32 * KIB)

void spell_address(const struct sockaddr *address, char text[INET6_ADDRSTRLEN]) {
    if (address->sa_family == AF_INET) {
        inet_ntop(AF_INET, &((const struct sockaddr_in *)address)->sin_addr, text,
                  INET6_ADDRSTRLEN);
        return;
    }

    const struct in6_addr *number = &((const struct sockaddr_in6 *)address)->sin6_addr;
    if (IN6_IS_ADDR_V4MAPPED(number))
        inet_ntop(AF_INET, &number->s6_addr[12], text, INET6_ADDRSTRLEN);
    else
        inet_ntop(AF_INET6, number, text, INET6_ADDRSTRLEN);
}

void start_client_clock(http_connection *connection, uint64_t bytes) {
    uint64_t seconds = connection->http->options.client_seconds + bytes / SLOWEST_BYTES_PER_SECOND;
    connection->deadline_ns = now_ns() + seconds * SECOND_NS;
}

/* Null if memory or descriptors have run out. */
static http_connection *open_connection(http_server *http, struct MHD_Connection *library) {
    int socket = MHD_get_connection_info(library, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    http_connection *opened = NEW_ARRAY(http_connection, 1);
    if (opened)
        opened->wake_signal = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!opened || opened->wake_signal < 0) {
        shutdown(socket, SHUT_RDWR);
        free(opened);
        return NULL;
    }

    opened->http = http;
    opened->socket = socket;
    start_client_clock(opened, 0);

    union {
        struct sockaddr any;
        struct sockaddr_in6 largest;
    } own = {.largest = {0}};
    if (getsockname(socket, &own.any, &(socklen_t){sizeof own}) == 0)
        spell_address(&own.any, opened->own_address);
    spell_address(MHD_get_connection_info(library, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr,
                  opened->client_address);

    pthread_mutex_lock(&http->lock);
    opened->next = http->connections;
    if (opened->next)
        opened->next->link = &opened->next;
    opened->link = &http->connections;
    http->connections = opened;
    pthread_mutex_unlock(&http->lock);
    http->connection_count++;
    return opened;
}

static void close_connection(http_server *http, http_connection *closed) {
    pthread_mutex_lock(&http->lock);
    *closed->link = closed->next;
    if (closed->next)
        closed->next->link = closed->link;
    pthread_mutex_unlock(&http->lock);
    http->connection_count--;

    close(closed->wake_signal);
    free(closed);
}

void on_connection(void *http, struct MHD_Connection *library, void **state,
                   enum MHD_ConnectionNotificationCode change) {
    if (change == MHD_CONNECTION_NOTIFY_STARTED)
        *state = open_connection(http, library);
    else if (*state)
        close_connection(http, *state);
}

/* The library closes a socket only after on_connection has taken it off the list. */
void http_drop_stalled(http_server *http) {
    uint64_t now = now_ns();
    pthread_mutex_lock(&http->lock);
    for (const http_connection *each = http->connections; each; each = each->next) {
        uint64_t deadline = each->deadline_ns;
        if (deadline && deadline < now)
            shutdown(each->socket, SHUT_RDWR);
    }
    pthread_mutex_unlock(&http->lock);
}

uint32_t http_busy_count(const http_server *http) {
    return http->busy_count;
}

uint32_t http_connection_count(const http_server *http) {
    return http->connection_count;
}
