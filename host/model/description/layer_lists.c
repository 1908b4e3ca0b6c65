/* Reads and notes the settings that have an item for each layer. */
#include "readers.h"

#define GGUF_KV_HEADS "attention.head_count_kv"

static const layer_type *find_layer_type(const layer_type *types, const char *name) {
    for (const layer_type *type = types; type->name; type++)
        if (strcmp(type->name, name) == 0)
            return type;
    return NULL;
}

bp_status read_layer_types(const settings *from, const char *folder_key, const layer_type *types,
                           model_description *model) {
    const json_t *names = find_setting(from, KEY(NULL, folder_key));
    if (json_array_size(names) != (size_t)model->layer_count)
        return FAIL(from->error, BP_INVALID, "the setting %s must list %jd layers", folder_key,
                    (intmax_t)model->layer_count);

    for (int64_t i = 0; i < model->layer_count; i++) {
        const char *name = json_string_value(json_array_get(names, (size_t)i));
        if (!name)
            return FAIL(from->error, BP_INVALID, "the setting %s must list texts", folder_key);

        const layer_type *type = find_layer_type(types, name);
        if (!type)
            return FAIL(from->error, BP_UNSUPPORTED,
                        "the setting %s holds '%s', which isn't supported", folder_key, name);
        model->layers[i] = type->layer;
    }
    return BP_OK;
}

bp_status read_layers_without_heads(const settings *from, mixer_kind mixer,
                                    model_description *model) {
    for (int64_t i = 0; i < model->layer_count; i++) {
        layer_description *layer = &model->layers[i];
        TRY(read_layer_size(from, KEY(GGUF_KV_HEADS, NULL), i, model->attention.kv_heads,
                            &layer->kv_heads));
        if (!layer->kv_heads)
            layer->mixer = mixer;
    }
    return BP_OK;
}

bp_status note_layer_list(const settings *from, const char *gguf_key, layer_item *item_of,
                          const model_description *model) {
    json_t *list = json_array();
    for (int64_t i = 0; i < model->layer_count; i++) {
        if (json_array_append_new(list, item_of(model, &model->layers[i])) != 0) {
            json_decref(list);
            return NO_MEMORY(from->error);
        }
    }
    return note_setting(from, gguf_key, list);
}

static json_t *kv_heads_item(const model_description *model, const layer_description *layer) {
    if (layer->mixer != MIXER_ATTENTION)
        return json_integer(0);
    return json_integer(layer->kv_heads ? layer->kv_heads : model->attention.kv_heads);
}

bp_status note_kv_heads(const settings *from, const model_description *model) {
    return note_layer_list(from, GGUF_KV_HEADS, kv_heads_item, model);
}

static json_t *feed_forward_item(const model_description *model, const layer_description *layer) {
    if (layer->feed_forward == FEED_FORWARD_NONE)
        return json_integer(0);
    if (layer->feed_forward == FEED_FORWARD_EXPERTS)
        return json_integer(model->experts.size);
    return json_integer(layer->feed_forward_size ? layer->feed_forward_size
                                                 : model->feed_forward.size);
}

bp_status note_feed_forward_sizes(const settings *from, const model_description *model) {
    return note_layer_list(from, "feed_forward_length", feed_forward_item, model);
}

const model_tensor *find_layer_tensor(const settings *from, int64_t layer, const char *name) {
    char whole[96];
    format_into(whole, sizeof whole, "blk.%jd.%s", (intmax_t)layer, name);
    return find_tensor(from->model, whole);
}
