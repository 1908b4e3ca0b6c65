/* GGUF gives only a name for the steps that tokenizer.json spells out. The names are llama.cpp's,
 * and the patterns those of the original tokenizers. */
#include "steps.h"

#define DEEPSEEK_LETTERS                                                                           \
    "\\s?[A-Za-z\\x{b5}\\x{c0}-\\x{d6}\\x{d8}-\\x{f6}\\x{f8}-\\x{1ba}\\x{1bc}-\\x{1bf}\\x{1c4}-"   \
    "\\x{293}\\x{295}-\\x{2af}\\x{370}-\\x{373}\\x{376}\\x{377}\\x{37b}-\\x{37d}\\x{37f}"          \
    "\\x{386}\\x{388}-\\x{38a}\\x{38c}\\x{38e}-\\x{3a1}\\x{3a3}-\\x{3f5}\\x{3f7}-\\x{481}"         \
    "\\x{48a}-\\x{52f}\\x{531}-\\x{556}\\x{10a0}-\\x{10c5}\\x{13a0}-\\x{13f5}\\x{13f8}-"           \
    "\\x{13fd}\\x{1c90}-\\x{1cba}\\x{1cbd}-\\x{1cbf}\\x{1d00}-\\x{1d2b}\\x{1d6b}-\\x{1d77}"        \
    "\\x{1d79}-\\x{1d9a}\\x{1e00}-\\x{1f15}\\x{1f18}-\\x{1f1d}\\x{1f20}-\\x{1f45}\\x{1f48}-"       \
    "\\x{1f4d}\\x{1f50}-\\x{1f57}\\x{1f59}\\x{1f5b}\\x{1f5d}\\x{1f5f}-\\x{1f7d}\\x{1f80}-"         \
    "\\x{1fb4}\\x{1fb6}-\\x{1fbc}\\x{1fbe}\\x{1fc2}-\\x{1fc4}\\x{1fc6}-\\x{1fcc}\\x{1fd0}-"        \
    "\\x{1fd3}\\x{1fd6}-\\x{1fdb}\\x{1fe0}-\\x{1fec}\\x{1ff2}-\\x{1ff4}\\x{1ff6}-\\x{1ffc}"        \
    "\\x{2102}\\x{2107}\\x{210a}-\\x{2113}\\x{2115}\\x{2119}-\\x{211d}\\x{2124}\\x{2126}"          \
    "\\x{2128}\\x{212a}-\\x{212d}\\x{212f}-\\x{2134}\\x{2139}\\x{213c}-\\x{213f}\\x{2145}-"        \
    "\\x{2149}\\x{214e}\\x{2183}\\x{2184}\\x{2c00}-\\x{2c7b}\\x{2c7e}-\\x{2ce4}\\x{2ceb}-"         \
    "\\x{2cee}\\x{2cf2}\\x{2cf3}\\x{a640}-\\x{a66d}\\x{a680}-\\x{a69b}\\x{a722}-\\x{a76f}"         \
    "\\x{a771}-\\x{a787}\\x{a78b}-\\x{a78e}\\x{ab70}-\\x{abbf}\\x{fb00}-\\x{fb06}\\x{fb13}-"       \
    "\\x{fb17}\\x{ff21}-\\x{ff3a}\\x{ff41}-\\x{ff5a}\\x{10400}-\\x{1044f}\\x{104b0}-\\x{104d3}"    \
    "\\x{104d8}-\\x{104fb}\\x{10c80}-\\x{10cb2}\\x{10cc0}-\\x{10cf2}\\x{118a0}-\\x{118df}"         \
    "\\x{1e900}-\\x{1e943}]+"
#define DEEPSEEK_PUNCTUATION                                                                       \
    "\\s?[!-/:-~\\x{ff01}-\\x{ff0f}\\x{ff1a}-\\x{ff5e}\\x{2018}-\\x{201f}\\x{3000}-\\x{3002}]+"
#define DEEPSEEK_CJK "[\\x{4e00}-\\x{9fa5}\\x{800}-\\x{4e00}\\x{ac00}-\\x{d7ff}]+"
#define HAN_AND_KANA "[\\x{4e00}-\\x{9fa5}\\x{3040}-\\x{309f}\\x{30a0}-\\x{30ff}]+"
#define YOUTU_SCRIPTS                                                                              \
    "[\\x{ac00}-\\x{d7a3}\\x{3131}-\\x{318e}]+|[\\x{ff01}\\x{2026}\\x{201c}\\x{201d}\\x{2018}"     \
    "\\x{2019}\\x{2014}\\x{ff1a}\\x{ff1b}\\x{ff0c}\\x{3001}-\\x{303f}\\x{fe30}-\\x{fe4f}]+|["      \
    "\\x{3105}-\\x{312f}]+|[\\x{4e00}-\\x{9fa5}\\x{3040}-\\x{309f}\\x{30a0}-\\x{30ff}]+"
#define AFMOE_SCRIPTS                                                                              \
    "[\\x{4e00}-\\x{9fff}\\x{3400}-\\x{4dbf}\\x{8c48}-\\x{faff}\\x{3040}-\\x{309f}\\x{30a0}-"      \
    "\\x{30ff}\\x{ff65}-\\x{ff9f}\\x{2f00}-\\x{2fdf}\\x{e40}-\\x{e7f}\\x{e80}-\\x{eff}\\x{1780}"   \
    "-\\x{17ff}\\x{1000}-\\x{109f}\\x{aa60}-\\x{aa7f}\\x{a9e0}-\\x{a9ff}\\x{ac00}-\\x{d7af}"       \
    "\\x{1100}-\\x{11ff}]+"
#define BLOOM_WORDS " ?[^(\\s|.,!?\\x{2026}\\x{3002}\\x{ff0c}\\x{3001}\\x{964}\\x{6d4}\\x{60c})]+"

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORD_LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define DIGIT "\\p{N}"
#define THREE_DIGITS "\\p{N}{1,3}"
#define THREES_FROM_RIGHT "\\p{N}{1,3}(?=(?:\\p{N}{3})*(?!\\p{N}))"
#define SIGNS " ?[^\\s\\p{L}\\p{N}]+"
#define WORD_CHARACTERS "\\w\\x{200c}\\x{200d}"
#define SPACES "\\s+(?!\\S)|\\s+"
#define BLANKS "\\s*[\\r\\n]+|" SPACES

/* Llama 3's pattern, and those that differ from it in their words or digits. */
#define WORDS_AND(word, digits) WORD_LEAD word "|" digits "|" SIGNS "[\\r\\n]*|"
#define LLAMA3(digits) CONTRACTIONS "|" WORDS_AND("\\p{L}+", digits) BLANKS

/* GPT-4o's pattern, which starts a word at each capital, and its relatives. */
#define CAPITAL "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define SMALL "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CASED_WORDS(capital, small, ending)                                                        \
    WORD_LEAD capital "*" small "+" ending "|" WORD_LEAD capital "+" small "*" ending
#define CASED(ending, digits)                                                                      \
    CASED_WORDS(CAPITAL, SMALL, ending) "|" digits "|" SIGNS "[\\r\\n/]*|" BLANKS
#define GPT4O(digits) CASED(CONTRACTIONS "?", digits)
#define NOT_HAN(letter) "(?:(?!\\p{Han})" letter ")"

#define DEEPSEEK3_WORDS                                                                            \
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|"                                       \
    "[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+"
#define DEEPSEEK3 DEEPSEEK3_WORDS "[\r\n]*|\\s*[\r\n]+|" SPACES

/* Stands among the patterns where bytes are spelled, if that isn't after the last one. */
static const char spell_bytes[] = "";

/* These add to the traits in steps.h. */
enum {
    COMPOSES = 1 << 8,          /* NFC */
    KEEPS_LETTERS = 1 << 9,     /* tokens are characters, and not spelled bytes */
    MARKS_SPACES = 1 << 10,     /* as SentencePiece does */
    SPLITS_WORDS = 1 << 11,     /* at those marks, with one in front */
    SIMPLIFIES = 1 << 12,       /* to lower case, with single spaces */
    DROPS_BLANKS = 1 << 13,     /* they only separate words */
    DROPS_NON_JOINERS = 1 << 14 /* U+200C after an opening bracket */
};

typedef struct {
    const char *names; /* with spaces between; files that we write get the first */
    const char *patterns[7];
    unsigned traits;
} named_steps;

static const named_steps known[] = {
    {"gpt-2 phi-2 jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code roberta-bpe "
     "gigachat a.x-4.0 mellum exaone4 jais trillion granite-docling",
     {GPT2_PATTERN},
     0},
    {"mpt olmo modern-bert", {GPT2_PATTERN}, COMPOSES}, /* also GPT-NeoX and Mamba */
    {"starcoder smollm refact codeshell exaone minerva-7b mellum2", {DIGIT, GPT2_PATTERN}, 0},
    {"command-r", {DIGIT, GPT2_PATTERN}, COMPOSES},
    {"falcon",
     {PUNCTUATION_PATTERN "+", GPT2_PATTERN, spell_bytes, DIGIT "+", "[0-9][0-9][0-9]"},
     0},
    {"default", {"[\\p{P}$+<=>^~|]+", GPT2_PATTERN, DIGIT "+", "[0-9][0-9][0-9]"}, 0},
    {"chameleon",
     {"<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", "[\\t\\n]|    |  ", DIGIT, PUNCTUATION_PATTERN,
      GPT2_PATTERN},
     ADDS_BOS},

    {"llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 jina-v5-nano lfm2",
     {LLAMA3(THREE_DIGITS)},
     TAKES_WHOLE_PIECES | ADDS_BOS},
    {"dbrx smaug-bpe chatglm-bpe", {LLAMA3(THREE_DIGITS)}, 0},
    {"glm4 glm5", {LLAMA3(THREE_DIGITS)}, TAKES_WHOLE_PIECES},
    {"qwen2 deepseek-r1-qwen f2llmv2", {LLAMA3(DIGIT)}, COMPOSES},
    {"stablelm2 kormo domyn-edge megrez hunyuan solar-open grok-2", {LLAMA3(DIGIT)}, 0},
    {"qwen35",
     {CONTRACTIONS "|" WORD_LEAD "[\\p{L}\\p{M}]+|" DIGIT
                   "| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" BLANKS},
     COMPOSES},
    {"bailingmoe bailingmoe2 llada-moe",
     {"'(?i:[sdmt]|ll|ve|re)|" WORD_LEAD "+\\p{L}+|" DIGIT "|" SIGNS
      "+[\\r\\n]*|\\s*[\\r\\n]|" SPACES},
     0},
    {"seed-coder",
     {CONTRACTIONS "|" WORD_LEAD "\\p{L}+|" DIGIT "| ?[^\\s\\p{L}\\p{N}\\r\\n]+|" BLANKS},
     0},
    {"ufakzeka", {WORDS_AND("\\p{L}+", DIGIT) BLANKS}, 0},
    {"laguna", {"[^\\n]+|\\n+", LLAMA3(DIGIT)}, 0},
    {"minicpm5", {THREE_DIGITS, LLAMA3(DIGIT "+")}, TAKES_WHOLE_PIECES},
    {"k2-horizon",
     {CONTRACTIONS "|" WORDS_AND("[\\p{L}\\p{M}\\x{200c}\\x{200d}]+", THREE_DIGITS) BLANKS},
     0},
    {"jais-2",
     {CONTRACTIONS
      "|" WORDS_AND("\\p{L}+", THREE_DIGITS) "\\s*[\\r\\n]+|"
                                             "(?:\\s{512}|\\s{256}|\\s{128}|\\s{64}|\\s{32}|\\s{16}"
                                             "|\\s{8}|\\s{4}|\\s{1,2})(?!\\S)|\\s"},
     0},
    {"exaone-moe",
     {CONTRACTIONS "|" WORD_LEAD "(?:\\p{L}\\p{M}*(?: \\p{L}\\p{M}*)*)+|" DIGIT "|" SIGNS
                   "[\\r\\n/]?|\\s*[\\r\\n]|" SPACES},
     0},

    {"tekken pixtral", {CASED("", DIGIT)}, TAKES_WHOLE_PIECES | ADDS_BOS},
    {"nemotron-3.5-embed", {CASED("", DIGIT)}, TAKES_WHOLE_PIECES | ADDS_BOS | DROPS_NON_JOINERS},
    {"tekken-num3", {CASED("", THREES_FROM_RIGHT "|\\p{N}{1,2}")}, TAKES_WHOLE_PIECES | ADDS_BOS},
    {"gpt-4o llama4 kanana2 talkie minimax-m2", {GPT4O(THREE_DIGITS)}, 0},
    {"inkling2 granite-embed-multi-97m", {GPT4O(THREE_DIGITS)}, TAKES_WHOLE_PIECES},
    {"tiny_aya cohere2moe", {"\\d{1,3}(?=(?:\\d{3})*\\b)", GPT4O(THREE_DIGITS)}, 0},
    {"youtu", {YOUTU_SCRIPTS, GPT4O(DIGIT)}, TAKES_WHOLE_PIECES},
    {"flint",
     {THREE_DIGITS, HAN_AND_KANA,
      CASED_WORDS(CAPITAL, SMALL, CONTRACTIONS "?") "| ?[\\p{P}\\p{S}]+[\\r\\n]*|" BLANKS},
     0},
    {"kimi-k2",
     {"\\p{Han}+|" CASED_WORDS(NOT_HAN(CAPITAL), NOT_HAN(SMALL),
                               CONTRACTIONS "?") "|" THREE_DIGITS "|" SIGNS "[\\r\\n]*|" BLANKS},
     0},

    {"deepseek-llm",
     {"[\r\n]", DEEPSEEK_LETTERS, DEEPSEEK_PUNCTUATION, "\\s+$", DEEPSEEK_CJK, DIGIT "+"},
     0},
    {"deepseek-coder", {"[\r\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_CJK, DIGIT}, 0},
    {"deepseek-v3 hunyuan-dense hy_v4 joyai-llm", {THREE_DIGITS, HAN_AND_KANA, DEEPSEEK3}, 0},
    {"spark2_5", {THREE_DIGITS, HAN_AND_KANA, DEEPSEEK3_WORDS "|[\r\n]|" SPACES, DIGIT}, 0},
    {"afmoe", {THREES_FROM_RIGHT, AFMOE_SCRIPTS, DEEPSEEK3}, 0},

    {"bloom poro-chat gpt3-finnish", {BLOOM_WORDS}, 0},
    {"viking", {BLOOM_WORDS, DIGIT}, 0},
    {"superbpe", {THREES_FROM_RIGHT}, 0},
    {"zonos3", {THREE_DIGITS "| ?[^\\s\\p{L}\\p{N}]{2,}[\\r\\n/]*| +(?!\\S)"}, 0},

    {"gemma4 granite-embed-multi-311m", {0}, KEEPS_LETTERS | MARKS_SPACES | ALWAYS_ADDS_BOS},
    {"sarvam-moe domyn-small", {0}, KEEPS_LETTERS | MARKS_SPACES},
    {"mmbert", {0}, KEEPS_LETTERS | MARKS_SPACES | SPLITS_WORDS},
    {"soprano", {DIGIT, "\\s+|[\\p{L}\\p{N}_]+|[^\\p{L}\\p{N}_\\s]+"}, KEEPS_LETTERS | SIMPLIFIES},
    {"whitespace",
     {"[" WORD_CHARACTERS "]+|[^\\s" WORD_CHARACTERS "]+"},
     KEEPS_LETTERS | DROPS_BLANKS},
};

static bool has_name(const named_steps *entry, const char *name) {
    const char *word = entry->names;
    while (*word) {
        text_span candidate = {word, strcspn(word, " ")};
        if (spans_equal(candidate, span_of_string(name)))
            return true;

        word += candidate.length;
        word += strspn(word, " ");
    }
    return false;
}

static const named_steps *find_by_name(const char *name) {
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (has_name(&known[i], name))
            return &known[i];
    return NULL;
}

static bp_status add_replacement(step_list *list, const char *pattern, const char *text,
                                 bp_error *error) {
    return add_step(list, (step){.kind = STEP_REPLACE, .pattern = pattern, .text = text}, error);
}

static bp_status add_normalizer(unsigned traits, step_list *list, bp_error *error) {
    if (traits & COMPOSES)
        TRY(add_step(list, (step){.kind = STEP_NORMALIZE, .composes = true}, error));

    if (traits & SIMPLIFIES) {
        TRY(add_step(list, (step){.kind = STEP_LOWERCASE}, error));
        TRY(add_replacement(list, "\\s+", " ", error));
    }

    if (traits & DROPS_NON_JOINERS)
        TRY(add_replacement(list, "(?<=[<\\[])\\x{200c}", "", error));
    return BP_OK;
}

static bp_status add_pre_tokenizer(const named_steps *entry, step_list *list, bp_error *error) {
    bool splits_words = entry->traits & SPLITS_WORDS;
    if (entry->traits & MARKS_SPACES)
        TRY(add_space_marking(list, splits_words ? PREFIX_IF_MISSING : PREFIX_NEVER, error));
    if (splits_words)
        TRY(add_split_at_marks(list, error));

    if (entry->traits & DROPS_BLANKS)
        TRY(add_split_at_blanks(list, error));

    for (const char *const *pattern = entry->patterns; *pattern; pattern++) {
        if (*pattern == spell_bytes)
            TRY(add_step(list, (step){.kind = STEP_SPELL_BYTES}, error));
        else
            TRY(add_step(list, (step){.kind = STEP_SPLIT, .pattern = *pattern}, error));
    }

    if (!(entry->traits & KEEPS_LETTERS) && !find_step(list, STEP_SPELL_BYTES))
        TRY(add_step(list, (step){.kind = STEP_SPELL_BYTES}, error));
    return BP_OK;
}

bp_status add_named_steps(const char *name, step_list *normalizer, step_list *pre_tokenizer,
                          unsigned *traits, bp_error *error) {
    const named_steps *entry = find_by_name(name);
    if (!entry)
        return FAIL(error, BP_UNSUPPORTED, "the pre-tokenizer '%s' isn't supported", name);

    *traits = entry->traits;
    TRY(add_normalizer(entry->traits, normalizer, error));
    return add_pre_tokenizer(entry, pre_tokenizer, error);
}

static bool is_same_step(const step *given, const char *pattern) {
    if (pattern == spell_bytes)
        return given->kind == STEP_SPELL_BYTES;
    if (given->kind != STEP_SPLIT || given->is_literal || strcmp(given->pattern, pattern) != 0)
        return false;

    /* Keeping only the matches is the same, for the patterns that match everything. */
    bool keeps_matches = given->behavior == SPLIT_REMOVED && given->inverts;
    return given->behavior == SPLIT_ISOLATED || (keeps_matches && ends_with(pattern, "|\\s+"));
}

static bool has_same_steps(const step_list *list, const named_steps *entry) {
    const step *given = list->steps;
    const step *end = given + list->count;

    /* GGUF has a key of its own for a space in front. */
    if (given < end && given->kind == STEP_PREFIX)
        given++;

    for (const char *const *pattern = entry->patterns; *pattern; pattern++) {
        if (given == end || !is_same_step(given, *pattern))
            return false;
        given++;
    }

    if (given < end && given->kind == STEP_SPELL_BYTES)
        given++;
    return given == end;
}

bool name_steps(const step_list *normalizer, const step_list *pre_tokenizer,
                bool takes_whole_pieces, text_span *name) {
    bool composes = find_step(normalizer, STEP_NORMALIZE) != NULL;
    int best_score = -1;
    for (const named_steps *entry = known; entry < known + COUNT_OF(known); entry++) {
        if (entry->traits & (KEEPS_LETTERS | DROPS_NON_JOINERS) ||
            !has_same_steps(pre_tokenizer, entry))
            continue;

        /* NFC counts for more, since taking whole pieces rarely changes what merging would give. */
        int score = 0;
        if (composes == ((entry->traits & COMPOSES) != 0))
            score += 2;
        if (takes_whole_pieces == ((entry->traits & TAKES_WHOLE_PIECES) != 0))
            score += 1;

        if (score > best_score) {
            best_score = score;
            *name = (text_span){entry->names, strcspn(entry->names, " ")};
        }
    }
    return best_score >= 0;
}
