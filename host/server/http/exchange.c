/* Takes a request from the library to the handler, and the response back. */
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "internal.h"

/* All bodies together may be as large as so many of the largest. */
#define BODIES_IN_MEMORY 32
#define STREAM_BLOCK (16 * KIB)
#define LINGER_MS 2000

const char *header_of(const exchange *current, const char *name) {
    return MHD_lookup_connection_value(current->library, MHD_HEADER_KIND, name);
}

/* Waiting ------------------------------------------------------------------------------------ */

bp_status wait_in_exchange(const exchange *current, int milliseconds, bp_error *error) {
    const http_connection *connection = current->connection;
    struct pollfd watched[] = {{.fd = connection->http->stop_signal, .events = POLLIN},
                               {.fd = connection->socket, .events = POLLRDHUP},
                               {.fd = connection->wake_signal, .events = POLLIN}};
    if (poll(watched, COUNT_OF(watched), milliseconds) <= 0)
        return BP_PENDING;

    if (watched[0].revents)
        return FAIL(error, SERVER_STOPPING, "the server is stopping");
    if (watched[1].revents)
        return FAIL(error, SERVER_CLIENT_LEFT, "the client has left");

    eventfd_t count;
    (void)eventfd_read(connection->wake_signal, &count);
    return BP_OK;
}

void wake_exchange(void *current) {
    (void)eventfd_write(((exchange *)current)->connection->wake_signal, 1);
}

/* Responding --------------------------------------------------------------------------------- */

static ssize_t read_stream(void *user, uint64_t position, char *block, size_t room) {
    (void)position;
    exchange *current = user;
    buffer *stream = &current->stream;
    current->connection->deadline_ns = 0;

    while (current->sent == stream->length && current->has_more && !stream->has_failed) {
        current->sent = stream->length = 0;
        current->has_more = current->connection->http->handler.produce(current, stream);
    }
    start_client_clock(current->connection, 0);
    if (stream->has_failed)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (current->sent == stream->length)
        return MHD_CONTENT_READER_END_OF_STREAM;

    size_t length = MIN(room, stream->length - current->sent);
    memcpy(block, stream->bytes + current->sent, length);
    current->sent += length;
    return (ssize_t)length;
}

void respond(exchange *current, unsigned code, const http_header *headers, size_t header_count,
             const char *body, size_t length) {
    struct MHD_Response *response;
    if (body)
        response = MHD_create_response_from_buffer(length, (void *)body, MHD_RESPMEM_MUST_COPY);
    else
        response = MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK, read_stream,
                                                     current, NULL);
    if (!response)
        return;

    for (size_t i = 0; i < header_count; i++)
        if (headers[i].value)
            (void)MHD_add_response_header(response, headers[i].name, headers[i].value);

    current->has_more = !body;
    start_client_clock(current->connection, length);
    if (MHD_queue_response(current->library, code, response) == MHD_YES)
        current->code = code;
    MHD_destroy_response(response);
}

/* Reading ------------------------------------------------------------------------------------ */

static enum MHD_Result answer(http_server *http, exchange *current) {
    bp_error error = {""};
    if (current->body_problem == SERVER_TOO_LARGE)
        bp_fail(&error, SERVER_TOO_LARGE,
                "the body is larger than %s, which server.max_body_mib can raise",
                format_size(http->options.most_body_bytes).text);
    if (current->body_problem == SERVER_BUSY)
        bp_fail(&error, SERVER_BUSY, "the server holds too many large requests; try again soon");

    current->connection->deadline_ns = 0;
    http->handler.answer(current, current->body_problem, &error);
    return current->code ? MHD_YES : MHD_NO;
}

/* The library takes no response in the middle of a body, so the rest of a refused one is dropped
 * as it comes. */
static void take_upload(http_server *http, exchange *current, const char *bytes, size_t length) {
    if (current->body_problem)
        return;

    uint64_t most = http->options.most_body_bytes;
    current->body_bytes += length;
    uint64_t held = atomic_fetch_add(&http->body_bytes, length) + length;
    if (current->body_bytes > most)
        current->body_problem = SERVER_TOO_LARGE;
    else if (held > BODIES_IN_MEMORY * most)
        current->body_problem = SERVER_BUSY;
    else
        put_bytes(&current->body, bytes, length);

    /* The clock runs from the headers, so that a trickle can't keep winding it up. But time that
     * was earned by a burst isn't kept for a stall. */
    http_connection *connection = current->connection;
    start_client_clock(connection, current->body_bytes);
    uint64_t now = now_ns(), by_rate = connection->deadline_ns - (now - current->start_ns);
    connection->deadline_ns = MIN(by_rate, now + http->options.client_seconds * SECOND_NS);
}

static enum MHD_Result begin(http_server *http, exchange *current) {
    http->busy_count++;
    start_client_clock(current->connection, 0);
    http->handler.begin(http->handler.user, current);
    if (current->code)
        return MHD_YES;

    const char *length = header_of(current, MHD_HTTP_HEADER_CONTENT_LENGTH);
    if (!length || strtoull(length, NULL, 10) <= http->options.most_body_bytes)
        return MHD_YES;

    current->body_problem = SERVER_TOO_LARGE;
    return answer(http, current);
}

enum MHD_Result on_request(void *http, struct MHD_Connection *library, const char *path,
                           const char *method, const char *version, const char *upload,
                           size_t *upload_size, void **state) {
    (void)version;
    exchange *current = *state;
    if (current && *upload_size) {
        take_upload(http, current, upload, *upload_size);
        *upload_size = 0;
        return MHD_YES;
    }
    if (current) {
        current->has_whole_body = true;
        return answer(http, current);
    }

    http_connection *connection =
        MHD_get_connection_info(library, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (!connection || !(current = *state = NEW_ARRAY(exchange, 1)))
        return MHD_NO;

    *current = (exchange){.method = method,
                          .path = path,
                          .client_address = connection->client_address,
                          .own_address = connection->own_address,
                          .start_ns = now_ns(),
                          .connection = connection,
                          .library = library};
    return begin(http, current);
}

/* Closing a socket with a body unread resets it, and a client that is still sending would see that
 * instead of the refusal. So what it sends is dropped for a moment first. */
static void linger(int socket) {
    shutdown(socket, SHUT_WR);

    char unread[16 * KIB];
    struct pollfd watched = {.fd = socket, .events = POLLIN};
    uint64_t deadline = now_ns() + LINGER_MS * (SECOND_NS / 1000);
    while (now_ns() < deadline && poll(&watched, 1, LINGER_MS) > 0)
        if (read(socket, unread, sizeof unread) <= 0)
            return;
}

void on_request_end(void *user, struct MHD_Connection *library, void **state,
                    enum MHD_RequestTerminationCode how) {
    (void)library;
    http_server *http = user;
    exchange *current = *state;
    if (!current)
        return;

    bool was_delivered = how == MHD_REQUEST_TERMINATED_COMPLETED_OK;
    http->handler.end(current, was_delivered);
    http->body_bytes -= current->body_bytes;
    http->busy_count--;

    start_client_clock(current->connection, 0);
    if (was_delivered && !current->has_whole_body)
        linger(current->connection->socket);

    free(current->body.bytes);
    free(current->stream.bytes);
    free(current);
    *state = NULL;
}
