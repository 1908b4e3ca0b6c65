/* Opens and closes one model, and learns about it. */
#include <ctype.h>
#include <sys/stat.h>

#include "internal.h"

#define MOST_TYPES 64

static void find_main_type(const bp_model *files, char *name, size_t size) {
    struct {
        const char *name;
        uint64_t bytes;
    } types[MOST_TYPES] = {{"", 0}};
    size_t count = 1, largest = 0;

    for (uint32_t i = 0; bp_model_tensor(files, i) && count < MOST_TYPES; i++) {
        const bp_tensor_report *tensor = bp_model_tensor(files, i);
        size_t row = 0;
        while (row < count && strcmp(types[row].name, tensor->type_name) != 0)
            row++;
        count = MAX(count, row + 1);

        types[row].name = tensor->type_name;
        types[row].bytes += tensor->bytes;
        if (types[row].bytes > types[largest].bytes)
            largest = row;
    }

    format_into(name, size, "%s", types[largest].name);
    for (; *name; name++)
        *name = (char)toupper((unsigned char)*name);
}

/* An engine with no host says whether the model can be run, and costs next to nothing. */
static bp_status inspect_generator(bp_engine_options options, const bp_model *files,
                                   model_facts *facts, bp_error *error) {
    bp_engine *engine;
    TRY(bp_engine_create(NULL, files, &options, &engine, error));
    const bp_engine_report *shape = bp_engine_about(engine);
    facts->trained_length = shape->trained_length;
    facts->width = shape->width;
    facts->vocabulary_size = shape->vocabulary_size;
    facts->sequences = shape->sequences;
    facts->length = options.length ? options.length : shape->trained_length;
    bp_engine_destroy(engine);
    return BP_OK;
}

/* The server's context is meant for chats, so it never lengthens an embedder's texts. */
static bp_status inspect_embedder(bp_engine_options options, const bp_model *files,
                                  model_facts *facts, bp_error *error) {
    bp_embedder *embedder;
    TRY(bp_embedder_create(NULL, files, NULL, &embedder, error));
    const bp_embedder_report *shape = bp_embedder_about(embedder);
    facts->trained_length = shape->trained_length;
    facts->width = shape->task == BP_TASK_EMBED ? shape->dimensions : shape->width;
    facts->vocabulary_size = shape->vocabulary_size;
    facts->sequences = 1;
    facts->length = options.length ? MIN(options.length, shape->length) : shape->length;
    bp_embedder_destroy(embedder);
    return BP_OK;
}

static bp_status inspect(bp_engine_options options, const bp_model *files, model_facts *facts,
                         bp_error *error) {
    facts->task = bp_model_task(files);
    if (facts->task == BP_TASK_GENERATE)
        TRY(inspect_generator(options, files, facts, error));
    else
        TRY(inspect_embedder(options, files, facts, error));

    const bp_model_report *about = bp_model_about(files);
    format_into(facts->format, sizeof facts->format, "%s", about->format);
    format_into(facts->architecture, sizeof facts->architecture, "%s", about->architecture);
    find_main_type(files, facts->weight_type, sizeof facts->weight_type);
    facts->parameters = about->parameters;
    facts->file_bytes = about->file_bytes;
    return BP_OK;
}

bp_status read_facts(const catalog_options *options, served_model *model, bp_error *error) {
    struct stat about;
    if (stat(model->path, &about) == 0)
        model->facts.modified = about.st_mtime;

    bp_model *files;
    TRY(bp_model_open(model->path, &files, error));
    bp_status status = inspect(engine_options_of(options, model), files, &model->facts, error);
    bp_model_close(files);
    return status;
}

static bp_status create_on(bp_host *host, const catalog_options *options, const served_model *model,
                           bp_engine **engine, bp_error *error) {
    bp_engine_options wanted = engine_options_of(options, model);
    wanted.tokenizer = model->tokenizer;
    wanted.chat = model->chat;
    return bp_engine_create(host, model->files, &wanted, engine, error);
}

static bp_status open_parts(const catalog_options *options, served_model *model, bp_error *error) {
    TRY(bp_model_open(model->path, &model->files, error));
    TRY(bp_tokenizer_create(model->files, &model->tokenizer, error));
    const char *warning = bp_tokenizer_warning(model->tokenizer);
    if (warning)
        log_line(options->log, LOG_NOTE, "warning: %s: %s", model->name, warning);
    if (model->facts.task != BP_TASK_GENERATE)
        return BP_OK;

    /* Without a template it can still continue a text. */
    if (bp_chat_template_create(model->tokenizer, NULL, &model->chat, &model->chat_problem) ==
        BP_OUT_OF_MEMORY)
        return NO_MEMORY(error);
    TRY(create_on(NULL, options, model, &model->inspector, error));

    model->sampling = options->sampling;
    bp_status status = bp_model_sampling(model->files, &model->sampling, error);
    if (status != BP_UNSUPPORTED)
        return status;

    log_line(options->log, LOG_NOTE, "warning: %s: %s", model->name, error->message);
    return BP_OK;
}

bp_status open_served_model(const catalog_options *options, served_model *model, bp_error *error) {
    bp_status status = open_parts(options, model, error);
    if (status != BP_OK)
        close_served_model(model);
    return status;
}

bp_status create_engine(const catalog_options *options, served_model *model, bp_error *error) {
    if (model->facts.task == BP_TASK_GENERATE)
        return create_on(options->host, options, model, &model->engine, error);

    const bp_embedder_options wanted = {.size = sizeof wanted,
                                        .flags = options->engine.flags & BP_ENGINE_NO_MMAP,
                                        .task = model->facts.task,
                                        .length = model->facts.length,
                                        .batch = options->engine.batch,
                                        .activations = options->engine.activations,
                                        .tokenizer = model->tokenizer};
    return bp_embedder_create(options->host, model->files, &wanted, &model->embedder, error);
}

void destroy_engine(served_model *model) {
    bp_engine_destroy(model->engine);
    bp_embedder_destroy(model->embedder);
    model->engine = NULL;
    model->embedder = NULL;
}

void close_served_model(served_model *model) {
    destroy_engine(model);
    bp_engine_destroy(model->inspector);
    bp_chat_template_destroy(model->chat);
    bp_tokenizer_destroy(model->tokenizer);
    bp_model_close(model->files);
    model->inspector = NULL;
    model->chat = NULL;
    model->tokenizer = NULL;
    model->files = NULL;
}

/* An embedder has no cache, but its last layers show where it went. */
static bool is_embedder_cramped(bp_embedder *embedder) {
    bp_preview *preview;
    bp_status status = bp_embedder_preview(embedder, &preview, NULL);
    if (status != BP_OK)
        return status == BP_OUT_OF_MEMORY;

    bool has_spilled = false;
    for (uint32_t i = 0; bp_preview_partition(preview, 0, i); i++) {
        const bp_partition_report *part = bp_preview_partition(preview, 0, i);
        bool is_elsewhere = strcmp(part->device, bp_preview_usage(preview, 0)->device) != 0;
        bool is_only_lookup = i == 0 && bp_preview_partition(preview, 0, 1);
        has_spilled |= part->streamed_bytes || (is_elsewhere && !is_only_lookup);
    }
    bp_preview_destroy(preview);
    return has_spilled;
}

/* A lack of memory seldom makes loading fail. It shortens the context, or pushes layers off the
 * first device. A layer's cache shows where it went; weights don't, as the table of embeddings may
 * stay on the CPU by choice. */
bool is_cramped(const catalog_options *options, const served_model *model) {
    if (model->embedder)
        return is_embedder_cramped(model->embedder);

    bp_engine *engine = model->engine;
    const bp_engine_report *about = bp_engine_about(engine);
    if (!options->engine.length && about->length < about->trained_length)
        return true;

    bp_preview *preview;
    bp_status status = bp_engine_preview(engine, &preview, NULL);
    if (status != BP_OK)
        return status == BP_OUT_OF_MEMORY;

    bool has_spilled = false;
    for (uint32_t i = 0; bp_preview_partition(preview, 1, i); i++)
        has_spilled |= bp_preview_partition(preview, 1, i)->streamed_bytes != 0;
    for (uint32_t i = 1; bp_preview_usage(preview, i); i++)
        has_spilled |= bp_preview_usage(preview, i)->state_bytes != 0;
    bp_preview_destroy(preview);
    return has_spilled;
}
