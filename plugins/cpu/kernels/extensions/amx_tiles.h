/* The instructions of AMX. GCC's intrinsics don't tell it which memory they touch. */
#ifndef CPU_EXTENSIONS_AMX_TILES_H
#define CPU_EXTENSIONS_AMX_TILES_H

#include <stdint.h>

/* What ldtilecfg reads. */
typedef struct {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} tile_shapes;

/* A tile register is named by a constant. The tests have these five in plain C. */
#ifndef LOAD_TILE
#define SHAPE_TILES(shapes) __asm__ volatile("ldtilecfg %0" ::"m"(*(shapes)))
#define RELEASE_TILES() __asm__ volatile("tilerelease")
#define LOAD_TILE(tile, from, stride)                                                              \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"((int64_t)(stride)),          \
                     "i"(tile)                                                                     \
                     : "memory")
#define STORE_TILE(tile, to, stride)                                                               \
    __asm__ volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"((int64_t)(stride)), "i"(tile) \
                     : "memory")
/* sums = a b, where `a` has signed bytes. A row of `b` has four unsigned ones for each column. */
#define MULTIPLY_TILES(sums, a, b)                                                                 \
    __asm__ volatile("tilezero %%tmm%c0\n\ttdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(sums),      \
                     "i"(a), "i"(b))
#endif

#endif
