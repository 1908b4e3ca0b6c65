/* The parts of a pull. lookup.c finds what the cache has, fetch.c gets the rest, download.c does so
 * for one file, and http.c talks to the server. */
#ifndef MODEL_HUB_PULL_H
#define MODEL_HUB_PULL_H

#include <curl/curl.h>
#include <jansson.h>

#include "hub.h"

/* http.c */

typedef struct {
    const bp_pull_options *options;
    const char *repository;
    CURL *curl;
    struct curl_slist *headers;
    char endpoint[1024];
    char shown_endpoint[256]; /* without its password, for messages */

    bool is_patient;     /* retry, because there is no cached copy to fall back on */
    bool has_answered;   /* some request has reached the server */
    bool is_unavailable; /* the last failure was the network's or the server's fault */
    bool may_recover;    /* and another try may succeed */

    /* For progress reports. */
    const char *file;
    uint64_t start, total;
} hub_client;

#define UNKNOWN_SIZE UINT64_MAX

typedef struct {
    const char *name;
    const char *commit;
    char hash[HASH_TEXT_SIZE]; /* SHA-256 of a large file, or git's SHA-1 of a small one */
    uint64_t size;             /* or UNKNOWN_SIZE */
    uint64_t limit;            /* the most bytes to accept */
} remote_file;

/* Close the client even after a failure. */
bp_status open_hub_client(hub_client *client, const char *repository,
                          const bp_pull_options *options, bp_error *error);
void close_hub_client(hub_client *client);
/* Gives the commit that a revision names, and adds its files. */
bp_status request_listing(hub_client *client, const char *revision, char commit[HASH_TEXT_SIZE],
                          file_list *files, bp_error *error);
/* Fills in the hash, the size, and the size again as the limit. */
bp_status request_description(hub_client *client, remote_file *file, bp_error *error);
/* One try at passing the file's bytes from `start` on to `receive`. BP_UNSUPPORTED if the server
 * can't start there. */
bp_status request_contents(hub_client *client, const remote_file *file, uint64_t start,
                           curl_write_callback receive, void *user, bp_error *error);
/* Follows a request that failed with `status`, after `retries` others. Waits and gives BP_OK if it
 * is worth another try. */
bp_status wait_before_retry(hub_client *client, int retries, bp_status status, bp_error *error);

/* These two fail if the caller's callback cancels. The second sleeps for a tenth of a second. */
bp_status report_pull_progress(const bp_pull_options *options, const char *file, uint64_t done,
                               uint64_t total, bp_error *error);
bp_status pause_pull(const bp_pull_options *options, const char *file, bp_error *error);
__attribute__((format(printf, 2, 3))) void warn_of_pull(const bp_pull_options *options,
                                                        const char *format, ...);

/* download.c */

typedef enum { PREVIEW_NEEDS_MORE, PREVIEW_GO_ON, PREVIEW_STOP } preview_verdict;

/* Judges a file by its start, while it arrives. A failure ends the download. */
typedef struct {
    bp_status (*judge)(void *user, const char *path, preview_verdict *verdict, bp_error *error);
    void *user;
    bool wants_only_start;
    preview_verdict verdict;
} download_preview;

/* Makes sure that the snapshot has the file, unless `preview`, which may be null, says to stop.
 * A cached copy is trusted if its size is right, or with `verifies` if its checksum is. */
bp_status download_file(hub_client *client, const cached_repository *repository,
                        const remote_file *file, bool verifies, download_preview *preview,
                        bp_error *error);
/* A file that can't be read doesn't match. */
bp_status compare_checksum(const char *path, const remote_file *file,
                           const bp_pull_options *options, bool *matches, bp_error *error);

/* What the caller asked for. */
typedef struct {
    bp_pull_options options;
    hub_name name;
    cached_repository repository;
} pull_request;

static inline bool pull_has_flag(const pull_request *request, uint32_t flags) {
    return (request->options.flags & flags) != 0;
}

static inline bool pull_wants(const pull_request *request, const companion_file *file) {
    return !file->is_tokenizers || !pull_has_flag(request, BP_PULL_NO_TOKENIZER);
}

static inline bool pull_needs_tokenizer(const pull_request *request) {
    return !pull_has_flag(request, BP_PULL_NO_TOKENIZER) &&
           pull_has_flag(request, BP_PULL_NO_WEIGHTS | BP_PULL_TO_TOKENIZE | BP_PULL_TO_CHAT |
                                      BP_PULL_TO_QUANTIZE);
}

/* lookup.c */

typedef enum {
    COPY_MISSING,
    COPY_DAMAGED,
    COPY_UNCONFIRMED, /* only the server knows whether it lacks a file, or is the right model */
    COPY_COMPLETE
} copy_state;

typedef struct {
    copy_state state;
    snapshot snapshot;
    hub_path path; /* what bp_pull would return */
} cached_copy;

bp_status find_cached_copy(const pull_request *request, cached_copy *copy, bp_error *error);
/* Fails if a file differs from the checksum that it is stored under. */
bp_status verify_cached_copy(const pull_request *request, const cached_copy *copy, bp_error *error);
/* A quick test of a companion file, which lets pass one that the user has edited. */
bool companion_looks_whole(const char *folder, const char *name);
/* A folder that opens as the snapshot's model, even if only some of the weights are there. */
bp_status find_weightless_model(const cached_repository *repository, const char *commit,
                                hub_path *folder, bp_error *error);
/* Where a GGUF model is kept without its weights. */
hub_path metadata_file(const cached_repository *repository, const char *commit, const char *file);
/* The path to return for a file or GGUF model that the snapshot has. */
bp_status find_file_result(const pull_request *request, const char *commit, const char *file,
                           hub_path *path, bp_error *error);

/* fetch.c. Completes a snapshot with what the request needs from `files`. `file` is what
 * choose_hub_file chose. */
typedef struct {
    const pull_request *request;
    hub_client *client;
    const char *commit;
    const file_list *files;
    const char *file;
    bool verifies;
} model_fetch;

bp_status fetch_model(model_fetch *fetch, hub_path *path, bp_error *error);

#endif
