/* Sorts a vocabulary into text, end and control tokens, and makes a trie of the text. */
#include "host/model/text/tokenizer.h"
#include "matching.h"

typedef struct {
    uint64_t start; /* its first eight bytes as a number, which settles most comparisons */
    const char *bytes;
    uint32_t length, id;
} spelled_token;

static bool is_text(const token *entry) {
    bool is_plain =
        entry->kind == TOKEN_NORMAL || entry->kind == TOKEN_ADDED || entry->kind == TOKEN_BYTE;
    return is_plain && entry->bytes.length > 0;
}

static int compare_spellings(const void *left, const void *right) {
    const spelled_token *a = left, *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;

    int order = memcmp(a->bytes, b->bytes, MIN(a->length, b->length));
    return order ? order : (a->length > b->length) - (a->length < b->length);
}

/* Fills the masks too. Gives the number of text tokens. */
static size_t list_text_tokens(const vocabulary *words, token_index *tokens, spelled_token *list) {
    size_t count = 0;
    for (uint32_t id = 0; id < MIN(words->count, tokens->size); id++) {
        const token *entry = &words->tokens[id];
        if (entry->flags & TOKEN_ENDS) {
            set_bit(tokens->end_tokens, id);
        } else if (is_text(entry)) {
            text_span text = text_of(words, entry->bytes);
            uint64_t start = 0;
            memcpy(&start, text.bytes, MIN(text.length, sizeof start));

            list[count++] =
                (spelled_token){__builtin_bswap64(start), text.bytes, (uint32_t)text.length, id};
            set_bit(tokens->text_tokens, id);
            tokens->longest = MAX(tokens->longest, text.length);
        }
    }
    return count;
}

/* How many nodes a token shares with the one before it. One with the same bytes, as a byte's
 * fallback token has, gets a last node of its own. */
static uint32_t count_shared_nodes(const spelled_token *list, size_t index) {
    uint32_t shared = 0;
    while (index > 0 && shared < list[index - 1].length && shared + 1 < list[index].length &&
           list[index - 1].bytes[shared] == list[index].bytes[shared])
        shared++;
    return shared;
}

void link_trie(trie_node *nodes, size_t count) {
    for (size_t i = count; i-- > 0;) {
        size_t after = i + 1;
        while (after < count && nodes[after].depth > nodes[i].depth)
            after = nodes[after].after;
        nodes[i].after = (uint32_t)after;
    }
}

static bp_status build_trie(token_index *tokens, const spelled_token *list, size_t count,
                            bp_error *error) {
    size_t node_count = 0;
    for (size_t i = 0; i < count; i++)
        node_count += list[i].length - count_shared_nodes(list, i);

    trie_node *nodes = NEW_ARRAY(trie_node, node_count);
    if (!nodes)
        return NO_MEMORY(error);
    tokens->spellings = (trie){nodes, node_count};

    trie_node *next = nodes;
    uint32_t no_token = (uint32_t)tokens->mask_words * 32;
    for (size_t i = 0; i < count; i++)
        for (uint32_t at = count_shared_nodes(list, i); at < list[i].length; at++)
            *next++ = (trie_node){.byte = (uint8_t)list[i].bytes[at],
                                  .depth = (uint16_t)(at + 1),
                                  .id = at + 1 == list[i].length ? list[i].id : no_token};

    link_trie(nodes, node_count);
    return BP_OK;
}

bp_status index_tokens(const bp_tokenizer *tokenizer, uint32_t size, token_index *tokens,
                       bp_error *error) {
    *tokens = (token_index){.size = size, .mask_words = CEIL_DIV((size_t)size, 32)};
    tokens->text_tokens = NEW_ARRAY(uint32_t, tokens->mask_words);
    tokens->end_tokens = NEW_ARRAY(uint32_t, tokens->mask_words);
    spelled_token *list = NEW_ARRAY(spelled_token, size);
    if (!tokens->text_tokens || !tokens->end_tokens || !list) {
        free(list);
        return NO_MEMORY(error);
    }

    size_t count = list_text_tokens(&tokenizer->words, tokens, list);
    qsort(list, count, sizeof *list, compare_spellings);
    bp_status status = build_trie(tokens, list, count, error);
    free(list);
    TRY(status);

    if (all_zero(tokens->end_tokens, tokens->mask_words * sizeof(uint32_t)))
        return FAIL(error, BP_UNSUPPORTED,
                    "the model has no end token, so a constrained reply could never end");
    return BP_OK;
}

void free_token_index(token_index *tokens) {
    free(tokens->text_tokens);
    free(tokens->end_tokens);
    free((void *)tokens->spellings.nodes);
    *tokens = (token_index){0};
}

int32_t find_spelled_token(const bp_tokenizer *tokenizer, const char *spelling, size_t length) {
    return find_token(&tokenizer->words, (text_span){spelling, length});
}

/* The bits of one word of a mask that lie from `first` to `last`. */
static uint32_t bits_of_range(size_t word, uint32_t first, uint32_t last) {
    if (word < first / 32 || word > last / 32)
        return 0;

    uint32_t from = word == first / 32 ? first % 32 : 0, to = word == last / 32 ? last % 32 : 31;
    return UINT32_MAX << from & UINT32_MAX >> (31 - to);
}

void add_token_set(const token_index *tokens, const interned *set, uint32_t *mask) {
    bool is_negated = set->words[0];
    const uint32_t *ranges = set->words + 1;

    /* An end token can be named on its own, but is in no larger set. */
    if (!is_negated && set->count == 3 && ranges[0] == ranges[1]) {
        set_bit(mask, ranges[0]);
        return;
    }

    for (size_t word = 0; word < tokens->mask_words; word++) {
        uint32_t listed = 0;
        for (size_t i = 0; i + 1 < set->count; i += 2)
            listed |= bits_of_range(word, ranges[i], ranges[i + 1]);

        if (is_negated)
            mask[word] |= tokens->text_tokens[word] & ~listed;
        else
            mask[word] |= listed & ~tokens->end_tokens[word];
    }
}
