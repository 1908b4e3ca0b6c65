#include "scratch.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/support/harness.h"

static char scratch[PATH_MAX];

int enter_scratch(__attribute__((unused)) void **unused) {
    format_into(scratch, sizeof scratch, "%s/../scratch-XXXXXX", TEST_MODELS);
    if (!mkdtemp(scratch))
        return -1;
    return chdir(scratch);
}

static int remove_entry(const char *path, __attribute__((unused)) const struct stat *about,
                        __attribute__((unused)) int kind,
                        __attribute__((unused)) struct FTW *place) {
    return remove(path);
}

int leave_scratch(__attribute__((unused)) void **unused) {
    if (chdir(TEST_MODELS) != 0)
        return -1;
    return nftw(scratch, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

void copy_file(const char *source, const char *target) {
    FILE *from = fopen(source, "rbe"), *to = fopen(target, "wbe");
    assert_true(from && to);

    char buffer[4096];
    while (!feof(from) && !ferror(from)) {
        size_t count = fread(buffer, 1, sizeof buffer, from);
        assert_int_equal(fwrite(buffer, 1, count, to), count);
    }

    assert_int_equal(fclose(from), 0);
    assert_int_equal(fclose(to), 0);
}

void write_text(const char *path, const char *text) {
    FILE *file = fopen(path, "wbe");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

void copy_folder(const char *name) {
    static const char *const parts[] = {"config.json", "model.safetensors", "tokenizer.json"};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        char source[PATH_MAX];
        format_into(source, sizeof source, "%s/%s/%s", TEST_MODELS, name, parts[i]);
        copy_file(source, parts[i]);
    }
}
