/* What the shared body of C needs to know of NVIDIA's driver and cards. */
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
    ATTRIBUTE_MINOR = 76
};

bp_status open_driver(driver_calls *driver, bp_error *error) {
#define SYMBOL(ours, theirs, parameters) {#theirs, offsetof(driver_calls, ours), false},
    static const library_symbol symbols[] = {DRIVER_CALLS(SYMBOL)};
    TRY(load_library((const char *[]){"libcuda.so.1", NULL}, symbols, COUNT_OF(symbols), driver,
                     error));
    int version = 0;
    driver->version(&version);
    if (version / 1000 < TOOLKIT_MAJOR)
        return FAIL(error, BP_NOT_FOUND,
                    "the driver is too old: it runs CUDA %d.%d, but the kernels were built with "
                    "CUDA %d; upgrade it",
                    version / 1000, version % 1000 / 10, TOOLKIT_MAJOR);
    return BP_OK;
}

card_facts describe_card(const driver_calls *driver, int handle) {
    card_facts facts = {0};
    int major = 0, minor = 0;
    driver->attribute(&facts.processors, ATTRIBUTE_MULTIPROCESSORS, handle);
    driver->attribute(&facts.clock_khz, ATTRIBUTE_CLOCK_KHZ, handle);
    driver->attribute(&facts.memory_khz, ATTRIBUTE_MEMORY_KHZ, handle);
    driver->attribute(&facts.bus_bits, ATTRIBUTE_BUS_BITS, handle);
    driver->attribute(&facts.is_integrated, ATTRIBUTE_INTEGRATED, handle);
    driver->attribute(&major, ATTRIBUTE_MAJOR, handle);
    driver->attribute(&minor, ATTRIBUTE_MINOR, handle);
    /* In f16 on tensor cores. Data-centre parts have minor version 0. */
    facts.multiply_adds = minor || major > 10 ? 256 : major >= 9 ? 2048 : 1024;
    format_into(facts.target, sizeof facts.target, "%d%d", major, minor);
    return facts;
}

int add_vendor_kernels(const driver_calls *driver, void *module, card_kernels *kernels,
                       gpu_backend *backend) {
    static const char *const names[] = {"matrix_tiles", "flash_64", "flash_128"};
    void **own = &kernels->functions[KERNEL_matrix_tiles];
    int code = 0, architecture = 0;
    for (size_t i = 0; !code && i < COUNT_OF(names); i++)
        code = find_kernel_function(driver, module, names[i], &own[i]);
    if (!code)
        code = driver->function_attribute(&architecture, FUNCTION_SOURCE_ARCHITECTURE, *own);
    kernels->starts_early = architecture >= 90;
    backend->matvec_groups = 1;
    /* Its tiles come in one size, so they pay later than usual. */
    backend->matvec_tokens = 6 * MOST_PASS_TOKENS;
    backend->matrix_tiles.threads = GEMM_THREADS;
    backend->matrix_tiles.tokens = GEMM_TILE;
    backend->matrix_tiles.pairs = GEMM_TILE / 2;
    backend->matrix_tiles.shared_quads = (architecture >= 80 ? 3 : 2) * GEMM_STAGE_QUADS;
    backend->flash.threads = FLASH_THREADS;
    backend->flash.beats_few_rows = true;
    backend->flash.rows = backend->flash.keys = FLASH_TILE;
    /* A multiprocessor must drain before its memory is divided anew, so keep to one division. */
    for (int i = 0; !code && i < KERNEL_stream; i++)
        code = !kernels->functions[i] ? 0
               : i == KERNEL_matrix_tiles
                   ? driver->set_function_attribute(*own, FUNCTION_MOST_SHARED_BYTES,
                                                    16 * (int)backend->matrix_tiles.shared_quads)
                   : driver->set_function_attribute(kernels->functions[i], FUNCTION_SHARED_CARVEOUT,
                                                    50);
    return code ? code : add_hopper_kernels(driver, module, kernels, backend);
}
