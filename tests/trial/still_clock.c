/* Preloaded, it gives the program a clock that moves only when it is read, or when a described
 * device adds the time of its work. */
#include <stdint.h>
#include <time.h>

#define BILLION 1000000000U

uint64_t still_clock_ns;

int clock_gettime(clockid_t clock, struct timespec *now) {
    (void)clock;
    uint64_t ns = __atomic_add_fetch(&still_clock_ns, 1, __ATOMIC_RELAXED);
    *now = (struct timespec){.tv_sec = (time_t)(ns / BILLION), .tv_nsec = (long)(ns % BILLION)};
    return 0;
}
