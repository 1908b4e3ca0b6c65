/* Tokens to text, a whole character at a time. */
#include "tokenizer.h"

#define REPLACEMENT "\xef\xbf\xbd"

struct bp_text_stream {
    const bp_tokenizer *tokenizer;
    uint8_t pending[4]; /* the valid start of a character */
    size_t pending_count;
    bool starts_reply;
    size_t length;
    char text[]; /* room for a replacement for each byte */
};

bp_status bp_text_stream_create(const bp_tokenizer *tokenizer, bp_text_stream **stream,
                                bp_error *error) {
    *stream = calloc(1, sizeof **stream + 3 * (tokenizer->longest + 1) + 1);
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
    stream->starts_reply = true;
}

static void release_pending(bp_text_stream *stream, bool complete) {
    size_t size = complete ? stream->pending_count : 3;
    memcpy(stream->text + stream->length, complete ? (const void *)stream->pending : REPLACEMENT,
           size);
    stream->length += size;
    stream->pending_count = 0;
}

/* The second byte's range rules out overlong forms, surrogates and code points past U+10FFFF. */
static bool continues(const bp_text_stream *stream, uint8_t byte) {
    uint8_t lead = stream->pending_count == 1 ? stream->pending[0] : 0;
    return byte >= (lead == 0xe0   ? 0xa0
                    : lead == 0xf0 ? 0x90
                                   : 0x80) &&
           byte <= (lead == 0xed   ? 0x9f
                    : lead == 0xf4 ? 0x8f
                                   : 0xbf);
}

static void push_byte(bp_text_stream *stream, uint8_t byte) {
    bool is_stray_space = stream->starts_reply && byte == ' ';
    stream->starts_reply = false;
    if (is_stray_space)
        return;
    if (stream->pending_count && !continues(stream, byte))
        release_pending(stream, false);
    stream->pending[stream->pending_count++] = byte;
    uint8_t lead = stream->pending[0];
    size_t needed = lead < 0x80                  ? 1
                    : lead < 0xc2 || lead > 0xf4 ? 0
                    : lead < 0xe0                ? 2
                    : lead < 0xf0                ? 3
                                                 : 4;
    if (stream->pending_count >= needed)
        release_pending(stream, needed != 0);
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
    int kind = bytes ? stream->tokenizer->tokens[id].kind : TOKEN_UNUSED;
    for (size_t i = 0;
         (kind == TOKEN_NORMAL || kind == TOKEN_ADDED || kind == TOKEN_BYTE) && i < count; i++)
        push_byte(stream, (uint8_t)bytes[i]);
    return take_text(stream, length);
}

const char *bp_text_stream_finish(bp_text_stream *stream, size_t *length) {
    if (stream->pending_count)
        release_pending(stream, false);
    return take_text(stream, length);
}
