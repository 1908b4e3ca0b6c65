/* Makes an encoder's input: a text or a pair of texts, among the tokens that the post-processor
 * adds, and cut to a length as the `tokenizers` library would cut it. */
#include "tokenizer.h"

/* Tokenizing stops this far past the limit, since the rest would only be counted. */
#define MOST_COUNTED_TOKENS 65536

static bp_status tokenize_part(const bp_tokenizer *tokenizer, text_span text,
                               const uint8_t *origins, id_list *part, framed_text *result,
                               bp_error *error) {
    size_t enough = tokenizer->cuts_left ? SIZE_MAX : result->limit + MOST_COUNTED_TOKENS;
    TRY(tokenize_start(tokenizer, text, origins, enough, part, error));

    result->uncut_count += part->count;
    result->is_uncounted |= part->count >= enough;
    return BP_OK;
}

/* Takes from the longer text first. */
static void share_room(size_t room, size_t kept[2]) {
    if (kept[0] + kept[1] <= room)
        return;

    size_t *shorter = &kept[kept[0] > kept[1]], *longer = &kept[kept[0] <= kept[1]];
    *shorter = MIN(*shorter, room / 2);
    *longer = room - *shorter;
}

static void append_ids(framed_text *result, const int32_t *ids, size_t count) {
    if (count)
        memcpy(result->ids + result->count, ids, count * sizeof *ids);
    result->count += count;
}

static bp_status fill_frame(const bp_tokenizer *tokenizer, const text_frame *frame,
                            const id_list parts[2], framed_text *result, bp_error *error) {
    size_t added = frame->before.count + frame->between.count + frame->after.count;
    size_t kept[2] = {parts[0].count, parts[1].count};
    if (added >= result->limit)
        return FAIL(error, BP_INVALID,
                    "a length of %zu tokens leaves no room for a text beside the model's own %zu",
                    result->limit, added);
    share_room(result->limit - added, kept);

    result->uncut_count += added;
    result->ids = NEW_ARRAY(int32_t, added + kept[0] + kept[1]);
    if (!result->ids)
        return NO_MEMORY(error);

    const id_list *leads[2] = {&frame->before, &frame->between};
    for (size_t i = 0; i < COUNT_OF(leads); i++) {
        append_ids(result, leads[i]->ids, leads[i]->count);
        result->first_type_count = result->count;

        size_t skipped = tokenizer->cuts_left ? parts[i].count - kept[i] : 0;
        if (kept[i])
            append_ids(result, parts[i].ids + skipped, kept[i]);
    }
    append_ids(result, frame->after.ids, frame->after.count);

    if (!frame->has_second_type)
        result->first_type_count = result->count;
    return BP_OK;
}

static bp_status frame_texts(const bp_tokenizer *tokenizer, const text_frame *frame,
                             const text_span *texts, size_t count, framed_text *result,
                             bp_error *error) {
    id_list parts[2] = {0};
    bp_status status = BP_OK;
    for (size_t i = 0; i < count && status == BP_OK; i++)
        status = tokenize_part(tokenizer, texts[i], NULL, &parts[i], result, error);
    if (status == BP_OK)
        status = fill_frame(tokenizer, frame, parts, result, error);

    free(parts[0].ids);
    free(parts[1].ids);
    return status;
}

bp_status frame_text(const bp_tokenizer *tokenizer, text_span text, size_t limit,
                     framed_text *result, bp_error *error) {
    const text_frame frame = {.before = tokenizer->leading, .after = tokenizer->trailing};
    *result = (framed_text){.limit = limit};
    return frame_texts(tokenizer, &frame, &text, 1, result, error);
}

bp_status frame_pair(const bp_tokenizer *tokenizer, text_span first, text_span second, size_t limit,
                     framed_text *result, bp_error *error) {
    *result = (framed_text){.limit = limit};
    if (tokenizer->has_odd_pairs)
        return FAIL(error, BP_UNSUPPORTED,
                    "%s: its post-processor's template for a pair of texts isn't supported",
                    tokenizer->model->path);
    return frame_texts(tokenizer, &tokenizer->pair, (text_span[]){first, second}, 2, result, error);
}

bp_status frame_question(const bp_tokenizer *tokenizer, text_span question, const uint8_t *origins,
                         text_span ending, size_t limit, framed_text *result, bp_error *error) {
    *result = (framed_text){.limit = limit};
    text_frame frame = {0};
    id_list parts[2] = {0};
    bp_status status = tokenize_start(tokenizer, ending, NULL, SIZE_MAX, &frame.after, error);
    if (status == BP_OK)
        status = tokenize_part(tokenizer, question, origins, parts, result, error);
    if (status == BP_OK)
        status = fill_frame(tokenizer, &frame, parts, result, error);

    free(frame.after.ids);
    free(parts[0].ids);
    return status;
}

size_t count_trailing_tokens(const bp_tokenizer *tokenizer) {
    return tokenizer->trailing.count;
}

int32_t id_of_spelling(const bp_tokenizer *tokenizer, const char *spelling) {
    return find_token(&tokenizer->words, span_of_string(spelling));
}
