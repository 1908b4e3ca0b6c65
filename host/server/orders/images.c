/* Images come inline, as base64. No URL is ever fetched, and no path opened. */
#include "orders.h"
#include "support/notation/base64.h"

bp_status add_image(json_t *message, json_t *data, bp_error *error) {
    if (!json_is_string(data))
        return FAIL(error, BP_INVALID, "an image must be a string of base64, or a data URL");

    json_t *part = json_pack("{s:s, s:O}", "type", "image", "data", data);
    if (json_array_append_new(json_object_get(message, "content"), part) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

bp_status add_image_part(json_t *message, const json_t *part, bp_error *error) {
    const json_t *source = field_of(part, "source");
    if (field_of(part, "file_id") || field_of(source, "file_id"))
        return FAIL(error, BP_UNSUPPORTED, "'file_id' is not supported; send the image inline");

    /* Anthropic's API has the first two, and OpenAI's the others. */
    json_t *url = field_of(part, "image_url");
    json_t *const places[] = {field_of(source, "data"), field_of(source, "url"),
                              field_of(url, "url"), url};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (places[i])
            return add_image(message, places[i], error);
    return FAIL(error, BP_INVALID, "an image needs its 'image_url' or its 'source'");
}

bp_status add_listed_images(json_t *message, const json_t *from, bp_error *error) {
    json_t *images = NULL;
    TRY(read_value(from, "images", JSON_ARRAY, &images, error));
    for (size_t i = 0; i < json_array_size(images); i++)
        TRY(add_image(message, json_array_get(images, i), error));
    return BP_OK;
}

bp_status take_image(order *asked, json_t *part, bp_error *error) {
    uint32_t *count = &asked->options.image_count;
    if (*count == BP_MOST_IMAGES)
        return FAIL(error, BP_INVALID, "a request may have %d images at most", BP_MOST_IMAGES);

    const json_t *data = json_object_get(part, "data");
    uint8_t *bytes;
    size_t size;
    bp_status status =
        decode_base64(json_string_value(data), json_string_length(data), &bytes, &size, error);
    if (status != BP_OK) {
        prefix_error(error, "image %u", *count + 1);
        return status;
    }

    asked->images[(*count)++] = (bp_image){bytes, size};
    json_object_del(part, "data");
    return BP_OK;
}
