/* Keeps what people type from being read as a control token. */
#ifndef TEXT_ORIGIN_H
#define TEXT_ORIGIN_H

/* Who wrote a byte of a prompt, from the most trusted to the least. */
typedef enum {
    ORIGIN_TEMPLATE, /* may become any token */
    ORIGIN_REPLY,    /* the model's earlier words, which may hold its reasoning markers */
    ORIGIN_MESSAGE   /* never becomes a token that steers */
} text_origin;

#endif
