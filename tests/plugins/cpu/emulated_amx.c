/* The CPU plugin at its plain level, with the kernel for AMX over tile registers in plain C. They
 * follow Intel's manual, and abort where the processor would fault. */
#include "plugins/cpu/cpu.h"

#define SHAPE_TILES(shapes) shape_emulated_tiles(shapes)
#define RELEASE_TILES() shape_emulated_tiles(&(tile_shapes){0})
#define LOAD_TILE(tile, from, stride) load_tile(tile, (const char *)(from), stride)
#define STORE_TILE(tile, to, stride) store_emulated_tile(tile, (char *)(to), stride)
#define MULTIPLY_TILES multiply_tiles
#include "plugins/cpu/kernels/extensions/amx_tiles.h"

enum { TILES = 8, MOST_ROWS = 16, MOST_ROW_BYTES = 64 };

static _Thread_local tile_shapes shapes_now;
static _Thread_local int8_t registers[TILES][MOST_ROWS][MOST_ROW_BYTES];

static void require(bool condition) {
    if (!condition)
        abort();
}

static void shape_emulated_tiles(const tile_shapes *shapes) {
    _Static_assert(sizeof *shapes == 64, "ldtilecfg reads 64 bytes");
    for (int tile = 0; tile < (int)COUNT_OF(shapes->rows); tile++) {
        require(shapes->rows[tile] <= (tile < TILES ? MOST_ROWS : 0));
        require(shapes->row_bytes[tile] <= MOST_ROW_BYTES);
        require(!shapes->rows[tile] == !shapes->row_bytes[tile]);
    }
    shapes_now = *shapes;
}

static int rows_of(int tile) {
    require(shapes_now.palette == 1 && shapes_now.rows[tile] &&
            shapes_now.row_bytes[tile] % 4 == 0);
    return shapes_now.rows[tile];
}

static void load_tile(int tile, const char *from, int64_t stride) {
    for (int row = 0; row < rows_of(tile); row++)
        memcpy(registers[tile][row], from + row * stride, shapes_now.row_bytes[tile]);
}

static void store_emulated_tile(int tile, char *to, int64_t stride) {
    for (int row = 0; row < rows_of(tile); row++)
        memcpy(to + row * stride, registers[tile][row], shapes_now.row_bytes[tile]);
}

/* The plain level leaves signed codes signed, so this is tdpbssd rather than tdpbsud. */
static void multiply_tiles(int sums, int a, int b) {
    const uint16_t *row_bytes = shapes_now.row_bytes;
    require(sums != a && sums != b && a != b && rows_of(sums) == rows_of(a));
    require(row_bytes[a] / 4 == rows_of(b) && row_bytes[sums] == row_bytes[b]);

    for (int row = 0; row < rows_of(sums); row++) {
        for (int column = 0; column < row_bytes[sums] / 4; column++) {
            int32_t sum = 0;
            for (int k = 0; k < row_bytes[a]; k++)
                sum += registers[a][row][k] * registers[b][k / 4][4 * column + k % 4];
            memcpy(&registers[sums][row][4 * column], &sum, sizeof sum);
        }
    }
}

#define matrices_amx emulated_matrices
#include "plugins/cpu/kernels/extensions/amx.c" // NOLINT(bugprone-suspicious-include)

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's name for a replacement
cpu_kernels __wrap_choose_kernels(cpu_level cap);
// NOLINTNEXTLINE(bugprone-reserved-identifier)
cpu_kernels __wrap_choose_kernels(cpu_level cap) {
    cpu_kernels kernels = kernels_plain;
    if (cap == LEVEL_AMX) {
        kernels.name = "emulated amx";
        kernels.matrices = &emulated_matrices;
    }
    return kernels;
}
