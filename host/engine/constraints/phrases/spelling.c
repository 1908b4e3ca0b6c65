/* From a set of characters to the bytes that spell them: UTF-8, and JSON's escapes. */
#include "characters.h"

#define HIGH_SURROGATES 0xd800
#define LOW_SURROGATES 0xdc00
#define LAST_SURROGATE 0xdfff
#define FIRST_ASTRAL 0x10000

/* Both spellings write a code point as digits: UTF-8 in base 64, and \u in base 16. */
typedef struct {
    uint32_t digit_bits;
    uint8_t zero; /* the byte for a digit of 0, or 0 for hexadecimal */
} notation;

static const notation continuation = {6, 0x80}, hexadecimal = {4, 0};

static void add_digit(byte_set *bytes, uint8_t zero, uint32_t digit) {
    if (zero) {
        set_bit(bytes->bits, zero + digit);
    } else {
        set_bit(bytes->bits, (uint8_t) "0123456789abcdef"[digit]);
        set_bit(bytes->bits, (uint8_t) "0123456789ABCDEF"[digit]);
    }
}

/* Each digit followed by its tail. Digits with the same tail become one set of bytes. */
static phrase join_digits(grammar *rules, phrase *tails, uint32_t count, uint8_t zero) {
    word_list choices = {0};
    for (uint32_t first = 0; first < count; first++) {
        phrase tail = tails[first];
        if (tail == NO_PHRASE)
            continue;

        byte_set bytes = {0};
        for (uint32_t digit = first; digit < count; digit++) {
            if (tails[digit] == tail) {
                add_digit(&bytes, zero, digit);
                tails[digit] = NO_PHRASE;
            }
        }
        push_word(rules, &choices, SEQUENCE(rules, byte_set_phrase(rules, &bytes), tail));
    }
    return finish_choice(rules, &choices);
}

/* The last `digits` digits of those members whose earlier digits are those of `base`. */
// NOLINTNEXTLINE(misc-no-recursion): once for each digit, so four deep at most
static phrase spell_digits(grammar *rules, character_set set, uint32_t base, uint32_t digits,
                           const notation *how) {
    uint32_t span = 1U << (digits * how->digit_bits), radix = 1U << how->digit_bits;
    coverage cover = cover_of(rules, set, base, base + span - 1);
    if (cover == COVERS_NONE)
        return NO_PHRASE;
    if (digits == 0)
        return EMPTY_PHRASE;

    phrase tails[64];
    spend_work(rules, radix);
    for (uint32_t digit = 0; digit < radix; digit++) {
        if (digit > 0 && cover == COVERS_ALL)
            tails[digit] = tails[0];
        else
            tails[digit] = spell_digits(rules, set, base + digit * (span / radix), digits - 1, how);
    }
    return join_digits(rules, tails, radix, how->zero);
}

static phrase spell_utf8(grammar *rules, character_set set) {
    static const struct {
        uint32_t first, last;
        uint8_t lead;
    } forms[] = {{0x80, 0x7ff, 0xc0}, {0x800, 0xffff, 0xe0}, {FIRST_ASTRAL, LAST_CHARACTER, 0xf0}};

    byte_set ascii = {0};
    for (uint32_t code = 0; code < 0x80; code++)
        if (has_character(rules, set, code))
            set_bit(ascii.bits, code);
    phrase lengths[1 + COUNT_OF(forms)] = {byte_set_phrase(rules, &ascii)};

    for (uint32_t digits = 1; digits <= COUNT_OF(forms); digits++) {
        uint32_t first = forms[digits - 1].first, last = forms[digits - 1].last;
        if (cover_of(rules, set, first, last) == COVERS_NONE)
            continue;

        character_set part = common_characters(rules, set, characters_between(rules, first, last));
        uint32_t shift = digits * continuation.digit_bits, leads = (last >> shift) + 1;
        phrase tails[32];
        for (uint32_t lead = 0; lead < leads; lead++)
            tails[lead] = spell_digits(rules, part, lead << shift, digits, &continuation);
        lengths[digits] = join_digits(rules, tails, leads, forms[digits - 1].lead);
    }
    return choice_phrase(rules, lengths, COUNT_OF(lengths));
}

/* What follows the first \u of characters past U+FFFF: a high surrogate, \u, and a low one. */
static phrase spell_surrogates(grammar *rules, character_set set) {
    character_set astral = characters_between(rules, FIRST_ASTRAL, LAST_CHARACTER);
    word_list ranges = {0}, choices = {0};
    push_characters(rules, &ranges, common_characters(rules, set, astral));

    /* A scattered set, such as all letters, would cost far more than this spelling is worth. */
    if (ranges.count > 32)
        ranges.count = 0;

    for (size_t i = 0; i < ranges.count; i += 2) {
        uint32_t end = ranges.words[i + 1] + 1 - FIRST_ASTRAL;
        for (uint32_t at = ranges.words[i] - FIRST_ASTRAL; at < end;) {
            /* Either whole blocks of 1024, or a part of one. */
            uint32_t stop = MIN((at | 1023) + 1, end);
            if (at % 1024 == 0 && end - at >= 1024)
                stop = end / 1024 * 1024;

            character_set high = characters_between(rules, HIGH_SURROGATES + at / 1024,
                                                    HIGH_SURROGATES + (stop - 1) / 1024);
            character_set low = characters_between(rules, LOW_SURROGATES + at % 1024,
                                                   LOW_SURROGATES + (stop - 1) % 1024);
            push_word(rules, &choices,
                      SEQUENCE(rules, spell_digits(rules, high, 0, 4, &hexadecimal),
                               literal_phrase(rules, "\\u"),
                               spell_digits(rules, low, 0, 4, &hexadecimal)));
            at = stop;
        }
    }

    free(ranges.words);
    return finish_choice(rules, &choices);
}

static phrase spell_escapes(grammar *rules, character_set set, char quote) {
    const char meanings[] = {quote, '\\', '\b', '\f', '\n', '\r', '\t', '/'};
    const char letters[] = {quote, '\\', 'b', 'f', 'n', 'r', 't', '/'};
    byte_set short_forms = {0};
    for (size_t i = 0; i < sizeof meanings; i++)
        if (has_character(rules, set, (uint8_t)meanings[i]))
            set_bit(short_forms.bits, (uint8_t)letters[i]);

    /* Nobody writes printable ASCII with \u, except in free text, as in \u003c. */
    character_set numbered = set;
    if (cover_of(rules, set, ' ', '~') != COVERS_ALL)
        numbered = characters_without(rules, set, characters_between(rules, ' ', '~'));
    phrase number = CHOICE(rules, spell_digits(rules, numbered, 0, 4, &hexadecimal),
                           spell_surrogates(rules, set));

    phrase long_forms = SEQUENCE(rules, literal_phrase(rules, "u"), number);
    return SEQUENCE(rules, literal_phrase(rules, "\\"),
                    CHOICE(rules, byte_set_phrase(rules, &short_forms), long_forms));
}

phrase character_phrase(grammar *rules, character_set set, char quote) {
    memo_key key = {MEMO_SPELLING, {set, (uint8_t)quote}};
    phrase known;
    if (recall_memo(rules, key, &known))
        return known;

    set =
        characters_without(rules, set, characters_between(rules, HIGH_SURROGATES, LAST_SURROGATE));
    if (!quote)
        return keep_memo(rules, key, spell_utf8(rules, set));

    word_list reserved = {0};
    push_words(rules, &reserved, (uint32_t[]){0, 0x1f, '\\', '\\', (uint8_t)quote, (uint8_t)quote},
               6);
    phrase plain =
        spell_utf8(rules, characters_without(rules, set, finish_characters(rules, &reserved)));
    return keep_memo(rules, key, CHOICE(rules, plain, spell_escapes(rules, set, quote)));
}

phrase any_text(grammar *rules) {
    return repeat_phrase(rules, character_phrase(rules, all_characters(rules), 0), 0, UNBOUNDED);
}
