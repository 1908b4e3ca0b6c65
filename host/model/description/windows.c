/* Reads which layers attend only to a sliding window of recent tokens, and its size. */
#include "readers.h"

#define GGUF_SIZE "attention.sliding_window"
#define GGUF_PATTERN "attention.sliding_window_pattern"

/* The last layer of each period sees everything. With a period of 0, none does. */
static bool period_has_window(int64_t period, int64_t layer) {
    return period == 0 || (layer + 1) % period != 0;
}

static void place_by_period(model_description *model, const window_rules *rules, int64_t period) {
    int64_t shift = rules->period_starts_without ? period - 1 : 0;
    for (int64_t i = 0; i < model->layer_count; i++)
        model->layers[i].has_window = period_has_window(period, i + shift);
}

int64_t reach_of_windows(const model_description *model) {
    return model->attention.is_bidirectional ? model->attention.window / 2 : 0;
}

/* The pattern is a period, or a flag for each layer. */
static bp_status read_gguf_windows(const settings *from, const window_rules *rules,
                                   model_description *model) {
    const setting_key pattern = KEY(GGUF_PATTERN, NULL);
    TRY(read_count(from, KEY(GGUF_SIZE, NULL), 0, &model->attention.window));
    if (!model->attention.window)
        return BP_OK;

    if (json_is_array(find_setting(from, pattern))) {
        for (int64_t i = 0; i < model->layer_count; i++) {
            double has_window;
            TRY(read_item(from, pattern, (size_t)i, &has_window));
            model->layers[i].has_window = has_window != 0;
        }
        return BP_OK;
    }

    int64_t period = rules->period;
    if (find_setting(from, pattern))
        TRY(read_count(from, pattern, 0, &period));
    place_by_period(model, rules, period);
    return BP_OK;
}

/* A null turns the window off, while a folder without the setting gets the default. */
static bp_status read_folder_size(const settings *from, const window_rules *rules, int64_t *size) {
    const setting_key key = KEY(NULL, rules->size_key ? rules->size_key : "sliding_window");
    bool is_on = true;
    if (rules->has_switch)
        TRY(read_flag(from, KEY(NULL, "use_sliding_window"), false, &is_on));

    *size = 0;
    if (!is_on || setting_is_null(from, key))
        return BP_OK;
    if (find_setting(from, key))
        return read_count(from, key, 0, size);

    *size = rules->size;
    return BP_OK;
}

static bp_status place_by_layer_types(const settings *from, model_description *model) {
    static const layer_type types[] = {
        {"full_attention", {0}}, {"sliding_attention", {.has_window = true}}, {0}};

    /* Only the windows are wanted, as the layers' other parts may be set already. */
    model_description typed = {.layer_count = model->layer_count};
    typed.layers = NEW_ARRAY(layer_description, typed.layer_count);
    if (!typed.layers)
        return NO_MEMORY(from->error);
    bp_status status = read_layer_types(from, "layer_types", types, &typed);
    for (int64_t i = 0; i < model->layer_count; i++)
        model->layers[i].has_window = typed.layers[i].has_window;
    free_description(&typed);
    TRY(status);

    for (int64_t i = 0; i < model->layer_count; i++)
        if (model->layers[i].has_window && !model->attention.window)
            return FAIL(from->error, BP_INVALID,
                        "the setting layer_types gives layer %jd a window, but sliding_window is "
                        "unset or turned off",
                        (intmax_t)i);
    return BP_OK;
}

static bp_status place_from_a_layer_on(const settings *from, int64_t first,
                                       model_description *model) {
    const setting_key key = KEY(NULL, "max_window_layers");
    if (find_setting(from, key))
        TRY(read_count(from, key, 0, &first));

    for (int64_t i = first; i < model->layer_count; i++)
        model->layers[i].has_window = true;
    return BP_OK;
}

static bp_status place_by_folder_period(const settings *from, const window_rules *rules,
                                        model_description *model) {
    int64_t period = rules->period;
    const char *key = rules->period_key ? rules->period_key : "sliding_window_pattern";
    if (!rules->has_fixed_period)
        TRY(read_count(from, KEY(NULL, key), period, &period));
    if (!model->attention.window && period > 1)
        return FAIL(from->error, BP_INVALID,
                    "the setting sliding_window is null or 0, but some layers need a window");

    place_by_period(model, rules, period);
    return BP_OK;
}

static bp_status read_folder_windows(const settings *from, const window_rules *rules,
                                     model_description *model) {
    if (rules->placement == WINDOWS_NOWHERE)
        return BP_OK;
    TRY(read_folder_size(from, rules, &model->attention.window));

    if (rules->reads_layer_types && find_setting(from, KEY(NULL, "layer_types")))
        return place_by_layer_types(from, model);
    if (rules->placement == WINDOWS_BY_PERIOD)
        return place_by_folder_period(from, rules, model);
    if (!model->attention.window)
        return BP_OK;
    if (rules->placement == WINDOWS_FROM_A_LAYER_ON)
        return place_from_a_layer_on(from, rules->first_layer, model);

    for (int64_t i = 0; i < model->layer_count; i++)
        model->layers[i].has_window =
            rules->placement == WINDOWS_EVERYWHERE || model->layers[i].rope == ROPE_NONE;
    return BP_OK;
}

/* Gives 0 if the windows follow no period, and one past the layers' count if all have one. */
static int64_t find_period(const model_description *model) {
    int64_t period = 1;
    while (period <= model->layer_count && model->layers[period - 1].has_window)
        period++;

    for (int64_t i = 0; i < model->layer_count; i++)
        if (model->layers[i].has_window != period_has_window(period, i))
            return 0;
    return period;
}

static json_t *window_item(const model_description *model, const layer_description *layer) {
    (void)model;
    return json_boolean(layer->has_window);
}

static bp_status note_windows(const settings *from, const window_rules *rules,
                              const model_description *model) {
    TRY(note_setting(from, GGUF_SIZE, json_integer(model->attention.window)));

    /* llama.cpp wants a list from the family whose last layer breaks the period. */
    int64_t period = rules->ends_without_window ? 0 : find_period(model);
    if (period > model->layer_count && !rules->period)
        return BP_OK;
    if (period)
        return note_setting(from, GGUF_PATTERN, json_integer(period));
    return note_layer_list(from, GGUF_PATTERN, window_item, model);
}

void choose_local_rope(model_description *model) {
    for (int64_t i = 0; i < model->layer_count; i++)
        if (model->layers[i].has_window && model->rope.local.dims)
            model->layers[i].rope = ROPE_LOCAL;
}

bp_status read_windows(const settings *from, const window_rules *rules, model_description *model) {
    if (from->is_gguf)
        TRY(read_gguf_windows(from, rules, model));
    else
        TRY(read_folder_windows(from, rules, model));

    if (model->attention.is_bidirectional && model->attention.window == 1)
        return FAIL(from->error, BP_UNSUPPORTED, "a window of one token isn't supported");
    if (rules->ends_without_window)
        model->layers[model->layer_count - 1].has_window = false;
    choose_local_rope(model);

    for (int64_t i = 0; i < model->layer_count; i++)
        if (model->layers[i].has_window)
            return note_windows(from, rules, model);

    /* llama.cpp demands the keys of a family that usually has windows. */
    bp_status status = BP_OK;
    if (rules->has_fixed_period && model->attention.window)
        status = note_windows(from, rules, model);
    model->attention.window = 0;
    return status;
}
