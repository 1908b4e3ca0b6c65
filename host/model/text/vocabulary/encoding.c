/* Byte-pair encoding of one piece. It starts as single characters, and neighbours merge, best
 * first, until none can. A list of merges says which are best; SentencePiece has none, and goes by
 * the score of the token that a merge would make. */
#include "vocabulary.h"

#define NO_PART UINT32_MAX

/* The parts form a list. One that was merged away has no length. */
struct piece_part {
    uint32_t start, length;
    uint32_t previous, next;
    int32_t id;
};

/* A merge of a part with the next. */
struct merge_offer {
    float cost; /* the lowest merges first, and then the leftmost */
    uint32_t left;
    uint32_t length; /* of the result; it shows when an offer has gone stale */
    int32_t result;
};

bp_status append_id(id_list *list, int32_t id, bp_error *error) {
    if (!RESERVE(list->ids, list->capacity, list->count + 1))
        return NO_MEMORY(error);

    list->ids[list->count++] = id;
    return BP_OK;
}

bp_status append_all(id_list *list, const id_list *added, bp_error *error) {
    for (size_t i = 0; i < added->count; i++)
        TRY(append_id(list, added->ids[i], error));
    return BP_OK;
}

void free_piece_encoder(piece_encoder *encoder) {
    free(encoder->parts);
    free(encoder->offers);
    free(encoder->cuts);
}

/* Plain text never turns into a token that steers, even if merges lead there. */
static int32_t if_mergeable(const vocabulary *words, int32_t id) {
    if (id == NO_TOKEN)
        return NO_TOKEN;

    unsigned flags = words->tokens[id].flags;
    return flags & TOKEN_MERGEABLE && !(flags & TOKEN_STEERS) ? id : NO_TOKEN;
}

int32_t find_plain_token(const vocabulary *words, text_span spelling) {
    return if_mergeable(words, find_token(words, spelling));
}

static bool comes_first(merge_offer a, merge_offer b) {
    return a.cost < b.cost || (a.cost == b.cost && a.left < b.left);
}

/* The heap already has room. */
static void push_offer(piece_encoder *encoder, merge_offer offer) {
    merge_offer *heap = encoder->offers;
    size_t at = encoder->offer_count++;
    while (at && comes_first(offer, heap[(at - 1) / 2])) {
        heap[at] = heap[(at - 1) / 2];
        at = (at - 1) / 2;
    }
    heap[at] = offer;
}

static merge_offer pop_offer(piece_encoder *encoder) {
    merge_offer *heap = encoder->offers;
    merge_offer best = heap[0];
    size_t count = --encoder->offer_count;
    merge_offer moved = heap[count];

    size_t at = 0;
    while (2 * at + 1 < count) {
        size_t child = 2 * at + 1;
        if (child + 1 < count && comes_first(heap[child + 1], heap[child]))
            child++;
        if (!comes_first(heap[child], moved))
            break;

        heap[at] = heap[child];
        at = child;
    }
    heap[at] = moved;
    return best;
}

static void offer_merge(piece_encoder *encoder, text_span spelling, uint32_t left) {
    if (left == NO_PART || encoder->parts[left].next == NO_PART)
        return;

    const vocabulary *words = encoder->words;
    const piece_part *first = &encoder->parts[left];
    const piece_part *second = &encoder->parts[first->next];
    merge_offer offer = {.left = left, .length = first->length + second->length};
    if (words->merges) {
        const merge_rule *rule = find_merge(words, first->id, second->id);
        if (!rule)
            return;
        offer.result = rule->result;
        offer.cost = (float)rule->rank;
    } else {
        offer.result = find_token(words, (text_span){spelling.bytes + first->start, offer.length});
        if (offer.result == NO_TOKEN)
            return;
        offer.cost = -words->tokens[offer.result].score;
    }

    if (if_mergeable(words, offer.result) != NO_TOKEN)
        push_offer(encoder, offer);
}

static void merge_parts(piece_encoder *encoder, text_span spelling) {
    piece_part *parts = encoder->parts;
    for (uint32_t i = 0; i < encoder->part_count; i++)
        offer_merge(encoder, spelling, i);

    while (encoder->offer_count) {
        merge_offer best = pop_offer(encoder);
        piece_part *left = &parts[best.left];
        if (!left->length || left->next == NO_PART ||
            left->length + parts[left->next].length != best.length)
            continue;

        piece_part *right = &parts[left->next];
        right->length = 0;
        left->length = best.length;
        left->id = best.result;
        left->next = right->next;
        if (left->next != NO_PART)
            parts[left->next].previous = best.left;

        offer_merge(encoder, spelling, left->previous);
        offer_merge(encoder, spelling, best.left);
    }
}

static void add_part(piece_encoder *encoder, size_t start, size_t length, int32_t id) {
    uint32_t index = (uint32_t)encoder->part_count++;
    piece_part *added = &encoder->parts[index];
    *added = (piece_part){(uint32_t)start, (uint32_t)length, NO_PART, NO_PART, id};
    if (index) {
        added->previous = index - 1;
        encoder->parts[index - 1].next = index;
    }
}

bool has_byte_tokens(const vocabulary *words, text_span text) {
    for (size_t i = 0; i < text.length; i++)
        if (words->byte_tokens[(uint8_t)text.bytes[i]] == NO_TOKEN)
            return false;
    return words->falls_back_to_bytes;
}

/* A character that has no token becomes its bytes, or the unknown token, or nothing. */
static size_t find_stand_ins(const vocabulary *words, text_span character, bool *follows_unknown,
                             int32_t ids[4]) {
    /* SentencePiece takes a mark for a space as the space itself. */
    if (!words->merges && spans_equal(character, span_of_string(SPACE_MARK)))
        character = span_of_string(" ");

    if (has_byte_tokens(words, character)) {
        for (size_t i = 0; i < character.length; i++)
            ids[i] = words->byte_tokens[(uint8_t)character.bytes[i]];
        *follows_unknown = false;
        return character.length;
    }

    if (words->unknown == NO_TOKEN || (*follows_unknown && words->fuses_unknown))
        return 0;

    ids[0] = words->unknown;
    *follows_unknown = true;
    return 1;
}

/* Listed merges go by ids, so stand-ins take part in them. Merging by score goes by the text, so
 * there a character keeps its place, and is only replaced at the end. */
static void split_into_parts(piece_encoder *encoder, text_span spelling) {
    const vocabulary *words = encoder->words;
    bool follows_unknown = false;
    encoder->part_count = 0;
    for (size_t at = 0; at < spelling.length;) {
        utf8_character next = character_at(spelling, at);
        text_span character = {spelling.bytes + at, next.size};
        int32_t id;
        if ((uint32_t)next.code < COUNT_OF(words->character_tokens))
            id = words->character_tokens[next.code];
        else
            id = find_plain_token(words, character);

        if (id != NO_TOKEN || !words->merges) {
            add_part(encoder, at, next.size, id);
            follows_unknown = false;
        } else {
            int32_t ids[4];
            size_t count = find_stand_ins(words, character, &follows_unknown, ids);
            for (size_t i = 0; i < count; i++)
                add_part(encoder, at + i, 1, ids[i]);
        }
        at += next.size;
    }
}

static bp_status append_parts(const piece_encoder *encoder, text_span spelling, id_list *out,
                              bp_error *error) {
    bool follows_unknown = false;
    uint32_t first = encoder->part_count ? 0 : NO_PART;
    for (uint32_t at = first; at != NO_PART; at = encoder->parts[at].next) {
        const piece_part *part = &encoder->parts[at];
        if (part->id != NO_TOKEN) {
            TRY(append_id(out, part->id, error));
            follows_unknown = false;
            continue;
        }

        int32_t ids[4];
        text_span character = {spelling.bytes + part->start, part->length};
        size_t count = find_stand_ins(encoder->words, character, &follows_unknown, ids);
        for (size_t i = 0; i < count; i++)
            TRY(append_id(out, ids[i], error));
    }
    return BP_OK;
}

bp_status encode_piece(piece_encoder *encoder, text_span spelling, id_list *out, bp_error *error) {
    if (encoder->words->method == BY_WORD_PIECES)
        return encode_word(encoder->words, spelling, out, error);
    if (encoder->words->method == BY_UNIGRAMS)
        return encode_unigrams(encoder, spelling, out, error);

    if (encoder->words->takes_whole_pieces) {
        int32_t whole = find_plain_token(encoder->words, spelling);
        if (whole != NO_TOKEN)
            return append_id(out, whole, error);
    }

    /* Each merge takes one offer and makes two, and there are fewer merges than parts. */
    if (!RESERVE(encoder->parts, encoder->part_capacity, spelling.length) ||
        !RESERVE(encoder->offers, encoder->offer_capacity, 2 * spelling.length))
        return NO_MEMORY(error);

    split_into_parts(encoder, spelling);
    merge_parts(encoder, spelling);
    return append_parts(encoder, spelling, out, error);
}
