/* Counts the project's own allocations, and fails a chosen one. The linker's --wrap sends them to
 * allocator.c. */
#ifndef TESTS_ALLOCATOR_H
#define TESTS_ALLOCATOR_H

#include <stdint.h>

typedef struct {
    uint64_t calls;
    uint64_t failing_call; /* counting from 1; 0 for none */
    int64_t live;          /* allocations that haven't been freed */
} allocator_state;

/* A test sets it before a scenario, and reads it afterwards. */
extern allocator_state allocator;

#endif
