#include "stops.h"

static bp_status add_stop(stop_finder *finder, const bp_tokenizer *tokenizer, const char *text,
                          bp_error *error) {
    size_t length = text ? strlen(text) : 0;
    if (!length)
        return FAIL(error, BP_INVALID, "stop string %zu is empty", finder->count + 1);
    if (length > LONGEST_STOP)
        return FAIL(error, BP_INVALID, "stop string %zu is past the limit of %s", finder->count + 1,
                    format_size(LONGEST_STOP).text);

    stop_string *stop = &finder->stops[finder->count++];
    *stop = (stop_string){.text = strdup(text), .length = length, .id = -1};
    if (!stop->text)
        return NO_MEMORY(error);

    int32_t *ids;
    size_t count;
    TRY(bp_tokenize(tokenizer, text, length, BP_TOKENIZE_SPECIAL, &ids, &count, error));
    if (count == 1)
        stop->id = ids[0];
    bp_free(ids);
    return BP_OK;
}

bp_status start_stop_finder(stop_finder *finder, const bp_tokenizer *tokenizer,
                            const bp_request_options *options, const json_t *model_stops,
                            bp_error *error) {
    size_t count = options->stop_count + json_array_size(model_stops);
    if (!count)
        return BP_OK;
    if (!tokenizer)
        return FAIL(error, BP_UNSUPPORTED, "stop strings need the model's tokenizer");
    if (options->stop_count && !options->stops)
        return FAIL(error, BP_INVALID, "stop_count is %u, but stops is null", options->stop_count);
    if (options->stop_count > MOST_STOPS)
        return FAIL(error, BP_INVALID, "%u stop strings are past the limit of %d",
                    options->stop_count, MOST_STOPS);

    finder->stops = NEW_ARRAY(stop_string, count);
    if (!finder->stops)
        return NO_MEMORY(error);

    for (uint32_t i = 0; i < options->stop_count; i++)
        TRY(add_stop(finder, tokenizer, options->stops[i], error));
    for (size_t i = 0; i < json_array_size(model_stops); i++)
        TRY(add_stop(finder, tokenizer, json_string_value(json_array_get(model_stops, i)), error));
    return BP_OK;
}

void free_stop_finder(stop_finder *finder) {
    for (size_t i = 0; i < finder->count; i++)
        free(finder->stops[i].text);
    free(finder->stops);
    free(finder->held);
    free(finder->kinds);
}

/* Where the first of the stops starts, or the held text's length if none is there. */
static size_t find_whole_stop(stop_finder *finder) {
    size_t first = finder->held_length;
    for (size_t i = 0; i < finder->count; i++) {
        const stop_string *stop = &finder->stops[i];
        const char *found = memmem(finder->held, finder->held_length, stop->text, stop->length);
        if (found && (size_t)(found - finder->held) < first) {
            first = (size_t)(found - finder->held);
            finder->met = stop->text;
        }
    }
    return first;
}

static bool begins_a_stop(const stop_finder *finder, size_t at) {
    size_t length = finder->held_length - at;
    for (size_t i = 0; i < finder->count; i++) {
        const stop_string *stop = &finder->stops[i];
        if (stop->length > length && memcmp(stop->text, finder->held + at, length) == 0)
            return true;
    }
    return false;
}

static size_t count_safe_bytes(stop_finder *finder) {
    size_t safe = find_whole_stop(finder);
    if (!finder->met) {
        safe = 0;
        while (safe < finder->held_length && !begins_a_stop(finder, safe))
            safe++;
    }

    /* A stop that isn't valid UTF-8 may start within a character. */
    while (safe && safe < finder->held_length && (finder->held[safe] & 0xc0) == 0x80)
        safe--;
    return safe;
}

static bp_status give_held(stop_finder *finder, size_t length, reply_sink sink, bp_error *error) {
    if (!length)
        return BP_OK;

    for (size_t start = 0, end = 0; start < length; start = end) {
        while (end < length && finder->kinds[end] == finder->kinds[start])
            end++;
        TRY(sink.take(sink.user, finder->kinds[start], 0, finder->held + start, end - start,
                      error));
    }

    finder->held_length -= length;
    memmove(finder->held, finder->held + length, finder->held_length);
    memmove(finder->kinds, finder->kinds + length, finder->held_length);
    return BP_OK;
}

bp_status pass_text(stop_finder *finder, uint32_t kind, const char *text, size_t length,
                    reply_sink sink, bp_error *error) {
    if (!length || finder->met)
        return BP_OK;
    if (!finder->count)
        return sink.take(sink.user, kind, 0, text, length, error);

    size_t needed = finder->held_length + length;
    if (!RESERVE(finder->held, finder->held_capacity, needed) ||
        !RESERVE(finder->kinds, finder->kinds_capacity, needed))
        return NO_MEMORY(error);
    memset(finder->kinds + finder->held_length, (int)kind, length);
    memcpy(finder->held + finder->held_length, text, length);
    finder->held_length += length;

    TRY(give_held(finder, count_safe_bytes(finder), sink, error));
    if (finder->met)
        finder->held_length = 0;
    return BP_OK;
}

bp_status release_held_text(stop_finder *finder, reply_sink sink, bp_error *error) {
    return give_held(finder, finder->held_length, sink, error);
}

const char *find_token_stop(const stop_finder *finder, int32_t id) {
    for (size_t i = 0; i < finder->count; i++)
        if (finder->stops[i].id == id)
            return finder->stops[i].text;
    return NULL;
}
