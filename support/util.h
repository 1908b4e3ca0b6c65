/* Small helpers that the libraries, the program and the in-tree plugins all compile in. They need
 * only libc. The rest of this folder has a header for each job:
 *
 *   half.h         16-bit floats            output_file.h  writing a file whole or not at all
 *   layout.h       laying out scratch       text_file.h    a text file's bytes as UTF-8
 *   process.h      waiting for processes    threads.h      threads for the length of one call
 */
#ifndef SUPPORT_UTIL_H
#define SUPPORT_UTIL_H

#include <backplane/plugin.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Backplane reads model files in place, and so needs a little-endian processor"
#endif

/* Failing ------------------------------------------------------------------------------------ */

/* Returns from the calling function if the call fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        bp_status try_status = (call);                                                             \
        if (try_status != BP_OK)                                                                   \
            return try_status;                                                                     \
    } while (0)

/* For `return FAIL(error, BP_INVALID, "...")`. It is bp_fail with its result in plain sight, as
 * static analysis doesn't follow variadic calls. */
#define FAIL(error, status, ...) (bp_fail(error, status, __VA_ARGS__), (bp_status)(status))
#define NO_MEMORY(error) FAIL(error, BP_OUT_OF_MEMORY, "out of host memory")

/* Puts "context: " before the message of a failure. `error` may be null. */
__attribute__((format(printf, 2, 3))) void prefix_error(bp_error *error, const char *format, ...);

/* Numbers ------------------------------------------------------------------------------------ */

/* These evaluate their arguments twice. */
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

/* Of a clock that never goes back. */
uint64_t now_ns(void);

void sort_ascending(double *values, size_t count);

/* XXH3, which is the same on every machine. It is no defence against deliberate collisions. */
uint64_t hash_bytes(uint64_t seed, const void *memory, size_t bytes);

/* splitmix64: the same numbers from a seed on every machine. */
static inline uint64_t next_random(uint64_t *state) {
    *state += 0x9e3779b97f4a7c15U;

    uint64_t mixed = *state;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111ebU;
    return mixed ^ (mixed >> 31);
}

/* Arrays and structs ------------------------------------------------------------------------- */

#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])

/* A zeroed array on the heap. It is null only if memory ran out, even for a count of 0. */
#define NEW_ARRAY(type, count) ((type *)calloc((size_t)(count) + ((count) == 0), sizeof(type)))

/* Makes room for `needed` items in a heap array, and zeroes what it adds. If memory runs out, it
 * gives false and leaves the array as it was. */
#define RESERVE(array, capacity, needed)                                                           \
    reserve_items(&(array), &(capacity), needed, sizeof *(array))
bool reserve_items(void *array_pointer, size_t *capacity, size_t needed, size_t item_size);

bool all_zero(const void *memory, size_t bytes);

/* Copies a caller's struct, which starts with its size, into ours. Fails if it uses fields that
 * this version lacks. A null `theirs` gives zeros. */
bp_status copy_sized(void *ours, size_t our_size, const void *theirs, bp_error *error);

/* Fills as much of the caller's struct as it has. */
static inline void give_device_info(bp_device_info *info, bp_device_info known) {
    known.size = info->size;
    memcpy(info, &known, MIN(info->size, sizeof known));
}

/* Strings ------------------------------------------------------------------------------------ */

/* On the heap, or null if memory ran out. */
__attribute__((format(printf, 1, 2))) char *format_string(const char *format, ...);

/* snprintf for messages, where being cut short is acceptable. */
__attribute__((format(printf, 3, 4))) void format_into(char *buffer, size_t size,
                                                       const char *format, ...);

typedef struct {
    char text[24];
} size_text;

/* As in "1.5 GiB". format_size(bytes).text lasts until the end of the statement. */
size_text format_size(uint64_t bytes);

static inline bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

/* The edits needed to turn one short name into another, for "did you mean". */
size_t edit_distance(const char *a, const char *b);

/* Files -------------------------------------------------------------------------------------- */

/* Makes the folders on the way to a file. `path` is changed during the call, and then restored. */
bp_status make_parents(char *path, unsigned mode, bp_error *error);

/* Without its newline. If there is none to read, gives false and an empty line. */
bool read_first_line(const char *path, char *line, size_t size);

#endif
