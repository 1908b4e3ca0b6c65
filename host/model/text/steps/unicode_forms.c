/* NFC, NFD, NFKC and NFKD in linear time. utf8proc decomposes and composes, but combining marks are
 * put in order here, since its own sort is quadratic in the length of a run of them. */
#include <utf8proc.h>

#include "running.h"

#define LONGEST_DECOMPOSITION 18
#define COMBINING_CLASSES 256

typedef struct {
    int32_t *codes, *sorted;
    size_t count, capacity, sorted_capacity;
} code_buffer;

static uint8_t combining_class(int32_t code) {
    return (uint8_t)utf8proc_get_property(code)->combining_class;
}

static bp_status decompose(const step *form, text_span text, code_buffer *buffer, bp_error *error) {
    utf8proc_option_t options = UTF8PROC_DECOMPOSE;
    if (form->is_compatible)
        options |= UTF8PROC_COMPAT;

    buffer->count = 0;
    for (size_t at = 0; at < text.length;) {
        if (!RESERVE(buffer->codes, buffer->capacity, buffer->count + LONGEST_DECOMPOSITION + 1))
            return NO_MEMORY(error);

        utf8_character next = character_at(text, at);
        int boundary_state = 0;
        ptrdiff_t count = utf8proc_decompose_char(next.code, buffer->codes + buffer->count,
                                                  LONGEST_DECOMPOSITION, options, &boundary_state);
        if (count < 0 || count > LONGEST_DECOMPOSITION)
            return FAIL(error, BP_FAILED, "U+%04X can't be normalized", (unsigned)next.code);

        buffer->count += (size_t)count;
        at += next.size;
    }
    return BP_OK;
}

/* A counting sort, which keeps marks of one class in their order. */
static bp_status sort_marks(code_buffer *buffer, size_t start, size_t end, bp_error *error) {
    if (!RESERVE(buffer->sorted, buffer->sorted_capacity, end - start))
        return NO_MEMORY(error);

    size_t places[COMBINING_CLASSES + 1] = {0};
    for (size_t i = start; i < end; i++)
        places[combining_class(buffer->codes[i]) + 1]++;
    for (size_t i = 0; i < COMBINING_CLASSES; i++)
        places[i + 1] += places[i];

    for (size_t i = start; i < end; i++)
        buffer->sorted[places[combining_class(buffer->codes[i])]++] = buffer->codes[i];
    memcpy(buffer->codes + start, buffer->sorted, (end - start) * sizeof *buffer->codes);
    return BP_OK;
}

static bp_status order_marks(code_buffer *buffer, bp_error *error) {
    for (size_t start = 0; start < buffer->count;) {
        size_t end = start;
        while (end < buffer->count && combining_class(buffer->codes[end]))
            end++;

        if (end - start > 1)
            TRY(sort_marks(buffer, start, end, error));
        start = end + 1;
    }
    return BP_OK;
}

/* Bytes at either end that stayed the same keep their origins. */
static bp_status append_changed(piece_buffer *out, piece before, text_span after, bp_error *error) {
    size_t length = before.text.length;
    size_t shorter = MIN(length, after.length);
    size_t head = 0;
    while (head < shorter && before.text.bytes[head] == after.bytes[head])
        head++;

    size_t tail = 0;
    while (head + tail < shorter &&
           before.text.bytes[length - 1 - tail] == after.bytes[after.length - 1 - tail])
        tail++;

    text_span changed = {after.bytes + head, after.length - head - tail};
    TRY(append_piece(out, part_of_piece(before, 0, head), error));
    TRY(append_text(out, changed, origin_of(before), error));
    return append_piece(out, part_of_piece(before, length - tail, length), error);
}

static bp_status normalize_run(const step *form, piece run, code_buffer *buffer, piece_buffer *out,
                               bp_error *error) {
    TRY(decompose(form, run.text, buffer, error));
    TRY(order_marks(buffer, error));

    /* This composes, and then writes UTF-8 over the codes. */
    utf8proc_option_t options = UTF8PROC_STABLE;
    if (form->composes)
        options |= UTF8PROC_COMPOSE;
    ptrdiff_t length = utf8proc_reencode(buffer->codes, (ptrdiff_t)buffer->count, options);
    if (length < 0)
        return FAIL(error, BP_FAILED, "the text can't be normalized: %s", utf8proc_errmsg(length));

    return append_changed(out, run, (text_span){(char *)buffer->codes, (size_t)length}, error);
}

/* ASCII and stray bytes never change, and never combine with what is before them. */
static size_t skip_characters(text_span text, size_t at, bool may_change) {
    while (at < text.length) {
        utf8_character next = character_at(text, at);
        if ((next.code >= 0x80) != may_change)
            break;
        at += next.size;
    }
    return at;
}

static bp_status normalize_runs(const step *form, piece text, code_buffer *buffer,
                                piece_buffer *out, bp_error *error) {
    for (size_t at = 0; at < text.text.length;) {
        size_t start = skip_characters(text.text, at, false);
        size_t end = skip_characters(text.text, start, true);

        /* The ASCII letter before a run may combine with it. */
        if (start > at && start < end && character_at(text.text, start - 1).code != STRAY_BYTE)
            start--;

        TRY(append_piece(out, part_of_piece(text, at, start), error));
        if (start < end)
            TRY(normalize_run(form, part_of_piece(text, start, end), buffer, out, error));
        at = end;
    }
    return BP_OK;
}

bp_status normalize_unicode(const step *form, piece text, piece_buffer *out, bp_error *error) {
    code_buffer buffer = {0};
    bp_status status = normalize_runs(form, text, &buffer, out, error);

    free(buffer.codes);
    free(buffer.sorted);
    return status;
}
