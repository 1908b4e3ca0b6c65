/* The first part of BERT's normalizer: it drops control characters, makes every blank a space, and
 * sets each Chinese character off as a word. */
#include <utf8proc.h>

#include "running.h"

#define REPLACEMENT_CODE 0xfffd

static bool is_ideograph(int32_t code) {
    static const int32_t blocks[][2] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                        {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                        {0x2f800, 0x2fa1f}};
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        if (code >= blocks[i][0] && code <= blocks[i][1])
            return true;
    return false;
}

static bool is_dropped(int32_t code) {
    if (code == STRAY_BYTE || code == REPLACEMENT_CODE)
        return true;
    if (code == '\t' || code == '\n' || code == '\r')
        return false;

    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_CO;
}

static bp_status clean_character(const step *clean, int32_t code, piece character,
                                 piece_buffer *out, bp_error *error) {
    const text_span space = {" ", 1};
    if (clean->drops_controls && is_dropped(code))
        return BP_OK;
    if (clean->drops_controls && is_blank(code))
        return append_text(out, space, origin_of(character), error);
    if (!clean->parts_ideographs || !is_ideograph(code))
        return append_piece(out, character, error);

    TRY(append_text(out, space, origin_of(character), error));
    TRY(append_piece(out, character, error));
    return append_text(out, space, origin_of(character), error);
}

bp_status clean_text(const step *clean, piece text, piece_buffer *out, bp_error *error) {
    const char *bytes = text.text.bytes;
    for (size_t at = 0; at < text.text.length;) {
        size_t end = at;
        while (end < text.text.length && bytes[end] >= ' ' && bytes[end] <= '~')
            end++;
        TRY(append_piece(out, part_of_piece(text, at, end), error));
        if (end == text.text.length)
            break;

        utf8_character next = character_at(text.text, end);
        at = end + next.size;
        TRY(clean_character(clean, next.code, part_of_piece(text, end, at), out, error));
    }
    return BP_OK;
}
