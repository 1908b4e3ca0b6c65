#include "interner.h"

#define SMALLEST_CHUNK ((size_t)256)
#define LARGEST_CHUNK ((size_t)1 << 16)

struct word_chunk {
    word_chunk *older;
    size_t used, capacity;
    uint32_t words[];
};

static uint32_t *take_words(interner *set, size_t count) {
    word_chunk *chunk = set->chunks;
    if (!chunk || chunk->capacity - chunk->used < count) {
        size_t usual = MIN(SMALLEST_CHUNK + set->bytes / 8, LARGEST_CHUNK);
        size_t capacity = MAX(count, usual);
        chunk = malloc(sizeof *chunk + capacity * sizeof(uint32_t));
        if (!chunk)
            return NULL;

        *chunk = (word_chunk){.older = set->chunks, .capacity = capacity};
        set->chunks = chunk;
        set->bytes += capacity * sizeof(uint32_t);
    }

    chunk->used += count;
    return chunk->words + chunk->used - count;
}

static bool grow_slots(interner *set) {
    size_t slot_count = MAX(set->slot_count * 2, 32);
    uint32_t *slots = NEW_ARRAY(uint32_t, slot_count);
    if (!slots)
        return false;

    for (uint32_t number = 0; number < set->count; number++) {
        size_t slot = set->entries[number].hash & (slot_count - 1);
        while (slots[slot])
            slot = (slot + 1) & (slot_count - 1);
        slots[slot] = number + 1;
    }

    free(set->slots);
    set->slots = slots;
    set->slot_count = slot_count;
    return true;
}

bool intern_words(interner *set, const void *words, size_t count, uint32_t *number) {
    if (set->count * 2 >= set->slot_count && !grow_slots(set))
        return false;

    size_t bytes = count * sizeof(uint32_t);
    const void *source = count ? words : "";
    uint32_t hash = (uint32_t)hash_bytes(0, source, bytes);

    size_t slot = hash & (set->slot_count - 1);
    for (; set->slots[slot]; slot = (slot + 1) & (set->slot_count - 1)) {
        const interned *entry = &set->entries[set->slots[slot] - 1];
        if (entry->hash == hash && entry->count == count && !memcmp(entry->words, source, bytes)) {
            *number = set->slots[slot] - 1;
            return true;
        }
    }

    uint32_t *copy = take_words(set, count);
    if (!copy || !RESERVE(set->entries, set->capacity, set->count + 1))
        return false;

    memcpy(copy, source, bytes);
    *number = (uint32_t)set->count++;
    set->entries[*number] = (interned){.words = copy, .count = (uint32_t)count, .hash = hash};
    set->slots[slot] = *number + 1;
    set->bytes += 2 * sizeof(interned);
    return true;
}

void free_interner(interner *set) {
    while (set->chunks) {
        word_chunk *older = set->chunks->older;
        free(set->chunks);
        set->chunks = older;
    }

    free(set->entries);
    free(set->slots);
    *set = (interner){0};
}
