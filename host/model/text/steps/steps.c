/* Lists of steps, and passing a piece through one. */
#include "running.h"

struct step_runner {
    const step_list *list;
    piece_receiver *receive;
    void *user;
    pattern_matcher matcher;
    piece_buffer buffers[MOST_STEPS_IN_LIST];
    bp_error *error;
};

bp_status add_step(step_list *list, step added, bp_error *error) {
    if (list->count == MOST_STEPS_IN_LIST)
        return FAIL(error, BP_UNSUPPORTED, "its normalizer or pre-tokenizer has more than %d steps",
                    MOST_STEPS_IN_LIST);

    if (added.pattern)
        TRY(compile_pattern(added.pattern, added.is_literal, &added.compiled, error));

    list->steps[list->count++] = added;
    return BP_OK;
}

void free_steps(step_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        pcre2_code_free(list->steps[i].compiled);
        free(list->steps[i].map);
    }
    list->count = 0;
}

const step *find_step(const step_list *list, step_kind kind) {
    for (size_t i = 0; i < list->count; i++)
        if (list->steps[i].kind == kind)
            return &list->steps[i];
    return NULL;
}

bp_status add_space_marking(step_list *list, prefix_rule rule, bp_error *error) {
    step mark = {.kind = STEP_REPLACE, .pattern = " ", .is_literal = true, .text = SPACE_MARK};
    step prefix = {.kind = STEP_PREFIX, .text = SPACE_MARK, .prefix_rule = rule};
    TRY(add_step(list, mark, error));
    return add_step(list, prefix, error);
}

bp_status add_split_at_marks(step_list *list, bp_error *error) {
    step split = {.kind = STEP_SPLIT,
                  .pattern = SPACE_MARK,
                  .is_literal = true,
                  .behavior = SPLIT_MERGED_WITH_NEXT};
    return add_step(list, split, error);
}

bp_status add_split_at_blanks(step_list *list, bp_error *error) {
    step split = {.kind = STEP_SPLIT, .pattern = "\\s+", .behavior = SPLIT_REMOVED};
    return add_step(list, split, error);
}

bp_status add_bert_normalizer(step_list *list, bert_normalizer parts, bp_error *error) {
    step clean = {.kind = STEP_CLEAN,
                  .drops_controls = parts.drops_controls,
                  .parts_ideographs = parts.parts_ideographs};
    TRY(add_step(list, clean, error));

    if (parts.strips_accents) {
        TRY(add_step(list, (step){.kind = STEP_NORMALIZE}, error));
        TRY(add_step(list, (step){.kind = STEP_REPLACE, .pattern = "\\p{Mn}+", .text = ""}, error));
    }
    if (parts.lowercases)
        TRY(add_step(list, (step){.kind = STEP_LOWERCASE}, error));
    return BP_OK;
}

bp_status add_bert_split(step_list *list, bp_error *error) {
    step split = {.kind = STEP_SPLIT,
                  .pattern = "[^\\s" PUNCTUATION_PATTERN "]+|" PUNCTUATION_PATTERN,
                  .behavior = SPLIT_REMOVED,
                  .inverts = true};
    return add_step(list, split, error);
}

bp_status create_step_runner(const step_list *list, text_span whole_text, piece_receiver *receive,
                             void *user, step_runner **result, bp_error *error) {
    step_runner *runner = NEW_ARRAY(step_runner, 1);
    *result = NULL;
    if (!runner)
        return NO_MEMORY(error);

    *runner = (step_runner){.list = list, .receive = receive, .user = user, .error = error};
    runner->matcher.match = pcre2_match_data_create(1, NULL);
    runner->matcher.limits = pcre2_match_context_create(NULL);
    runner->matcher.expects_stray_bytes = count_valid_bytes(whole_text) < whole_text.length;
    if (!runner->matcher.match || !runner->matcher.limits) {
        destroy_step_runner(runner);
        return NO_MEMORY(error);
    }

    /* One match may have to go over a whole run of blanks a few times. */
    uint64_t length = whole_text.length;
    pcre2_set_match_limit(runner->matcher.limits, (uint32_t)MIN(16 * length + MIB, UINT32_MAX));

    /* NFKC can make a text 11 times as long, and spelling its bytes doubles that. */
    for (size_t i = 0; i < list->count; i++)
        runner->buffers[i].limit = (size_t)MIN(32 * length + 64 * KIB, UINT32_MAX - 1);

    *result = runner;
    return BP_OK;
}

void destroy_step_runner(step_runner *runner) {
    if (!runner)
        return;

    for (size_t i = 0; i < runner->list->count; i++) {
        free(runner->buffers[i].bytes);
        free(runner->buffers[i].origins);
    }
    pcre2_match_data_free(runner->matcher.match);
    pcre2_match_context_free(runner->matcher.limits);
    free(runner);
}

/* A split goes over matches and gaps in turn, and gathers them into pieces. */
typedef struct {
    step_runner *runner;
    size_t index; /* of the step */
    piece whole;
    size_t start, end; /* of the piece that is being gathered */
    bool has_segment, ends_with_match;
} splitter;

static bool stay_together(split_behavior behavior, bool first_matches, bool second_matches) {
    switch (behavior) {
    case SPLIT_CONTIGUOUS: return first_matches == second_matches;
    case SPLIT_MERGED_WITH_PREVIOUS: return !first_matches && second_matches;
    case SPLIT_MERGED_WITH_NEXT: return first_matches && !second_matches;
    default: return false;
    }
}

// NOLINTBEGIN(misc-no-recursion): bounded by MOST_STEPS_IN_LIST
static bp_status run_from(step_runner *runner, size_t index, piece text);

static bp_status pass_on_gathered(splitter *split) {
    const step *rule = &split->runner->list->steps[split->index];
    piece gathered = part_of_piece(split->whole, split->start, split->end);
    split->start = split->end;
    if (rule->behavior == SPLIT_REMOVED && split->ends_with_match)
        return BP_OK;

    return run_from(split->runner, split->index + 1, gathered);
}

static bp_status add_segment(splitter *split, size_t end, bool is_match) {
    const step *rule = &split->runner->list->steps[split->index];
    bool counts_as_match = is_match != rule->inverts;
    if (split->has_segment &&
        !stay_together(rule->behavior, split->ends_with_match, counts_as_match))
        TRY(pass_on_gathered(split));

    split->end = end;
    split->has_segment = true;
    split->ends_with_match = counts_as_match;
    return BP_OK;
}

static bp_status split_piece(step_runner *runner, size_t index, piece whole) {
    splitter split = {.runner = runner, .index = index, .whole = whole};
    pattern_search search = {.matcher = &runner->matcher,
                             .pattern = runner->list->steps[index].compiled,
                             .text = whole.text};
    do {
        TRY(find_next_match(&search, runner->error));
        if (search.start > split.end)
            TRY(add_segment(&split, search.start, false));
        if (search.has_match)
            TRY(add_segment(&split, search.end, true));
    } while (search.has_match);

    return pass_on_gathered(&split);
}

static bp_status run_from(step_runner *runner, size_t index, piece text) {
    for (; text.text.length; index++) {
        if (index == runner->list->count)
            return runner->receive(runner->user, text);

        const step *next = &runner->list->steps[index];
        if (next->kind == STEP_SPLIT)
            return split_piece(runner, index, text);

        TRY(rewrite_piece(next, &runner->matcher, &text, &runner->buffers[index], runner->error));
    }
    return BP_OK;
}
// NOLINTEND(misc-no-recursion)

bp_status run_steps(step_runner *runner, piece input) {
    return run_from(runner, 0, input);
}
