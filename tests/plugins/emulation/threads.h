/* A card's threads, as coroutines. One group runs at a time, and each of its threads until it must
 * meet others. */
#ifndef TESTS_EMULATED_THREADS_H
#define TESTS_EMULATED_THREADS_H

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    unsigned thread, threads, group, groups;
} emulated_place;

extern emulated_place emulated;

/* Waits for the threads of the caller's `width` that haven't ended. */
void meet(unsigned width);
/* Gives what each of those shows. They must meet again before any of it changes. */
const void *const *show_to_lanes(const void *value, unsigned width);

#ifdef __cplusplus
}
#endif

#endif
