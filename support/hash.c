/* xxHash is compiled in, so that nothing has to link it. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "support/util.h"

uint64_t hash_bytes(uint64_t seed, const void *memory, size_t bytes) {
    return XXH3_64bits_withSeed(memory, bytes, seed);
}
