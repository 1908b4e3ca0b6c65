/* Failures, memory and limits. */
#include "engine.h"

#include <locale.h>
#include <stddef.h>

#define BLOCK_BYTES (64 * KIB)

struct arena_block {
    arena_block *next;
    size_t used, size;
    max_align_t bytes[];
};

static void run_guarded(engine *e, void (*work)(engine *e, void *user), void *user) {
    if (!setjmp(e->escape))
        work(e, user);
}

bp_status run_engine(engine *e, void (*work)(engine *e, void *user), void *user) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return NO_MEMORY(e->error);
    locale_t callers = uselocale(plain);
    run_guarded(e, work, user);
    uselocale(callers);
    freelocale(plain);
    return e->status;
}

void free_arena(engine *e) {
    for (arena_block *block = e->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    e->blocks = NULL;
}

void fail(engine *e, const char *format, ...) {
    char message[sizeof(bp_error)];
    va_list given;
    va_start(given, format);
    (void)vsnprintf(message, sizeof message, format, given);
    va_end(given);
    e->status = FAIL(e->error, BP_INVALID, "%s", message);
    if (e->line)
        prefix_error(e->error, "line %u", e->line);
    longjmp(e->escape, 1);
}

void *allocate(engine *e, size_t count, size_t size) {
    if (count > (MOST_MEMORY - e->memory) / ROUND_UP(size, 4))
        fail(e, "the template uses more than %s of memory", format_size(MOST_MEMORY).text);
    size_t bytes = ROUND_UP(count * size, sizeof(uint64_t));
    e->memory += bytes;
    arena_block *block = e->blocks;
    if (!block || bytes > block->size - block->used) {
        block = calloc(1, sizeof *block + MAX(bytes, BLOCK_BYTES));
        if (!block) {
            e->status = NO_MEMORY(e->error);
            longjmp(e->escape, 1);
        }
        block->size = MAX(bytes, BLOCK_BYTES);
        /* A large piece goes behind the block that is being filled. */
        arena_block **link = e->blocks && bytes > BLOCK_BYTES / 2 ? &e->blocks->next : &e->blocks;
        block->next = *link;
        *link = block;
    }
    block->used += bytes;
    return (char *)block->bytes + block->used - bytes;
}

void spend(engine *e, uint64_t steps) {
    e->steps += steps;
    if (e->steps > MOST_STEPS)
        fail(e, "the template takes more than %d steps", MOST_STEPS);
}

void descend(engine *e) {
    spend(e, 1);
    if (++e->depth > MOST_DEPTH)
        fail(e, "the template nests deeper than %d levels", MOST_DEPTH);
}

void ascend(engine *e) {
    e->depth--;
}
