#include "support/util.h"

#include <errno.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

void prefix_error(bp_error *error, const char *format, ...) {
    if (!error)
        return;

    /* A plugin may have left its message unterminated. */
    bp_error cause = *error;
    cause.message[sizeof cause.message - 1] = 0;

    bp_error context;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(context.message, sizeof context.message, format, arguments);
    va_end(arguments);

    /* The cause matters more than a very long path does. */
    format_into(error->message, sizeof error->message, "%.500s: %s", context.message,
                cause.message);
}

bool reserve_items(void *array_pointer, size_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity)
        return true;

    size_t doubled = MAX(*capacity * 2, 8);
    size_t grown = MAX(needed, doubled);
    size_t bytes;
    if (__builtin_mul_overflow(grown, item_size, &bytes))
        return false;

    /* The caller's pointer has some other type, so only memcpy may touch it. */
    char *array;
    memcpy(&array, array_pointer, sizeof array);
    array = realloc(array, bytes);
    if (!array)
        return false;

    size_t old_bytes = *capacity * item_size;
    memset(array + old_bytes, 0, bytes - old_bytes);
    memcpy(array_pointer, &array, sizeof array);
    *capacity = grown;
    return true;
}

char *format_string(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0)
        return NULL;

    /* Not vasprintf, whose allocation the tests can neither count nor make fail. */
    char *text = malloc((size_t)length + 1);
    if (!text)
        return NULL;

    va_start(arguments, format);
    (void)vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

void format_into(char *buffer, size_t size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(buffer, size, format, arguments);
    va_end(arguments);
}

size_text format_size(uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    double amount = (double)bytes;
    while (amount >= 1024) {
        amount /= 1024;
        unit++;
    }

    size_text result;
    int decimals = unit > 0 ? 1 : 0;
    format_into(result.text, sizeof result.text, "%.*f %s", decimals, amount, units[unit]);
    return result;
}

bool all_zero(const void *memory, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        if (((const char *)memory)[i])
            return false;
    return true;
}

bp_status copy_sized(void *ours, size_t our_size, const void *theirs, bp_error *error) {
    memset(ours, 0, our_size);
    if (!theirs)
        return BP_OK;

    uint32_t size;
    memcpy(&size, theirs, sizeof size);
    if (size < sizeof size)
        return FAIL(error, BP_INVALID,
                    "a struct's size field isn't set; set it to sizeof the struct");
    if (size > our_size && !all_zero((const char *)theirs + our_size, size - our_size))
        return FAIL(error, BP_UNSUPPORTED, "a struct uses fields of a newer Backplane; upgrade it");

    memcpy(ours, theirs, MIN(size, our_size));
    return BP_OK;
}

uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec;
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

void sort_ascending(double *values, size_t count) {
    qsort(values, count, sizeof *values, ascending);
}

size_t edit_distance(const char *a, const char *b) {
    enum { LONGEST = 64 };
    size_t a_length = strnlen(a, LONGEST), b_length = strnlen(b, LONGEST);

    /* row[j] is the distance from the first i letters of a to the first j of b. */
    size_t row[LONGEST + 1];
    for (size_t j = 0; j <= b_length; j++)
        row[j] = j;

    for (size_t i = 1; i <= a_length; i++) {
        size_t diagonal = row[0];
        row[0] = i;
        for (size_t j = 1; j <= b_length; j++) {
            size_t by_replacing = diagonal + (a[i - 1] != b[j - 1]);
            size_t by_adding_or_removing = MIN(row[j], row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = MIN(by_replacing, by_adding_or_removing);
        }
    }
    return row[b_length];
}

static bp_status make_folder(const char *path, unsigned mode, bp_error *error) {
    /* For a folder that exists on a read-only disk, mkdir may fail with another error. */
    if (access(path, F_OK) == 0 || mkdir(path, mode) == 0 || errno == EEXIST)
        return BP_OK;
    return FAIL(error, BP_FAILED, "%s: %s", path, strerror(errno));
}

bp_status make_parents(char *path, unsigned mode, bp_error *error) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        bp_status status = make_folder(path, mode, error);
        *slash = '/';
        TRY(status);
    }
    return BP_OK;
}

bool read_first_line(const char *path, char *line, size_t size) {
    line[0] = 0;
    FILE *stream = fopen(path, "re");
    if (!stream)
        return false;

    bool has_line = fgets(line, (int)MIN(size, INT32_MAX), stream) != NULL;
    (void)fclose(stream);

    size_t length = has_line ? strcspn(line, "\n") : 0;
    line[length] = 0;
    return has_line;
}
