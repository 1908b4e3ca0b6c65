/* Stands in for libcuda.so.1: two cards on which every call succeeds and nothing runs. The call
 * named by STUB_FAILS returns STUB_CODE, and STUB_VERSION is the driver's version. */
#include "plugins/cuda/driver.h"

static int number_in(const char *variable, int fallback) {
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : fallback;
}

/* Every call's arguments are integers or pointers, so one signature serves them all. */
static int answer(const char *call, void *first, void *second, void *third) {
    const char *failing = getenv("STUB_FAILS");
    if (failing && strcmp(call, failing) == 0)
        return number_in("STUB_CODE", 1);
    if (strcmp(call, "version") == 0)
        *(int *)first = number_in("STUB_VERSION", 99000);
    else if (strcmp(call, "device_count") == 0)
        *(int *)first = 2;
    else if (strcmp(call, "device") == 0)
        *(int *)first = (int)(intptr_t)second;
    else if (strcmp(call, "name") == 0)
        format_into(first, 16, "Stub card");
    else if (strcmp(call, "pci_address") == 0)
        format_into(first, 16, "0000:0%d:00.0", (int)(intptr_t)third + 1);
    else if (strcmp(call, "uuid") == 0)
        memset(first, (int)(intptr_t)second + 1, 16);
    else if (strcmp(call, "attribute") == 0)
        *(int *)first = 6;
    else if (strcmp(call, "error_text") == 0)
        *(const char **)second = "stubbed failure";
    else if (strcmp(call, "allocate_pinned") == 0)
        *(void **)first = malloc((size_t)second);
    else if (strcmp(call, "free_pinned") == 0)
        free(first);
    else if (strcmp(call, "retain_context") == 0)
        *(intptr_t *)first = (intptr_t)second + 1;
    else if (strcmp(call, "download") == 0)
        memset(first, 0, (size_t)third);
    else if (ends_with(call, "_memory") || starts_with(call, "create_") ||
             strcmp(call, "allocate") == 0 || strcmp(call, "instantiate") == 0)
        *(uint64_t *)first = GIB;
    return 0;
}

#define DEFINE_CALL(ours, theirs, parameters)                                                      \
    int theirs(void *first, void *second, void *third) {                                           \
        return answer(#ours, first, second, third);                                                \
    }
DRIVER_CALLS(DEFINE_CALL)
