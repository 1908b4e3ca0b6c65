/* Reads a model's settings, from either format. */
#include <math.h>

#include "architecture.h"

#define LARGEST_COUNT (1 << 24)

double json_number_or(const json_t *object, const char *key, double fallback) {
    const json_t *value = key ? json_object_get(object, key) : NULL;
    return json_is_number(value)    ? json_number_value(value)
           : json_is_boolean(value) ? json_is_true(value)
                                    : fallback;
}

const model_key *gguf_setting(const builder *b, const char *key) {
    char name[160];
    format_into(name, sizeof name, "%s.%s", b->net->architecture->name, key ? key : "");
    return b->net->config ? NULL : find_key(b->net->model, name);
}

void b_note_setting(builder *b, const char *key, json_t *value) {
    if (!key)
        json_decref(value);
    else if (json_object_set_new(b->net->settings, key, value))
        REFUSE(b, BP_OUT_OF_MEMORY, "out of host memory");
}

static const char *spelling_of(const builder *b, names key) {
    return b->net->config && key.folder ? key.folder : key.gguf;
}

static double number_of(builder *b, names key, double fallback) {
    const model_key *found = gguf_setting(b, key.gguf);
    if (!key_is_numeric(found) || !found->count)
        return json_number_or(b->net->config, key.folder, fallback);
    for (uint64_t i = 1; i < found->count; i++)
        if (key_number(found, i) != key_number(found, 0))
            REFUSE(b, BP_UNSUPPORTED,
                   "the setting %s differs between layers, which isn't supported", key.gguf);
    return key_number(found, 0);
}

double b_read_real(builder *b, names key, double fallback) {
    double value = number_of(b, key, fallback);
    if (!(value >= 0 && value <= 1e30))
        REFUSE(b, BP_INVALID, "the setting %s is %g, which is impossible", spelling_of(b, key),
               value);
    else if (value != 0)
        b_note_setting(b, key.gguf, json_real(value));
    return b->status == BP_OK ? value : 1;
}

int64_t b_read_count(builder *b, names key, int64_t fallback) {
    double value = number_of(b, key, (double)fallback);
    if (value == REQUIRED)
        REFUSE(b, BP_INVALID, "the setting %s is missing", spelling_of(b, key));
    else if (!(value >= (fallback != 0) && value <= LARGEST_COUNT) || value != floor(value))
        REFUSE(b, BP_INVALID, "the setting %s is %g, which is impossible", spelling_of(b, key),
               value);
    else if (value != 0)
        b_note_setting(b, key.gguf, json_integer((json_int_t)value));
    return b->status == BP_OK ? (int64_t)value : 1;
}

bool b_read_flag(builder *b, names key, bool fallback) {
    bool value = number_of(b, key, fallback) != 0;
    b_note_setting(b, key.gguf, json_boolean(value));
    return value;
}

void b_require_text(builder *b, const char *key, const char *wanted) {
    const char *text = json_text_at(b->net->config, key);
    if (*text && strcmp(text, wanted) != 0)
        REFUSE(b, BP_UNSUPPORTED, "%s with '%s' as its %s isn't supported",
               b->net->architecture->name, text, key);
}

static int64_t given_or(int64_t given, int64_t fallback) {
    return given ? given : fallback;
}

void read_decoder_sizes(builder *b, model_sizes *s) {
    s->layers = b_read_count(b, NAMES("block_count", "num_hidden_layers"), REQUIRED);
    s->width = b_read_count(b, NAMES("embedding_length", "hidden_size"), REQUIRED);
    s->ffn = b_read_count(b, NAMES("feed_forward_length", "intermediate_size"),
                        given_or(s->ffn, REQUIRED));
    s->heads = b_read_count(b, NAMES("attention.head_count", "num_attention_heads"),
                          given_or(s->heads, REQUIRED));
    s->kv_heads = b_read_count(b, NAMES("attention.head_count_kv", "num_key_value_heads"),
                             given_or(s->kv_heads, s->heads));
    s->key_size = b_read_count(b, NAMES("attention.key_length", "head_dim"),
                             given_or(s->key_size, MAX(s->width / s->heads, 1)));
    s->value_size = b_read_count(b, NAMES("attention.value_length", "head_dim"), s->key_size);
    s->trained_length = b_read_count(b, NAMES("context_length", "max_position_embeddings"),
                                   given_or(s->trained_length, 2048));
    s->epsilon =
        (float)b_read_real(b, NAMES("attention.layer_norm_rms_epsilon", "rms_norm_eps"), 1e-6);
    /* Qwen's folders name a window, and then turn it off. */
    const json_t *uses_window = json_object_get(b->net->config, "use_sliding_window");
    if (json_is_true(uses_window))
        REFUSE(b, BP_UNSUPPORTED,
               "a window in only some layers (use_sliding_window) isn't supported");
    if (!uses_window)
        s->window = b_read_count(b, NAMES("attention.sliding_window", "sliding_window"), 0);
    read_rope(b, s);
}
