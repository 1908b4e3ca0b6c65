/* Stands in for libOpenCL.so.1: one device with subgroup shuffles, which can only be listed.
 * STUB_PLATFORM is its platform's version. */
#include "plugins/opencl/opencl.h"

/* Null for a question that the stub can't answer. */
static const char *text_for(const char *call, uintptr_t question) {
    if (strcmp(call, "GetPlatformInfo") == 0)
        return getenv("STUB_PLATFORM");

    switch (question) {
    case CL_DEVICE_NAME:
    case CL_DRIVER_VERSION: return "Stub";
    case CL_DEVICE_VERSION: return "OpenCL 3.0";
    case CL_DEVICE_EXTENSIONS: return "cl_khr_subgroup_shuffle";
    default: return NULL;
    }
}

static cl_int answer(const char *call, void *const arguments[5]) {
    /* Both lists have one item, and their last argument takes the count. */
    if (ends_with(call, "IDs")) {
        int last = strcmp(call, "GetPlatformIDs") == 0 ? 2 : 4;
        *(cl_uint *)arguments[last] = 1;
        return CL_SUCCESS;
    }

    /* The rest take an object, a question, a size and a place for the answer. */
    const char *text = text_for(call, (cl_uint)(uintptr_t)arguments[1]);
    if (!text)
        return CL_INVALID_VALUE;
    format_into(arguments[3], (size_t)arguments[2], "%s", text);
    return CL_SUCCESS;
}

/* The arguments are integers or pointers, so one signature serves every call. The header's
 * prototypes would object to it under the call's own name. */
#define DEFINE_CALL(name)                                                                          \
    cl_int stub_##name(void *a, void *b, void *c, void *d, void *e) __asm__("cl" #name);           \
    cl_int stub_##name(void *a, void *b, void *c, void *d, void *e) {                              \
        return answer(#name, (void *const[]){a, b, c, d, e});                                      \
    }
OPENCL_CALLS(DEFINE_CALL)
