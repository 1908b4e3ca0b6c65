/* Loads the tokenizer that a GGUF file holds. */
#include "gguf_keys.h"
#include "tokenizer.h"

/* What reading a file's keys needs to know of it. */
typedef struct {
    bp_tokenizer *tokenizer;
    const bp_model *model;
    bool is_sentencepiece;
    bool is_from_folder; /* `quantize` wrote it, so its tokens' types and flags are exact */
    char steps_name[64]; /* of a BPE file's pre-tokenizer; empty if it has none */
    bool is_name_chosen; /* by the caller */
    unsigned traits;     /* of that name */
} gguf_reader;

static const model_key *find_strings(const bp_model *model, const char *name) {
    const model_key *key = find_key(model, name);
    return key && key->is_array && key->type == GGUF_STRING ? key : NULL;
}

/* No numbers if the key is missing or of another type. */
static uint64_t count_numbers(const model_key *key) {
    return key && key_is_numeric(key) ? key->count : 0;
}

static int32_t id_at(const gguf_reader *file, const char *key, int32_t sentencepiece_default) {
    int32_t fallback = file->is_sentencepiece ? sentencepiece_default : NO_TOKEN;
    return checked_token(&file->tokenizer->words, number_or(file->model, key, fallback));
}

static bp_status read_family(gguf_reader *file, const char *chosen, bp_error *error) {
    char family[64];
    text_or(file->model, "tokenizer.ggml.model", "none", family, sizeof family);
    file->is_sentencepiece = strcmp(family, "llama") == 0;
    file->is_from_folder = find_key(file->model, ENDS_KEY) != NULL;
    vocabulary *words = &file->tokenizer->words;
    bool has_named_steps = strcmp(family, "gpt2") == 0 || strcmp(family, "gemma4") == 0;
    if (strcmp(family, "bert") == 0)
        read_word_piece_rules(NULL, words);
    else if (strcmp(family, "t5") == 0)
        words->method = BY_UNIGRAMS;
    else if (!file->is_sentencepiece && !has_named_steps)
        return FAIL(error, BP_UNSUPPORTED,
                    "the tokenizer '%s' isn't supported; llama (SentencePiece), gpt2 and gemma4 "
                    "(BPE), bert (WordPiece) and t5 (Unigram) are",
                    family);
    if (!has_named_steps && chosen)
        return FAIL(error, BP_INVALID,
                    "its vocabulary is %s's, which has no pre-tokenizer to choose",
                    words->method == BY_WORD_PIECES ? "WordPiece" : "SentencePiece");

    file->is_name_chosen = chosen != NULL;
    if (!chosen && strcmp(family, "gemma4") == 0)
        chosen = family;
    if (chosen)
        format_into(file->steps_name, sizeof file->steps_name, "%s", chosen);
    else
        text_or(file->model, "tokenizer.ggml.pre", "", file->steps_name, sizeof file->steps_name);
    return BP_OK;
}

static void flag_listed_tokens(const gguf_reader *file, const char *key, unsigned flag) {
    vocabulary *words = &file->tokenizer->words;
    const model_key *ids = find_key(file->model, key);
    for (uint64_t i = 0; i < count_numbers(ids); i++)
        flag_token(words, checked_token(words, key_number(ids, i)), flag);
}

static void read_listed_flags(const gguf_reader *file) {
    for (size_t i = 0; i < COUNT_OF(flag_keys); i++)
        flag_listed_tokens(file, flag_keys[i].key, flag_keys[i].flag);
}

static void read_main_ids(const gguf_reader *file) {
    bp_tokenizer *tokenizer = file->tokenizer;
    vocabulary *words = &tokenizer->words;
    tokenizer->bos = id_at(file, "tokenizer.ggml.bos_token_id", 1);
    tokenizer->eos = id_at(file, "tokenizer.ggml.eos_token_id", 2);
    if (!words->is_byte_level)
        words->unknown = id_at(file, "tokenizer.ggml.unknown_token_id", 0);

    flag_token(words, tokenizer->eos, TOKEN_ENDS);
    flag_token(words, id_at(file, "tokenizer.ggml.eot_token_id", NO_TOKEN), TOKEN_ENDS);
    flag_token(words, id_at(file, "tokenizer.ggml.eom_token_id", NO_TOKEN), TOKEN_ENDS);

    /* Ollama lists them all. */
    flag_listed_tokens(file, "tokenizer.ggml.eos_token_ids", TOKEN_ENDS);
}

static token_kind read_kind(const bp_tokenizer *tokenizer, const model_key *kinds, int32_t id) {
    if (!kinds) {
        bool is_named =
            id == tokenizer->bos || id == tokenizer->eos || id == tokenizer->words.unknown;
        return is_named ? TOKEN_CONTROL : TOKEN_NORMAL;
    }

    double kind = key_number(kinds, (uint64_t)id);
    return kind >= TOKEN_NORMAL && kind <= TOKEN_BYTE ? (token_kind)kind : TOKEN_UNUSED;
}

static void read_listed_kinds(const gguf_reader *file) {
    vocabulary *words = &file->tokenizer->words;
    const model_key *ids = find_key(file->model, ADDED_KEY);
    for (uint64_t i = 0; i < count_numbers(ids); i++) {
        int32_t id = checked_token(words, key_number(ids, i));
        if (id != NO_TOKEN)
            words->tokens[id].kind = TOKEN_ADDED;
    }
}

/* GGUF marks the word pieces that start a word, where WordPiece marks the others. */
static text_span respell_word_piece(const vocabulary *words, text_span stored, token_kind kind,
                                    char respelled[LONGEST_TOKEN]) {
    const size_t mark = strlen(SPACE_MARK);
    const text_span prefix = words->continuation;
    if (span_starts_with(stored, SPACE_MARK))
        return (text_span){stored.bytes + mark, stored.length - mark};
    if (kind == TOKEN_CONTROL || kind == TOKEN_UNKNOWN ||
        prefix.length + stored.length > LONGEST_TOKEN)
        return stored;

    memcpy(mempcpy(respelled, prefix.bytes, prefix.length), stored.bytes, stored.length);
    return (text_span){respelled, prefix.length + stored.length};
}

static bp_status read_tokens(const gguf_reader *file, bp_error *error) {
    const model_key *spellings = find_strings(file->model, "tokenizer.ggml.tokens");
    const model_key *kinds = find_key(file->model, "tokenizer.ggml.token_type");
    const model_key *scores = find_key(file->model, "tokenizer.ggml.scores");
    if (!spellings)
        return FAIL(error, BP_INVALID, "it has no list of tokens (tokenizer.ggml.tokens)");
    if ((kinds && count_numbers(kinds) < spellings->count) ||
        (scores && count_numbers(scores) < spellings->count))
        return FAIL(error, BP_INVALID,
                    "its token types or scores don't match its %ju tokens, so it is damaged",
                    (uintmax_t)spellings->count);

    vocabulary *words = &file->tokenizer->words;
    TRY(size_vocabulary(words, spellings->count, error));
    read_main_ids(file);
    read_listed_flags(file);

    const uint8_t *cursor = spellings->data;
    for (size_t id = 0; id < words->count; id++) {
        token_kind kind = read_kind(file->tokenizer, kinds, (int32_t)id);
        unsigned flags = words->tokens[id].flags;
        if (kind == TOKEN_NORMAL)
            flags |= TOKEN_MERGEABLE;

        char respelled[LONGEST_TOKEN];
        text_span spelling = next_string(&cursor);
        if (words->method == BY_WORD_PIECES)
            spelling = respell_word_piece(words, spelling, kind, respelled);

        TRY(set_token(words, id, spelling, kind, flags, error));
        if (scores)
            words->tokens[id].score = (float)key_number(scores, id);
    }

    read_listed_kinds(file);
    return index_spellings(words, error);
}

static bp_status read_merge_ids(vocabulary *words, const model_key *ids, bp_error *error) {
    uint64_t count = count_numbers(ids) / 2;
    TRY(size_merges(words, count, error));

    for (uint32_t rank = 0; rank < count; rank++) {
        int32_t left = checked_token(words, key_number(ids, 2 * rank));
        int32_t right = checked_token(words, key_number(ids, 2 * rank + 1));
        if (left != NO_TOKEN && right != NO_TOKEN)
            add_merge(words, spelling_of(words, left), spelling_of(words, right), rank);
    }
    return BP_OK;
}

static bp_status read_merges(const gguf_reader *file, bp_error *error) {
    vocabulary *words = &file->tokenizer->words;
    const model_key *ids = find_key(file->model, MERGES_KEY);
    if (ids)
        return read_merge_ids(words, ids, error);
    if (file->is_sentencepiece || words->method != BY_MERGES)
        return BP_OK;

    const model_key *lines = find_strings(file->model, "tokenizer.ggml.merges");
    if (!lines)
        return FAIL(error, BP_INVALID, "it has no list of merges (tokenizer.ggml.merges)");
    TRY(size_merges(words, lines->count, error));

    const uint8_t *cursor = lines->data;
    for (uint32_t rank = 0; rank < lines->count; rank++)
        add_merge_line(words, next_string(&cursor), rank);
    return BP_OK;
}

static prefix_rule read_prefix_rule(const gguf_reader *file) {
    double rule = number_or(file->model, PREFIX_KEY, -1);
    if (rule >= PREFIX_NEVER && rule <= PREFIX_FIRST_IF_MISSING)
        return (prefix_rule)rule;

    char scheme[16];
    text_or(file->model, "tokenizer.ggml.metaspace.prepend_scheme", "", scheme, sizeof scheme);
    if (!file->is_sentencepiece && strcmp(scheme, "first") == 0)
        return PREFIX_FIRST_IF_MISSING;

    if (number_or(file->model, "tokenizer.ggml.add_space_prefix", file->is_sentencepiece) != 0)
        return PREFIX_ALWAYS;
    return PREFIX_NEVER;
}

static bp_status add_bpe_steps(gguf_reader *file, const char *name, bp_error *error) {
    bp_tokenizer *tokenizer = file->tokenizer;
    step prefix = {.kind = STEP_PREFIX, .text = " ", .prefix_rule = read_prefix_rule(file)};
    if (prefix.prefix_rule != PREFIX_NEVER)
        TRY(add_step(&tokenizer->pre_tokenizer, prefix, error));

    TRY(add_named_steps(name, &tokenizer->normalizer, &tokenizer->pre_tokenizer, &file->traits,
                        error));
    tokenizer->words.takes_whole_pieces = file->traits & TAKES_WHOLE_PIECES;

    step compose = {.kind = STEP_NORMALIZE, .composes = true};
    if (number_or(file->model, "tokenizer.ggml.normalizer.nfc", 0) != 0 &&
        !find_step(&tokenizer->normalizer, STEP_NORMALIZE))
        TRY(add_step(&tokenizer->normalizer, compose, error));
    return BP_OK;
}

/* Converters write the spaces of added tokens either as marks or as they are. So that both are
 * found, the text and those tokens have their marks turned into spaces first. */
static bp_status match_marks_with_spaces(bp_tokenizer *tokenizer, bp_error *error) {
    vocabulary *words = &tokenizer->words;
    for (size_t id = 0; id < words->count; id++)
        words->tokens[id].flags |= TOKEN_NORMALIZED;

    step unmark = {.kind = STEP_REPLACE, .pattern = SPACE_MARK, .is_literal = true, .text = " "};
    return add_step(&tokenizer->normalizer, unmark, error);
}

static bool needs_inferring(const gguf_reader *file) {
    return !file->is_name_chosen &&
           (!file->steps_name[0] || strcmp(file->steps_name, "default") == 0);
}

/* Tokens can only be read once it is known whether they spell bytes, which the steps say. But steps
 * that have no name can only be inferred from the tokens; all such steps do spell bytes. */
static bp_status read_tokens_and_named_steps(gguf_reader *file, bp_error *error) {
    bp_tokenizer *tokenizer = file->tokenizer;
    vocabulary *words = &tokenizer->words;
    if (!file->is_sentencepiece && needs_inferring(file)) {
        words->is_byte_level = true;
        TRY(read_tokens(file, error));
        return add_bpe_steps(file, infer_pre_tokenizer(tokenizer, file->steps_name[0]), error);
    }

    if (file->is_sentencepiece)
        TRY(add_space_marking(&tokenizer->pre_tokenizer, read_prefix_rule(file), error));
    else
        TRY(add_bpe_steps(file, file->steps_name, error));

    words->is_byte_level = find_step(&tokenizer->pre_tokenizer, STEP_SPELL_BYTES) != NULL;
    words->falls_back_to_bytes = !words->is_byte_level;
    words->fuses_unknown = file->is_sentencepiece;
    TRY(read_tokens(file, error));

    if (find_step(&tokenizer->pre_tokenizer, STEP_REPLACE))
        TRY(match_marks_with_spaces(tokenizer, error));
    return BP_OK;
}

static bp_status read_word_pieces(const gguf_reader *file, bp_error *error) {
    bp_tokenizer *tokenizer = file->tokenizer;
    bert_normalizer parts = {.drops_controls = true, .parts_ideographs = true};
    parts.lowercases = number_or(file->model, LOWERCASE_KEY, 1) != 0;
    parts.strips_accents = number_or(file->model, STRIP_ACCENTS_KEY, parts.lowercases) != 0;
    TRY(add_bert_normalizer(&tokenizer->normalizer, parts, error));
    TRY(add_bert_split(&tokenizer->pre_tokenizer, error));
    TRY(read_tokens(file, error));

    /* Converters name these by what they do, or not at all. */
    vocabulary *words = &tokenizer->words;
    if (tokenizer->bos == NO_TOKEN)
        tokenizer->bos = find_token(words, span_of_string("[CLS]"));
    if (words->unknown == NO_TOKEN)
        words->unknown = find_token(words, span_of_string("[UNK]"));
    tokenizer->eos = id_at(file, "tokenizer.ggml.seperator_token_id", NO_TOKEN);
    if (tokenizer->eos == NO_TOKEN)
        tokenizer->eos = find_token(words, span_of_string("[SEP]"));
    return BP_OK;
}

static bp_status read_unigrams(const gguf_reader *file, bp_error *error) {
    bp_tokenizer *tokenizer = file->tokenizer;
    const model_key *map = find_key(file->model, CHARACTER_MAP_KEY);
    if (map && map->type != GGUF_U8 && map->type != GGUF_I8)
        return FAIL(error, BP_INVALID, "its key %s doesn't hold bytes", CHARACTER_MAP_KEY);
    if (map && map->count)
        TRY(add_character_map(&tokenizer->normalizer,
                              (text_span){(const char *)map->data, map->count}, error));

    bool has_prefix = read_prefix_rule(file) != PREFIX_NEVER;
    step_list *steps = &tokenizer->pre_tokenizer;
    if (has_prefix)
        TRY(add_split_at_blanks(steps, error));
    TRY(add_space_marking(steps, has_prefix ? PREFIX_IF_MISSING : PREFIX_NEVER, error));
    TRY(add_split_at_marks(steps, error));
    return read_tokens(file, error);
}

static bp_status read_tokens_and_steps(gguf_reader *file, bp_error *error) {
    bp_tokenizer *tokenizer = file->tokenizer;
    if (!file->is_name_chosen)
        TRY(read_json_key(file->model, RULES_KEY, &tokenizer->rules, error));
    if (!tokenizer->rules && tokenizer->words.method == BY_WORD_PIECES)
        return read_word_pieces(file, error);
    if (!tokenizer->rules && tokenizer->words.method == BY_UNIGRAMS)
        return read_unigrams(file, error);
    if (!tokenizer->rules)
        return read_tokens_and_named_steps(file, error);

    TRY(read_rules(tokenizer, error));
    TRY(read_tokens(file, error));
    read_unknown_token(tokenizer);
    return BP_OK;
}

/* Other writers leave it to readers to know that Phi-3's tokens swallow the blanks after them. */
static void flag_phi3_tokens(bp_tokenizer *tokenizer) {
    vocabulary *words = &tokenizer->words;
    int32_t end_of_text = find_token(words, span_of_string("<|endoftext|>"));
    for (int32_t id = 0; (size_t)id < words->count; id++)
        if (is_added(&words->tokens[id]) && id != tokenizer->bos && id != words->unknown &&
            id != end_of_text)
            flag_token(words, id, TOKEN_STRIPS_RIGHT);
}

/* A list of our own replaces the single token, where one token can't say it all. */
static bp_status read_added_ids(const gguf_reader *file, const char *list_key, int32_t single,
                                id_list *list, bp_error *error) {
    const model_key *ids = find_key(file->model, list_key);
    if (!ids && single != NO_TOKEN)
        return append_id(list, single, error);

    for (uint64_t i = 0; i < count_numbers(ids); i++) {
        int32_t id = checked_token(&file->tokenizer->words, key_number(ids, i));
        if (id == NO_TOKEN)
            return FAIL(error, BP_INVALID, "its key %s names a token that doesn't exist", list_key);
        TRY(append_id(list, id, error));
    }
    return BP_OK;
}

static bp_status read_pair(const gguf_reader *file, bp_error *error) {
    bp_tokenizer *tokenizer = file->tokenizer;
    const model_key *ids = find_key(file->model, PAIR_KEY);
    bool is_robertas =
        strcmp(file->model->architecture, "bert") == 0 && tokenizer->words.method != BY_WORD_PIECES;
    if (!ids)
        return imply_pair(tokenizer, is_robertas, error);

    text_frame *pair = &tokenizer->pair;
    id_list *const lists[] = {&pair->before, &pair->between, &pair->after};
    size_t texts = 0;
    for (uint64_t i = 0; i < count_numbers(ids); i++) {
        double number = key_number(ids, i);
        int32_t id = checked_token(&tokenizer->words, number);
        if (id != NO_TOKEN)
            TRY(append_id(lists[MIN(texts, 2)], id, error));
        texts += id == NO_TOKEN;
        pair->has_second_type |= number == SECOND_TEXT_OF_TYPE_1;
    }

    tokenizer->has_odd_pairs = texts != 2;
    return BP_OK;
}

static bp_status read_post_processing(const gguf_reader *file, bp_error *error) {
    bp_tokenizer *tokenizer = file->tokenizer;
    bool is_berts = tokenizer->words.method == BY_WORD_PIECES;
    bool by_default = is_berts || file->is_sentencepiece || file->traits & ADDS_BOS;
    if (file->traits & ALWAYS_ADDS_BOS ||
        number_or(file->model, "tokenizer.ggml.add_bos_token", by_default) != 0)
        TRY(read_added_ids(file, LEADING_KEY, tokenizer->bos, &tokenizer->leading, error));

    if (number_or(file->model, "tokenizer.ggml.add_eos_token", is_berts) != 0)
        TRY(read_added_ids(file, TRAILING_KEY, tokenizer->eos, &tokenizer->trailing, error));
    return read_pair(file, error);
}

static bp_status read_names(const gguf_reader *file, bp_error *error) {
    bp_tokenizer *tokenizer = file->tokenizer;
    TRY(name_token(tokenizer, "bos_token", tokenizer->bos, error));
    TRY(name_token(tokenizer, "eos_token", tokenizer->eos, error));
    TRY(name_token(tokenizer, "unk_token", tokenizer->words.unknown, error));
    for (size_t i = 0; i < COUNT_OF(name_keys); i++)
        TRY(name_token(tokenizer, name_keys[i].name, id_at(file, name_keys[i].key, NO_TOKEN),
                       error));

    json_t *corrections;
    bp_status status = read_json_key(file->model, NAMES_KEY, &corrections, error);
    if (status == BP_OK && corrections && json_object_update(tokenizer->names, corrections) != 0)
        status = NO_MEMORY(error);

    json_decref(corrections);
    remove_null_names(tokenizer);
    return status;
}

static bp_status read_keys(gguf_reader *file, const char *pre_tokenizer, bp_error *error) {
    TRY(read_family(file, pre_tokenizer, error));
    TRY(read_tokens_and_steps(file, error));
    TRY(read_merges(file, error));

    if (!file->is_from_folder) {
        retype_markers(&file->tokenizer->words);
        if (file->is_sentencepiece && strcmp(file->model->architecture, "phi3") == 0)
            flag_phi3_tokens(file->tokenizer);
    }

    TRY(read_post_processing(file, error));
    return read_names(file, error);
}

bp_status read_gguf_tokenizer(bp_tokenizer *tokenizer, const char *pre_tokenizer, bp_error *error) {
    gguf_reader file = {.tokenizer = tokenizer, .model = tokenizer->model};
    if (!find_key(file.model, "tokenizer.ggml.tokens"))
        TRY(refuse_non_model(file.model, error));

    bp_status status = read_keys(&file, pre_tokenizer, error);
    if (status != BP_OK)
        prefix_error(error, "%s", file.model->path);
    return status;
}
