/* Unigram: of all the ways to cut a piece into tokens, the one whose scores have the highest sum.
 * The Viterbi algorithm finds it. */
#include "vocabulary.h"

/* A character without a token scores this much less than the worst token. */
#define UNKNOWN_PENALTY 10

/* The best way to cut the text before some byte. */
struct best_cut {
    double score;
    uint32_t length; /* of its last token; 0 if no way is known yet */
    int32_t id;      /* NO_TOKEN for an unknown character */
};

void note_lowest_score(vocabulary *words) {
    for (size_t id = 0; id < words->count; id++)
        if (words->tokens[id].flags & TOKEN_MERGEABLE)
            words->lowest_score = MIN(words->lowest_score, words->tokens[id].score);
}

static void offer_token(best_cut *cuts, size_t start, size_t length, int32_t id, double score) {
    best_cut *end = &cuts[start + length];
    score += cuts[start].score;
    if (!end->length || score > end->score)
        *end = (best_cut){score, (uint32_t)length, id};
}

static void offer_tokens_at(const vocabulary *words, text_span text, size_t start, best_cut *cuts) {
    const size_t first_size = character_at(text, start).size;
    for (size_t end = start; end < text.length;) {
        end += character_at(text, end).size;
        size_t length = end - start;
        if (length > MAX(words->longest_spelling, first_size))
            return;

        int32_t id = find_plain_token(words, (text_span){text.bytes + start, length});
        if (id != NO_TOKEN)
            offer_token(cuts, start, length, id, words->tokens[id].score);
        else if (length == first_size)
            offer_token(cuts, start, length, id, (double)words->lowest_score - UNKNOWN_PENALTY);
    }
}

/* A run of unknown characters becomes its bytes, or else one token. */
static bp_status append_unknown_backwards(const vocabulary *words, text_span run, id_list *out,
                                          bp_error *error) {
    if (has_byte_tokens(words, run)) {
        for (size_t i = run.length; i--;)
            TRY(append_id(out, words->byte_tokens[(uint8_t)run.bytes[i]], error));
        return BP_OK;
    }

    if (words->unknown == NO_TOKEN)
        return FAIL(error, BP_INVALID, "the tokenizer has no token for an unknown character");
    return append_id(out, words->unknown, error);
}

static bp_status append_backwards(const vocabulary *words, text_span text, const best_cut *cuts,
                                  id_list *out, bp_error *error) {
    for (size_t end = text.length; end;) {
        size_t start = end - cuts[end].length;
        if (cuts[end].id != NO_TOKEN) {
            TRY(append_id(out, cuts[end].id, error));
        } else {
            while (start && cuts[start].id == NO_TOKEN)
                start -= cuts[start].length;
            text_span run = {text.bytes + start, end - start};
            TRY(append_unknown_backwards(words, run, out, error));
        }
        end = start;
    }
    return BP_OK;
}

bp_status encode_unigrams(piece_encoder *encoder, text_span text, id_list *out, bp_error *error) {
    if (!RESERVE(encoder->cuts, encoder->cut_capacity, text.length + 1))
        return NO_MEMORY(error);

    memset(encoder->cuts, 0, (text.length + 1) * sizeof *encoder->cuts);
    for (size_t start = 0; start < text.length; start += character_at(text, start).size)
        offer_tokens_at(encoder->words, text, start, encoder->cuts);

    size_t first = out->count;
    TRY(append_backwards(encoder->words, text, encoder->cuts, out, error));
    for (size_t end = out->count; first + 1 < end; first++, end--) {
        int32_t id = out->ids[first];
        out->ids[first] = out->ids[end - 1];
        out->ids[end - 1] = id;
    }
    return BP_OK;
}
