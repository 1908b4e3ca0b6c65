/* The parts of a layer that carry information between tokens. builder.h declares them, and this is
 * what the kinds of attention share. */
#ifndef MODEL_MIXERS_H
#define MODEL_MIXERS_H

#include "host/model/layers/builder.h"

/* The layer's RoPE, on x [tokens, heads, size]. */
bp_value apply_rope(builder *b, bp_value x, bp_value positions);
/* `key_size` gives the usual scale of the scores. The mask may be 0. */
bp_value attend(builder *b, bp_value q, bp_value keys, bp_value values, bp_value mask,
                int64_t key_size);
/* The mask that leaves attention only the blocks that the indexer picks. */
bp_value index_blocks(builder *b, bp_value x);
/* The part of that which writes the indexer's cache. */
void cache_block_keys(builder *b, bp_value x);

#endif
