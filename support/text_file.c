#include "support/text_file.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#define READ_STEP (64 * KIB)

typedef struct {
    const char *mark;
    size_t mark_size;
    const char *iconv_name; /* null for UTF-8 */
} encoding;

static const encoding *find_encoding(const void *contents, size_t size) {
    /* The first match decides, and UTF-32LE's mark starts with UTF-16LE's. */
    static const encoding marked[] = {
        {"\xff\xfe\0\0", 4, "UTF-32LE"}, {"\0\0\xfe\xff", 4, "UTF-32BE"},
        {"\xff\xfe", 2, "UTF-16LE"},     {"\xfe\xff", 2, "UTF-16BE"},
        {"\xef\xbb\xbf", 3, NULL},
    };
    static const encoding unmarked = {"", 0, NULL};

    for (const encoding *row = marked; row < marked + COUNT_OF(marked); row++)
        if (size >= row->mark_size && memcmp(contents, row->mark, row->mark_size) == 0)
            return row;
    return &unmarked;
}

bool is_wide_text(const void *contents, size_t size) {
    return find_encoding(contents, size)->iconv_name != NULL;
}

static bp_status convert(const encoding *from, const char *contents, size_t size, utf8_text *text,
                         bp_error *error) {
    iconv_t converter = iconv_open("UTF-8", from->iconv_name);
    if ((intptr_t)converter == -1)
        return FAIL(error, BP_FAILED, "cannot convert from %s: %s; save it as UTF-8",
                    from->iconv_name, strerror(errno));

    /* Two bytes of UTF-16 become three of UTF-8 at most. */
    size_t room = size / 2 * 3;
    char *converted = malloc(room + 1);
    if (!converted) {
        iconv_close(converter);
        return NO_MEMORY(error);
    }

    char *input = (char *)contents + from->mark_size;
    char *end = converted;
    size_t unread = size - from->mark_size;
    iconv(converter, &input, &unread, &end, &room);
    iconv_close(converter);
    if (unread) {
        free(converted);
        return FAIL(error, BP_INVALID, "it starts as %s, but is damaged at byte %zu",
                    from->iconv_name, size - unread);
    }

    *end = 0;
    *text = (utf8_text){converted, (size_t)(end - converted)};
    return BP_OK;
}

bp_status decode_text(const void *contents, size_t size, utf8_text *text, bp_error *error) {
    *text = (utf8_text){0};
    const encoding *from = find_encoding(contents, size);
    if (from->iconv_name)
        return convert(from, contents, size, text, error);

    size_t length = size - from->mark_size;
    char *copy = malloc(length + 1);
    if (!copy)
        return NO_MEMORY(error);

    if (length)
        memcpy(copy, (const char *)contents + from->mark_size, length);
    copy[length] = 0;
    *text = (utf8_text){copy, length};
    return BP_OK;
}

static bp_status refuse_size(uint64_t limit, bp_error *error) {
    return FAIL(error, BP_INVALID, "it is too large: the limit is %s", format_size(limit).text);
}

/* The caller frees *contents, even after a failure. */
static bp_status read_contents(int descriptor, uint64_t limit, char **contents, size_t *size,
                               bp_error *error) {
    size_t capacity = 0;
    while (*size <= limit) {
        if (!RESERVE(*contents, capacity, *size + 1 + MIN(READ_STEP, limit - *size)))
            return NO_MEMORY(error);

        ssize_t count = read(descriptor, *contents + *size, MIN(capacity - *size, READ_STEP));
        if (count == 0)
            return BP_OK;
        if (count > 0)
            *size += (size_t)count;
        else if (errno == EAGAIN) /* An inherited pipe may be non-blocking. */
            poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, -1);
        else if (errno != EINTR)
            return FAIL(error, BP_INVALID, "%s", strerror(errno));
    }
    return refuse_size(limit, error);
}

bp_status read_descriptor(int descriptor, uint64_t limit, char **contents, size_t *size,
                          bp_error *error) {
    struct stat file;
    if (fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode) && (uint64_t)file.st_size > limit)
        return refuse_size(limit, error);
    return read_contents(descriptor, limit, contents, size, error);
}

bp_status read_text_descriptor(int descriptor, uint64_t limit, utf8_text *text, bp_error *error) {
    *text = (utf8_text){0};
    char *contents = NULL;
    size_t size = 0;
    bp_status status = read_descriptor(descriptor, limit, &contents, &size, error);
    if (status == BP_OK)
        status = decode_text(contents, size, text, error);
    free(contents);
    return status;
}

bp_status read_text_path(const char *path, uint64_t limit, utf8_text *text, bp_error *error) {
    *text = (utf8_text){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        bool is_missing = errno == ENOENT || errno == ENOTDIR;
        return FAIL(error, is_missing ? BP_NOT_FOUND : BP_INVALID, "%s", strerror(errno));
    }

    bp_status status = read_text_descriptor(descriptor, limit, text, error);
    close(descriptor);
    return status;
}
