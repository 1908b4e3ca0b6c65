/* Reads how to generate: sampling, stops, limits and constraints. */
#include <ctype.h>
#include <math.h>
#include <stddef.h>

#include "orders.h"

#define WISH(field) offsetof(sampling_wishes, field)
#define BANNING_BIAS (-100)

static const struct {
    const char *key;
    size_t offset;
    double least, most;
    bool is_whole;
} wishes[] = {
    {"temperature", WISH(temperature), 0, 100, false},
    {"top_p", WISH(top_p), 0, 1, false},
    {"top_k", WISH(top_k), -1, INT32_MAX, true},
    {"min_p", WISH(min_p), 0, 1, false},
    {"repeat_penalty", WISH(repeat_penalty), 0, 100, false},
    {"repetition_penalty", WISH(repeat_penalty), 0, 100, false},
    {"repeat_last_n", WISH(repeat_window), -1, INT32_MAX, true},
    {"presence_penalty", WISH(presence_penalty), -2, 2, false},
    {"frequency_penalty", WISH(frequency_penalty), -2, 2, false},
};

/* Those of llama-server, Ollama and vLLM. */
static const refused_field other_samplers[] = {{"typical_p", "1", NULL},
                                               {"tfs_z", "1", NULL},
                                               {"top_a", "0", NULL},
                                               {"top_n_sigma", "-1", NULL},
                                               {"mirostat", "0", NULL},
                                               {"dynatemp_range", "0", NULL},
                                               {"dry_multiplier", "0", NULL},
                                               {"xtc_probability", "0", NULL},
                                               {"min_tokens", "0", NULL},
                                               {"use_beam_search", "false", NULL},
                                               {"samplers", NULL, NULL},
                                               {"stop_token_ids", NULL, "use 'stop'"},
                                               {"lora", NULL, NULL},
                                               {"bad_words", NULL, "use 'logit_bias'"},
                                               {"allowed_token_ids", NULL, "use 'logit_bias'"},
                                               {0}};

static bp_status read_seed(order *asked, const json_t *object, bp_error *error) {
    const json_t *seed = field_of(object, "seed");
    if (!seed)
        return BP_OK;
    double number = json_number_value(seed);
    if (!json_is_number(seed) || number != floor(number))
        return FAIL(error, BP_INVALID, "'seed' must be a whole number");

    /* llama-server and Ollama take -1 for a random one. */
    if (number == -1)
        return BP_OK;

    if (json_is_integer(seed))
        asked->seed = (uint64_t)json_integer_value(seed);
    else
        asked->seed = (uint64_t)fmod(fabs(number), 0x1p64);
    return BP_OK;
}

static bp_status read_biases(order *asked, const json_t *object, bp_error *error) {
    /* llama-server's clients send an empty list for none. */
    json_t *biases = field_of(object, "logit_bias"), *value;
    if (!biases || (json_is_array(biases) && !json_array_size(biases)))
        return BP_OK;
    TRY(read_value(object, "logit_bias", JSON_OBJECT, &biases, error));
    asked->biases = NEW_ARRAY(bp_logit_bias, json_object_size(biases));
    if (!asked->biases)
        return NO_MEMORY(error);

    const char *key;
    json_object_foreach (biases, key, value) {
        char *end;
        long long id = strtoll(key, &end, 10);
        double bias = json_number_value(value);
        if (!isdigit((unsigned char)*key) || *end || id > INT32_MAX || !json_is_number(value) ||
            fabs(bias) > -BANNING_BIAS)
            return FAIL(error, BP_INVALID,
                        "'logit_bias' must map token ids to numbers from -100 to 100");

        asked->biases[asked->bias_count++] =
            (bp_logit_bias){(int32_t)id, bias == BANNING_BIAS ? -INFINITY : (float)bias};
    }
    return BP_OK;
}

bp_status read_sampling(order *asked, const json_t *object, bp_error *error) {
    for (size_t i = 0; i < COUNT_OF(wishes); i++) {
        double *wish = (double *)((char *)&asked->sampling + wishes[i].offset);
        if (wishes[i].is_whole)
            TRY(read_whole(object, wishes[i].key, wishes[i].least, wishes[i].most, wish, error));
        else
            TRY(read_number(object, wishes[i].key, wishes[i].least, wishes[i].most, wish, error));
    }

    TRY(read_seed(asked, object, error));
    TRY(read_biases(asked, object, error));
    TRY(read_request_flag(asked, object, "ignore_eos", true, BP_REQUEST_IGNORE_END, error));
    TRY(read_request_flag(asked, object, "cache_prompt", false, BP_REQUEST_NO_REUSE, error));
    return refuse_fields(object, other_samplers, error);
}

static bp_status add_stop(order *asked, const char *key, const json_t *stop, bp_error *error) {
    const char *text = json_string_value(stop);
    if (!text || strlen(text) != json_string_length(stop))
        return FAIL(error, BP_INVALID, "'%s' must be a string or a list of them, without U+0000",
                    key);
    if (asked->options.stop_count == MOST_STOPS)
        return FAIL(error, BP_INVALID, "'%s' may have %d strings at most", key, MOST_STOPS);

    /* A form with an empty box sends an empty one. */
    if (*text)
        asked->stops[asked->options.stop_count++] = text;
    return BP_OK;
}

bp_status read_stops(order *asked, const json_t *object, const char *key, bp_error *error) {
    const json_t *stops = field_of(object, key);
    if (stops && !json_is_array(stops))
        return add_stop(asked, key, stops, error);

    for (size_t i = 0; i < json_array_size(stops); i++)
        TRY(add_stop(asked, key, json_array_get(stops, i), error));
    return BP_OK;
}

bp_status read_limit(order *asked, const json_t *object, const char *key, bp_error *error) {
    const json_t *given = field_of(object, key);
    if (!given)
        return BP_OK;

    /* Ollama has -2 for "until the context is full", which is what no limit comes to. */
    double limit = json_number_value(given);
    if (limit != floor(limit) || limit == 0 || limit < -2)
        return FAIL(error, BP_INVALID, "'%s' must be a whole number above 0, or -1 for no limit",
                    key);
    asked->options.most_tokens = limit < 0 ? 0 : (uint32_t)MIN(limit, INT32_MAX);
    return BP_OK;
}

bp_status read_request_flag(order *asked, const json_t *object, const char *key, bool when,
                            uint32_t flag, bp_error *error) {
    bool value = !when;
    TRY(read_flag(object, key, &value, error));
    if (value == when)
        asked->options.flags |= flag;
    return BP_OK;
}

bp_status read_logprobs(order *asked, bp_error *error) {
    bp_request_options *options = &asked->options;
    TRY(read_request_flag(asked, asked->body, "logprobs", true, BP_REQUEST_LOGPROBS, error));
    TRY(read_count(asked->body, "top_logprobs", 0, BP_MOST_ALTERNATIVES, &options->alternatives,
                   error));
    if (options->alternatives && !(options->flags & BP_REQUEST_LOGPROBS))
        return FAIL(error, BP_INVALID, "'top_logprobs' needs 'logprobs' to be true");
    return BP_OK;
}

bp_status constrain(order *asked, uint32_t kind, const char *text, bp_error *error) {
    if (asked->constraint)
        return FAIL(error, BP_INVALID, "a request may have only one schema, grammar or regex");

    asked->options.constraint_kind = kind;
    asked->constraint = strdup(text);
    return asked->constraint ? BP_OK : NO_MEMORY(error);
}

bp_status constrain_to_schema(order *asked, const json_t *schema, bp_error *error) {
    if (!schema)
        return constrain(asked, BP_CONSTRAINT_JSON_SCHEMA, "{\"type\":\"object\"}", error);

    char *text = dump_json(schema);
    if (!text)
        return NO_MEMORY(error);
    bp_status status = constrain(asked, BP_CONSTRAINT_JSON_SCHEMA, text, error);
    free(text);
    return status;
}
