/* Turns a call's inputs into the tokens that the model takes. */
#include "embedding.h"
#include "host/model/text/text.h"
#include "support/threads.h"

/* Less text than this isn't worth starting a thread for. */
#define BYTES_PER_THREAD (16 * KIB)
#define MOST_THREADS 16

/* Joining texts ------------------------------------------------------------------------------ */

/* Start it zeroed. One check of `has_failed` serves for many appends. */
typedef struct {
    char *bytes;
    uint8_t *origins;
    size_t length, capacity, origins_capacity;
    bool has_failed;
} joined_text;

static text_span span_of_input(const bp_embedding_input *input) {
    return (text_span){input->length ? input->text : "", input->length};
}

static void append(joined_text *out, text_span text, text_origin origin) {
    size_t needed = out->length + text.length + 1;
    out->has_failed |= !RESERVE(out->bytes, out->capacity, needed) ||
                       !RESERVE(out->origins, out->origins_capacity, needed);
    if (out->has_failed)
        return;

    memcpy(out->bytes + out->length, text.bytes, text.length);
    memset(out->origins + out->length, (int)origin, text.length);
    out->length += text.length;
}

/* Gives the text itself if there is no prompt. */
static text_span after_prompt(const char *prompt, text_span text, joined_text *joined) {
    if (!*prompt)
        return text;

    append(joined, (text_span){prompt, strlen(prompt)}, ORIGIN_MESSAGE);
    append(joined, text, ORIGIN_MESSAGE);
    return (text_span){joined->bytes, joined->length};
}

/* The question holds the model's usual instruction, which another prompt replaces. */
static const char *usual_instruction(const embedding_description *embedding) {
    return *default_prompt(embedding) ? default_prompt(embedding) : USUAL_INSTRUCTION;
}

/* Fills in the question's places, and gives the rest of it after the last. */
static const char *write_question(const text_request *request, text_span document,
                                  joined_text *out) {
    const embedding_description *embedding = &request->embedder->model.embedding;
    const char *instruction = usual_instruction(embedding);
    const char *prompt = *request->prompt ? request->prompt : instruction;
    const char *const places[] = {instruction, QUERY_PLACE, DOCUMENT_PLACE};
    const text_span fillings[] = {
        {prompt, strlen(prompt)}, span_of_input(request->query), document};

    for (const char *rest = embedding->question;;) {
        const char *nearest = NULL;
        size_t chosen = 0;
        for (size_t i = 0; i < COUNT_OF(places); i++) {
            const char *found = strstr(rest, places[i]);
            if (found && (!nearest || found < nearest)) {
                nearest = found;
                chosen = i;
            }
        }
        if (!nearest)
            return rest;

        append(out, (text_span){rest, (size_t)(nearest - rest)}, ORIGIN_TEMPLATE);
        append(out, fillings[chosen], ORIGIN_MESSAGE);
        rest = nearest + strlen(places[chosen]);
    }
}

/* One text ----------------------------------------------------------------------------------- */

static bp_status frame_input(const text_request *request, text_span text, joined_text *joined,
                             framed_text *framed, bp_error *error) {
    const bp_embedder *embedder = request->embedder;
    const bp_tokenizer *tokenizer = embedder->tokenizer;
    const size_t limit = embedder->report.length;
    if (request->query && embedder->model.embedding.question) {
        const char *ending = write_question(request, text, joined);
        if (joined->has_failed)
            return NO_MEMORY(error);
        return frame_question(tokenizer, (text_span){joined->bytes, joined->length},
                              joined->origins, (text_span){ending, strlen(ending)}, limit, framed,
                              error);
    }

    text_span first = request->query ? span_of_input(request->query) : text;
    first = after_prompt(request->prompt, first, joined);
    if (joined->has_failed)
        return NO_MEMORY(error);
    if (request->query)
        return frame_pair(tokenizer, first, text, limit, framed, error);
    return frame_text(tokenizer, first, limit, framed, error);
}

/* If they are cut, they keep as many of their last tokens as the tokenizer would have added. */
static bp_status copy_ids(const bp_embedder *embedder, const bp_embedding_input *input,
                          framed_text *framed, bp_error *error) {
    size_t count = MIN(input->length, embedder->report.length);
    size_t trailing = MIN(count_trailing_tokens(embedder->tokenizer), count);
    *framed = (framed_text){.ids = NEW_ARRAY(int32_t, count),
                            .count = count,
                            .first_type_count = count,
                            .uncut_count = input->length};
    if (!framed->ids)
        return NO_MEMORY(error);

    memcpy(framed->ids, input->ids, count * sizeof *input->ids);
    memcpy(framed->ids + count - trailing, input->ids + input->length - trailing,
           trailing * sizeof *input->ids);
    return BP_OK;
}

static bp_status check_tokens(const text_request *request, const framed_text *framed,
                              bp_error *error) {
    const bp_embedder_report *sizes = &request->embedder->report;
    if (framed->uncut_count > framed->count && !request->may_cut)
        return FAIL(error, BP_INVALID, "%s %s%zu tokens, but the model takes %u at most",
                    request->query ? "with the query it has" : "the text has",
                    framed->is_uncounted ? "more than " : "", framed->uncut_count, sizes->length);
    if (!framed->count)
        return FAIL(error, BP_INVALID, "the text has no tokens");

    for (size_t i = 0; i < framed->count; i++)
        if (framed->ids[i] < 0 || (uint32_t)framed->ids[i] >= sizes->vocabulary_size)
            return FAIL(error, BP_INVALID, "the token %d isn't among the model's %u",
                        framed->ids[i], sizes->vocabulary_size);
    return BP_OK;
}

static bp_status make_text(const text_request *request, const bp_embedding_input *input,
                           input_text *text, bp_error *error) {
    if (request->query && input->ids)
        return FAIL(error, BP_INVALID, "a reranker takes texts, not tokens");

    framed_text framed = {0};
    joined_text joined = {0};
    bp_status status;
    if (input->ids)
        status = copy_ids(request->embedder, input, &framed, error);
    else
        status = frame_input(request, span_of_input(input), &joined, &framed, error);
    free(joined.bytes);
    free(joined.origins);

    text->ids = framed.ids;
    TRY(status);

    text->count = (uint32_t)framed.count;
    text->first_type_count = (uint32_t)framed.first_type_count;
    text->is_cut = framed.uncut_count > framed.count;
    return check_tokens(request, &framed, error);
}

/* All texts ---------------------------------------------------------------------------------- */

typedef struct {
    const text_request *request;
    input_text *texts;
    uint32_t part_count;
    struct {
        size_t failed_text;
        bp_status status;
        bp_error error;
    } parts[MOST_THREADS];
} shared_work;

static void make_part(void *user, uint32_t index) {
    shared_work *work = user;
    const text_request *request = work->request;
    size_t end = request->count * (index + 1) / work->part_count;
    for (size_t i = request->count * index / work->part_count; i < end; i++) {
        work->texts[i].place = i;
        bp_status status =
            make_text(request, &request->inputs[i], &work->texts[i], &work->parts[index].error);
        if (status != BP_OK) {
            work->parts[index].status = status;
            work->parts[index].failed_text = i;
            return;
        }
    }
}

static uint32_t count_parts(const text_request *request) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < request->count; i++)
        bytes += request->inputs[i].length + (request->query ? request->query->length : 0);

    uint64_t wanted = MIN(bytes / BYTES_PER_THREAD, MIN(request->count, MOST_THREADS));
    if (wanted < 2)
        return 1;

    uint32_t cores = usable_cores();
    return (uint32_t)MIN(wanted, cores);
}

/* The tokens that a text with only the prompt would have before its ending. */
static bp_status count_prompt_tokens(const text_request *request, size_t *count, bp_error *error) {
    const bp_embedder *embedder = request->embedder;
    *count = 0;
    if (!*request->prompt || !embedder->model.embedding.skips_prompt)
        return BP_OK;

    framed_text framed;
    TRY(frame_text(embedder->tokenizer, (text_span){request->prompt, strlen(request->prompt)},
                   embedder->report.length, &framed, error));
    free(framed.ids);
    *count = framed.count - count_trailing_tokens(embedder->tokenizer);
    return BP_OK;
}

static bp_status check_instruction(const text_request *request, bp_error *error) {
    const embedding_description *embedding = &request->embedder->model.embedding;
    if (embedding->question && *request->prompt &&
        !strstr(embedding->question, usual_instruction(embedding)))
        return FAIL(error, BP_INVALID, "this reranker's template has no place for an instruction");
    return BP_OK;
}

bp_status make_texts(const text_request *request, input_text *texts, bp_embedding_outcome *outcome,
                     bp_error *error) {
    size_t prompt_tokens;
    TRY(check_instruction(request, error));
    TRY(count_prompt_tokens(request, &prompt_tokens, error));

    shared_work work = {.request = request, .texts = texts, .part_count = count_parts(request)};
    run_parts(work.part_count, make_part, &work);
    for (uint32_t i = 0; i < work.part_count; i++) {
        if (work.parts[i].status == BP_OK)
            continue;

        outcome->failed_text = work.parts[i].failed_text;
        outcome->too_long = texts[outcome->failed_text].is_cut && !request->may_cut;
        return FAIL(error, work.parts[i].status, "%s", work.parts[i].error.message);
    }

    for (size_t i = 0; i < request->count; i++) {
        if (!request->inputs[i].ids)
            texts[i].first_pooled = (uint32_t)MIN(prompt_tokens, texts[i].count - 1);
        outcome->tokens += texts[i].count;
        outcome->cut_texts += texts[i].is_cut;
    }
    return BP_OK;
}
