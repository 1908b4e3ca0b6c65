/* What the host knows about each element type. */
#ifndef CORE_TYPE_TABLE_H
#define CORE_TYPE_TABLE_H

#include <backplane/backplane.h>
#include <stdbool.h>

typedef struct {
    const char *name;   /* GGUF's, in lower case; null if the type has none */
    bool is_float;      /* plain floating point, which any type but i32 can be copied to */
    bool is_writable;   /* ops can write it, so it may hold a KV cache */
    uint32_t abi_minor; /* the version of the plugin ABI that brought it */
} type_row;

/* Never null: the row of an unknown type is all zeros. */
const type_row *find_type(uint32_t type);

/* Like bp_block_of, but it also knows vendors' types. */
bp_block type_block(uint32_t type);
/* The size of so many values, which must be whole blocks of a type that has blocks. */
int64_t type_bytes(uint32_t type, int64_t values);

/* A type's name, or else its number. The text lives until the end of the statement. */
typedef struct {
    char text[24];
} type_text;
type_text type_label(uint32_t type);

#endif
