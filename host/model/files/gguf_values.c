/* Decodes the values of GGUF's keys, which gguf.c has checked. */
#include "readers.h"

enum { SHOWN_ITEMS = 4, SHOWN_ITEM_BYTES = 40 };

size_t gguf_value_size(uint64_t type) {
    static const uint8_t sizes[] = {
        [GGUF_U8] = 1,  [GGUF_I8] = 1,  [GGUF_U16] = 2,  [GGUF_I16] = 2,
        [GGUF_U32] = 4, [GGUF_I32] = 4, [GGUF_F32] = 4,  [GGUF_U64] = 8,
        [GGUF_I64] = 8, [GGUF_F64] = 8, [GGUF_BOOL] = 1,
    };
    return type < COUNT_OF(sizes) ? sizes[type] : 0;
}

bool key_is_numeric(const model_key *key) {
    return key && key->data && gguf_value_size(key->type);
}

double key_number(const model_key *key, uint64_t index) {
    union {
        uint64_t unsigned_value;
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        float f32;
        double f64;
    } value = {0};
    size_t size = gguf_value_size(key->type);
    memcpy(&value, key->data + index * size, size);

    switch (key->type) {
    case GGUF_I8: return value.i8;
    case GGUF_I16: return value.i16;
    case GGUF_I32: return value.i32;
    case GGUF_I64: return (double)value.i64;
    case GGUF_F32: return value.f32;
    case GGUF_F64: return value.f64;
    default: return (double)value.unsigned_value;
    }
}

text_span next_string(const uint8_t **cursor) {
    uint64_t length;
    memcpy(&length, *cursor, sizeof length);

    text_span text = {(const char *)*cursor + sizeof length, length};
    *cursor += sizeof length + length;
    return text;
}

double number_or(const bp_model *model, const char *name, double fallback) {
    const model_key *key = find_key(model, name);
    if (!key_is_numeric(key) || !key->count)
        return fallback;
    return key_number(key, 0);
}

void text_or(const bp_model *model, const char *name, const char *fallback, char *text,
             size_t size) {
    const model_key *key = find_key(model, name);
    bool is_text = key && key->type == GGUF_STRING && !key->is_array;
    format_into(text, size, "%s", is_text ? key->report.value : fallback);
}

/* `cursor` walks over an array of strings. */
static void describe_item(const model_key *key, uint64_t index, const uint8_t **cursor, char *text,
                          size_t size) {
    if (key->type == GGUF_STRING) {
        text_span item = next_string(cursor);
        format_into(text, size, "\"%.*s\"", (int)MIN(item.length, SHOWN_ITEM_BYTES), item.bytes);
        return;
    }

    double number = key_number(key, index);
    if (key->type == GGUF_BOOL)
        format_into(text, size, "%s", number != 0 ? "true" : "false");
    else
        format_into(text, size, "%.*g", key->type == GGUF_F32 ? 7 : 17, number);
}

char *describe_gguf_value(const model_key *key) {
    const uint8_t *cursor = key->data;
    if (key->type == GGUF_STRING && !key->is_array) {
        text_span text = next_string(&cursor);
        return format_string("%.*s", (int)MIN(text.length, MIB), text.bytes);
    }

    char items[256] = "";
    for (uint64_t i = 0; key->type != GGUF_ARRAY && i < MIN(key->count, SHOWN_ITEMS); i++) {
        char item[60];
        describe_item(key, i, &cursor, item, sizeof item);
        size_t used = strlen(items);
        format_into(items + used, sizeof items - used, "%s%s", i ? ", " : "", item);
    }

    if (!key->is_array)
        return strdup(items);
    return format_string("[%s%s] (%ju items)", items, key->count > SHOWN_ITEMS ? ", ..." : "",
                         (uintmax_t)key->count);
}
