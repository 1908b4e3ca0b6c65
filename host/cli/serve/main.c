/* backplane-server: reads the command line, fetches the models, and runs the server. */
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

#include "host/cli/setup/setup.h"
#include "serve.h"
#include "settings.h"

typedef struct {
    bp_host *host;
    server_settings settings;
    server_options options;
    draft_model small;
    server *running;
} service;

static _Atomic(server *) server_to_stop;

static void write_log(log_level level, const char *line) {
    if (level == LOG_PROBLEM)
        complain("%s", line);
    else if (level == LOG_NOTE)
        note("%s", line);
    else
        print_log(NULL, BP_LOG_DEBUG, line);
}

static void on_stop_signal(int signal_number) {
    (void)signal_number;
    server *running = server_to_stop;
    if (running)
        server_stop(running); // NOLINT(bugprone-signal-handler,cert-sig30-c): it is safe here
}

static bp_status read_options(command_line *line, service *self, bp_error *error) {
    /* These are short for settings. */
    const char *address = NULL, *key_file = NULL;
    uint32_t port = NOT_GIVEN, parallel = NOT_GIVEN, length = NOT_GIVEN, queue = NOT_GIVEN;
    context_choices choices = {0};
    server_settings *settings = &self->settings;
    const option options[] = {
        {0, "host", "ADDRESS", OPTION_TEXT, &address,
         "listen here; any but loopback needs a key (127.0.0.1)"},
        {0, "port", "N", OPTION_COUNT, &port, "listen on this port; 0 picks one (8080)"},
        {0, "alias", "NAME", OPTION_LIST, &settings->aliases,
         "a name for each MODEL in turn; * matches any text"},
        {0, "lora", "[NAME=]PATH", OPTION_LIST, &settings->adapters,
         "serve this adapter too, as a model of its own; may be repeated"},
        DRAFT_OPTION(settings->draft),
        {0, "parallel", "N", OPTION_COUNT, &parallel,
         "replies that a model generates at once (16)"},
        {'c', "context", "N", OPTION_COUNT, &length,
         "the most tokens in a prompt and its reply (as trained, or what fits)"},
        {0, "queue", "N", OPTION_COUNT, &queue, "replies that may wait for a model (256)"},
        {0, "api-key-file", "FILE", OPTION_INPUT_FILE, &key_file,
         "demand one of these keys, as BACKPLANE_API_KEY does"},
        {0, "allow-origin", "ORIGIN", OPTION_LIST, &settings->origins,
         "let web pages from here call it; may be repeated"},
        {0, "allow-host", "NAME", OPTION_LIST, &settings->hosts,
         "answer to this name too; may be repeated"},
        IMAGE_TOKENS_OPTION(choices.image_tokens),
        CONTEXT_OPTIONS(choices),
        {0}};
    TRY(parse_options(line, options, error));
    settings->models = line->models;
    if (port != NOT_GIVEN && port > UINT16_MAX)
        return FAIL(error, CLI_USAGE, "--port takes a number from 0 to %d", UINT16_MAX);
    if (key_file && !*key_file)
        return FAIL(error, CLI_USAGE, "--api-key-file takes a file's name");

    const struct {
        const char *key;
        uint32_t value;
    } numbers[] = {{"server.port=", port},
                   {"server.parallel=", parallel},
                   {"server.context=", length},
                   {"server.queue=", queue}};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        char text[16];
        format_into(text, sizeof text, "%u", numbers[i].value);
        if (numbers[i].value != NOT_GIVEN)
            TRY(add_override(line, numbers[i].key, text, error));
    }
    if (address)
        TRY(add_override(line, "server.host=", address, error));
    if (key_file)
        TRY(add_override(line, "server.api_key_file=", key_file, error));
    return choose_engine_options(&choices, &self->options.models.engine, error);
}

/* Each model takes one alias, and the last model all that are left. */
static bp_status add_model(const service *self, size_t place, bp_error *error) {
    const text_list *models = &self->settings.models, *aliases = &self->settings.aliases;
    const char *name = models->items[place];
    const char *const one_alias[] = {aliases->items[place], NULL};
    const char *const *own = place + 1 == models->count ? &aliases->items[place] : one_alias;

    catalog *all = server_models(self->running);
    if (!starts_with(name, "hf:"))
        return catalog_add(all, name, name, own, error);

    char *path;
    TRY(pull_model(name, BP_PULL_TO_RUN | BP_PULL_TO_TOKENIZE, &path, error));
    bp_status status = catalog_add(all, name, path, own, error);
    bp_free(path);
    return status;
}

/* A path that exists is taken as it is, even with an = in it. */
static bp_status add_adapter(const service *self, const char *given, bp_error *error) {
    catalog *all = server_models(self->running);
    const char *sign = strchr(given, '=');
    if (!sign || sign == given || access(given, F_OK) == 0)
        return catalog_add_adapter(all, given, (const char *[]){NULL}, error);

    char *name = strndup(given, (size_t)(sign - given));
    if (!name)
        return NO_MEMORY(error);
    bp_status status = catalog_add_adapter(all, sign + 1, (const char *[]){name, NULL}, error);
    free(name);
    return status;
}

static bp_status add_models(service *self, bp_error *error) {
    const server_settings *settings = &self->settings;
    for (size_t i = 0; i < settings->models.count; i++)
        TRY(add_model(self, i, error));
    for (size_t i = 0; i < settings->adapters.count; i++)
        TRY(add_adapter(self, settings->adapters.items[i], error));

    TRY(open_draft_model(self->host, settings->draft, &self->options.models.engine, &self->small,
                         error));
    if (!self->small.engine)
        return BP_OK;
    return catalog_set_drafter(server_models(self->running), self->small.engine, error);
}

static void prepare_for_clients(void) {
    /* A connection takes two descriptors, and the usual limit is 1024. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &files);
    }

    /* The server goes on if whatever reads its log has ended. */
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    explain_cut_model("a model");
}

static bp_status announce(const command_line *line, const char *url, bp_error *error) {
    if (line->json)
        return print_json(json_pack("{s:s}", "url", url), error);

    note("listening; open this address in a browser, or give it to a client:");
    print_line("%s", url);
    (void)fflush(stdout);
    return BP_OK;
}

static bp_status run_service(command_line *line, service *self, bp_error *error) {
    TRY(read_options(line, self, error));
    TRY(open_host(line, 0, &self->host, error));
    TRY(read_server_settings(self->host, &self->settings, &self->options, error));
    self->options.models.engine.flags |= draft_flags(self->settings.draft);
    self->options.models.host = self->host;
    self->options.models.sampling = default_sampling();
    self->options.models.log = write_log;

    /* The models come last, so that no mistake in the settings waits for a download. */
    prepare_for_clients();
    TRY(server_create(&self->options, &self->running, error));
    TRY(add_models(self, error));
    TRY(server_start(self->running, error));

    server_to_stop = self->running;
    const struct sigaction stop = {.sa_handler = on_stop_signal, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &stop, NULL);
    sigaction(SIGINT, &stop, NULL);
    TRY(announce(line, server_url(self->running), error));

    server_run(self->running);
    return BP_OK;
}

static bp_status serve(command_line *line, bp_error *error) {
    static const command about = {
        .name = "serve", .operands = ANY_MODELS, .summary = SERVE_SUMMARY, .uses_devices = true};
    line->command = &about;

    service self = {0};
    bp_status status = run_service(line, &self, error);

    server_to_stop = NULL;
    server_destroy(self.running);
    close_draft_model(&self.small);
    free_server_settings(&self.settings);
    bp_host_close(self.host);
    return status;
}

int main(int argc, char **argv) {
    return run_program(argc, argv, serve);
}
