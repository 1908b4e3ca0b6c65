/* Small helpers that the libraries, the program and the in-tree plugins all compile in. */
#ifndef SUPPORT_UTIL_H
#define SUPPORT_UTIL_H

#include <backplane/plugin.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Backplane reads model files in place, and so needs a little-endian processor"
#endif

#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

/* Returns from the calling function on a failure. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        bp_status try_status = (call);                                                             \
        if (try_status != BP_OK)                                                                   \
            return try_status;                                                                     \
    } while (0)

/* bp_fail with its result in plain sight: static analysis doesn't follow variadic calls. */
#define FAIL(error, status, ...) (bp_fail(error, status, __VA_ARGS__), (bp_status)(status))
#define NO_MEMORY(error) FAIL(error, BP_OUT_OF_MEMORY, "out of host memory")

/* Returns BP_INVALID from a function that has an `error`. */
#define REFUSE_UNLESS(condition, ...)                                                              \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return FAIL(error, BP_INVALID, __VA_ARGS__);                                           \
    } while (0)

/* Puts "context: " before the message of a failure, and passes the status on. */
#define WITH_CONTEXT(status, error, ...)                                                           \
    __extension__({                                                                                \
        bp_status context_status = (status);                                                       \
        if (context_status != BP_OK)                                                               \
            prefix_error(error, __VA_ARGS__);                                                      \
        context_status;                                                                            \
    })
__attribute__((format(printf, 2, 3))) void prefix_error(bp_error *error, const char *format, ...);

/* Makes room for `needed` items in a heap array, zeroing what it adds. False if memory ran out. */
#define RESERVE(array, capacity, needed)                                                           \
    reserve_items(&(array), &(capacity), needed, sizeof *(array))
bool reserve_items(void *array_pointer, size_t *capacity, size_t needed, size_t item_size);

/* A zeroed array; never null for a count of 0 unless memory ran out. */
#define NEW_ARRAY(type, count) ((type *)calloc((size_t)(count) + ((count) == 0), sizeof(type)))

/* A heap string, or null. */
__attribute__((format(printf, 1, 2))) char *format_string(const char *format, ...);
/* snprintf for messages, where being cut short is acceptable. */
__attribute__((format(printf, 3, 4))) void format_into(char *buffer, size_t size,
                                                       const char *format, ...);

/* "1.5 GiB". The text lives until the end of the statement. */
typedef struct {
    char text[24];
} size_text;
size_text format_size(uint64_t bytes);

/* GGUF's name in lower case, or null. */
const char *type_name(uint32_t type);

/* Copies a caller's struct, which starts with its size, into ours. Fails if it uses fields that
 * this version lacks. A null `theirs` gives zeros. */
bp_status copy_sized(void *ours, size_t our_size, const void *theirs, bp_error *error);
bool all_zero(const void *memory, size_t bytes);

/* Fills as much of the caller's struct as it has. */
static inline void give_device_info(bp_device_info *info, bp_device_info known) {
    known.size = info->size;
    memcpy(info, &known, MIN(info->size, sizeof known));
}

uint64_t hash_bytes(uint64_t seed, const void *memory, size_t bytes);
uint64_t now_ns(void);
void sort_ascending(double *values, size_t count);
/* Makes the folders on the way to a file. */
bp_status make_parents(char *path, unsigned mode, bp_error *error);

/* splitmix64: the same numbers from a seed on every machine. */
static inline uint64_t next_random(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}

static inline bool ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

static inline bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Edits needed to turn one short name into another, for "did you mean". */
size_t edit_distance(const char *a, const char *b);

/* Without its newline. If there is none to read, the line is empty. */
bool read_first_line(const char *path, char *line, size_t size);

#endif
