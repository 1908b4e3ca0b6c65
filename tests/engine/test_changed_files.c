/* A model's files are changed, cut or replaced while it is open. */
#include <backplane/model.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/harness.h"
#include "tests/support/scratch.h"

#define MODEL "m.gguf"
/* These two have the same size. */
#define ORIGINAL TEST_MODELS "/llama-f16.gguf"
#define OTHER TEST_MODELS "/llama-bf16.gguf"

enum { LENGTH = 128 };

typedef struct {
    bp_host *host;
    bp_model *model;
    bp_context *context;
    float first_logit;
} running_model;

static bp_status feed_anew(const running_model *run, size_t count, float *first_logit) {
    static const int32_t ids[LENGTH] = {9};
    const float *logits;
    TRY(bp_context_rewind(run->context, 0, &test_error));
    TRY(bp_context_feed(run->context, ids, count, 1, &logits, &test_error));
    *first_logit = logits[0];
    return BP_OK;
}

/* The weights stay where they are mapped, which is the hard case. */
static running_model start(void) {
    copy_file(ORIGINAL, MODEL);
    const struct timespec long_ago[2] = {{.tv_sec = 1000}, {.tv_sec = 1000}};
    assert_int_equal(utimensat(AT_FDCWD, MODEL, long_ago, 0), 0);

    running_model run;
    bp_context_options options = {.size = sizeof options, .length = LENGTH, .batch = 2};
    assert_ok(start_host(SETTINGS("host.devices=cpu", "plugin.cpu.pack=no"), &run.host));
    assert_ok(bp_model_open(MODEL, &run.model, &test_error));
    assert_ok(bp_context_create(run.host, run.model, &options, &run.context, &test_error));
    assert_ok(feed_anew(&run, 1, &run.first_logit));
    return run;
}

static void stop(running_model run) {
    bp_context_destroy(run.context);
    bp_model_close(run.model);
    stop_host(run.host);
}

static void assert_noticed(const running_model *run) {
    float logit;
    assert_fails(feed_anew(run, 1, &logit), BP_FAILED, "changed or cut");
    assert_fails(bp_context_load(run->context, &test_error), BP_FAILED, "changed or cut");
}

static void assert_unharmed(const running_model *run) {
    float logit = 0;
    assert_ok(feed_anew(run, 1, &logit));
    assert_true(logit == run->first_logit);
}

TEST(an_overwritten_file_is_an_error) {
    running_model run = start();
    copy_file(OTHER, MODEL);
    assert_noticed(&run);
    stop(run);
}

TEST(setting_the_time_back_does_not_hide_a_change) {
    running_model run = start();
    struct stat before, after;
    assert_int_equal(stat(MODEL, &before), 0);
    copy_file(OTHER, MODEL);

    /* The kernel's clock for files may be coarse. */
    const struct timespec times[2] = {before.st_atim, before.st_mtim};
    do {
        assert_int_equal(utimensat(AT_FDCWD, MODEL, times, 0), 0);
        assert_int_equal(stat(MODEL, &after), 0);
    } while (after.st_ctim.tv_nsec == before.st_ctim.tv_nsec);

    assert_int_equal(after.st_size, before.st_size);
    assert_noticed(&run);
    stop(run);
}

TEST(a_cut_file_is_an_error_for_weights_and_leaves_the_vocabulary_whole) {
    running_model run = start();
    assert_int_equal(truncate(MODEL, 0), 0);
    assert_noticed(&run);

    uint64_t bytes;
    bp_quantize_options how = {.size = sizeof how, .mix = "q8_0", .threads = 1};
    assert_fails(bp_quantize(run.model, "out.gguf", &how, &bytes, &test_error), BP_FAILED,
                 "changed or cut");
    assert_int_equal(access("out.gguf", F_OK), -1);

    bp_tokenizer *tokenizer;
    size_t length;
    assert_ok(bp_tokenizer_create(run.model, &tokenizer, &test_error));
    assert_memory_equal(bp_token_bytes(tokenizer, 1, &length), "<s>", 3);
    bp_tokenizer_destroy(tokenizer);
    stop(run);
}

TEST(renaming_replacing_and_deleting_do_no_harm) {
    running_model run = start();
    assert_int_equal(chmod(MODEL, 0400), 0);
    assert_int_equal(link(MODEL, "link.gguf"), 0);
    assert_unharmed(&run);

    copy_file(OTHER, "new.gguf");
    assert_int_equal(rename("new.gguf", MODEL), 0);
    assert_int_equal(unlink("link.gguf"), 0);
    assert_unharmed(&run);
    stop(run);
}

TEST(an_idle_context_keeps_no_writer_waiting) {
    running_model run = start();
    int writer = open(MODEL, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    assert_true(writer >= 0);
    close(writer);
    assert_unharmed(&run);
    stop(run);
}

static void *cut_model(void *result) {
    *(int *)result = truncate(MODEL, 0);
    return NULL;
}

/* Unguarded, this ends in SIGBUS. */
TEST(a_file_cut_during_a_feed_is_an_error) {
    static const size_t feed_sizes[] = {1, LENGTH, 1, LENGTH};
    for (size_t i = 0; i < COUNT_OF(feed_sizes); i++) {
        running_model run = start();
        float wanted = 0, logit;
        assert_ok(feed_anew(&run, feed_sizes[i], &wanted));

        pthread_t cutter;
        int result = -1;
        assert_int_equal(pthread_create(&cutter, NULL, cut_model, &result), 0);
        while (feed_anew(&run, feed_sizes[i], &logit) == BP_OK)
            assert_true(logit == wanted);
        assert_contains(test_error.message, "while the model");

        assert_int_equal(pthread_join(cutter, NULL), 0);
        assert_int_equal(result, 0);
        assert_noticed(&run);
        stop(run);
    }
}

TEST(a_model_knows_its_files_by_any_name) {
    copy_folder("llama");
    write_text("generation_config.json", "{}");
    write_text("notes.txt", "mine");
    assert_int_equal(symlink("model.safetensors", "soft"), 0);
    assert_int_equal(link("tokenizer.json", "hard"), 0);

    bp_model *model;
    assert_ok(bp_model_open(".", &model, &test_error));
    assert_true(bp_model_uses_file(model, "./config.json"));
    assert_true(bp_model_uses_file(model, "generation_config.json"));
    assert_true(bp_model_uses_file(model, "soft"));
    assert_true(bp_model_uses_file(model, "hard"));
    assert_false(bp_model_uses_file(model, "notes.txt"));
    assert_false(bp_model_uses_file(model, "new.gguf"));
    bp_model_close(model);
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(an_overwritten_file_is_an_error),
        IN_SCRATCH(setting_the_time_back_does_not_hide_a_change),
        IN_SCRATCH(a_cut_file_is_an_error_for_weights_and_leaves_the_vocabulary_whole),
        IN_SCRATCH(renaming_replacing_and_deleting_do_no_harm),
        IN_SCRATCH(an_idle_context_keeps_no_writer_waiting),
        IN_SCRATCH(a_file_cut_during_a_feed_is_an_error),
        IN_SCRATCH(a_model_knows_its_files_by_any_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
