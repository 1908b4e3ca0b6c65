/* Requests to the hub, with their retries. Messages name the repository and the file, never a URL:
 * the endpoint and proxies may hold passwords, and redirects hold signatures. */
#include <time.h>

#include "host/model/files/files.h"
#include "pull.h"

/* Waits of 1, 2, 4, 8 and 8 seconds, as in huggingface_hub. */
#define MOST_RETRIES 5
#define LONGEST_BACKOFF_S 8
/* A server that has never answered most likely means that there is no network. */
#define MOST_RETRIES_UNANSWERED 2
/* The hub's rate limits end within five minutes. */
#define LONGEST_ASKED_WAIT_S 600

/* A mirror may be silent while it fetches a large file for itself. */
#define PATIENT_TIMEOUT_S 60
#define HASTY_TIMEOUT_S 10
#define LONGEST_TIMEOUT_S 86400

#define PAUSES_PER_SECOND 10

bp_status report_pull_progress(const bp_pull_options *options, const char *file, uint64_t done,
                               uint64_t total, bp_error *error) {
    if (options->progress && options->progress(options->user, file, done, total))
        return FAIL(error, BP_CANCELLED, "cancelled; the download will resume next time");
    return BP_OK;
}

bp_status pause_pull(const bp_pull_options *options, const char *file, bp_error *error) {
    nanosleep(&(struct timespec){.tv_nsec = 1000000000 / PAUSES_PER_SECOND}, NULL);
    return report_pull_progress(options, file, 0, 0, error);
}

void warn_of_pull(const bp_pull_options *options, const char *format, ...) {
    char message[2 * sizeof(bp_error)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    if (options->log)
        options->log(options->user, BP_LOG_WARNING, message);
}

/* Not left to a URL parser, which would take a password with a bare '/' or '#' for a host. */
static void show_only_host(hub_client *client) {
    const char *host = strrchr(client->endpoint, '@');
    const char *scheme_end = strstr(client->endpoint, "://");
    if (host)
        host++;
    else
        host = scheme_end ? scheme_end + strlen("://") : client->endpoint;

    format_into(client->shown_endpoint, sizeof client->shown_endpoint, "%.*s",
                (int)strcspn(host, "/?#"), host);
}

static bp_status set_endpoint(hub_client *client, bp_error *error) {
    const char *endpoint = hub_variable("HF_ENDPOINT");
    if (!endpoint)
        endpoint = "https://huggingface.co";

    endpoint += strspn(endpoint, " \t");
    size_t length = strlen(endpoint);
    while (length && strchr("/ \t\r\n", endpoint[length - 1]))
        length--;
    if (length >= sizeof client->endpoint)
        return FAIL(error, BP_INVALID, "HF_ENDPOINT is longer than %zu bytes",
                    sizeof client->endpoint - 1);

    format_into(client->endpoint, sizeof client->endpoint, "%.*s", (int)length, endpoint);
    show_only_host(client);
    return BP_OK;
}

/* libcurl drops this header when a redirect leaves the host. */
static bp_status set_token(hub_client *client, bp_error *error) {
    char *token;
    TRY(find_hub_token(&token, error));
    if (!token)
        return BP_OK;

    char *header = format_string("Authorization: Bearer %s", token);
    if (header)
        client->headers = curl_slist_append(NULL, header);
    free(header);
    free(token);

    if (!client->headers)
        return NO_MEMORY(error);
    return BP_OK;
}

bp_status open_hub_client(hub_client *client, const char *repository,
                          const bp_pull_options *options, bp_error *error) {
    *client = (hub_client){.options = options, .repository = repository, .is_patient = true};
    client->curl = curl_easy_init();
    if (!client->curl)
        return NO_MEMORY(error);

    TRY(set_endpoint(client, error));
    return set_token(client, error);
}

void close_hub_client(hub_client *client) {
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->headers);
}

static int on_progress(void *user, curl_off_t to_receive, curl_off_t received, curl_off_t to_send,
                       curl_off_t sent) {
    (void)to_receive;
    (void)to_send;
    (void)sent;
    const hub_client *client = user;
    uint64_t done = MIN(client->start + (uint64_t)received, client->total);
    return report_pull_progress(client->options, client->file, done, client->total, NULL) != BP_OK;
}

static long choose_timeout(const hub_client *client, const char *variable) {
    const char *chosen = hub_variable(variable);
    long seconds = chosen ? strtol(chosen, NULL, 10) : 0;
    if (seconds > 0)
        return MIN(seconds, LONGEST_TIMEOUT_S);
    return client->is_patient ? PATIENT_TIMEOUT_S : HASTY_TIMEOUT_S;
}

static void start_request(hub_client *client, const char *file, long timeout_s) {
    CURL *curl = client->curl;
    curl_easy_reset(curl);
    client->file = file;
    client->start = client->total = 0;

    curl_easy_setopt(curl, CURLOPT_USERAGENT, "backplane/" PACKAGE_VERSION);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, client->headers);
    curl_easy_setopt(curl, CURLOPT_DEFAULT_PROTOCOL, "https");
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);

    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, MIN(timeout_s, PATIENT_TIMEOUT_S));
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout_s);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    /* Otherwise cancelling would wait for a name server that doesn't answer. */
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, client);

    if (hub_variable("SSL_CERT_FILE"))
        curl_easy_setopt(curl, CURLOPT_CAINFO, hub_variable("SSL_CERT_FILE"));
    if (hub_variable("SSL_CERT_DIR"))
        curl_easy_setopt(curl, CURLOPT_CAPATH, hub_variable("SSL_CERT_DIR"));
}

/* Sets the URL to ENDPOINT/ROUTE/NAME. Slashes in a file's name stay, and those in a revision's are
 * escaped. */
static bp_status set_url(hub_client *client, const char *route, const char *name, bool is_file,
                         bp_error *error) {
    hub_path url = hub_path_of("%s/%s", client->endpoint, route);
    while (*name) {
        size_t length = strcspn(name, is_file ? "/" : "");
        char *escaped = curl_easy_escape(client->curl, name, (int)length);
        if (!escaped)
            return NO_MEMORY(error);

        url = hub_path_of("%s/%s", url.text, escaped);
        curl_free(escaped);
        name += length + (name[length] == '/');
    }

    if (curl_easy_setopt(client->curl, CURLOPT_URL, url.text) != CURLE_OK)
        return NO_MEMORY(error);
    return BP_OK;
}

static bp_status set_file_url(hub_client *client, const remote_file *file, bp_error *error) {
    hub_path route = hub_path_of("%s/resolve/%s", client->repository, file->commit);
    return set_url(client, route.text, file->name, true, error);
}

/* From the last response, or null. */
static const char *last_header(const hub_client *client, const char *name) {
    struct curl_header *header;
    if (curl_easy_header(client->curl, name, 0, CURLH_HEADER, -1, &header) != CURLHE_OK)
        return NULL;
    return header->value;
}

/* From the first response on the way that has it, or null. */
static const char *first_header(const hub_client *client, const char *name) {
    for (int request = 0;; request++) {
        struct curl_header *header;
        CURLHcode code = curl_easy_header(client->curl, name, 0, CURLH_HEADER, request, &header);
        if (code == CURLHE_OK)
            return header->value;
        if (code != CURLHE_MISSING)
            return NULL;
    }
}

static bool is_passing_trouble(CURLcode code, long status) {
    switch (code) {
    case CURLE_HTTP_RETURNED_ERROR:
        return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM: return true;
    default: return false;
    }
}

static bp_status explain_refusal(const hub_client *client, long status, bp_error *error) {
    const char *reason = last_header(client, "X-Error-Code");
    if (reason && strcmp(reason, "RevisionNotFound") == 0)
        return FAIL(error, BP_NOT_FOUND, "there is no such branch, tag or commit (HTTP %ld)",
                    status);
    if (reason && strcmp(reason, "GatedRepo") == 0)
        return FAIL(error, BP_NOT_FOUND,
                    "the model is gated (HTTP %ld); accept its terms on its page, and set HF_TOKEN",
                    status);
    if (status == 404)
        return FAIL(error, BP_NOT_FOUND, "not found (HTTP 404); check the name");
    if (client->headers)
        return FAIL(error, BP_NOT_FOUND,
                    "access was refused (HTTP %ld); check the name, and that the token (HF_TOKEN, "
                    "or the one saved at login) is valid and may read this model",
                    status);
    return FAIL(error, BP_NOT_FOUND,
                "access was refused (HTTP %ld); check the name, and for a gated or private model "
                "set HF_TOKEN",
                status);
}

static bp_status explain_outage(const hub_client *client, CURLcode code, long status,
                                bp_error *error) {
    if (code == CURLE_HTTP_RETURNED_ERROR && status == 429)
        return FAIL(error, BP_FAILED, "%s has had too many requests (HTTP 429)",
                    client->shown_endpoint);
    if (code == CURLE_HTTP_RETURNED_ERROR)
        return FAIL(error, BP_FAILED, "%s failed with HTTP %ld", client->shown_endpoint, status);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        return FAIL(error, BP_FAILED, "%s: %s; SSL_CERT_FILE names other certificate authorities",
                    client->shown_endpoint, curl_easy_strerror(code));

    return FAIL(error, BP_FAILED, "%s: %s; check the network, any proxy and HF_ENDPOINT",
                client->shown_endpoint, curl_easy_strerror(code));
}

static void name_subject(const hub_client *client, bp_error *error) {
    prefix_error(error, "%s%s%s", client->repository, *client->file ? "/" : "", client->file);
}

/* Turns libcurl's result into ours, and notes what kind of failure it is. */
static bp_status judge_result(hub_client *client, CURLcode code, bp_error *error) {
    long http_status = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &http_status);
    client->has_answered |= http_status != 0;
    client->is_unavailable = client->may_recover = false;

    if (code == CURLE_OK)
        return BP_OK;
    if (code == CURLE_ABORTED_BY_CALLBACK)
        return FAIL(error, BP_CANCELLED, "cancelled; the download will resume next time");

    bp_status status;
    if (http_status == 401 || http_status == 403 || http_status == 404) {
        status = explain_refusal(client, http_status, error);
    } else {
        client->is_unavailable = true;
        client->may_recover = is_passing_trouble(code, http_status);
        status = explain_outage(client, code, http_status, error);
    }
    name_subject(client, error);
    return status;
}

static bp_status refuse_answer(hub_client *client, const char *fault, bp_error *error) {
    client->is_unavailable = true;
    client->may_recover = false;
    bp_status status = FAIL(error, BP_FAILED, "%s %s; check HF_ENDPOINT and any proxy",
                            client->shown_endpoint, fault);
    name_subject(client, error);
    return status;
}

/* Seconds that the server asks for, or -1. The hub's own header reads `"api";r=0;t=55` when no
 * requests remain for 55 seconds. */
static int64_t find_asked_wait(const hub_client *client) {
    const char *limit = last_header(client, "RateLimit");
    const char *reset = limit ? strstr(limit, "t=") : NULL;
    if (reset && strstr(limit, "r=0"))
        return strtoll(reset + strlen("t="), NULL, 10);

    curl_off_t seconds = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RETRY_AFTER, &seconds);
    const char *retry_after = last_header(client, "Retry-After");
    if (seconds > 0 || (retry_after && strcmp(retry_after, "0") == 0))
        return seconds;
    return -1;
}

bp_status wait_before_retry(hub_client *client, int retries, bp_status status, bp_error *error) {
    int most_retries = client->has_answered ? MOST_RETRIES : MOST_RETRIES_UNANSWERED;
    if (!client->may_recover || !client->is_patient || retries >= most_retries)
        return status;

    int64_t seconds = find_asked_wait(client);
    if (seconds < 0)
        seconds = MIN(1 << retries, LONGEST_BACKOFF_S);
    if (seconds > LONGEST_ASKED_WAIT_S) {
        bp_error cause = *error;
        return FAIL(error, status, "%s; it asks for a wait of %jd seconds, so try again then",
                    cause.message, (intmax_t)seconds);
    }

    warn_of_pull(client->options, "%s; trying again in %d s", error->message, (int)seconds);
    uint64_t end_ns = now_ns() + (uint64_t)seconds * 1000000000;
    while (now_ns() < end_ns)
        TRY(pause_pull(client->options, client->file, error));
    return BP_OK;
}

typedef struct {
    char *bytes;
    size_t length, capacity;
} response_body;

static size_t collect_body(char *bytes, size_t size, size_t count, void *user) {
    response_body *body = user;
    size_t length = body->length + size * count;
    if (length > LARGEST_JSON || !RESERVE(body->bytes, body->capacity, length + 1))
        return 0;

    memcpy(body->bytes + body->length, bytes, size * count);
    body->length = length;
    return size * count;
}

static bp_status read_listing(hub_client *client, const json_t *listing,
                              char commit[HASH_TEXT_SIZE], file_list *files, bp_error *error) {
    if (!listing)
        return refuse_answer(client, "sent an answer that isn't JSON", error);
    if (!is_hash_text(json_text_at(listing, "sha")))
        return refuse_answer(client, "named no commit", error);
    format_into(commit, HASH_TEXT_SIZE, "%s", json_text_at(listing, "sha"));

    size_t index;
    const json_t *entry;
    json_array_foreach (json_object_get(listing, "siblings"), index, entry)
        TRY(file_list_add(files, json_text_at(entry, "rfilename"), error));

    file_list_sort(files);
    return BP_OK;
}

static bp_status try_listing(hub_client *client, const char *revision, char commit[HASH_TEXT_SIZE],
                             file_list *files, bp_error *error) {
    start_request(client, "", choose_timeout(client, "HF_HUB_ETAG_TIMEOUT"));
    hub_path route = hub_path_of("api/models/%s/revision", client->repository);
    TRY(set_url(client, route.text, revision, false, error));

    response_body body = {0};
    curl_easy_setopt(client->curl, CURLOPT_WRITEFUNCTION, collect_body);
    curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, &body);
    curl_easy_setopt(client->curl, CURLOPT_MAXFILESIZE_LARGE, (curl_off_t)LARGEST_JSON);
    bp_status status = judge_result(client, curl_easy_perform(client->curl), error);

    if (status == BP_OK) {
        json_t *listing = json_loadb(body.bytes, body.length, JSON_DECODE_INT_AS_REAL, NULL);
        status = read_listing(client, listing, commit, files, error);
        json_decref(listing);
    }
    free(body.bytes);
    return status;
}

bp_status request_listing(hub_client *client, const char *revision, char commit[HASH_TEXT_SIZE],
                          file_list *files, bp_error *error) {
    for (int retries = 0;; retries++) {
        bp_status status = try_listing(client, revision, commit, files, error);
        if (status == BP_OK)
            break;
        TRY(wait_before_retry(client, retries, status, error));
    }

    if (is_hash_text(revision) && strcmp(revision, commit) != 0)
        return refuse_answer(client, "answered with another commit", error);
    return BP_OK;
}

/* The hub describes a large file in the redirect to its store, which may not answer HEAD. */
static bool is_described_by_redirect(const hub_client *client) {
    return first_header(client, "X-Linked-Etag") && first_header(client, "X-Linked-Size");
}

static size_t stop_once_described(char *line, size_t size, size_t count, void *user) {
    (void)line;
    return is_described_by_redirect(user) ? 0 : size * count;
}

static bp_status read_description(hub_client *client, remote_file *file, bp_error *error) {
    const char *tag = first_header(client, "X-Linked-Etag");
    if (!tag)
        tag = last_header(client, "ETag");
    if (!tag)
        tag = "";

    /* A tag is quoted, and has "W/" in front if a proxy has compressed the file. */
    tag += strspn(tag, "W/\"");
    size_t length = strcspn(tag, "\"");
    format_into(file->hash, sizeof file->hash, "%.*s", (int)length, tag);
    if (length >= sizeof file->hash || !is_hash_text(file->hash))
        return refuse_answer(client, "gave no checksum for it", error);

    curl_off_t size = -1;
    const char *linked_size = first_header(client, "X-Linked-Size");
    if (linked_size)
        size = strtoll(linked_size, NULL, 10);
    else
        curl_easy_getinfo(client->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &size);
    file->size = size < 0 ? UNKNOWN_SIZE : (uint64_t)size;
    file->limit = file->size;
    return BP_OK;
}

bp_status request_description(hub_client *client, remote_file *file, bp_error *error) {
    for (int retries = 0;; retries++) {
        start_request(client, file->name, choose_timeout(client, "HF_HUB_ETAG_TIMEOUT"));
        TRY(set_file_url(client, file, error));
        curl_easy_setopt(client->curl, CURLOPT_NOBODY, 1L);
        curl_easy_setopt(client->curl, CURLOPT_HEADERFUNCTION, stop_once_described);
        curl_easy_setopt(client->curl, CURLOPT_HEADERDATA, client);

        CURLcode code = curl_easy_perform(client->curl);
        if (code == CURLE_WRITE_ERROR && is_described_by_redirect(client))
            code = CURLE_OK;

        bp_status status = judge_result(client, code, error);
        if (status == BP_OK)
            return read_description(client, file, error);
        TRY(wait_before_retry(client, retries, status, error));
    }
}

bp_status request_contents(hub_client *client, const remote_file *file, uint64_t start,
                           curl_write_callback receive, void *user, bp_error *error) {
    start_request(client, file->name, choose_timeout(client, "HF_HUB_DOWNLOAD_TIMEOUT"));
    TRY(set_file_url(client, file, error));
    client->start = start;
    client->total = file->size == UNKNOWN_SIZE ? 0 : file->size;
    curl_easy_setopt(client->curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)start);
    curl_easy_setopt(client->curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, user);

    CURLcode code = curl_easy_perform(client->curl);
    if (code == CURLE_RANGE_ERROR)
        return FAIL(error, BP_UNSUPPORTED, "%s: the server can't resume a download", file->name);
    return judge_result(client, code, error);
}
