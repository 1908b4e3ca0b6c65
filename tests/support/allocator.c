#include "allocator.h"

#include <stdbool.h>
#include <stddef.h>

allocator_state allocator;

static bool should_fail(void) {
    return __atomic_add_fetch(&allocator.calls, 1, __ATOMIC_RELAXED) == allocator.failing_call;
}

static void *counted(void *memory) {
    __atomic_add_fetch(&allocator.live, memory != NULL, __ATOMIC_RELAXED);
    return memory;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)
#define WRAP(type, name, parameters)                                                               \
    type __real_##name parameters;                                                                 \
    __attribute__((visibility("default"))) type __wrap_##name parameters;                          \
    type __wrap_##name parameters

WRAP(void *, malloc, (size_t size)) {
    if (should_fail())
        return NULL;
    return counted(__real_malloc(size));
}

WRAP(void *, calloc, (size_t count, size_t size)) {
    if (should_fail())
        return NULL;
    return counted(__real_calloc(count, size));
}

WRAP(void *, aligned_alloc, (size_t alignment, size_t size)) {
    if (should_fail())
        return NULL;
    return counted(__real_aligned_alloc(alignment, size));
}

WRAP(char *, strdup, (const char *text)) {
    if (should_fail())
        return NULL;
    return counted(__real_strdup(text));
}

WRAP(void *, realloc, (void *memory, size_t size)) {
    if (should_fail())
        return NULL;

    void *moved = __real_realloc(memory, size);
    if (memory)
        return moved;
    return counted(moved);
}

WRAP(void, free, (void *memory)) {
    __atomic_sub_fetch(&allocator.live, memory != NULL, __ATOMIC_RELAXED);
    __real_free(memory);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)
