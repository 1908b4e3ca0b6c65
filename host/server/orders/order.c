/* Starts, finishes and frees an order. */
#include <math.h>
#include <sys/random.h>

#include "orders.h"

void fill_randomly(void *bytes, size_t count) {
    /* Up to 256 bytes always come whole. */
    ssize_t ignored = getrandom(bytes, count, 0);
    (void)ignored;
}

bp_status start_order(order *asked, json_t *body, bp_error *error) {
    *asked = (order){.body = body,
                     .messages = json_array(),
                     .prompts = json_array(),
                     .notes = json_object(),
                     .options = {.size = sizeof asked->options},
                     .choices = 1,
                     .sampling = {NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN}};
    fill_randomly(&asked->seed, sizeof asked->seed);

    asked->conversation = json_pack("{s:O}", "messages", asked->messages);
    if (!asked->conversation || !asked->prompts || !asked->notes)
        return NO_MEMORY(error);
    return read_text(body, "model", &asked->model, error);
}

void free_order(order *asked) {
    json_decref(asked->body);
    json_decref(asked->conversation);
    json_decref(asked->messages);
    json_decref(asked->prompts);
    json_decref(asked->notes);
    free(asked->constraint);
    free(asked->biases);
    for (uint32_t i = 0; i < asked->options.image_count; i++)
        free((void *)asked->images[i].bytes);
}

uint32_t count_prompts(const order *asked) {
    if (json_array_size(asked->messages))
        return 1;
    return (uint32_t)json_array_size(asked->prompts);
}

bp_status finish_order(order *asked, bp_error *error) {
    if ((uint64_t)count_prompts(asked) * asked->choices > MOST_CHOICES)
        return FAIL(error, BP_INVALID, "a request may ask for %d replies at most", MOST_CHOICES);

    asked->options.stops = asked->stops;
    asked->options.images = asked->images;
    asked->options.constraint = asked->constraint;
    return finish_conversation(asked, error);
}

static void grant(float *setting, double wish) {
    if (!isnan(wish))
        *setting = (float)wish;
}

bp_sampler_options settle_sampling(const order *asked, bp_sampler_options defaults) {
    const sampling_wishes *wishes = &asked->sampling;
    bp_sampler_options settled = defaults;
    settled.seed = asked->seed;
    settled.biases = asked->biases;
    settled.bias_count = asked->bias_count;

    grant(&settled.temperature, wishes->temperature);
    grant(&settled.top_p, wishes->top_p);
    grant(&settled.min_p, wishes->min_p);
    grant(&settled.repeat_penalty, wishes->repeat_penalty);
    grant(&settled.presence_penalty, wishes->presence_penalty);
    grant(&settled.frequency_penalty, wishes->frequency_penalty);
    if (!isnan(wishes->top_k))
        settled.top_k = (uint32_t)MAX(wishes->top_k, 0);

    /* To the library these zeros mean "off" and "the default"; to a client, "as few as can be". */
    if (wishes->top_p == 0)
        settled.top_k = 1;
    if (wishes->repeat_window == 0)
        settled.repeat_penalty = 1;

    if (wishes->repeat_window > 0)
        settled.repeat_window = (uint32_t)wishes->repeat_window;
    if (wishes->repeat_window < 0)
        settled.repeat_window = UINT32_MAX;
    return settled;
}
