/* Keeps recent images. Few enough are kept that their files can simply be compared, so no hash can
 * give a false hit. */
#include <pthread.h>

#include "images.h"

/* Of the images that no request holds. */
#define MOST_IDLE_IMAGES 256
#define MOST_IDLE_BYTES (512 * MIB)
/* Of the tiles that wait for the encoder. Any more are made again when their turn comes. */
#define MOST_TILE_BYTES (256 * MIB)

TAILQ_HEAD(image_list, stored_image);

struct image_store {
    vision_model *vision;
    bp_status refusal; /* why there is none */
    bp_error reason;

    pthread_mutex_t lock;
    struct image_list images; /* the one that was used last comes first */
    uint32_t serial;          /* of the next new one */
    uint64_t tile_bytes;

    /* However many threads decode, together they take the memory of one largest image. */
    uint64_t pixels_in_decoding;
    pthread_cond_t has_decoded;
};

bp_status create_image_store(const bp_model *files, const bp_engine_options *options,
                             image_store **result, bp_error *error) {
    image_store *store = *result = NEW_ARRAY(image_store, 1);
    if (!store)
        return NO_MEMORY(error);

    pthread_mutex_init(&store->lock, NULL);
    pthread_cond_init(&store->has_decoded, NULL);
    TAILQ_INIT(&store->images);

    vision_options wanted = {options->projector, options->image_tokens};
    store->refusal = open_vision(files, wanted, &store->vision, &store->reason);
    bool is_demanded = options->projector || options->flags & BP_ENGINE_IMAGES;
    if (store->refusal == BP_OUT_OF_MEMORY || (store->refusal != BP_OK && is_demanded))
        return FAIL(error, store->refusal, "%s", store->reason.message);
    return BP_OK;
}

static uint64_t size_of_tiles(const image_tiles *tiles) {
    return CHANNELS * ((uint64_t)tiles->parts.width * tiles->parts.height +
                       (uint64_t)tiles->whole.width * tiles->whole.height);
}

static size_t count_tile_floats(const image_store *store, const stored_image *image) {
    return (size_t)image->layout.tile_tokens *
           (size_t)image_row_size(rules_of_vision(store->vision));
}

static void free_image(stored_image *image) {
    free((void *)image->file.bytes);
    free_tiles(&image->tiles);
    free(image->rows);
    free(image->is_encoded);
    free(image);
}

/* With the lock. */
static void forget_image(image_store *store, stored_image *image) {
    TAILQ_REMOVE(&store->images, image, link);
    store->tile_bytes -= size_of_tiles(&image->tiles);
    free_image(image);
}

void destroy_image_store(image_store *store) {
    if (!store)
        return;

    for (stored_image *image = TAILQ_FIRST(&store->images), *next; image; image = next) {
        next = TAILQ_NEXT(image, link);
        free_image(image);
    }
    close_vision(store->vision);
    pthread_cond_destroy(&store->has_decoded);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

const vision_model *vision_of_store(const image_store *store) {
    return store->vision;
}

/* Holding ------------------------------------------------------------------------------------ */

/* With the lock. */
static bp_status find_or_add(image_store *store, const stored_image *wanted, stored_image **found,
                             bp_error *error) {
    bp_image file = wanted->file;
    TAILQ_FOREACH (*found, &store->images, link)
        if ((*found)->file.size == file.size &&
            memcmp((*found)->file.bytes, file.bytes, file.size) == 0)
            return BP_OK;

    stored_image *added = NEW_ARRAY(stored_image, 1);
    if (!added)
        return NO_MEMORY(error);

    void *copy = malloc(file.size);
    *added = *wanted;
    added->file.bytes = copy;
    added->is_encoded = NEW_ARRAY(bool, wanted->layout.tile_count);
    if (!copy || !added->is_encoded) {
        free_image(added);
        return NO_MEMORY(error);
    }

    memcpy(copy, file.bytes, file.size);
    added->id = -1 - (int32_t)(store->serial++ % INT32_MAX);
    TAILQ_INSERT_HEAD(&store->images, added, link);
    *found = added;
    return BP_OK;
}

bp_status hold_image(image_store *store, bp_image file, stored_image **image, bp_error *error) {
    *image = NULL;
    if (!store->vision)
        return FAIL(error, store->refusal, "%s", store->reason.message);

    bp_image_report about;
    stored_image wanted = {.file = file};
    TRY(bp_image_describe(file, &about, error));
    TRY(lay_out_image(store->vision, (pixel_size){about.width, about.height}, &wanted.layout,
                      error));
    wanted.pixels = (uint64_t)about.width * about.height;

    pthread_mutex_lock(&store->lock);
    bp_status status = find_or_add(store, &wanted, image, error);
    if (status == BP_OK)
        (*image)->holders++;
    pthread_mutex_unlock(&store->lock);
    return status;
}

/* With the lock. The latest stays whatever its size, as the next turn of a chat will bring it. */
static void forget_stale_images(image_store *store) {
    uint64_t count = 0, bytes = 0;
    for (stored_image *image = TAILQ_FIRST(&store->images), *next; image; image = next) {
        next = TAILQ_NEXT(image, link);
        if (image->holders)
            continue;

        bytes += image->file.size + size_of_tiles(&image->tiles);
        if (image->rows)
            bytes += image->layout.tile_count * count_tile_floats(store, image) * sizeof(float);
        if (++count > 1 && (count > MOST_IDLE_IMAGES || bytes > MOST_IDLE_BYTES))
            forget_image(store, image);
    }
}

void release_image(image_store *store, stored_image *image) {
    pthread_mutex_lock(&store->lock);
    TAILQ_REMOVE(&store->images, image, link);
    TAILQ_INSERT_HEAD(&store->images, image, link);
    if (!--image->holders && !image->is_sound)
        forget_image(store, image);
    forget_stale_images(store);
    pthread_mutex_unlock(&store->lock);
}

/* Decoding ----------------------------------------------------------------------------------- */

bp_status check_image(image_store *store, stored_image *image, bp_error *error) {
    /* Enlarging a small image takes memory too. */
    const image_layout *layout = &image->layout;
    uint64_t pixels = (uint64_t)layout->tile_count * layout->tile.width * layout->tile.height;
    pixels = MIN(MAX(pixels, image->pixels), (uint64_t)BP_MOST_IMAGE_PIXELS);

    pthread_mutex_lock(&store->lock);
    while (!image->is_sound && store->pixels_in_decoding + pixels > (uint64_t)BP_MOST_IMAGE_PIXELS)
        pthread_cond_wait(&store->has_decoded, &store->lock);
    bool is_new = !image->is_sound;
    if (is_new)
        store->pixels_in_decoding += pixels;
    pthread_mutex_unlock(&store->lock);
    if (!is_new)
        return BP_OK;

    image_tiles tiles;
    bp_status status = make_tiles(store->vision, image->file, layout, &tiles, error);

    pthread_mutex_lock(&store->lock);
    if (status == BP_OK && !image->is_sound && store->tile_bytes < MOST_TILE_BYTES) {
        store->tile_bytes += size_of_tiles(&tiles);
        image->tiles = tiles;
        tiles = (image_tiles){0};
    }
    image->is_sound |= status == BP_OK;
    store->pixels_in_decoding -= pixels;
    pthread_cond_broadcast(&store->has_decoded);
    pthread_mutex_unlock(&store->lock);

    free_tiles(&tiles);
    return status;
}

/* Encoding ----------------------------------------------------------------------------------- */

/* Takes over the new ones, which may be none. */
static void replace_tiles(image_store *store, stored_image *image, image_tiles tiles) {
    pthread_mutex_lock(&store->lock);
    store->tile_bytes += size_of_tiles(&tiles) - size_of_tiles(&image->tiles);
    pthread_mutex_unlock(&store->lock);

    free_tiles(&image->tiles);
    image->tiles = tiles;
}

static bp_status prepare_to_encode(image_store *store, stored_image *image, bp_error *error) {
    if (!image->rows)
        image->rows = NEW_ARRAY(float, image->layout.tile_count *count_tile_floats(store, image));
    if (!image->rows)
        return NO_MEMORY(error);
    if (image->tiles.whole.pixels)
        return BP_OK;

    image_tiles tiles;
    bp_status status = make_tiles(store->vision, image->file, &image->layout, &tiles, error);
    if (status == BP_OK)
        replace_tiles(store, image, tiles);
    else
        free_tiles(&tiles);
    return status;
}

static bp_status encode_from(image_store *store, stored_image *image, uint32_t first,
                             tile_encoding *encoding, bp_error *error) {
    const uint32_t total = image->layout.tile_count;
    uint32_t count = 1;
    while (count < encoding->most_tiles && first + count < total &&
           !image->is_encoded[first + count])
        count++;

    TRY(prepare_to_encode(store, image, error));
    float *rows = image->rows + first * count_tile_floats(store, image);
    bp_status status =
        encode_tiles(encoding->encoder, &image->layout, &image->tiles, first, count, rows, error);
    if (status == BP_OUT_OF_MEMORY && count > 1) {
        encoding->most_tiles = count = 1;
        status =
            encode_tiles(encoding->encoder, &image->layout, &image->tiles, first, 1, rows, error);
    }
    TRY(status);

    memset(image->is_encoded + first, true, count * sizeof(bool));
    encoding->encoded_tiles += count;

    if (!memchr(image->is_encoded, false, total))
        replace_tiles(store, image, (image_tiles){0});
    return BP_OK;
}

bp_status find_tile_rows(image_store *store, stored_image *image, uint32_t tile,
                         tile_encoding *encoding, const float **rows, bp_error *error) {
    if (!image->is_encoded[tile])
        TRY(encode_from(store, image, tile, encoding, error));
    *rows = image->rows + tile * count_tile_floats(store, image);
    return BP_OK;
}
