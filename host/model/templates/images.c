/* Only a marker that the template itself wrote counts, so no text can pass for an image. */
#include "conversation.h"

#define NUMBER_KEY "image_number"

json_t *make_image_part(uint32_t number) {
    return json_pack("{ss sI}", "type", "image", NUMBER_KEY, (json_int_t)number);
}

int64_t number_of_image_part(const json_t *part) {
    const json_t *number = json_object_get(part, NUMBER_KEY);
    if (!json_is_integer(number) || strcmp(json_text_at(part, "type"), "image") != 0)
        return -1;
    return json_integer_value(number);
}

typedef struct {
    const bp_tokenizer *tokenizer;
    const json_t *messages;
    text_span text;
    const uint8_t *origins;
    prompt_images *images;
    prompt_draft *draft;
    bp_error *error;

    size_t message, part; /* where the search for the next image part goes on */
    bool *is_placed;      /* for each image */
    size_t tokenized;     /* bytes of the draft */
    size_t leading_count; /* of the ids that start every text, such as BOS */
    int32_t placeholder;
} placing;

/* Tokens ------------------------------------------------------------------------------------- */

/* The ids of a text of the template's own: how many there are, and the last. */
static bp_status try_spelling(const placing *job, const char *text, size_t *count, int32_t *last) {
    int32_t *ids;
    TRY(tokenize_prompt(job->tokenizer, (text_span){text, strlen(text)}, NULL, &ids, count,
                        job->error));
    *last = *count ? ids[*count - 1] : 0;
    free(ids);
    return BP_OK;
}

static bp_status find_tokens(placing *job) {
    const image_words *words = job->images->words;
    size_t count;
    int32_t id;
    TRY(try_spelling(job, "", &job->leading_count, &id));
    TRY(try_spelling(job, words->marker, &count, &id));
    if (count != job->leading_count + 1)
        return FAIL(job->error, BP_UNSUPPORTED,
                    "the model has no token %s, so it wasn't made for this image encoder",
                    words->marker);

    /* The model never reads the placeholder, so some GGUF files leave it out. */
    TRY(try_spelling(job, words->placeholder, &count, &id));
    job->placeholder = count == job->leading_count + 1 ? id : 0;
    return BP_OK;
}

/* A special token follows every tile, so the text between tiles can be tokenized on its own. */
static bp_status tokenize_pending_text(placing *job) {
    prompt_draft *draft = job->draft;
    text_span pending = {draft->text + job->tokenized, draft->length - job->tokenized};
    int32_t *ids;
    size_t count;
    TRY(tokenize_prompt(job->tokenizer, pending, draft->origins + job->tokenized, &ids, &count,
                        job->error));

    size_t skipped = job->tokenized ? job->leading_count : 0;
    bool has_room = RESERVE(draft->ids, draft->capacity, draft->count + count);
    for (size_t i = skipped; has_room && i < count; i++)
        draft->ids[draft->count++] = ids[i];
    free(ids);
    return has_room ? BP_OK : NO_MEMORY(job->error);
}

/* Text --------------------------------------------------------------------------------------- */

static void add_own_text(prompt_draft *draft, const char *text, size_t length) {
    memcpy(draft->text + draft->length, text, length);
    memset(draft->origins + draft->length, ORIGIN_TEMPLATE, length);
    draft->length += length;
}

static bp_status add_tile(placing *job, uint32_t number, uint32_t tile) {
    prompt_draft *draft = job->draft;
    prompt_images *images = job->images;
    uint32_t tokens = images->spelled[number].tile_tokens;
    TRY(tokenize_pending_text(job));
    if (!RESERVE(draft->ids, draft->capacity, draft->count + tokens))
        return NO_MEMORY(job->error);

    images->tiles[images->tile_count++] = (placed_tile){number, tile, draft->count};
    for (uint32_t i = 0; i < tokens; i++) {
        add_own_text(draft, images->words->placeholder, strlen(images->words->placeholder));
        draft->ids[draft->count++] = job->placeholder;
    }
    job->tokenized = draft->length;
    return BP_OK;
}

static bp_status add_image(placing *job, int64_t number) {
    if (number < 0 || number >= job->images->count || job->is_placed[number])
        return FAIL(job->error, BP_INVALID, "the chat template writes %s where there is no image",
                    job->images->words->marker);
    job->is_placed[number] = true;

    uint32_t tile = 0;
    for (const char *at = job->images->spelled[number].text; *at; at++) {
        if (*at == *TILE_MARK)
            TRY(add_tile(job, (uint32_t)number, tile++));
        else
            add_own_text(job->draft, at, 1);
    }
    return BP_OK;
}

/* Markers ------------------------------------------------------------------------------------ */

static bool is_own_text_at(const placing *job, size_t at, const char *text) {
    for (; *text; text++, at++)
        if (at == job->text.length || job->text.bytes[at] != *text ||
            job->origins[at] != ORIGIN_TEMPLATE)
            return false;
    return true;
}

/* -1 if there is none. */
static int64_t take_next_part(placing *job) {
    for (; job->message < json_array_size(job->messages); job->message++, job->part = 0) {
        const json_t *content =
            json_object_get(json_array_get(job->messages, job->message), "content");
        while (job->part < json_array_size(content)) {
            int64_t number = number_of_image_part(json_array_get(content, job->part++));
            if (number >= 0)
                return number;
        }
    }
    return -1;
}

/* Of the image whose marker ends at *at, which moves past a number that is written out. */
static int64_t take_number(placing *job, size_t *at) {
    for (uint32_t number = 0; number < job->images->count; number++) {
        char written[16];
        format_into(written, sizeof written, IMAGE_NUMBER_FORMAT, number);
        if (is_own_text_at(job, *at, written)) {
            *at += strlen(written);
            return number;
        }
    }
    return take_next_part(job);
}

static bp_status replace_markers(placing *job) {
    const char *marker = job->images->words->marker;
    prompt_draft *draft = job->draft;
    for (size_t at = 0; at < job->text.length;) {
        if (is_own_text_at(job, at, marker)) {
            at += strlen(marker);
            TRY(add_image(job, take_number(job, &at)));
        } else {
            draft->text[draft->length] = job->text.bytes[at];
            draft->origins[draft->length++] = job->origins[at++];
        }
    }

    for (uint32_t i = 0; i < job->images->count; i++)
        if (!job->is_placed[i])
            return FAIL(job->error, BP_INVALID, "the chat template leaves out image %u", i + 1);
    draft->text[draft->length] = 0;
    return tokenize_pending_text(job);
}

static bp_status allocate_draft(placing *job) {
    prompt_images *images = job->images;
    size_t bytes = job->text.length + 1, tiles = 0;
    for (uint32_t i = 0; i < images->count; i++) {
        const spelled_image *image = &images->spelled[i];
        tiles += image->tile_count;
        bytes += strlen(image->text) +
                 strlen(images->words->placeholder) * image->tile_count * image->tile_tokens;
    }

    free(images->tiles);
    images->tiles = NEW_ARRAY(placed_tile, tiles);
    images->tile_count = 0;
    job->draft->text = malloc(bytes);
    job->draft->origins = malloc(bytes);
    job->is_placed = NEW_ARRAY(bool, images->count);
    if (!images->tiles || !job->draft->text || !job->draft->origins || !job->is_placed)
        return NO_MEMORY(job->error);
    return BP_OK;
}

bp_status place_images(const bp_tokenizer *tokenizer, const json_t *conversation, text_span text,
                       const uint8_t *origins, prompt_images *images, prompt_draft *draft,
                       bp_error *error) {
    placing job = {.tokenizer = tokenizer,
                   .messages = messages_of(conversation),
                   .text = text,
                   .origins = origins,
                   .images = images,
                   .draft = draft,
                   .error = error};
    TRY(find_tokens(&job));

    bp_status status = allocate_draft(&job);
    if (status == BP_OK)
        status = replace_markers(&job);
    free(job.is_placed);
    return status;
}
