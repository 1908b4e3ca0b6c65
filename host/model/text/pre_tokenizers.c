/* GGUF gives only a name for the steps that tokenizer.json spells out. */
#include "tokenizer.h"

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORD_LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define BLANKS "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define LLAMA3_PATTERN(digits)                                                                     \
    CONTRACTIONS "|" WORD_LEAD "\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*" BLANKS
#define CAPITALS "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define SMALL "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CASED_PATTERN(ending, digits)                                                              \
    WORD_LEAD CAPITALS "*" SMALL "+" ending "|" WORD_LEAD CAPITALS "+" SMALL "*" ending "|" digits \
                       "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" BLANKS

enum { WHOLE_PIECES = 1, COMPOSES = 2, BOS_BY_DEFAULT = 4 };

typedef struct {
    const char *names[8]; /* files that we write get the first */
    const char *patterns[4];
    int flags;
} pre_tokenizer;

static const pre_tokenizer known[] = {
    {{"gpt-2", "phi-2"}, {GPT2_PATTERN}, 0},
    {{"mpt", "olmo"}, {GPT2_PATTERN}, COMPOSES}, /* also GPT-NeoX and Mamba */
    {{"starcoder", "smollm", "refact", "codeshell"}, {"\\p{N}", GPT2_PATTERN}, 0},
    {{"command-r"}, {"\\p{N}", GPT2_PATTERN}, COMPOSES},
    {{"falcon"},
     {PUNCTUATION "+", GPT2_PATTERN, ON_BYTES "\\p{N}+", ON_BYTES "[0-9][0-9][0-9]"},
     0},
    {{"llama-bpe", "llama3", "llama-v3"},
     {LLAMA3_PATTERN("\\p{N}{1,3}")},
     WHOLE_PIECES | BOS_BY_DEFAULT},
    {{"dbrx", "smaug-bpe"}, {LLAMA3_PATTERN("\\p{N}{1,3}")}, 0},
    {{"qwen2", "deepseek-r1-qwen"}, {LLAMA3_PATTERN("\\p{N}")}, COMPOSES},
    {{"stablelm2"}, {LLAMA3_PATTERN("\\p{N}")}, 0},
    {{"tekken"}, {CASED_PATTERN("", "\\p{N}")}, WHOLE_PIECES | BOS_BY_DEFAULT},
    {{"gpt-4o"}, {CASED_PATTERN(CONTRACTIONS "?", "\\p{N}{1,3}")}, 0},
};

static const pre_tokenizer *find_by_name(const char *name) {
    for (size_t i = 0; i < COUNT_OF(known); i++)
        for (const char *const *other = known[i].names; *other; other++)
            if (strcmp(name, *other) == 0)
                return &known[i];
    return NULL;
}

bp_status use_pre_tokenizer(bp_tokenizer *tokenizer, const char *name, bp_error *error) {
    const pre_tokenizer *found = find_by_name(name);
    if (!found)
        return FAIL(error, BP_UNSUPPORTED, "the pre-tokenizer '%s' isn't supported", name);
    tokenizer->whole_pieces_first = found->flags & WHOLE_PIECES;
    tokenizer->composes = found->flags & COMPOSES;
    tokenizer->adds_bos = found->flags & BOS_BY_DEFAULT;
    for (size_t i = 0; i < COUNT_OF(found->patterns) && found->patterns[i]; i++)
        TRY(add_pattern(tokenizer, found->patterns[i], error));
    return BP_OK;
}

const char *name_pre_tokenizer(const bp_tokenizer *tokenizer) {
    const char *name = NULL;
    for (const pre_tokenizer *entry = known; entry < known + COUNT_OF(known); entry++) {
        size_t same = 0, count = 0;
        for (; count < COUNT_OF(entry->patterns) && entry->patterns[count]; count++)
            same += count < tokenizer->pattern_count &&
                    strcmp(entry->patterns[count], tokenizer->pattern_texts[count]) == 0;
        if (same != count || count != tokenizer->pattern_count ||
            tokenizer->composes != !!(entry->flags & COMPOSES))
            continue;
        /* Taking whole pieces first changes nothing in a vocabulary that merging made. */
        if (!name || tokenizer->whole_pieces_first == !!(entry->flags & WHOLE_PIECES))
            name = entry->names[0];
    }
    return name;
}
