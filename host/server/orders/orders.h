/* An order is the one kind of request that every API is translated to. This header has what an API
 * needs to read one, and reply.h what it needs to answer it. Nothing here touches HTTP. */
#ifndef SERVER_ORDERS_H
#define SERVER_ORDERS_H

#include "host/server/base/base.h"

#define MOST_CHOICES 128 /* for all of an order's prompts together */
#define MOST_STOPS 64

/* Orders: order.c */

/* NAN leaves one to the model's default. */
typedef struct {
    double temperature, top_p, top_k, min_p;
    double repeat_penalty, repeat_window, presence_penalty, frequency_penalty;
} sampling_wishes;

typedef struct history history;

typedef struct {
    json_t *body;       /* which the texts below point into */
    history *responses; /* for an API that refers to earlier ones */
    const char *model;  /* may be null */

    /* With neither of these, the order only loads or unloads the model. With both, the prompts are
     * for a model that has no template. */
    json_t *conversation, *messages; /* as the engine takes it, and its list of messages */
    json_t *prompts;                 /* texts, or lists of ids */

    /* The API sets `flags`, `most_tokens`, `alternatives`, `tool_choice` and `tool_name`. */
    bp_request_options options;
    uint32_t choices; /* for each prompt */
    const char *stops[MOST_STOPS];
    bp_image images[BP_MOST_IMAGES]; /* which it owns */
    char *constraint;
    sampling_wishes sampling;
    uint64_t seed;
    bp_logit_bias *biases;
    size_t bias_count;

    bool streams;
    bool unloads;  /* the model, afterwards */
    json_t *notes; /* an object in which the API keeps what its reply needs */
} order;

/* It takes `body` over. Free the order even after a failure. */
bp_status start_order(order *asked, json_t *body, bp_error *error);
void free_order(order *asked);
/* Completes and checks what an API has read. */
bp_status finish_order(order *asked, bp_error *error);

/* Of which each gets `choices` replies. */
uint32_t count_prompts(const order *asked);
/* Applies the order's wishes to a model's defaults. The result points into the order. */
bp_sampler_options settle_sampling(const order *asked, bp_sampler_options defaults);
/* Fresh bytes from the kernel. */
void fill_randomly(void *bytes, size_t count);

/* Fields: fields.c. One that is absent or null leaves *value as it is, unless it is required. The
 * object may be null too. */

bp_status read_flag(const json_t *object, const char *key, bool *value, bp_error *error);
bp_status read_text(const json_t *object, const char *key, const char **value, bp_error *error);
bp_status require_text(const json_t *object, const char *key, const char **value, bp_error *error);
bp_status read_number(const json_t *object, const char *key, double least, double most,
                      double *value, bp_error *error);
bp_status read_whole(const json_t *object, const char *key, double least, double most,
                     double *value, bp_error *error);
bp_status read_count(const json_t *object, const char *key, uint32_t least, uint32_t most,
                     uint32_t *value, bp_error *error);
/* `type` is JSON_OBJECT, JSON_ARRAY or JSON_STRING. The value is borrowed. */
bp_status read_value(const json_t *object, const char *key, json_type type, json_t **value,
                     bp_error *error);
bp_status require_value(const json_t *object, const char *key, json_type type, json_t **value,
                        bp_error *error);
/* Null also if it is JSON's null. */
json_t *field_of(const json_t *object, const char *key);

/* Reads a list of objects. A failure's message gains the item's place. */
typedef bp_status (*item_reader)(void *user, json_t *item, bp_error *error);
bp_status read_each(const json_t *object, const char *key, item_reader read, void *user,
                    bp_error *error);

/* A field that would change the result, and can't be honoured. */
typedef struct {
    const char *key;
    const char *harmless; /* JSON for a value that changes nothing, or null */
    const char *advice;   /* may be null */
} refused_field;

/* Empty texts, lists and objects are harmless too. The rows end with a null key. */
bp_status refuse_fields(const json_t *object, const refused_field *rows, bp_error *error);

/* Choices about generating: generation.c */

/* The sampling fields, by all the names that servers give them. */
bp_status read_sampling(order *asked, const json_t *object, bp_error *error);
/* A text, or a list of them. */
bp_status read_stops(order *asked, const json_t *object, const char *key, bp_error *error);
/* A negative number is no limit. */
bp_status read_limit(order *asked, const json_t *object, const char *key, bp_error *error);
/* Sets one of `options.flags` if the field has the value `when`. */
bp_status read_request_flag(order *asked, const json_t *object, const char *key, bool when,
                            uint32_t flag, bp_error *error);
/* The flag "logprobs", and the count "top_logprobs". */
bp_status read_logprobs(order *asked, bp_error *error);

/* An order may have one constraint. A null schema allows any object. */
bp_status constrain(order *asked, uint32_t kind, const char *text, bp_error *error);
bp_status constrain_to_schema(order *asked, const json_t *schema, bp_error *error);

/* Conversations: conversation.c. While one is built, the "content" and "reasoning_content" of a
 * message are lists of texts, and of images. finish_order joins neighbouring texts, a line each. */

/* The message belongs to the order. */
bp_status add_message(order *asked, const char *role, json_t **message, bp_error *error);
/* The last message if it has this role, or else a new one. */
bp_status continue_message(order *asked, const char *role, json_t **message, bp_error *error);
/* Adds the string under `from_key`, if there is one, to the message's list under `key`. */
bp_status add_text(json_t *message, const char *key, const json_t *from, const char *from_key,
                   bp_error *error);
/* Likewise to its content, but there may also be a list of parts, which are text or images. */
bp_status add_content(json_t *message, const json_t *from, const char *from_key, bp_error *error);
/* Takes a message and one such part. */
bp_status add_part(void *message, json_t *part, bp_error *error);
/* A whole message from such content, unless there is none. */
bp_status add_plain_message(order *asked, const char *role, const char *body_key, bp_error *error);
/* `arguments` is an object, JSON in a string, or null. */
bp_status add_call(json_t *message, const char *id, const char *name, const json_t *arguments,
                   bp_error *error);
/* Starts a message for what a tool gave. */
bp_status add_result(order *asked, const char *call_id, json_t **message, bp_error *error);

/* A function, with the "description" and "strict" of `about`. The schema may be null. */
bp_status add_tool(order *asked, const char *name, const json_t *about, json_t *schema,
                   bp_error *error);
/* For a tool that the API's own servers would run, such as a web search. Agents list those beside
 * their own tools whatever the server, so there it is left out. Alone it is refused. */
bp_status skip_hosted_tool(order *asked, const char *type, bp_error *error);
/* Leaves out all tools but those whose names are keys of `names`. */
bp_status keep_tools(order *asked, const json_t *names, bp_error *error);

/* For the template. It takes the value over. */
bp_status set_variable(order *asked, const char *name, json_t *value, bp_error *error);
/* A word such as "none" or "high". Null leaves it to the template. */
bp_status set_effort(order *asked, const char *effort, bp_error *error);
/* If the last message is the model's own, the reply goes on from its text. */
bp_status continue_last_reply(order *asked, bp_error *error);

bp_status finish_conversation(order *asked, bp_error *error);

/* Images: images.c. The first three add to a message's content. */

/* `data` is base64, or a data URL. */
bp_status add_image(json_t *message, json_t *data, bp_error *error);
/* A part of a message, as any API has it. */
bp_status add_image_part(json_t *message, const json_t *part, bp_error *error);
/* Those in the list "images", if there is one. */
bp_status add_listed_images(json_t *message, const json_t *from, bp_error *error);
/* Moves the data of an image in a message's content to the order, as bytes. */
bp_status take_image(order *asked, json_t *part, bp_error *error);

/* Earlier responses: history.c. They are kept in memory, and the oldest make way. */

history *history_create(void); /* null if memory ran out */
void history_destroy(history *kept);
/* It takes the record over. One that can't be kept is as one that has made way. */
void history_add(history *kept, const char *id, json_t *record);
/* A copy, or null. */
json_t *history_find(history *kept, const char *id);
bool history_remove(history *kept, const char *id);

#endif
