#ifndef TESTS_ALLOCATOR_H
#define TESTS_ALLOCATOR_H

#include <stdint.h>

typedef struct {
    uint64_t calls;
    uint64_t failing_call; /* counting from 1; 0 for none */
    int64_t live;
} allocator_state;

extern allocator_state allocator;

#endif
