/* Opens what commands need: the host, the model, the text and the context. */
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <strings.h>
#include <unistd.h>

#include "cli.h"

static atomic_bool was_interrupted;
static _Atomic(bp_session *) running_session;

static void on_interrupt(int signal_number) {
    (void)signal_number;
    was_interrupted = true;
    bp_session *session = running_session;
    if (session)
        bp_session_cancel(session); // NOLINT(bugprone-signal-handler,cert-sig30-c): it is safe here
}

void catch_interrupts(void) {
    /* A second Ctrl-C ends the program at once. A blocked read fails rather than restarts. */
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = (int)SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    /* A write past the limit on file sizes should fail like any other. */
    sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
}

void resume_after_interrupt(cli *c) {
    if (!was_interrupted)
        return;
    bp_session_clear_cancel(bp_context_session(c->context));
    was_interrupted = false;
    catch_interrupts();
}

bool interrupted(void) {
    return was_interrupted;
}

bp_status open_host(cli *c, uint32_t flags) {
    bp_host_options options = {.size = sizeof options,
                               .flags = flags,
                               .config_file = c->config_file,
                               .settings = (const char *const *)c->overrides,
                               .log = print_log,
                               .user = c};
    TRY(bp_host_open(&options, &c->host, c->error));
    return check_job(c);
}

static int on_download(void *user, const char *file, uint64_t done, uint64_t total) {
    char detail[64];
    format_into(detail, sizeof detail, "%s of %s", format_size(done).text, format_size(total).text);
    if (total)
        show_progress(user, file, (double)done / (double)total, detail);
    return interrupted();
}

bp_status pull_model(cli *c, uint32_t flags, char **path) {
    bp_pull_options options = {.size = sizeof options,
                               .flags = flags,
                               .progress = on_download,
                               .log = print_log,
                               .user = c};
    bp_status status = bp_pull(c->model_name, &options, path, c->error);
    note(c, "%s", "");
    return status;
}

bp_status open_model(cli *c) {
    char *pulled = NULL;
    if (starts_with(c->model_name, "hf:"))
        TRY(pull_model(c, 0, &pulled));
    bp_status status = bp_model_open(pulled ? pulled : c->model_name, &c->model, c->error);
    bp_free(pulled);
    return status;
}

static bp_status read_text(cli *c, const char *path, size_t *length) {
    bool is_input = strcmp(path, "-") == 0;
    FILE *stream = is_input ? stdin : fopen(path, "rbe");
    if (!stream)
        return FAIL(c->error, BP_INVALID, "%s: %s", path, strerror(errno));
    bp_status status = BP_OK;
    *length = 0;
    free(c->text);
    c->text = NULL;
    clearerr(stream);
    for (size_t capacity = 0; status == BP_OK && (!c->text || !feof(stream));) {
        if (!RESERVE(c->text, capacity, *length + 65536))
            status = NO_MEMORY(c->error);
        else
            *length += fread(c->text + *length, 1, capacity - *length - 1, stream);
        if (ferror(stream))
            status = FAIL(c->error, interrupted() ? BP_CANCELLED : BP_INVALID, "%s: %s", path,
                          strerror(errno));
        else if (*length > GIB)
            status = FAIL(c->error, BP_INVALID, "%s: a text may hold at most 1 GiB", path);
    }
    if (!is_input)
        (void)fclose(stream);
    return status;
}

bp_status read_text_file(cli *c, const char *path, const char **text, size_t *length) {
    TRY(read_text(c, path, length));
    if (starts_with(c->text, "\xff\xfe") || starts_with(c->text, "\xfe\xff"))
        return FAIL(c->error, BP_INVALID, "%s: the text is in UTF-16; save it as UTF-8",
                    strcmp(path, "-") == 0 ? "standard input" : path);
    size_t mark = starts_with(c->text, "\xef\xbb\xbf") ? 3 : 0;
    *text = c->text + mark;
    *length -= mark;
    return BP_OK;
}

bp_status read_input(cli *c, const char *file, const char **text, size_t *length) {
    if (*text && file)
        return FAIL(c->error, CLI_USAGE, "give the text once: with -p or with -f");
    if (!*text && !file && isatty(STDIN_FILENO))
        return FAIL(c->error, CLI_USAGE, "%s needs a text: give -p TEXT or -f FILE, or pipe it in",
                    c->command->name);
    *length = *text ? strlen(*text) : 0;
    return *text ? BP_OK : read_text_file(c, file ? file : "-", text, length);
}

bp_status tokenize_input(cli *c, const char *text, const char *file, uint32_t flags) {
    size_t length;
    TRY(read_input(c, file, &text, &length));
    TRY(bp_tokenizer_create(c->model, &c->tokenizer, c->error));
    return bp_tokenize(c->tokenizer, text, length, flags, &c->ids, &c->id_count, c->error);
}

static void note_placement(cli *c, double seconds) {
    char line[512] = "";
    const bp_usage *usage;
    for (uint32_t i = 0; (usage = bp_session_usage(bp_context_session(c->context), i)); i++)
        if (usage->weight_bytes || usage->state_bytes)
            format_into(line + strlen(line), sizeof line - strlen(line),
                        "%s%s (%s of weights, %s of cache)", *line ? ", " : "", usage->device,
                        format_size(usage->weight_bytes).text,
                        format_size(usage->state_bytes).text);
    note(c, "%s on %s, loaded in %.2f s", bp_model_about(c->model)->architecture, line, seconds);
}

bp_status open_context(cli *c, const context_choices *choices, uint64_t wanted) {
    static const char *const precisions[] = {"auto", "f32", "f16", "q8"};
    bp_context_options options = {.size = sizeof options,
                                  .flags = (choices->no_mmap ? BP_CONTEXT_NO_MMAP : 0) |
                                           (choices->all_logits ? BP_CONTEXT_ALL_LOGITS : 0),
                                  .length = choices->length,
                                  .batch = choices->batch};
    while (choices->precision && strcmp(choices->precision, precisions[options.activations]) != 0)
        if (++options.activations == COUNT_OF(precisions))
            return FAIL(c->error, CLI_USAGE, "--precision takes auto, f32, f16 or q8, not '%s'",
                        choices->precision);
    if (choices->cache)
        options.cache = strcasecmp(choices->cache, "f16") == 0    ? BP_CACHE_F16
                        : strcasecmp(choices->cache, "q8_0") == 0 ? BP_CACHE_Q8_0
                                                                  : BP_CACHE_AUTO;
    if (choices->cache && !options.cache)
        return FAIL(c->error, CLI_USAGE, "--cache-type takes f16 or q8_0, not '%s'",
                    choices->cache);
    if (!c->host)
        TRY(open_host(c, 0));
    TRY(bp_context_create(c->host, c->model, &options, &c->context, c->error));
    const bp_context_report *about = bp_context_about(c->context);
    if (!choices->length && about->length < MIN(wanted, about->trained_length)) {
        options.length = (uint32_t)MIN(wanted, about->trained_length);
        close_context(c);
        TRY(bp_context_create(c->host, c->model, &options, &c->context, c->error));
    } else if (about->length > about->trained_length) {
        note(c, "warning: the model was trained on %u tokens; past that its text will suffer",
             about->trained_length);
    }
    return BP_OK;
}

bp_status load_context(cli *c, const context_choices *choices, uint64_t wanted) {
    uint64_t start = now_ns();
    TRY(open_context(c, choices, wanted));
    running_session = bp_context_session(c->context);
    if (interrupted())
        return BP_CANCELLED;
    TRY(bp_context_load(c->context, c->error));
    note_placement(c, (double)(now_ns() - start) * 1e-9);
    return BP_OK;
}

void close_context(cli *c) {
    running_session = NULL;
    bp_context_destroy(c->context);
    c->context = NULL;
}

json_t *json_devices_used(const cli *c) {
    json_t *list = json_array();
    const bp_usage *usage;
    for (uint32_t i = 0; (usage = bp_session_usage(bp_context_session(c->context), i)); i++)
        if (usage->nodes_run || usage->weight_bytes)
            json_array_append_new(list, json_string(usage->device));
    return list;
}
