/* The steps that turn one piece into another. */
#include <utf8proc.h>

#include "running.h"

static bp_status make_room(piece_buffer *out, size_t added, bp_error *error) {
    if (added > out->limit - out->length)
        return FAIL(error, BP_INVALID, "the tokenizer's steps make this text longer than %s",
                    format_size(out->limit).text);

    size_t needed = out->length + added + 1;
    if (!RESERVE(out->bytes, out->capacity, needed))
        return NO_MEMORY(error);
    if (out->has_origins && !RESERVE(out->origins, out->origins_capacity, needed))
        return NO_MEMORY(error);
    return BP_OK;
}

bp_status append_text(piece_buffer *out, text_span text, uint8_t origin, bp_error *error) {
    TRY(make_room(out, text.length, error));

    memcpy(out->bytes + out->length, text.bytes, text.length);
    if (out->has_origins)
        memset(out->origins + out->length, origin, text.length);
    out->length += text.length;
    return BP_OK;
}

bp_status append_piece(piece_buffer *out, piece added, bp_error *error) {
    size_t start = out->length;
    TRY(append_text(out, added.text, 0, error));

    if (added.origins)
        memcpy(out->origins + start, added.origins, added.text.length);
    return BP_OK;
}

uint8_t origin_of(piece text) {
    uint8_t highest = 0;
    for (size_t i = 0; text.origins && i < text.text.length; i++)
        highest = MAX(highest, text.origins[i]);
    return highest;
}

static bool wants_prefix(const step *prefix, piece text) {
    switch (prefix->prefix_rule) {
    case PREFIX_ALWAYS: return true;
    case PREFIX_IF_MISSING: return !span_starts_with(text.text, prefix->text);
    case PREFIX_FIRST_IF_MISSING:
        return text.first_bytes && !span_starts_with(text.text, prefix->text);
    default: return false;
    }
}

static bp_status add_prefix(const step *prefix, piece *text, piece_buffer *out, bp_error *error) {
    if (wants_prefix(prefix, *text))
        TRY(append_text(out, span_of_string(prefix->text), 0, error));
    if (text->first_bytes)
        text->first_bytes += out->length;
    return append_piece(out, *text, error);
}

static bp_status replace_matches(const step *replace, const pattern_matcher *matcher, piece *text,
                                 piece_buffer *out, bp_error *error) {
    pattern_search search = {.matcher = matcher, .pattern = replace->compiled, .text = text->text};
    for (;;) {
        size_t copied = search.end;
        TRY(find_next_match(&search, error));
        TRY(append_piece(out, part_of_piece(*text, copied, search.start), error));
        if (!search.has_match)
            return BP_OK;

        /* `tokenizers` places a replacement at its match's last character. If that, or what
         * follows a deletion, leads the result, then the result no longer starts the text. */
        bool moves_start = !*replace->text || search.end > character_at(text->text, 0).size;
        if (search.start == 0 && search.end > 0 && moves_start)
            text->first_bytes = 0;

        uint8_t origin = origin_of(part_of_piece(*text, search.start, search.end));
        TRY(append_text(out, span_of_string(replace->text), origin, error));
    }
}

/* Moves *at past a run of ASCII. */
static bp_status lower_ascii(piece text, size_t *at, piece_buffer *out, bp_error *error) {
    size_t start = *at;
    while (*at < text.text.length && (uint8_t)text.text.bytes[*at] < 0x80)
        ++*at;
    TRY(append_piece(out, part_of_piece(text, start, *at), error));

    for (char *letter = out->bytes + out->length - (*at - start); start < *at; start++, letter++)
        if (*letter >= 'A' && *letter <= 'Z')
            *letter += 'a' - 'A';
    return BP_OK;
}

static bp_status lower_case(piece text, piece_buffer *out, bp_error *error) {
    enum { CAPITAL_I_WITH_DOT = 0x130 };
    for (size_t at = 0; at < text.text.length;) {
        utf8_character next = character_at(text.text, at);
        if (next.code != STRAY_BYTE && next.code < 0x80) {
            TRY(lower_ascii(text, &at, out, error));
            continue;
        }

        piece original = part_of_piece(text, at, at + next.size);
        at += next.size;

        uint8_t bytes[4];
        text_span lowered = original.text;
        if (next.code == CAPITAL_I_WITH_DOT) {
            lowered = span_of_string("i\xcc\x87");
        } else if (next.code != STRAY_BYTE) {
            lowered.length = (size_t)utf8proc_encode_char(utf8proc_tolower(next.code), bytes);
            lowered.bytes = (const char *)bytes;
        }
        TRY(append_text(out, lowered, origin_of(original), error));
    }
    return BP_OK;
}

/* Only pre-tokenizers spell bytes, and origins no longer matter by then. */
static bp_status spell_bytes(piece text, piece_buffer *out, bp_error *error) {
    out->has_origins = false;
    TRY(make_room(out, 2 * text.text.length, error));

    for (size_t at = 0; at < text.text.length; at++) {
        int32_t code = code_of_byte((uint8_t)text.text.bytes[at]);
        out->length += (size_t)utf8proc_encode_char(code, (uint8_t *)out->bytes + out->length);
    }
    return BP_OK;
}

static bp_status map_characters(const step *map, piece text, piece_buffer *out, bp_error *error) {
    out->length = 0;
    if (map->kind == STEP_NORMALIZE)
        return normalize_unicode(map, text, out, error);
    if (map->kind == STEP_LOWERCASE)
        return lower_case(text, out, error);
    if (map->kind == STEP_CLEAN)
        return clean_text(map, text, out, error);
    if (map->kind == STEP_MAP)
        return apply_character_map(map, text, out, error);
    return spell_bytes(text, out, error);
}

/* The first character may become several, as a ligature does. Each of those starts the text. */
static bp_status map_start_and_whole(const step *map, piece *text, piece_buffer *out,
                                     bp_error *error) {
    size_t start_length = 0;
    while (start_length < MIN(text->first_bytes, text->text.length))
        start_length += character_at(text->text, start_length).size;

    if (start_length) {
        TRY(map_characters(map, part_of_piece(*text, 0, start_length), out, error));
        text->first_bytes = out->length;
    }
    return map_characters(map, *text, out, error);
}

bp_status rewrite_piece(const step *rewrite, const pattern_matcher *matcher, piece *text,
                        piece_buffer *out, bp_error *error) {
    out->length = 0;
    out->has_origins = text->origins != NULL;

    switch (rewrite->kind) {
    case STEP_PREFIX: TRY(add_prefix(rewrite, text, out, error)); break;
    case STEP_REPLACE: TRY(replace_matches(rewrite, matcher, text, out, error)); break;
    case STEP_NORMALIZE:
    case STEP_LOWERCASE:
    case STEP_CLEAN:
    case STEP_MAP:
    case STEP_SPELL_BYTES: TRY(map_start_and_whole(rewrite, text, out, error)); break;
    case STEP_SPLIT: return BP_OK;
    }

    text->text = (text_span){out->bytes, out->length};
    text->origins = out->has_origins ? out->origins : NULL;
    return BP_OK;
}
