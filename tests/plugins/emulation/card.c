/* Makes a card of the stub driver compute: its memory is the host's, and its kernels are functions
 * of the library that EMULATED_KERNELS names. It can't capture graphs. */
#undef _FORTIFY_SOURCE /* it forbids jumps between stacks */
#include <dlfcn.h>
#include <setjmp.h>
#include <ucontext.h>

#include "plugins/cuda/driver.h"
#include "threads.h"

enum { MOST_THREADS = 1024, STACK_BYTES = 64 * KIB, SHARED_BYTES = 100 * KIB };

typedef void kernel_entry(launch_block block);

typedef struct {
    jmp_buf resumption; /* swapcontext would make a system call at each switch */
    bool exists;
    unsigned waits_for; /* the width of the meeting that it is at; 0 for none */
    bool has_ended;
} emulated_thread;

emulated_place emulated;
_Alignas(1024) char shared_memory[SHARED_BYTES];

static emulated_thread threads[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static const void *shown[MOST_THREADS];
static jmp_buf scheduler;
static kernel_entry *running;
static const launch_block *arguments;

void meet(unsigned width) {
    threads[emulated.thread].waits_for = width;
    if (!_setjmp(threads[emulated.thread].resumption))
        _longjmp(scheduler, 1);
}

const void *const *show_to_lanes(const void *value, unsigned width) {
    shown[emulated.thread] = value;
    meet(width);
    return shown + emulated.thread / width * width;
}

static void run_thread(void) {
    for (;;) {
        running(*arguments);
        threads[emulated.thread].has_ended = true;
        meet(0);
    }
}

/* Returns when the thread waits, or has ended. */
static void resume(unsigned thread) {
    emulated.thread = thread;
    if (_setjmp(scheduler))
        return;
    if (threads[thread].exists)
        _longjmp(threads[thread].resumption, 1);

    ucontext_t start;
    getcontext(&start);
    start.uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = STACK_BYTES};
    makecontext(&start, run_thread, 0);
    threads[thread].exists = true;
    setcontext(&start);
}

/* Ends the meeting that a thread waits at, if all have come. */
static void end_meeting(unsigned thread, unsigned width) {
    emulated_thread *first = threads + thread / width * width;
    for (unsigned i = width; i-- > 0;)
        if (first[i].waits_for != width && !first[i].has_ended)
            return;
    for (unsigned i = 0; i < width; i++)
        first[i].waits_for = 0;
}

/* False if threads wait for each other for good. */
static bool run_group(void) {
    for (unsigned i = 0; i < emulated.threads; i++) {
        threads[i].waits_for = 0;
        threads[i].has_ended = false;
    }

    for (;;) {
        unsigned resumed = 0, ended = 0;
        for (unsigned i = 0; i < emulated.threads; i++) {
            if (threads[i].waits_for)
                end_meeting(i, threads[i].waits_for);
            ended += threads[i].has_ended;
            if (threads[i].has_ended || threads[i].waits_for)
                continue;

            resume(i);
            resumed++;
        }
        if (!resumed)
            return ended == emulated.threads;
    }
}

/* Shared memory starts as NaNs, and the part that wasn't asked for must stay so. */
int cuLaunchKernelEx(const launch_config *config, void *function, void **parameters,
                     void **unused) {
    (void)unused;
    running = (kernel_entry *)function;
    arguments = *parameters;
    emulated = (emulated_place){.threads = config->block[0], .groups = config->grid[0]};

    for (; emulated.group < emulated.groups; emulated.group++) {
        memset(shared_memory, 0xff, sizeof shared_memory);
        if (!run_group())
            return DRIVER_LAUNCH_TIMEOUT;

        const char *rest = shared_memory + config->shared_bytes;
        if (*rest != (char)0xff ||
            memcmp(rest, rest + 1, SHARED_BYTES - config->shared_bytes - 1) != 0)
            return DRIVER_ILLEGAL_ADDRESS;
    }

    Dl_info symbol;
    if (getenv("STUB_TELLS") && dladdr(function, &symbol))
        (void)fprintf(stderr, "stub: launched %s\n", symbol.dli_sname);
    return 0;
}

int cuModuleGetFunction(void **function, void *module, const char *name) {
    (void)module;
    void *kernels = dlopen(getenv("EMULATED_KERNELS"), RTLD_NOW);
    *function = kernels ? dlsym(kernels, name) : NULL;
    return *function ? 0 : DRIVER_NOT_FOUND;
}

int cuFuncSetAttribute(void *function, int attribute, int value) {
    (void)function;
    bool is_too_much = attribute == FUNCTION_MOST_SHARED_BYTES && value >= SHARED_BYTES;
    return is_too_much ? DRIVER_OUT_OF_MEMORY : 0;
}

int cuMemAlloc_v2(void **memory, size_t bytes) {
    *memory = aligned_alloc(GPU_ALIGNMENT, ROUND_UP(bytes, GPU_ALIGNMENT));
    return *memory ? 0 : DRIVER_OUT_OF_MEMORY;
}

int cuMemFree_v2(void *memory) {
    free(memory);
    return 0;
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
    return 0;
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
    return 0;
}

int cuMemsetD8Async(void *to, unsigned char value, size_t bytes) {
    memset(to, value, bytes);
    return 0;
}
