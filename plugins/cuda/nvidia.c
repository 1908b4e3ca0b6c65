/* The part of the CUDA plugin that HIP doesn't share: NVIDIA's driver, cards and own kernels. */
#include <fnmatch.h>

#include "hopper.h"
#include "plugins/common/runtime/embed.h"
#include "plugins/common/runtime/library.h"

EMBED(kernel_image, "plugins/cuda/kernels.fatbin");

enum {
    ATTRIBUTE_CLOCK_KHZ = 13,
    ATTRIBUTE_MULTIPROCESSORS = 16,
    ATTRIBUTE_INTEGRATED = 18,
    ATTRIBUTE_MEMORY_KHZ = 36,
    ATTRIBUTE_BUS_BITS = 37,
    ATTRIBUTE_MAJOR = 75,
    ATTRIBUTE_MINOR = 76,
    ATTRIBUTE_PROCESSOR_SHARED_BYTES = 81
};

enum { TURING = 75, AMPERE = 80, HOPPER = 90 };

#define QUAD_BYTES 16
#define SHARED_MEMORY_PERCENT 50
/* The driver keeps this much shared memory for each group. */
#define RESERVED_SHARED_BYTES 1024

#define REQUIRED_SYMBOL(ours, theirs, parameters) {#theirs, offsetof(driver_calls, ours), false},

bp_status open_driver(driver_calls *driver, bp_error *error) {
    static const library_symbol symbols[] = {DRIVER_CALLS(REQUIRED_SYMBOL)};
    static const char *const sonames[] = {"libcuda.so.1", NULL};
    TRY(load_library(sonames, symbols, COUNT_OF(symbols), driver, error));

    int version = 0;
    driver->version(&version);
    int major = version / 1000, minor = version % 1000 / 10;
    if (major < TOOLKIT_MAJOR)
        return FAIL(error, BP_NOT_FOUND,
                    "the driver is too old: it runs CUDA %d.%d, but the kernels were built with "
                    "CUDA %d; upgrade it",
                    major, minor, TOOLKIT_MAJOR);
    return BP_OK;
}

/* The f16 multiply-adds that one processor's tensor cores do in a cycle. */
static int tensor_core_width(int major, int minor) {
    bool is_for_data_centres = minor == 0 && major <= 10;
    if (!is_for_data_centres)
        return 256;
    return major >= 9 ? 2048 : 1024;
}

/* The smaller Turing chips run the instructions of tensor cores on their plain f16 units, which is
 * slower than not using them. Only their names tell. */
static bool lacks_tensor_cores(const char *name) {
    static const char *const patterns[] = {"*GTX 16*", "*MX[45]50*", "* T[456][05]0*",
                                           "* T[12][02]00*", "*CMP 30HX*"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

/* The version that the driver gives is only that of CUDA, which many of its releases share. */
static void name_driver(const driver_calls *driver, card_facts *facts) {
    int version = 0;
    driver->version(&version);

    char release[32];
    read_first_line("/sys/module/nvidia/version", release, sizeof release);
    format_into(facts->driver, sizeof facts->driver, "NVIDIA%s%s, CUDA %d.%d", *release ? " " : "",
                release, version / 1000, version % 1000 / 10);
}

card_facts describe_card(const driver_calls *driver, int handle) {
    card_facts facts = {.transfers = 2};
    name_driver(driver, &facts);
    driver->attribute(&facts.processors, ATTRIBUTE_MULTIPROCESSORS, handle);
    driver->attribute(&facts.clock_khz, ATTRIBUTE_CLOCK_KHZ, handle);
    driver->attribute(&facts.memory_khz, ATTRIBUTE_MEMORY_KHZ, handle);
    driver->attribute(&facts.bus_bits, ATTRIBUTE_BUS_BITS, handle);
    driver->attribute(&facts.is_integrated, ATTRIBUTE_INTEGRATED, handle);
    driver->attribute(&facts.shared_bytes, ATTRIBUTE_PROCESSOR_SHARED_BYTES, handle);

    int major = 0, minor = 0;
    driver->attribute(&major, ATTRIBUTE_MAJOR, handle);
    driver->attribute(&minor, ATTRIBUTE_MINOR, handle);
    facts.multiply_adds = tensor_core_width(major, minor);
    format_into(facts.target, sizeof facts.target, "%d%d", major, minor);

    /* A GeForce halves the rate of f16 products with f32 sums, unlike the same chip in other cards.
     */
    char name[128] = "";
    driver->name(name, sizeof name, handle);
    facts.prefers_integers = strstr(name, "GeForce") != NULL;

    int architecture = 10 * major + minor;
    facts.best_kernels = architecture >= HOPPER ? KERNELS_LATEST : KERNELS_MATRICES;
    if (architecture == TURING && lacks_tensor_cores(name))
        facts.best_kernels = KERNELS_DOT;
    return facts;
}

static int find_flash_kernels(const driver_calls *driver, void *module, card_kernels *kernels) {
#define FLASH_NAME(type, key_size, ...) "flash_" #type "_" #key_size,
    static const char *const names[MOST_FLASH_BUILDS] = {FLASH_BUILDS(FLASH_NAME)};

    int code = 0;
    for (size_t i = 0; i < COUNT_OF(names) && !code; i++)
        code =
            find_kernel_function(driver, module, names[i], &kernels->functions[KERNEL_flash + i]);
    return code;
}

/* Finds one size of tile, for the basic types and for the extra ones, and gives it its room. */
static int find_tiles(const driver_calls *driver, void *module, const char *family, uint32_t tokens,
                      uint32_t quads, void **basic, void **extra) {
    int code = 0;
    for (int is_extra = 0; is_extra < 2 && !code; is_extra++) {
        void **function = is_extra ? extra : basic;
        char name[48];
        format_into(name, sizeof name, "%s%s_%u", is_extra ? "extra_" : "", family, tokens);
        code = find_kernel_function(driver, module, name, function);
        if (!code)
            code = driver->set_function_attribute(*function, FUNCTION_MOST_SHARED_BYTES,
                                                  QUAD_BYTES * (int)quads);
    }
    return code;
}

static int add_matrix_tiles(const driver_calls *driver, void *module, int architecture,
                            card_kernels *kernels, gpu_backend *backend) {
    uint32_t row_quads = (architecture >= AMPERE ? 3 : 2) * GEMM_ROW_QUADS;
    describe_matrix_tiles(GEMM_TILE * row_quads, backend);
    backend->matrix_tiles.least_tokens = LEAST_GEMM_TOKENS;
    backend->matrix_tiles.token_quads = row_quads;
    backend->matrix_tiles.lone_tokens = GEMM_TILE;

    for (int i = 0; i < GEMM_SIZES; i++) {
        uint32_t tokens = LEAST_GEMM_TOKENS << i;
        int code =
            find_tiles(driver, module, "matrix_tiles", tokens, (GEMM_TILE + tokens) * row_quads,
                       &kernels->matrix_tiles[0][i], &kernels->matrix_tiles[1][i]);

        /* Only the cards for data centres have the largest, and the shared memory for it. */
        if (code)
            return tokens > GEMM_TILE ? 0 : code;
        backend->matrix_tiles.tokens = tokens;
    }
    return 0;
}

static int add_integer_tiles(const driver_calls *driver, void *module, card_kernels *kernels,
                             gpu_backend *backend) {
#define TILE_TOKENS(tokens) tokens,
    static const uint32_t sizes[MOST_INTEGER_TILES] = {INTEGER_TILE_SIZES(TILE_TOKENS)};

    int code = 0;
    for (int i = 0; i < MOST_INTEGER_TILES && !code; i++) {
        /* Two stages, or else the results. */
        uint32_t result_quads = sizes[i] * GEMM_TILE / 4;
        uint32_t quads = MAX(2 * INTEGER_STAGE_QUADS(sizes[i]), result_quads);
        backend->integer_tiles[i].threads = INTEGER_TILE_THREADS;
        backend->integer_tiles[i].tokens = sizes[i];
        backend->integer_tiles[i].pairs = GEMM_TILE / 2;
        backend->integer_tiles[i].shared_quads = quads;
        code = find_tiles(driver, module, "integer_tiles", sizes[i], quads,
                          &kernels->integer_tiles[0][i], &kernels->integer_tiles[1][i]);
    }
    return code;
}

static void describe_flash(gpu_backend *backend) {
#define FLASH_ROW(type, key_size, value_size, groups)                                              \
    {BP_TYPE_##type,                                                                               \
     key_size,                                                                                     \
     value_size,                                                                                   \
     FLASH_THREADS(value_size),                                                                    \
     FLASH_ROWS(value_size),                                                                       \
     FLASH_KEYS(value_size),                                                                       \
     FLASH_QUADS(key_size, value_size)},
    static const flash_build builds[MOST_FLASH_BUILDS] = {FLASH_BUILDS(FLASH_ROW)};
    memcpy(backend->flash.builds, builds, sizeof builds);
    backend->flash.takes_smaller_heads = true;
    backend->flash.beats_few_rows = true;
}

/* A processor divides its fast memory between cache and shared memory, and must run empty before it
 * can divide it anew. So all kernels ask for the same division, but for the tiles, which need more.
 */
static int divide_shared_memory(const driver_calls *driver, void *const *functions, int count) {
    int code = 0;
    for (int i = 0; i < count && !code; i++)
        if (functions[i])
            code = driver->set_function_attribute(functions[i], FUNCTION_SHARED_CARVEOUT,
                                                  SHARED_MEMORY_PERCENT);
    return code;
}

/* A build that needs more shared memory than the card has is left out. */
static void make_room_for_flash(const driver_calls *driver, const card_kernels *kernels,
                                gpu_backend *backend) {
    for (int i = 0; i < MOST_FLASH_BUILDS; i++) {
        flash_build *build = &backend->flash.builds[i];
        if (driver->set_function_attribute(kernels->functions[KERNEL_flash + i],
                                           FUNCTION_MOST_SHARED_BYTES,
                                           QUAD_BYTES * (int)build->shared_quads))
            build->threads = 0;
    }
}

/* On a card with 100 KiB of shared memory, half of that holds fewer groups than flash attention has
 * registers for. */
static int widen_share_of_flash(const driver_calls *driver, const card_facts *facts,
                                const card_kernels *kernels) {
#define FLASH_BYTES(type, key_size, value_size, groups)                                            \
    (groups) * (QUAD_BYTES * FLASH_QUADS(key_size, value_size) + RESERVED_SHARED_BYTES),
    static const int wanted_bytes[MOST_FLASH_BUILDS] = {FLASH_BUILDS(FLASH_BYTES)};

    int code = 0;
    for (int i = 0; i < MOST_FLASH_BUILDS && facts->shared_bytes && !code; i++) {
        int percent = CEIL_DIV(100 * wanted_bytes[i], facts->shared_bytes);
        if (percent > SHARED_MEMORY_PERCENT)
            code = driver->set_function_attribute(kernels->functions[KERNEL_flash + i],
                                                  FUNCTION_SHARED_CARVEOUT, MIN(percent, 100));
    }
    return code;
}

int add_vendor_kernels(const driver_calls *driver, void *module, const card_facts *facts,
                       card_kernels *kernels, gpu_backend *backend) {
    backend->matvec_groups = 1;
    if (facts->best_kernels < KERNELS_MATRICES) {
        backend->has_dot = facts->best_kernels == KERNELS_DOT &&
                           find_optional_tiles(driver, module, KERNEL_code_tiles, kernels);
        return 0;
    }

    int code = find_flash_kernels(driver, module, kernels);
    if (code)
        return code;

    /* What the kernels can do depends on their own target, which may be older than the card. */
    int architecture = 0;
    code = driver->function_attribute(&architecture, FUNCTION_SOURCE_ARCHITECTURE,
                                      kernels->functions[KERNEL_flash]);
    if (code)
        return code;
    kernels->starts_early = architecture >= HOPPER && facts->best_kernels == KERNELS_LATEST;
    describe_flash(backend);
    make_room_for_flash(driver, kernels, backend);

    code = add_matrix_tiles(driver, module, architecture, kernels, backend);
    if (!code)
        code = divide_shared_memory(driver, kernels->functions, KERNEL_stream);
    if (!code)
        code = divide_shared_memory(driver, kernels->for_extra_types, KERNEL_flash);
    if (!code)
        code = widen_share_of_flash(driver, facts, kernels);
    if (!code && architecture >= AMPERE && facts->prefers_integers)
        code = add_integer_tiles(driver, module, kernels, backend);
    if (code || facts->best_kernels < KERNELS_LATEST || facts->prefers_integers)
        return code;
    return add_hopper_kernels(driver, module, kernels, backend);
}
