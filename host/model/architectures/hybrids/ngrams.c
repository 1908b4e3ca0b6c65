/* Reads how Qwen 4 hashes n-grams. The constants have 64 bits, so they aren't read as settings: a
 * folder keeps them as tensors, and GGUF as arrays. */
#include "host/model/files/weight.h"
#include "hybrids.h"

typedef struct {
    const char *gguf_key, *tensor;
    size_t offset; /* within an ngram_hash */
    bool is_per_head;
} constant_list;

static const constant_list lists[] = {
    {"ple.layer_multipliers", "layer_multipliers", offsetof(ngram_hash, multipliers), false},
    {"ple.head_vocab_sizes", "ngram_heads_vocab_sizes", offsetof(ngram_hash, sizes), true},
    {"ple.head_offsets", "ngram_heads_offsets", offsetof(ngram_hash, offsets), true},
};

/* A folder counts layers from 1. */
static bp_status mark_layers(const settings *from, model_description *model, int64_t *count) {
    const setting_key key = KEY("ple.layers", "ple_layer_ids");
    *count = 0;
    for (size_t i = 0; i < json_array_size(find_setting(from, key)); i++) {
        int64_t layer;
        TRY(read_layer_size(from, key, (int64_t)i, 0, &layer));
        layer -= from->is_gguf ? 0 : 1;
        if (layer < 0 || layer >= model->layer_count ||
            model->layers[layer].mixer != MIXER_DELTA_NET)
            return FAIL(from->error, BP_INVALID,
                        "the setting %s must name layers of linear attention",
                        setting_name(from, key));

        *count += !model->layers[layer].reads_ngrams;
        model->layers[layer].reads_ngrams = true;
    }

    if (*count > MOST_NGRAM_LAYERS)
        return FAIL(from->error, BP_UNSUPPORTED, "the setting %s passes the limit of %d layers",
                    setting_name(from, key), MOST_NGRAM_LAYERS);
    return BP_OK;
}

static bp_status read_sizes(const settings *from, model_description *model) {
    ngrams_description *ngrams = &model->ngrams;
    int64_t heads_each, width;
    TRY(read_count(from, KEY("ple.ngram_size", "ngram_size"), 3, &ngrams->length));
    TRY(read_count(from, KEY("ple.heads_per_ngram", "heads_per_ngram"), 8, &heads_each));
    ngrams->heads = (ngrams->length - 1) * heads_each;
    if (!ngrams->heads || ngrams->length > LONGEST_NGRAM || ngrams->heads > MOST_NGRAM_HEADS)
        return FAIL(from->error, BP_UNSUPPORTED,
                    "its ngram_size must be from 2 to %d, with at most %d heads in all",
                    LONGEST_NGRAM, MOST_NGRAM_HEADS);

    TRY(read_count(from, KEY(NULL, "ple_embed_dim"), model->width, &width));
    TRY(read_count(from, KEY("embedding_length_per_layer_input", NULL),
                   MAX(width / ngrams->heads, 1), &ngrams->head_size));
    TRY(read_count(from, KEY("ple.conv_kernel", "ple_conv_kernel_size"), 4,
                   &ngrams->convolution_width));

    /* Of a list, Transformers takes the first. */
    const setting_key end = KEY("ple.eos_token_id", "eos_token_id");
    TRY(read_layer_size(from, end, 0, REQUIRED, &ngrams->end_token));
    return note_setting(from, end.gguf, json_integer(ngrams->end_token));
}

/* One array holds the constants of all layers, `count` for each. */
static bp_status read_gguf_constants(const settings *from, const constant_list *list,
                                     int64_t ordinal, size_t count, uint64_t *constants) {
    char name[96];
    format_into(name, sizeof name, "%s.%s", from->model->architecture, list->gguf_key);
    const model_key *key = find_key(from->model, name);
    size_t first = (size_t)ordinal * count;
    if (!key || (key->type != GGUF_U64 && key->type != GGUF_I64) || key->count < first + count)
        return FAIL(from->error, BP_INVALID, "the setting %s must list %zu numbers of 64 bits",
                    list->gguf_key, first + count);

    memcpy(constants, key->data + first * sizeof *constants, count * sizeof *constants);
    return BP_OK;
}

static const model_tensor *find_ending(const bp_model *files, const char *ending) {
    for (size_t i = 0; i < files->tensor_count; i++)
        if (ends_with(files->tensors[i].report.name, ending) &&
            !strstr(files->tensors[i].report.name, "mtp."))
            return &files->tensors[i];
    return NULL;
}

static bp_status read_folder_constants(const settings *from, const constant_list *list,
                                       int64_t layer, size_t count, uint64_t *constants) {
    char name[96];
    format_into(name, sizeof name, "layers.%jd.ple.ple_embedding.%s", (intmax_t)layer,
                list->tensor);
    const model_tensor *tensor = find_ending(from->model, name);
    if (!tensor || tensor->report.shape.dim[3] != (int64_t)count ||
        tensor->report.bytes != count * sizeof *constants)
        return FAIL(from->error, BP_INVALID, "the tensor %s must hold %zu integers of 64 bits",
                    name, count);

    weight *words = weight_of_tensor(from->model, tensor);
    if (!words)
        return NO_MEMORY(from->error);
    words->type = words->stored_type = BP_TYPE_I32;
    words->shape = bp_shape1(2 * (int64_t)count);

    bp_status status = read_weight(words, 0, weight_bytes(words), constants, from->error);
    free(words);
    return status;
}

/* Adds to the list that earlier layers noted. */
static bp_status note_numbers(const settings *from, const char *gguf_key, const uint64_t *numbers,
                              size_t count) {
    if (!from->noted)
        return BP_OK;
    if (!json_object_get(from->noted, gguf_key))
        TRY(note_setting(from, gguf_key, json_array()));

    json_t *list = json_object_get(from->noted, gguf_key);
    for (size_t i = 0; i < count; i++)
        if (json_array_append_new(list, json_integer((json_int_t)numbers[i])) != 0)
            return NO_MEMORY(from->error);
    return BP_OK;
}

static bp_status read_hash(const settings *from, int64_t layer, int64_t ordinal,
                           ngrams_description *ngrams) {
    ngram_hash *hash = &ngrams->hashes[ordinal];
    for (const constant_list *list = lists; list < lists + COUNT_OF(lists); list++) {
        uint64_t *constants = (uint64_t *)((char *)hash + list->offset);
        size_t count = (size_t)(list->is_per_head ? ngrams->heads : ngrams->length);
        if (from->is_gguf)
            TRY(read_gguf_constants(from, list, ordinal, count, constants));
        else
            TRY(read_folder_constants(from, list, layer, count, constants));
        TRY(note_numbers(from, list->gguf_key, constants, count));
    }

    for (int64_t i = 0; i < ngrams->heads; i++)
        if (!hash->sizes[i] || hash->sizes[i] > INT32_MAX ||
            hash->offsets[i] > INT32_MAX - hash->sizes[i])
            return FAIL(from->error, BP_INVALID,
                        "head %jd of its n-grams has no rows, or rows past 2^31", (intmax_t)i);
    return note_numbers(from, "ple.layers", &(uint64_t){(uint64_t)layer}, 1);
}

bp_status read_ngrams(const settings *from, model_description *model) {
    int64_t count;
    TRY(mark_layers(from, model, &count));
    if (!count)
        return BP_OK;
    TRY(read_sizes(from, model));

    /* A folder is also judged before its weights are there. */
    if (!from->is_gguf && !from->model->tensor_count)
        return BP_OK;

    for (int64_t layer = 0, ordinal = 0; layer < model->layer_count; layer++)
        if (model->layers[layer].reads_ngrams)
            TRY(read_hash(from, layer, ordinal++, &model->ngrams));
    return BP_OK;
}
