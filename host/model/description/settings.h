/* Reads a model's settings, from a GGUF file's keys or from a folder's JSON alike.
 *
 * A setting that is missing or null takes the caller's fallback. A number may be quoted. Any other
 * wrong type, and a number that isn't finite, is an error that names the setting. */
#ifndef MODEL_SETTINGS_H
#define MODEL_SETTINGS_H

#include "host/model/files/files.h"

/* What a setting is called in GGUF, without its prefix, and in a folder. Either may be null. */
typedef struct {
    const char *gguf, *folder;
} setting_key;
#define KEY(gguf, folder) ((setting_key){gguf, folder})

/* As a fallback, makes a missing setting an error. */
#define REQUIRED (-1)

typedef struct {
    const bp_model *model;
    const json_t *values;
    bool is_gguf;
    bool takes_largest; /* of a GGUF setting that differs between layers, which is else refused */
    /* Gathers what is read, under GGUF's names. That is how a folder's settings are converted. */
    json_t *noted;
    bp_error *error;
} settings;

/* The GGUF keys that start with `prefix` and a dot, as an object that the caller owns,
 * even after a failure. */
bp_status gather_gguf_settings(const bp_model *model, const char *prefix, json_t **values,
                               bp_error *error);
/* The same reader, over an object within a folder's settings. */
settings settings_within(const settings *from, const json_t *object);

/* The same reader, noting nothing. */
settings without_notes(const settings *from);
/* `preferred` if a folder has that setting, and else `other`. */
const char *either_key(const settings *from, const char *preferred, const char *other);

/* The key as this format spells it, for messages. */
const char *setting_name(const settings *from, setting_key key);
/* Null if it is missing or null. */
const json_t *find_setting(const settings *from, setting_key key);
bool setting_is_null(const settings *from, setting_key key);

/* These three note what they give. A number is left out if both it and the fallback are 0. */

/* A whole number up to 2^24. It may be 0 only if its fallback is. */
bp_status read_count(const settings *from, setting_key key, int64_t fallback, int64_t *count);
/* Not negative. */
bp_status read_real(const settings *from, setting_key key, double fallback, double *real);
bp_status read_flag(const settings *from, setting_key key, bool fallback, bool *flag);

/* These note nothing. */

bp_status read_number(const settings *from, setting_key key, double fallback, double *number);
/* An item of the list under the key. True and false count as 1 and 0. */
bp_status read_item(const settings *from, setting_key key, size_t index, double *number);
/* A whole number, which may be 0, that is given once or for each layer. */
bp_status read_layer_size(const settings *from, setting_key key, int64_t layer, int64_t fallback,
                          int64_t *size);
/* The text lives as long as the settings. */
bp_status read_text(const settings *from, setting_key key, const char *fallback, const char **text);
/* Refuses a text that is given, and is none of `accepted`, which ends with null. */
bp_status require_text(const settings *from, setting_key key, const char *const *accepted);
/* Refuses a number or flag that is given, and isn't `neutral`. `what` says what it asks for. */
bp_status require_neutral(const settings *from, setting_key key, double neutral, const char *what);

/* Takes over `value`, which may be null if memory ran out. */
bp_status note_setting(const settings *from, const char *gguf_key, json_t *value);

#endif
