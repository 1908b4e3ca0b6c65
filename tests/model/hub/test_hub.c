/* What only a caller of the library meets: hf: names in bp_model_open, flags, and cancelling. */
#include <arpa/inet.h>
#include <backplane/model.h>
#include <limits.h>
#include <unistd.h>

#include "tests/support/harness.h"

#define COMMIT "c0ffee0000000000000000000000000000000000"

static char cache[] = "hub-cache-XXXXXX";

static int use_own_cache(void **state) {
    (void)state;
    if (!mkdtemp(cache))
        return -1;

    setenv("HF_HUB_CACHE", cache, 1);
    setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", 1);
    setenv("no_proxy", "*", 1);
    return 0;
}

/* Fails if a test has left more than a lock behind. */
static int delete_cache(void **state) {
    (void)state;
    static const char *const paths[] = {".locks/models--me--tiny/backplane.lock",
                                        ".locks/models--me--tiny", ".locks"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        char path[PATH_MAX];
        format_into(path, sizeof path, "%s/%s", cache, paths[i]);
        (void)remove(path);
    }
    return rmdir(cache);
}

static void count_download(void *user, const bp_download_report *model) {
    assert_string_equal(model->name, "hf:me/tiny@" COMMIT "/m-F16.gguf");
    ++*(int *)user;
}

static void a_cached_name_opens_and_is_removed(void **state) {
    (void)state;
    setenv("HF_HUB_OFFLINE", "1", 1);
    char path[PATH_MAX];
    format_into(path, sizeof path, "%s/models--me--tiny/snapshots/" COMMIT "/m-F16.gguf", cache);
    assert_int_equal(make_parents(path, 0777, NULL), BP_OK);
    assert_int_equal(symlink(TEST_MODELS "/llama-f16.gguf", path), 0);

    bp_model *model;
    assert_int_equal(bp_model_open("hf:me/tiny@" COMMIT ":f16", &model, NULL), BP_OK);
    assert_string_equal(bp_model_about(model)->architecture, "llama");
    bp_model_close(model);

    int count = 0;
    assert_int_equal(bp_download_list(count_download, &count, NULL), BP_OK);
    assert_int_equal(count, 1);

    uint64_t freed_bytes;
    assert_int_equal(bp_download_remove("hf:me/tiny:f16", &freed_bytes, NULL), BP_OK);
    assert_int_equal(bp_model_open("hf:me/tiny:f16", &model, NULL), BP_NOT_FOUND);
    assert_int_equal(access(TEST_MODELS "/llama-f16.gguf", R_OK), 0);
}

static void an_unknown_flag_is_refused(void **state) {
    (void)state;
    const bp_pull_options options = {.size = sizeof options, .flags = 1U << 31};
    bp_error error;
    char *path;
    assert_int_equal(bp_pull("hf:me/tiny", &options, &path, &error), BP_UNSUPPORTED);
    assert_non_null(strstr(error.message, "newer"));
    assert_null(path);
}

static int cancel(void *user, const char *file, uint64_t done, uint64_t total) {
    (void)file;
    (void)done;
    (void)total;
    return *(const bool *)user;
}

static void start_cancelling(void *user, uint32_t level, const char *message) {
    assert_int_equal(level, BP_LOG_WARNING);
    assert_non_null(strstr(message, "trying again"));
    *(bool *)user = true;
}

/* The endpoint is a socket that refuses connections, or that takes them and never answers. */
static void pull_until_cancelled(bool takes_connections) {
    int server = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    assert_int_equal(bind(server, (struct sockaddr *)&address, length), 0);
    assert_int_equal(getsockname(server, (struct sockaddr *)&address, &length), 0);
    if (takes_connections)
        assert_int_equal(listen(server, 1), 0);

    char endpoint[64];
    format_into(endpoint, sizeof endpoint, "http://127.0.0.1:%d", ntohs(address.sin_port));
    setenv("HF_ENDPOINT", endpoint, 1);
    setenv("HF_HUB_OFFLINE", "0", 1);

    bool cancels = takes_connections;
    const bp_pull_options options = {
        .size = sizeof options, .progress = cancel, .log = start_cancelling, .user = &cancels};
    char *path;
    assert_int_equal(bp_pull("hf:me/tiny", &options, &path, NULL), BP_CANCELLED);
    close(server);
}

static void a_request_can_be_cancelled(void **state) {
    (void)state;
    pull_until_cancelled(true);
}

static void the_wait_for_a_retry_can_be_cancelled(void **state) {
    (void)state;
    pull_until_cancelled(false);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cached_name_opens_and_is_removed),
        cmocka_unit_test(an_unknown_flag_is_refused),
        cmocka_unit_test(a_request_can_be_cancelled),
        cmocka_unit_test(the_wait_for_a_retry_can_be_cancelled),
    };
    return cmocka_run_group_tests(tests, use_own_cache, delete_cache);
}
