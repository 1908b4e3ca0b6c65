/* HTTP for the Hugging Face hub. */
#ifndef MODEL_DOWNLOAD_H
#define MODEL_DOWNLOAD_H

#include <curl/curl.h>

#include "host/model/files/files.h"

typedef struct {
    CURL *curl;
    struct curl_slist *headers;
    const bp_pull_options *options;
    const char *label; /* of the file in progress */
    uint64_t offset, total;
    char problem[CURL_ERROR_SIZE];
    bool unreachable; /* the last failure was no answer at all, or a server's own fault */
} hub_client;

typedef struct {
    char hash[65]; /* SHA-256 of a large file, or git's SHA-1 of a small one */
    uint64_t size;
} remote_file;

/* `token` may be empty. Close the client even after a failure. */
bp_status hub_open(hub_client *client, const char *token, const bp_pull_options *options,
                   bp_error *error);
void hub_close(hub_client *client);
bp_status hub_get_json(hub_client *client, const char *url, json_t **root, bp_error *error);
bp_status hub_describe(hub_client *client, const char *url, remote_file *file, bp_error *error);
/* Completes and verifies `partial`, going on from what it holds. */
bp_status hub_download(hub_client *client, const char *url, const char *label,
                       const remote_file *file, const char *partial, bp_error *error);

static inline bool is_hex(const char *text, size_t length) {
    return strlen(text) == length && strspn(text, "0123456789abcdef") == length;
}

#endif
