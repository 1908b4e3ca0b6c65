/* SentencePiece's precompiled normalizer. Its map is the size of a double-array trie, that trie,
 * and then the replacements, each with a zero at its end. */
#include <utf8proc.h>

#include "running.h"

/* As in `tokenizers`, a longer cluster is mapped character by character. */
#define LONGEST_MAPPED_CLUSTER 5

static uint32_t word_at(const uint8_t *map, size_t index) {
    uint32_t word;
    memcpy(&word, map + index * sizeof word, sizeof word);
    return word;
}

bp_status add_character_map(step_list *list, text_span map, bp_error *error) {
    const uint8_t *bytes = (const uint8_t *)map.bytes;
    if (map.length < 2 * sizeof(uint32_t) || word_at(bytes, 0) > map.length - sizeof(uint32_t))
        return FAIL(error, BP_INVALID, "its precompiled_charsmap is damaged");
    TRY(add_step(list, (step){.kind = STEP_MAP}, error));

    /* One more zero ends even a damaged map's last replacement. */
    step *added = &list->steps[list->count - 1];
    added->map = NEW_ARRAY(uint8_t, map.length + 1);
    if (!added->map)
        return NO_MEMORY(error);

    memcpy(added->map, bytes, map.length);
    added->map_bytes = map.length;
    return BP_OK;
}

/* A place outside the trie matches no byte. */
static uint32_t unit_at(const step *mapping, uint32_t place) {
    if (place >= word_at(mapping->map, 0) / sizeof(uint32_t))
        return 0;
    return word_at(mapping->map, 1 + (size_t)place);
}

static uint32_t offset_of_children(uint32_t unit) {
    return unit >> 10 << (unit & 0x200 ? 8 : 0);
}

/* What the map gives for the shortest start of the text that it knows, or null. */
static const char *find_replacement(const step *mapping, text_span text) {
    const uint32_t leaf_bit = 1U << 31, has_leaf = 0x100;
    uint32_t place = offset_of_children(unit_at(mapping, 0));
    for (size_t i = 0; i < text.length && text.bytes[i]; i++) {
        uint8_t byte = (uint8_t)text.bytes[i];
        place ^= byte;
        uint32_t unit = unit_at(mapping, place);
        if ((unit & (leaf_bit | 0xff)) != byte)
            return NULL;

        place ^= offset_of_children(unit);
        if (!(unit & has_leaf))
            continue;

        size_t start = sizeof(uint32_t) + word_at(mapping->map, 0);
        start += unit_at(mapping, place) & ~leaf_bit;
        return start < mapping->map_bytes ? (const char *)mapping->map + start : NULL;
    }
    return NULL;
}

static size_t end_of_cluster(text_span text, size_t at) {
    int32_t state = 0;
    utf8_character last = character_at(text, at);
    for (at += last.size; at < text.length; at += last.size) {
        utf8_character next = character_at(text, at);
        bool are_plain = last.code < 0x80 && next.code < 0x80 && last.code != '\r';
        if (are_plain || last.code == STRAY_BYTE || next.code == STRAY_BYTE ||
            utf8proc_grapheme_break_stateful(last.code, next.code, &state))
            break;
        last = next;
    }
    return at;
}

/* Text that stays as it is goes out in long runs. */
typedef struct {
    const step *mapping;
    piece text;
    size_t copied;
    piece_buffer *out;
} mapper;

static bp_status replace_part(mapper *job, size_t start, size_t end, bool *is_replaced,
                              bp_error *error) {
    piece part = part_of_piece(job->text, start, end);
    const char *replacement = find_replacement(job->mapping, part.text);
    *is_replaced = replacement != NULL;
    if (!replacement)
        return BP_OK;

    /* Later steps count on valid text, unless the input wasn't. */
    text_span added = span_of_string(replacement);
    if (count_valid_bytes(added) < added.length)
        return FAIL(error, BP_INVALID, "the tokenizer's precompiled_charsmap is damaged");

    TRY(append_piece(job->out, part_of_piece(job->text, job->copied, start), error));
    job->copied = end;
    return append_text(job->out, added, origin_of(part), error);
}

static bp_status map_cluster(mapper *job, size_t start, size_t end, bp_error *error) {
    bool is_replaced = false;
    size_t size = character_at(job->text.text, start).size;
    if (size < end - start && end - start <= LONGEST_MAPPED_CLUSTER)
        TRY(replace_part(job, start, end, &is_replaced, error));
    if (is_replaced)
        return BP_OK;

    for (; start < end; start += size) {
        size = character_at(job->text.text, start).size;
        TRY(replace_part(job, start, start + size, &is_replaced, error));
    }
    return BP_OK;
}

bp_status apply_character_map(const step *mapping, piece text, piece_buffer *out, bp_error *error) {
    mapper job = {.mapping = mapping, .text = text, .out = out};
    for (size_t at = 0; at < text.text.length;) {
        size_t end = end_of_cluster(text.text, at);
        TRY(map_cluster(&job, at, end, error));
        at = end;
    }
    return append_piece(out, part_of_piece(text, job.copied, text.text.length), error);
}
