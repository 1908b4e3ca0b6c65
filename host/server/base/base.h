/* What all of the server uses: its statuses, growing buffers, JSON in and out, and its log. */
#ifndef SERVER_BASE_H
#define SERVER_BASE_H

#include <backplane/engine.h>
#include <jansson.h>

#include "support/util.h"

#define SECOND_NS ((uint64_t)1000000000)

/* Statuses: statuses.c */

/* The server's own, beside the library's. BP_INVALID and BP_UNSUPPORTED blame the request. */
enum {
    SERVER_NO_KEY = 100,
    SERVER_FOREIGN, /* a Host or an Origin that isn't allowed */
    SERVER_NO_MODEL,
    SERVER_WRONG_METHOD,
    SERVER_TOO_LARGE, /* the body */
    SERVER_TOO_LONG,  /* the prompt */
    SERVER_BUSY,
    SERVER_STOPPING,
    SERVER_CLIENT_LEFT,
    SERVER_NOT_IMPLEMENTED
};

/* How a status is told to a client. */
typedef struct {
    bp_status status;
    unsigned http_code;
    const char *code; /* OpenAI's, which the log uses too */
    const char *openai_type, *anthropic_type;
} status_names;

const status_names *names_of_status(bp_status status);

/* Buffers: buffer.c */

/* Start it zeroed, and free `bytes`. Once memory has run out it takes nothing more, so one check of
 * `has_failed` serves for many writes. */
typedef struct {
    char *bytes;
    size_t length, capacity;
    bool has_failed;
} buffer;

void put_bytes(buffer *out, const char *bytes, size_t length);
void put_text(buffer *out, const char *text);
__attribute__((format(printf, 2, 3))) void put_format(buffer *out, const char *format, ...);

/* JSON: json.c. A function that is given a null value takes it that memory ran out. */

#define MOST_JSON_DEPTH 128
#define MOST_JSON_VALUES 1000000

/* Parses a request's body, which must be an object, and may change its bytes. */
bp_status parse_body(buffer *body, json_t **root, bp_error *error);
/* Likewise for JSON that a model wrote. Null if it is no object. */
json_t *parse_object(const buffer *text);

/* Writes a value on one line, and frees it. */
void put_json(buffer *out, json_t *value);
/* The same as a text, which the caller frees, but it keeps the value. */
char *dump_json(const json_t *value);

/* A string from any bytes. What isn't UTF-8 becomes U+FFFD. */
json_t *string_from_bytes(const char *bytes, size_t length);
json_t *string_from_text(const char *text);
json_t *string_from_buffer(const buffer *text);
/* As in "2026-01-31T12:00:00Z". */
json_t *string_from_time(int64_t seconds);
/* A number that is written with no more digits than matter to a reader. */
json_t *short_real(double number);

/* These give their first argument with the second added to it, and take both over. */
json_t *with_item(json_t *list, json_t *item);
json_t *with_field(json_t *object, const char *key, json_t *value);
json_t *with_fields(json_t *object, json_t *fields);

/* Empty if there is no such string. */
const char *text_at(const json_t *object, const char *key);
bool has_text_at(const json_t *object, const char *key, const char *text);

/* The log: statuses.c */

typedef enum { LOG_PROBLEM, LOG_NOTE, LOG_DETAIL } log_level;
/* Any thread may call it. The line may hold control characters. */
typedef void (*logger)(log_level level, const char *line);

__attribute__((format(printf, 3, 4))) void log_line(logger log, log_level level, const char *format,
                                                    ...);

#endif
