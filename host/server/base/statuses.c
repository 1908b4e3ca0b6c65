/* How each outcome is told: to a client, and to the log. */
#include "base.h"

#define BAD_REQUEST "invalid_request_error"

/* The first row also stands for any status that has none. */
static const status_names all_names[] = {
    {BP_FAILED, 500, "server_error", "server_error", "api_error"},
    {BP_INVALID, 400, "invalid_request", BAD_REQUEST, BAD_REQUEST},
    {BP_UNSUPPORTED, 400, "unsupported_value", BAD_REQUEST, BAD_REQUEST},
    {SERVER_TOO_LONG, 400, "context_length_exceeded", BAD_REQUEST, BAD_REQUEST},
    {SERVER_NO_KEY, 401, "invalid_api_key", "authentication_error", "authentication_error"},
    {SERVER_FOREIGN, 403, "forbidden", "permission_error", "permission_error"},
    {BP_NOT_FOUND, 404, "not_found", BAD_REQUEST, "not_found_error"},
    {SERVER_NO_MODEL, 404, "model_not_found", BAD_REQUEST, "not_found_error"},
    {SERVER_WRONG_METHOD, 405, "method_not_allowed", BAD_REQUEST, BAD_REQUEST},
    {SERVER_TOO_LARGE, 413, "request_too_large", BAD_REQUEST, "request_too_large"},
    {SERVER_BUSY, 429, "rate_limit_exceeded", "rate_limit_error", "rate_limit_error"},
    /* nginx's code, which is only ever logged. */
    {SERVER_CLIENT_LEFT, 499, "client_left", BAD_REQUEST, BAD_REQUEST},
    {SERVER_NOT_IMPLEMENTED, 501, "not_implemented", "not_supported_error", BAD_REQUEST},
    {BP_OUT_OF_MEMORY, 503, "out_of_memory", "server_error", "overloaded_error"},
    {SERVER_STOPPING, 503, "server_stopping", "server_error", "overloaded_error"},
};

const status_names *names_of_status(bp_status status) {
    for (size_t i = 0; i < COUNT_OF(all_names); i++)
        if (all_names[i].status == status)
            return &all_names[i];
    return &all_names[0];
}

void log_line(logger log, log_level level, const char *format, ...) {
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    log(level, line);
}
