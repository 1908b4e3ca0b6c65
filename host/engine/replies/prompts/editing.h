/* What this folder's own files share, as they change a copy of the conversation. */
#ifndef PROMPTS_EDITING_H
#define PROMPTS_EDITING_H

#include "prompts.h"

/* A lack of memory is noted, and reported at the end. */
typedef struct {
    const prompt_maker *maker;
    json_t *root; /* an object */
    bool lacks_memory;
} conversation_edit;

/* editing.c */

json_t *edited_messages(const conversation_edit *edit);
bool message_has_role(const json_t *message, const char *role);
bool message_has_calls(const json_t *message);
/* These take over the value, which is null if memory ran out. */
void put_field(conversation_edit *edit, json_t *object, const char *key, json_t *value);
void put_item(conversation_edit *edit, json_t *array, json_t *value);
/* Takes over the buffer. */
void put_text(conversation_edit *edit, json_t *object, const char *key, reply_buffer *text);
json_t *make_message(const char *role, const char *text);

/* Adds a string, or the texts of a list of parts, or else the JSON. */
void add_content(reply_buffer *text, const json_t *content);
void add_json(reply_buffer *text, const json_t *json);
/* Adds an empty line, unless there is no text yet. */
void start_paragraph(reply_buffer *text);
/* Whether it is a list of parts that are all text. */
bool is_text_in_parts(const json_t *content);

/* messages.c */
void tidy_messages(conversation_edit *edit);
void alternate_turns(conversation_edit *edit);

/* images.c */
void spell_images(conversation_edit *edit);

/* history.c */
void arrange_calls(conversation_edit *edit);

/* spelled_tools.c: for templates that have no place for tools, calls or results. */
void describe_tools(conversation_edit *edit);
void spell_calls(conversation_edit *edit, json_t *message);
void spell_results(conversation_edit *edit);

#endif
