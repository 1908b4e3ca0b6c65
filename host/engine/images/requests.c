/* Takes a request's images out of its conversation. */
#include "images.h"
#include "support/notation/base64.h"

static bool is_image_part(const json_t *part) {
    const char *type = json_text_at(part, "type");
    return strcmp(type, "image") == 0 || strcmp(type, "image_url") == 0 ||
           strcmp(type, "input_image") == 0;
}

/* Where OpenAI's two APIs have it, and where Transformers does. Null if the part has none. */
static const json_t *find_inline_data(const json_t *part) {
    static const char *const keys[] = {"image_url", "url", "image"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *value = json_object_get(part, keys[i]);
        if (json_is_object(value))
            value = json_object_get(value, "url");
        if (json_is_string(value))
            return value;
    }
    return NULL;
}

typedef struct {
    const bp_request_options *options;
    uint32_t taken; /* of its images */
    request_images *found;
} gathering;

static bp_status hold_part(gathering *job, const json_t *part, stored_image **image,
                           bp_error *error) {
    image_store *store = job->found->store;
    const json_t *data = find_inline_data(part);
    if (!data && job->taken == job->options->image_count)
        return FAIL(error, BP_INVALID,
                    "its part has no data; write it as {\"type\": \"image_url\", \"image_url\": "
                    "{\"url\": \"data:image/png;base64,...\"}}");
    if (!data)
        return hold_image(store, job->options->images[job->taken++], image, error);

    uint8_t *bytes;
    size_t size;
    TRY(decode_base64(json_string_value(data), json_string_length(data), &bytes, &size, error));
    bp_status status = hold_image(store, (bp_image){bytes, size}, image, error);
    free(bytes);
    return status;
}

static bp_status make_room(request_images *found, bp_error *error) {
    prompt_images *in_prompt = &found->in_prompt;
    if (in_prompt->count == BP_MOST_IMAGES)
        return FAIL(error, BP_INVALID, "a conversation may have %d images at most", BP_MOST_IMAGES);
    if (found->images)
        return BP_OK;

    found->images = NEW_ARRAY(stored_image *, BP_MOST_IMAGES);
    in_prompt->spelled = NEW_ARRAY(spelled_image, BP_MOST_IMAGES);
    if (!found->images || !in_prompt->spelled)
        return NO_MEMORY(error);
    return BP_OK;
}

static bp_status take_part(gathering *job, json_t *content, size_t index, bp_error *error) {
    request_images *found = job->found;
    prompt_images *in_prompt = &found->in_prompt;
    TRY(make_room(found, error));

    uint32_t number = in_prompt->count;
    bp_status status =
        hold_part(job, json_array_get(content, index), &found->images[number], error);
    if (status != BP_OK) {
        prefix_error(error, "image %u", number + 1);
        return status;
    }
    in_prompt->count++;

    const vision_model *vision = vision_of_store(found->store);
    const image_layout *layout = &found->images[number]->layout;
    in_prompt->words = words_of_vision(vision);
    in_prompt->spelled[number] = (spelled_image){.text = spell_image(vision, layout),
                                                 .tile_count = layout->tile_count,
                                                 .tile_tokens = layout->tile_tokens};
    if (!in_prompt->spelled[number].text ||
        json_array_set_new(content, index, make_image_part(number)) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

bp_status gather_images(json_t *conversation, const bp_request_options *options,
                        request_images *found, bp_error *error) {
    gathering job = {.options = options, .found = found};
    const json_t *messages = messages_of(conversation);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *content = json_object_get(json_array_get(messages, i), "content");
        for (size_t j = 0; j < json_array_size(content); j++)
            if (is_image_part(json_array_get(content, j)))
                TRY(take_part(&job, content, j, error));
    }

    if (job.taken < options->image_count)
        return FAIL(error, BP_INVALID,
                    "the request has %u images, but its conversation has a part {\"type\": "
                    "\"image\"} for only %u",
                    options->image_count, job.taken);
    return BP_OK;
}

bp_status check_images(const request_images *found, bp_error *error) {
    for (uint32_t i = 0; i < found->in_prompt.count; i++) {
        bp_status status = check_image(found->store, found->images[i], error);
        if (status != BP_OK) {
            prefix_error(error, "image %u", i + 1);
            return status;
        }
    }
    return BP_OK;
}

void release_images(request_images *found) {
    for (uint32_t i = 0; i < found->in_prompt.count; i++) {
        release_image(found->store, found->images[i]);
        free(found->in_prompt.spelled[i].text);
    }
    free((void *)found->images);
    free(found->in_prompt.spelled);
    free(found->in_prompt.tiles);
}

void mark_image_tokens(const request_images *found, int32_t *ids) {
    for (size_t i = 0; i < found->in_prompt.tile_count; i++) {
        const placed_tile *tile = &found->in_prompt.tiles[i];
        const stored_image *image = found->images[tile->image];
        for (uint32_t j = 0; j < image->layout.tile_tokens; j++)
            ids[tile->start + j] = image->id;
    }
}
