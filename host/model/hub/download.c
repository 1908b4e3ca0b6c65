#include "download.h"

#include <errno.h>
#include <fcntl.h>
#include <sha1.h>
#include <sha2.h>
#include <strings.h>
#include <unistd.h>

#define MOST_FRUITLESS_TRIES 3

static int on_progress(void *user, curl_off_t total, curl_off_t done, curl_off_t to_send,
                       curl_off_t sent) {
    (void)total;
    (void)to_send;
    (void)sent;
    const hub_client *client = user;
    return client->options->progress &&
           client->options->progress(client->options->user, client->label,
                                     client->total ? client->offset + (uint64_t)done : 0,
                                     client->total);
}

bp_status hub_open(hub_client *client, const char *token, const bp_pull_options *options,
                   bp_error *error) {
    *client = (hub_client){.curl = curl_easy_init(), .options = options, .label = ""};
    char header[1024];
    format_into(header, sizeof header, "Authorization: Bearer %.*s", (int)strcspn(token, " \t\r\n"),
                token);
    /* libcurl drops this header when a redirect leaves the host. */
    client->headers = *token ? curl_slist_append(NULL, header) : NULL;
    return client->curl && (client->headers || !*token) ? BP_OK : NO_MEMORY(error);
}

void hub_close(hub_client *client) {
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->headers);
}

static void start_request(hub_client *client, const char *url) {
    CURL *curl = client->curl;
    curl_easy_reset(curl);
    client->problem[0] = 0;
    client->total = 0;
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "backplane/" PACKAGE_VERSION);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, client->headers);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 20L);
    /* A mirror may be silent while it fetches a large file for itself. */
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 180L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->problem);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, client);
    const char *authorities = secure_getenv("SSL_CERT_FILE");
    if (authorities && *authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
}

static bp_status outcome(hub_client *client, const char *url, CURLcode code, bp_error *error) {
    long answer = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &answer);
    client->unreachable = false;
    if (code == CURLE_OK)
        return BP_OK;
    if (code == CURLE_ABORTED_BY_CALLBACK)
        return FAIL(error, BP_CANCELLED, "cancelled; the download will resume next time");
    if (answer == 401 || answer == 403)
        return FAIL(error, BP_NOT_FOUND,
                    "%s: access was refused (HTTP %ld); check the name, and for a gated or private "
                    "model set HF_TOKEN",
                    url, answer);
    if (answer == 404)
        return FAIL(error, BP_NOT_FOUND, "%s: not found (HTTP 404); check the name", url);
    client->unreachable = true;
    return FAIL(error, BP_FAILED, "%s: %s; check the network and HF_ENDPOINT", url,
                *client->problem ? client->problem : curl_easy_strerror(code));
}

typedef struct {
    char *bytes;
    size_t length, capacity;
} body;

static size_t collect(char *data, size_t size, size_t count, void *user) {
    body *text = user;
    count *= size;
    if (!count || text->length + count > LARGEST_JSON ||
        !RESERVE(text->bytes, text->capacity, text->length + count))
        return 0;
    memcpy(text->bytes + text->length, data, count);
    text->length += count;
    return count;
}

bp_status hub_get_json(hub_client *client, const char *url, json_t **root, bp_error *error) {
    body text = {0};
    start_request(client, url);
    curl_easy_setopt(client->curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, &text);
    bp_status status = outcome(client, url, curl_easy_perform(client->curl), error);
    *root =
        status == BP_OK ? json_loadb(text.bytes, text.length, JSON_DECODE_INT_AS_REAL, NULL) : NULL;
    free(text.bytes);
    if (status == BP_OK && !*root) {
        client->unreachable = true;
        return FAIL(error, BP_FAILED, "%s: the answer isn't JSON; check HF_ENDPOINT and any proxy",
                    url);
    }
    return status;
}

typedef struct {
    remote_file linked, plain;
} file_headers;

/* A large file is a redirect whose X-Linked headers describe the real one. */
static size_t read_header(char *data, size_t size, size_t count, void *user) {
    file_headers *seen = user;
    char line[256];
    format_into(line, sizeof line, "%.*s", (int)MIN(size * count, sizeof line), data);
    bool linked = strncasecmp(line, "x-linked-", 9) == 0;
    const char *name = line + (linked ? 9 : 0), *value = line + strcspn(line, ":");
    remote_file *file = linked ? &seen->linked : &seen->plain;
    value += strspn(value, ": \tW/\"");
    if (strncasecmp(name, "etag:", 5) == 0)
        format_into(file->hash, sizeof file->hash, "%.*s", (int)strcspn(value, "\"\r\n"), value);
    if (strncasecmp(name, linked ? "size:" : "content-length:", linked ? 5 : 15) == 0)
        file->size = strtoull(value, NULL, 10);
    return size * count;
}

bp_status hub_describe(hub_client *client, const char *url, remote_file *file, bp_error *error) {
    file_headers seen = {0};
    start_request(client, url);
    curl_easy_setopt(client->curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(client->curl, CURLOPT_HEADERFUNCTION, read_header);
    curl_easy_setopt(client->curl, CURLOPT_HEADERDATA, &seen);
    TRY(outcome(client, url, curl_easy_perform(client->curl), error));
    *file = *seen.linked.hash ? seen.linked : seen.plain;
    file->size = seen.linked.size ? seen.linked.size : seen.plain.size;
    if (!is_hex(file->hash, 40) && !is_hex(file->hash, 64))
        return FAIL(error, BP_FAILED,
                    "%s: the server gave no checksum for it; check HF_ENDPOINT and any proxy", url);
    return BP_OK;
}

static bool matches_hash(int descriptor, const remote_file *file) {
    uint8_t block[1 << 16];
    bool is_git = strlen(file->hash) == 40;
    SHA1_CTX sha1;
    SHA2_CTX sha256;
    SHA1Init(&sha1);
    SHA256Init(&sha256);
    format_into((char *)block, sizeof block, "blob %ju", (uintmax_t)lseek(descriptor, 0, SEEK_END));
    SHA1Update(&sha1, block, strlen((char *)block) + 1);
    ssize_t count;
    for (off_t at = 0; (count = pread(descriptor, block, sizeof block, at)) > 0; at += count) {
        if (is_git)
            SHA1Update(&sha1, block, (size_t)count);
        else
            SHA256Update(&sha256, block, (size_t)count);
    }
    char digest[SHA256_DIGEST_STRING_LENGTH];
    return count == 0 &&
           strcmp(is_git ? SHA1End(&sha1, digest) : SHA256End(&sha256, digest), file->hash) == 0;
}

typedef struct {
    int descriptor;
    int failure; /* errno */
} sink;

static size_t append(char *data, size_t size, size_t count, void *user) {
    sink *out = user;
    for (size_t done = 0; done < size * count;) {
        ssize_t written = write(out->descriptor, data + done, size * count - done);
        if (written < 0 && errno != EINTR) {
            out->failure = errno;
            return 0;
        }
        done += (size_t)MAX(written, 0);
    }
    return size * count;
}

static bp_status fetch_rest(hub_client *client, const char *url, const remote_file *file, sink *out,
                            const char *partial, bp_error *error) {
    bp_status status = BP_OK;
    bool resumes = true;
    for (int fruitless = 0; fruitless < MOST_FRUITLESS_TRIES; fruitless++) {
        uint64_t held = (uint64_t)lseek(out->descriptor, 0, SEEK_END);
        CURLcode code = CURLE_OK;
        if (held < file->size || !held) {
            start_request(client, url);
            client->offset = held;
            client->total = file->size;
            curl_easy_setopt(client->curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)held);
            curl_easy_setopt(client->curl, CURLOPT_WRITEFUNCTION, append);
            curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, out);
            code = curl_easy_perform(client->curl);
        }
        if (out->failure)
            return FAIL(error, BP_FAILED, "%s: %s; make room, and the download will resume",
                        partial, strerror(out->failure));
        status = outcome(client, url, code, error);
        if (status != BP_OK && !client->unreachable)
            return status;
        if (status == BP_OK && matches_hash(out->descriptor, file))
            return fsync(out->descriptor) == 0
                       ? BP_OK
                       : FAIL(error, BP_FAILED, "%s: %s", partial, strerror(errno));
        if (status == BP_OK)
            status = FAIL(error, BP_FAILED,
                          "%s: the download doesn't match its checksum; try again later", url);
        /* Start over if the bytes are wrong, or if the server can't resume. Progress that may be
         * thrown away again earns no more tries. */
        if (code == CURLE_OK || code == CURLE_RANGE_ERROR) {
            resumes = false;
            if (ftruncate(out->descriptor, 0) != 0)
                return FAIL(error, BP_FAILED, "%s: %s", partial, strerror(errno));
        }
        if (resumes && (uint64_t)lseek(out->descriptor, 0, SEEK_END) > held)
            fruitless = -1;
    }
    return status;
}

bp_status hub_download(hub_client *client, const char *url, const char *label,
                       const remote_file *file, const char *partial, bp_error *error) {
    sink out = {.descriptor = open(partial, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)};
    if (out.descriptor < 0)
        return FAIL(error, BP_FAILED, "%s: %s", partial, strerror(errno));
    client->label = label;
    bp_status status = fetch_rest(client, url, file, &out, partial, error);
    client->label = "";
    close(out.descriptor);
    return status;
}
