/* Decides who may ask. Any web page can make a browser send requests to this machine, and by
 * pointing a name of its own here it could also read the answers. */
#include <arpa/inet.h>
#include <fnmatch.h>
#include <strings.h>

#include "http.h"

#define LONGEST_HOST 255

static bool matches_any(const char *const *patterns, const char *text) {
    for (; *patterns; patterns++)
        if (strcasecmp(*patterns, text) == 0 || fnmatch(*patterns, text, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

/* Takes the brackets and the port off. False if the header is malformed. */
static bool name_in_host(const char *host, char name[LONGEST_HOST + 1]) {
    bool has_brackets = host[0] == '[';
    host += has_brackets;
    size_t length = strcspn(host, has_brackets ? "]" : ":");
    if (length > LONGEST_HOST || (has_brackets && !host[length]))
        return false;
    format_into(name, LONGEST_HOST + 1, "%.*s", (int)length, host);

    const char *port = host + length + has_brackets;
    return !*port || (*port == ':' && !port[1 + strspn(port + 1, "0123456789")]);
}

/* No stranger can make these names their own. The last two are in the URL that is printed when the
 * server listens on all addresses. */
static bool is_this_machine(const char *name) {
    static const char *const names[] = {"localhost", "localhost.", "::1", "0.0.0.0", "::", NULL};
    struct in_addr number;
    return matches_any(names, name) ||
           (starts_with(name, "127.") && inet_pton(AF_INET, name, &number) == 1);
}

bp_status check_host(const access_rules *rules, const exchange *current, bp_error *error) {
    /* Every browser sends one. */
    const char *host = header_of(current, "Host");
    if (!host)
        return BP_OK;

    char name[LONGEST_HOST + 1];
    if (!name_in_host(host, name))
        return FAIL(error, SERVER_FOREIGN, "the Host header is malformed");
    if (is_this_machine(name) || strcasecmp(name, current->own_address) == 0 ||
        strcasecmp(name, rules->address) == 0 || matches_any(rules->hosts, name) ||
        matches_any(rules->hosts, host))
        return BP_OK;

    return FAIL(error, SERVER_FOREIGN,
                "this server doesn't answer to the name '%s'; --allow-host would allow it", name);
}

static bool is_own_origin(const char *origin, const char *host) {
    bool is_web = starts_with(origin, "http://") || starts_with(origin, "https://");
    return host && is_web && strcasecmp(strstr(origin, "//") + 2, host) == 0;
}

/* A page's images, scripts and frames are fetched without an Origin. A link may be followed. */
static bool is_foreign_resource(const exchange *current) {
    const char *site = header_of(current, "Sec-Fetch-Site");
    const char *destination = header_of(current, "Sec-Fetch-Dest");
    if (!site || strcmp(site, "same-origin") == 0 || strcmp(site, "none") == 0)
        return false;

    bool is_link = destination && strcmp(destination, "document") == 0;
    return !is_link || strcmp(current->method, "GET") != 0 || strcmp(current->path, "/") != 0;
}

bp_status check_origin(const access_rules *rules, const exchange *current,
                       const char **shared_origin, bp_error *error) {
    *shared_origin = NULL;
    const char *origin = header_of(current, "Origin");
    if (!origin && is_foreign_resource(current))
        return FAIL(error, SERVER_FOREIGN, "a web page from elsewhere may not use this server");
    if (!origin || is_own_origin(origin, header_of(current, "Host")))
        return BP_OK;

    if (!matches_any(rules->origins, origin))
        return FAIL(error, SERVER_FOREIGN,
                    "a web page from '%.200s' may not use this server; --allow-origin would "
                    "allow it",
                    origin);
    *shared_origin = origin;
    return BP_OK;
}

/* Its time depends on the length of the guess, but not on how much of it is right. */
static bool is_key(const char *guess, const char *key) {
    size_t guess_length = strlen(guess), key_length = strlen(key);
    volatile size_t difference = guess_length ^ key_length;
    for (size_t i = 0; i < guess_length; i++)
        difference |= (unsigned char)(guess[i] ^ key[i % key_length]);
    return difference == 0;
}

bp_status check_key(const access_rules *rules, const exchange *current, bp_error *error) {
    static const char scheme[] = "Bearer ";
    const char *plain = header_of(current, "X-Api-Key");
    const char *bearer = header_of(current, "Authorization");
    if (bearer && strncasecmp(bearer, scheme, strlen(scheme)) == 0)
        bearer += strlen(scheme) + strspn(bearer + strlen(scheme), " ");
    else
        bearer = NULL;

    bool is_allowed = !rules->keys[0];
    for (const char *const *key = rules->keys; *key; key++) {
        is_allowed |= plain && is_key(plain, *key);
        is_allowed |= bearer && is_key(bearer, *key);
    }

    if (is_allowed)
        return BP_OK;
    if (plain || bearer)
        return FAIL(error, SERVER_NO_KEY, "the API key is wrong");
    return FAIL(error, SERVER_NO_KEY,
                "this server needs an API key, as 'Authorization: Bearer KEY' or 'x-api-key: KEY'");
}
