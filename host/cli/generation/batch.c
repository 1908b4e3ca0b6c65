/* Runs a batch in groups of lines. Each group is queued whole, and ends before the next begins. So
 * memory is bounded, and which lines share a step never depends on how fast the results are read,
 * as it mustn't if a seed is to repeat a run: rounding varies with a step's size. */
#include "batch.h"

#include <errno.h>

/* Sequences stand idle only at the end of a group, so it has many lines for each. */
#define LINES_PER_SEQUENCE 64
#define FEWEST_LINES 1024
#define MOST_GROUP_BYTES (64 * MIB)
/* A writer that pauses for so long may be waiting for the results so far. */
#define PIPE_PATIENCE_NS 500000000
#define PROGRESS_INTERVAL_MS 200
#define MOST_WARNINGS 20

typedef struct {
    uint64_t number; /* in the file, from 1 */
    json_t *id;      /* the user's own, if any */
    json_t *problem; /* null unless the line is bad */
    generated_text text;
} batch_line;

typedef struct {
    const batch_rules *rules;
    piped_lines *input;
    bool has_ended;
    uint64_t lines_read;
    json_t *warnings; /* an object whose keys have been warned of */

    batch_line *group;
    bp_request **requests;
    size_t count, capacity;

    uint64_t results, prompt_tokens, generated_tokens;
    uint64_t bad_lines, failed_lines; /* those with an error, and of those the ones that ran */
} batch;

/* Reading ------------------------------------------------------------------------------------ */

static bool is_first_warning(batch *all, const char *about) {
    if (json_object_size(all->warnings) == MOST_WARNINGS || json_object_get(all->warnings, about))
        return false;
    return json_object_set_new(all->warnings, about, json_null()) == 0;
}

static void warn_of_omissions(batch *all, const batch_line *line, json_t *unused) {
    for (void *at = json_object_iter(unused); at; at = json_object_iter_next(unused, at))
        if (is_first_warning(all, json_object_iter_key(at)))
            note("warning: line %ju has the key \"%.60s\", which is ignored",
                 (uintmax_t)line->number, json_object_iter_key(at));

    const char *warning = bp_request_prompt(line->text.request)->warning;
    if (warning && is_first_warning(all, warning))
        note("warning: line %ju: %s", (uintmax_t)line->number, warning);
}

static bp_status parse_line(batch *all, const char *text, size_t length, batch_line *line,
                            bp_error *error) {
    json_error_t problem;
    json_t *root = json_loadb(text, length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);
    if (!root)
        return FAIL(error, BP_INVALID, "the line isn't a whole JSON value: %s", problem.text);

    line->id = json_incref(json_object_get(root, "id"));
    bp_status status = prepare_line(all->rules, root, &line->text, error);
    if (status == BP_OK)
        warn_of_omissions(all, line, root);
    json_decref(root);
    return status;
}

static bp_status add_line(batch *all, const char *text, size_t length, bp_error *error) {
    batch_line *line = &all->group[all->count++];
    *line = (batch_line){.number = all->lines_read};
    if (parse_line(all, text, length, line, error) == BP_OK)
        return BP_OK;

    free_generated_text(&line->text);
    line->problem = json_text(error->message);
    if (!line->problem)
        return NO_MEMORY(error);
    return BP_OK;
}

static bool is_blank(const char *text, size_t length) {
    while (length && text[length - 1] && strchr(" \t\r\n", text[length - 1]))
        length--;
    return !length;
}

static bp_status read_group(batch *all, bp_error *error) {
    size_t bytes = 0;
    while (all->count < all->capacity && bytes < MOST_GROUP_BYTES) {
        if (all->count && !await_piped_line(all->input, PIPE_PATIENCE_NS))
            break;

        const char *text;
        size_t length;
        bp_status status = read_piped_line(all->input, &text, &length, error);
        all->has_ended = status == CLI_DONE;
        if (all->has_ended)
            break;
        TRY(status);

        all->lines_read++;
        bytes += length;
        if (!is_blank(text, length))
            TRY(add_line(all, text, length, error));
    }
    return BP_OK;
}

/* Running ------------------------------------------------------------------------------------ */

static void free_line(batch_line *line) {
    free_generated_text(&line->text);
    json_decref(line->id);
    json_decref(line->problem);
    *line = (batch_line){0};
}

static bp_status print_result(batch *all, const batch_line *line, bp_error *error) {
    json_t *root;
    if (line->problem)
        root = json_pack("{sO sI}", "error", line->problem, "line", (json_int_t)line->number);
    else
        root = json_generated(&line->text);
    if (line->id && json_object_set(root, "id", line->id) != 0) {
        json_decref(root);
        return NO_MEMORY(error);
    }

    all->results++;
    all->bad_lines += line->problem != NULL;
    all->prompt_tokens += line->text.end.read_tokens - line->text.end.cached_tokens;
    all->generated_tokens += line->text.id_count;
    TRY(print_json(root, error));
    if (ferror(stdout))
        return FAIL(error, BP_FAILED, "cannot write the result: %s", strerror(errno));
    return BP_OK;
}

static bp_status await_line(const batch *all, size_t index, bp_error *error) {
    batch_line *line = &all->group[index];
    while (!line->problem && !line->text.end.reason) {
        char detail[64];
        format_into(detail, sizeof detail, "line %ju of %ju%s", (uintmax_t)line->number,
                    (uintmax_t)all->lines_read, all->has_ended ? "" : "+");
        show_progress("running", (double)(line->number - 1) / (double)all->lines_read, detail);

        bp_status status = await_text(&line->text, PROGRESS_INTERVAL_MS, error);
        if (status == BP_OK)
            continue;

        /* It may be the line's own fault, such as a constraint that a bias rules out. */
        if (line->text.end.reason != BP_END_FAILED)
            return status;
        line->problem = json_text(error->message);
        if (!line->problem)
            return NO_MEMORY(error);
    }
    return BP_OK;
}

static bp_status run_group(batch *all, bp_error *error) {
    uint32_t request_count = 0;
    for (size_t i = 0; i < all->count; i++)
        if (!all->group[i].problem)
            all->requests[request_count++] = all->group[i].text.request;
    if (request_count)
        TRY(bp_engine_start(all->rules->setup->runner->engine, all->requests, request_count,
                            error));

    for (size_t i = 0; i < all->count; i++) {
        batch_line *line = &all->group[i];
        TRY(await_line(all, i, error));
        if (interrupted())
            return BP_CANCELLED;

        all->failed_lines += line->text.end.reason == BP_END_FAILED;
        TRY(print_result(all, line, error));
        free_line(line);
    }
    all->count = 0;
    return BP_OK;
}

static bp_status run_groups(batch *all, bp_error *error) {
    bp_engine *engine = all->rules->setup->runner->engine;
    while (!all->has_ended) {
        TRY(read_group(all, error));

        /* So that Ctrl-C leaves whole lines. */
        defer_interrupts(bp_engine_session(engine));
        bp_status status = run_group(all, error);
        for (size_t i = 0; i < all->count; i++)
            free_line(&all->group[i]);

        /* Asking for the graph waits for the step in progress. */
        bp_engine_graph(engine);
        TRY(stop_deferring_interrupts(status));
    }
    return BP_OK;
}

static bp_status report_batch(const batch *all, uint64_t ns, bp_error *error) {
    note("%ju lines in %.2f s: %ju prompt tokens, and %ju generated at %.1f a second",
         (uintmax_t)all->results, (double)ns * 1e-9, (uintmax_t)all->prompt_tokens,
         (uintmax_t)all->generated_tokens, per_second(all->generated_tokens, ns));

    if (all->failed_lines)
        return FAIL(error, BP_FAILED, "%ju of the lines failed as they ran; see their \"error\"",
                    (uintmax_t)all->failed_lines);
    if (all->bad_lines)
        note("warning: %ju of the lines couldn't be run; see their \"error\"",
             (uintmax_t)all->bad_lines);
    return BP_OK;
}

bp_status run_batch(const batch_rules *rules, piped_lines *lines, bp_error *error) {
    size_t sequences = bp_engine_about(rules->setup->runner->engine)->sequences;
    batch all = {.rules = rules,
                 .input = lines,
                 .warnings = json_object(),
                 .capacity = MAX(sequences * LINES_PER_SEQUENCE, FEWEST_LINES)};
    all.group = NEW_ARRAY(batch_line, all.capacity);
    all.requests = NEW_ARRAY(bp_request *, all.capacity);

    uint64_t start = now_ns();
    bp_status status;
    if (all.warnings && all.group && all.requests)
        status = run_groups(&all, error);
    else
        status = NO_MEMORY(error);
    if (status == BP_OK)
        status = report_batch(&all, now_ns() - start, error);

    for (size_t i = 0; i < all.count; i++)
        free_line(&all.group[i]);
    free(all.group);
    free(all.requests);
    json_decref(all.warnings);
    return status;
}
