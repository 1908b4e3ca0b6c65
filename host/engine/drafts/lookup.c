#include "lookup.h"

/* A match of this many tokens is as good as any longer one. */
#define LONG_MATCH 20

static const struct {
    uint32_t least_matched;
    float expected; /* chance of a right guess, until the text has shown its own */
} classes[MATCH_CLASSES] = {{1, 0.1F}, {2, 0.25F},  {3, 0.4F},          {4, 0.5F},
                            {6, 0.7F}, {10, 0.85F}, {LONG_MATCH, 0.92F}};

static int class_of(uint32_t matched) {
    int found = MATCH_CLASSES - 1;
    while (found && classes[found].least_matched > matched)
        found--;
    return found;
}

void search_text(text_lookup *lookup, const int32_t *tokens, uint32_t length) {
    const int32_t last = tokens[length - 1];
    for (uint32_t end = length - 1; end > 0 && lookup->matched < LONG_MATCH; end--) {
        if (tokens[end - 1] != last)
            continue;

        uint32_t matched = 1;
        while (matched < MIN(end, LONG_MATCH) &&
               tokens[end - 1 - matched] == tokens[length - 1 - matched])
            matched++;
        if (matched > lookup->matched) {
            lookup->matched = matched;
            lookup->next = end;
        }
    }
}

guess_offer offer_lookup(const text_lookup *lookup, uint32_t most) {
    guess_offer offer = {.count = lookup->matched ? most : 0};
    for (uint32_t i = 0; i < offer.count; i++) {
        int found = class_of(lookup->matched + i);
        offer.chances[i] = chance_of_hit(lookup->records[found], classes[found].expected);
    }
    return offer;
}

/* A match near the end runs on into the guesses, which is how a loop goes on. */
uint32_t write_lookup(const text_lookup *lookup, int32_t *tokens, uint32_t length, uint32_t count,
                      uint32_t vocabulary_size) {
    uint32_t written = 0;
    for (; written < count && (uint32_t)tokens[lookup->next + written] < vocabulary_size; written++)
        tokens[length + written] = tokens[lookup->next + written];
    return written;
}

void follow_lookup(text_lookup *lookup, const int32_t *tokens, int32_t id) {
    if (!lookup->matched)
        return;

    bool was_right = tokens[lookup->next++] == id;
    note_guess(&lookup->records[class_of(lookup->matched)], was_right);
    lookup->matched = was_right ? lookup->matched + 1 : 0;
}
