#include "driver.h"

#include "plugins/common/library.h"

#define SYMBOL(ours, theirs, parameters) {#theirs, offsetof(driver_calls, ours), false},
static const library_symbol symbols[] = {DRIVER_CALLS(SYMBOL)};

bp_status driver_status(const driver_calls *driver, int code, const char *call, bp_error *error) {
    if (!code)
        return BP_OK;
    const char *text = NULL;
    driver->error_text(code, &text);
    /* A fault in a kernel, an ECC error or a vanished card spoils the context for good. */
    bool lost = code == 4 || code == 46 || code == 214 || code == 700 || code == 702 ||
                (code >= 709 && code <= 719 && code != 712 && code != 713) || code == 999;
    return FAIL(error,
                code == DRIVER_OUT_OF_MEMORY ? BP_OUT_OF_MEMORY
                : lost                       ? BP_DEVICE_LOST
                                             : BP_FAILED,
                "%s: %s (CUDA error %d)", call, text ? text : "unknown error", code);
}

bp_status open_driver(driver_calls *driver, bp_error *error) {
    TRY(load_library("libcuda.so.1", symbols, COUNT_OF(symbols), driver, error));
    int version = 0;
    driver->version(&version);
    if (version / 1000 < CUDA_MAJOR)
        return FAIL(error, BP_NOT_FOUND,
                    "the driver is too old: it runs CUDA %d.%d, but the kernels were built with "
                    "CUDA %d; upgrade it",
                    version / 1000, version % 1000 / 10, CUDA_MAJOR);
    return driver_status(driver, driver->init(0), "starting the driver", error) == BP_OK
               ? BP_OK
               : BP_NOT_FOUND;
}
