#include "engine.h"

#include <locale.h>
#include <stddef.h>

#define BLOCK_BYTES (64 * KIB)

struct arena_block {
    arena_block *next;
    size_t used, size;
    max_align_t bytes[];
};

/* Apart from run_engine, so that the jump can clobber none of its variables. */
static void run_guarded(template_engine *engine, void (*work)(template_engine *engine, void *user),
                        void *user) {
    if (!setjmp(engine->escape))
        work(engine, user);
}

bp_status run_engine(template_engine *engine, void (*work)(template_engine *engine, void *user),
                     void *user) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return NO_MEMORY(engine->error);

    locale_t callers = uselocale(plain);
    run_guarded(engine, work, user);
    uselocale(callers);

    freelocale(plain);
    return engine->status;
}

void free_arena(template_engine *engine) {
    while (engine->blocks) {
        arena_block *next = engine->blocks->next;
        free(engine->blocks);
        engine->blocks = next;
    }
}

void fail(template_engine *engine, const char *format, ...) {
    char message[sizeof(bp_error)];
    va_list given;
    va_start(given, format);
    (void)vsnprintf(message, sizeof message, format, given);
    va_end(given);

    engine->status = FAIL(engine->error, BP_INVALID, "%s", message);
    if (engine->line)
        prefix_error(engine->error, "line %u", engine->line);
    longjmp(engine->escape, 1);
}

static arena_block *add_block(template_engine *engine, size_t bytes) {
    arena_block *block = calloc(1, sizeof *block + MAX(bytes, BLOCK_BYTES));
    if (!block) {
        engine->status = NO_MEMORY(engine->error);
        longjmp(engine->escape, 1);
    }
    block->size = MAX(bytes, BLOCK_BYTES);

    /* A large piece goes behind the block that is being filled. */
    arena_block **link = &engine->blocks;
    if (engine->blocks && bytes > BLOCK_BYTES / 2)
        link = &engine->blocks->next;
    block->next = *link;
    *link = block;
    return block;
}

void *allocate(template_engine *engine, size_t count, size_t size) {
    if (count > (MOST_MEMORY - engine->memory) / ROUND_UP(size, 4)) {
        engine->is_past_limit = true;
        fail(engine, "the template uses more than %s of memory", format_size(MOST_MEMORY).text);
    }

    size_t bytes = ROUND_UP(count * size, sizeof(uint64_t));
    engine->memory += bytes;
    arena_block *block = engine->blocks;
    if (!block || bytes > block->size - block->used)
        block = add_block(engine, bytes);

    void *memory = (char *)block->bytes + block->used;
    block->used += bytes;
    return memory;
}

void spend(template_engine *engine, uint64_t steps) {
    engine->steps += steps;
    if (engine->steps > MOST_STEPS) {
        engine->is_past_limit = true;
        fail(engine, "the template takes more than %d steps", MOST_STEPS);
    }
}

void descend(template_engine *engine) {
    spend(engine, 1);
    engine->depth++;
    if (engine->depth > MOST_DEPTH) {
        engine->is_past_limit = true;
        fail(engine, "the template nests deeper than %d levels", MOST_DEPTH);
    }
}

void ascend(template_engine *engine) {
    engine->depth--;
}
