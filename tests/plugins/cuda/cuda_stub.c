/* Stands in for libcuda.so.1: two cards on which every call succeeds and nothing runs. The call
 * named by STUB_FAILS returns STUB_CODE, STUB_VERSION is the driver's version. STUB_NAME is the
 * cards' name, STUB_CLOCK_KHZ their clocks, and STUB_ATTRIBUTE_N any other attribute.
 * STUB_ARCHITECTURE is the kernels' target. With STUB_TELLS, it prints how contexts and kernels are
 * used. */
#include "plugins/cuda/driver.h"

enum { CARDS = 2, NAME_BYTES = 32, UUID_BYTES = 16 };
enum { ATTRIBUTE_CLOCK_KHZ = 13, ATTRIBUTE_MEMORY_KHZ = 36 };
enum { MOST_HANDLES = 4096 };

static int number_in(const char *variable, int fallback) {
    const char *text = getenv(variable);
    if (!text)
        return fallback;
    return (int)strtol(text, NULL, 10);
}

static int as_number(const void *argument) {
    return (int)(intptr_t)argument;
}

static bool is(const char *call, const char *name) {
    return strcmp(call, name) == 0;
}

/* With clocks of 0 a card states no speed, so the planner doesn't find the CPU faster. */
static int value_of_attribute(int attribute) {
    if (attribute == ATTRIBUTE_CLOCK_KHZ || attribute == ATTRIBUTE_MEMORY_KHZ)
        return number_in("STUB_CLOCK_KHZ", 0);

    char variable[32];
    format_into(variable, sizeof variable, "STUB_ATTRIBUTE_%d", attribute);
    return number_in(variable, 6);
}

/* A function's handle is its name. */
static void *find_function(const char *name) {
    static char names[MOST_HANDLES][64];
    static size_t count;
    char *handle = names[count++ % MOST_HANDLES];
    format_into(handle, sizeof *names, "%s", name);
    return handle;
}

static void tell(const char *call, void *first, void *second, void *third) {
    if (is(call, "retain_context"))
        (void)fprintf(stderr, "stub: retained %d\n", as_number(second));
    else if (is(call, "release_context"))
        (void)fprintf(stderr, "stub: released %d\n", as_number(first));
    else if (is(call, "launch"))
        (void)fprintf(stderr, "stub: launched %s\n", (char *)second);
    else if (is(call, "set_function_attribute") && as_number(second) == FUNCTION_SHARED_CARVEOUT)
        (void)fprintf(stderr, "stub: carved %s %d\n", (char *)first, as_number(third));
}

static void describe_cards(const char *call, void *result, void *second, void *third) {
    if (is(call, "version"))
        *(int *)result = number_in("STUB_VERSION", 99000);
    else if (is(call, "device_count"))
        *(int *)result = CARDS;
    else if (is(call, "device"))
        *(int *)result = as_number(second);
    else if (is(call, "name"))
        format_into(result, NAME_BYTES, "%s",
                    getenv("STUB_NAME") ? getenv("STUB_NAME") : "Stub card");
    else if (is(call, "pci_address"))
        format_into(result, NAME_BYTES, "0000:0%d:00.0", as_number(third) + 1);
    else if (is(call, "uuid"))
        memset(result, as_number(second) + 1, UUID_BYTES);
    else if (is(call, "attribute"))
        *(int *)result = value_of_attribute(as_number(second));
    else if (is(call, "function_attribute") && as_number(second) == FUNCTION_SOURCE_ARCHITECTURE)
        *(int *)result = number_in("STUB_ARCHITECTURE", 0);
    else if (is(call, "total_memory") || is(call, "free_memory"))
        *(size_t *)result = GIB;
}

static void pretend_to_work(const char *call, void *first, void *second, void *third) {
    /* Only pinned memory has to be real. Any number but 0 will do for the other handles. */
    if (is(call, "allocate_pinned"))
        *(void **)first = malloc((size_t)second);
    else if (is(call, "free_pinned"))
        free(first);
    else if (is(call, "retain_context"))
        *(intptr_t *)first = as_number(second) + 1;
    else if (starts_with(call, "create_") || is(call, "allocate") || is(call, "instantiate"))
        *(uint64_t *)first = GIB;
    else if (is(call, "function"))
        *(void **)first = find_function(third);
    else if (is(call, "download"))
        memset(first, 0, (size_t)third);
    else if (is(call, "error_text"))
        *(const char **)second = "stubbed failure";
}

/* Every call's arguments are integers or pointers, so one signature serves them all. */
static int answer(const char *call, void *first, void *second, void *third) {
    const char *failing = getenv("STUB_FAILS");
    if (failing && is(call, failing))
        return number_in("STUB_CODE", 1);

    if (getenv("STUB_TELLS"))
        tell(call, first, second, third);
    describe_cards(call, first, second, third);
    pretend_to_work(call, first, second, third);
    return 0;
}

/* tests/plugins/emulation/card.c replaces some. */
#define DEFINE_CALL(ours, theirs, parameters)                                                      \
    __attribute__((weak)) int theirs(void *first, void *second, void *third) {                     \
        return answer(#ours, first, second, third);                                                \
    }
DRIVER_CALLS(DEFINE_CALL)
