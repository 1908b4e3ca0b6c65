/* Tokens to text, a whole character at a time. */
#include "tokenizer.h"

#define REPLACEMENT "\xef\xbf\xbd"

typedef enum {
    WITHIN_TEXT,
    AT_REPLY_START,
    AFTER_FIRST_SPACE /* it is held back until the next byte shows whether it indents */
} stream_position;

struct bp_text_stream {
    const bp_tokenizer *tokenizer;
    stream_position position;
    uint8_t pending[4]; /* the valid start of a character */
    size_t pending_count;
    size_t length;
    char text[];
};

bp_status bp_text_stream_create(const bp_tokenizer *tokenizer, bp_text_stream **stream,
                                bp_error *error) {
    /* Each byte of a token may become a replacement, and so may what was held back. WordPiece adds
     * a space. */
    size_t room = strlen(REPLACEMENT) * (tokenizer->words.longest_spelling + 2) + 1;
    *stream = calloc(1, sizeof **stream + room);
    if (!*stream)
        return NO_MEMORY(error);

    (*stream)->tokenizer = tokenizer;
    return BP_OK;
}

void bp_text_stream_destroy(bp_text_stream *stream) {
    free(stream);
}

void bp_text_stream_start_reply(bp_text_stream *stream) {
    stream->pending_count = 0;
    stream->position = AT_REPLY_START;
}

static void replace_pending_with(bp_text_stream *stream, const void *bytes, size_t length) {
    memcpy(stream->text + stream->length, bytes, length);
    stream->length += length;
    stream->pending_count = 0;
}

static void give_up_pending(bp_text_stream *stream) {
    if (stream->pending_count)
        replace_pending_with(stream, REPLACEMENT, strlen(REPLACEMENT));
}

/* 0 if no character starts with that byte. */
static size_t character_size(uint8_t lead) {
    if (lead < 0x80)
        return 1;
    if (lead < 0xc2 || lead > 0xf4)
        return 0;
    if (lead < 0xe0)
        return 2;
    return lead < 0xf0 ? 3 : 4;
}

/* The second byte's range rules out overlong forms, surrogates and code points past U+10FFFF. */
static bool continues_pending(const bp_text_stream *stream, uint8_t byte) {
    if (byte < 0x80 || byte > 0xbf)
        return false;
    if (stream->pending_count != 1)
        return true;

    switch (stream->pending[0]) {
    case 0xe0: return byte >= 0xa0;
    case 0xed: return byte <= 0x9f;
    case 0xf0: return byte >= 0x90;
    case 0xf4: return byte <= 0x8f;
    default: return true;
    }
}

static void push_byte(bp_text_stream *stream, uint8_t byte) {
    if (!continues_pending(stream, byte))
        give_up_pending(stream);
    stream->pending[stream->pending_count++] = byte;

    size_t size = character_size(stream->pending[0]);
    if (size == 0)
        give_up_pending(stream);
    else if (stream->pending_count == size)
        replace_pending_with(stream, stream->pending, size);
}

/* The space before a reply's first word is no part of it. Several spaces are indentation, and are
 * kept, less the one that the tokenizer itself puts before a text. */
static void push_reply_byte(bp_text_stream *stream, uint8_t byte) {
    stream_position position = stream->position;
    if (position == AT_REPLY_START && byte == ' ') {
        stream->position = adds_prefix(stream->tokenizer) ? WITHIN_TEXT : AFTER_FIRST_SPACE;
        return;
    }

    stream->position = WITHIN_TEXT;
    if (position == AFTER_FIRST_SPACE && byte == ' ')
        push_byte(stream, ' ');
    push_byte(stream, byte);
}

static const char *take_text(bp_text_stream *stream, size_t *length) {
    stream->text[stream->length] = 0;
    *length = stream->length;
    stream->length = 0;
    return stream->text;
}

const char *bp_text_stream_push(bp_text_stream *stream, int32_t id, size_t *length) {
    size_t count;
    const char *bytes = bp_token_bytes(stream->tokenizer, id, &count);
    if (traits_of_token(stream->tokenizer, id).is_shown)
        for (size_t i = 0; i < count; i++)
            push_reply_byte(stream, (uint8_t)bytes[i]);

    return take_text(stream, length);
}

const char *bp_text_stream_finish(bp_text_stream *stream, size_t *length) {
    give_up_pending(stream);
    return take_text(stream, length);
}

bool is_within_character(const bp_text_stream *stream) {
    return stream->pending_count > 0;
}
