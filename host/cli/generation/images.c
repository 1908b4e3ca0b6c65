/* Puts image files into a conversation. They go inline, so that a saved one stays whole. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "conversation.h"
#include "support/notation/base64.h"
#include "support/text_file.h"

/* The caller frees *bytes, even after a failure. */
static bp_status read_image_file(const char *path, char **bytes, size_t *size, bp_error *error) {
    if (strcmp(path, "-") == 0)
        return read_descriptor(STDIN_FILENO, BP_MOST_IMAGE_BYTES, bytes, size, error);

    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 && strstr(path, "://"))
        return FAIL(error, BP_NOT_FOUND, "no URL is fetched, so download the image first");
    if (descriptor < 0)
        return FAIL(error, BP_NOT_FOUND, "%s", strerror(errno));

    bp_status status = read_descriptor(descriptor, BP_MOST_IMAGE_BYTES, bytes, size, error);
    close(descriptor);
    return status;
}

static bp_status add_image_part(json_t *parts, bp_image image, bp_error *error) {
    bp_image_report about;
    TRY(bp_image_describe(image, &about, error));

    char prefix[48];
    format_into(prefix, sizeof prefix, "data:%s;base64,", about.media_type);
    char *url = encode_base64(prefix, image.bytes, image.size);
    json_t *part = json_pack("{ss s{ss}}", "type", "image_url", "image_url", "url", url);
    free(url);
    return json_array_append_new(parts, part) == 0 ? BP_OK : NO_MEMORY(error);
}

bp_status attach_image(conversation *talk, const char *path, bp_error *error) {
    if (!talk->attached)
        talk->attached = json_array();

    char *bytes = NULL;
    size_t size = 0;
    bp_status status = read_image_file(path, &bytes, &size, error);
    if (status == BP_OK)
        status = add_image_part(talk->attached, (bp_image){bytes, size}, error);
    free(bytes);

    if (status != BP_OK)
        prefix_error(error, "%s", path);
    return status;
}

bp_status attach_images(conversation *talk, const text_list *paths, bp_error *error) {
    for (size_t i = 0; i < paths->count; i++)
        TRY(attach_image(talk, paths->items[i], error));
    return BP_OK;
}

bp_status take_attached(conversation *talk, json_t *message, bp_error *error) {
    json_t *parts = talk->attached, *text = json_object_get(message, "content");
    if (!json_array_size(parts))
        return BP_OK;

    talk->attached = NULL;
    bool has_text =
        json_array_append_new(parts, json_pack("{ss sO}", "type", "text", "text", text)) == 0;
    if (json_object_set_new(message, "content", parts) != 0 || !has_text)
        return NO_MEMORY(error);
    return BP_OK;
}
