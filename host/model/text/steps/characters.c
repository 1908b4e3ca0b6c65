#include "characters.h"

#include <utf8proc.h>

#define LONGEST_CHARACTER 4

utf8_character character_at(text_span text, size_t at) {
    const uint8_t *start = (const uint8_t *)text.bytes + at;
    if (*start < 0x80)
        return (utf8_character){*start, 1};

    int32_t code;
    ptrdiff_t available = (ptrdiff_t)MIN(text.length - at, LONGEST_CHARACTER);
    ptrdiff_t size = utf8proc_iterate(start, available, &code);
    if (size <= 0)
        return (utf8_character){STRAY_BYTE, 1};

    return (utf8_character){code, (size_t)size};
}

utf8_character character_before(text_span text, size_t at) {
    for (size_t size = 1; size <= MIN(at, LONGEST_CHARACTER); size++) {
        utf8_character found = character_at(text, at - size);
        if (found.code != STRAY_BYTE && found.size == size)
            return found;
    }
    return (utf8_character){STRAY_BYTE, 1};
}

size_t count_valid_bytes(text_span text) {
    size_t count = 0;
    while (count < text.length) {
        utf8_character next = character_at(text, count);
        if (next.code == STRAY_BYTE)
            break;
        count += next.size;
    }
    return count;
}

bool is_blank(int32_t code) {
    if (code == STRAY_BYTE)
        return false;

    bool is_blank_control = (code >= '\t' && code <= '\r') || code == 0x85;
    return is_blank_control || utf8proc_category_string(code)[0] == 'Z';
}

bool is_word_character(int32_t code) {
    enum { NON_JOINER = 0x200c, JOINER = 0x200d, CIRCLED_A = 0x24b6, CIRCLED_Z = 0x24e9 };
    if (code == STRAY_BYTE)
        return false;
    if (code == NON_JOINER || code == JOINER || (code >= CIRCLED_A && code <= CIRCLED_Z))
        return true;

    const char *category = utf8proc_category_string(code);
    return category[0] == 'L' || category[0] == 'M' || strstr("Nd Nl Pc", category);
}

/* Printable Latin-1 bytes spell themselves. The others take the codes from 256 on, in order: first
 * 0 to 32, then 127 to 160, and last the soft hyphen. */
enum { SOFT_HYPHEN = 173, CODE_OF_0 = 256, CODE_OF_127 = 289, CODE_OF_SOFT_HYPHEN = 323 };

static bool spells_itself(int32_t code) {
    return (code > ' ' && code < 127) || (code > 160 && code < 256 && code != SOFT_HYPHEN);
}

int32_t code_of_byte(uint8_t byte) {
    if (spells_itself(byte))
        return byte;
    if (byte <= ' ')
        return CODE_OF_0 + byte;
    if (byte == SOFT_HYPHEN)
        return CODE_OF_SOFT_HYPHEN;
    return CODE_OF_127 + byte - 127;
}

int byte_of_code(int32_t code) {
    if (spells_itself(code))
        return code;
    if (code < CODE_OF_0 || code > CODE_OF_SOFT_HYPHEN)
        return -1;
    if (code < CODE_OF_127)
        return code - CODE_OF_0;
    if (code == CODE_OF_SOFT_HYPHEN)
        return SOFT_HYPHEN;
    return code - CODE_OF_127 + 127;
}
