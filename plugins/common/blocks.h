/* The kernels' decoders and encoders, for the host's processor. */
#ifndef COMMON_BLOCKS_H
#define COMMON_BLOCKS_H

#include "plugins/common/host_dialect.h"

#define ROLLED

typedef const char *place;
typedef int64_t extent;

DEVICE place after(place at, extent bytes) {
    return at + bytes;
}

DEVICE uint load_byte(place at) {
    return (uint8_t)*at;
}

DEVICE uint load_half(place at) {
    uint16_t bits;
    memcpy(&bits, at, sizeof bits);
    return bits;
}

DEVICE uint load_word(place at) {
    uint bits;
    memcpy(&bits, at, sizeof bits);
    return bits;
}

DEVICE void store_half(place at, uint bits) {
    memcpy((char *)at, &(uint16_t){(uint16_t)bits}, sizeof(uint16_t));
}

DEVICE void store_word(place at, uint bits) {
    memcpy((char *)at, &bits, sizeof bits);
}

#include "plugins/common/kernels/codes.h"
#include "plugins/common/kernels/extra_types/codebooks.h"

#include "plugins/common/kernels/extra_types/codes.h"

#include "plugins/common/kernels/values.h"

#undef ROLLED

#endif
