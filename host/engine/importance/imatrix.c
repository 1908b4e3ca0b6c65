/* bp_write_imatrix: runs a text through an engine whose network sums the squares of each matrix's
 * inputs, and writes those sums. */
#include <math.h>

#include "host/engine/engine.h"
#include "host/model/quantize/quantize.h"
#include "support/output_file.h"

#define USUAL_BATCH 512

/* The sums would count the padding of a batch that isn't full, so a chunk is whole batches. */
static uint32_t choose_batch(uint32_t chunk_length) {
    uint32_t batch = MIN(chunk_length, USUAL_BATCH);
    while (chunk_length % batch)
        batch--;
    return batch;
}

static bp_status feed_chunk(bp_engine *engine, const int32_t *ids, bp_error *error) {
    bp_sequence *sequence;
    TRY(bp_sequence_create(engine, &sequence, error));

    /* Every token asks for its logits, or the last layer and the output matrix would skip it. */
    const uint32_t batch = engine->report.batch;
    bp_status status = BP_OK;
    for (uint32_t at = 0; at < engine->report.length && status == BP_OK; at += batch) {
        const bp_feed feed = {.size = sizeof feed,
                              .rows = batch,
                              .sequence = sequence,
                              .ids = ids + at,
                              .count = batch};
        const float *logits;
        status = feed_sequences(engine, &feed, 1, &logits, error);
    }
    bp_sequence_destroy(sequence);
    return status;
}

static bp_status feed_text(bp_engine *engine, const bp_imatrix_options *options, bp_error *error) {
    for (uint32_t chunk = 0; chunk < options->chunk_count; chunk++) {
        if (options->progress && options->progress(options->user, chunk, options->chunk_count))
            return FAIL(error, BP_CANCELLED, "cancelled");
        TRY(feed_chunk(engine, options->ids + (size_t)chunk * options->chunk_length, error));
    }

    if (engine->runner->placed.lost_devices)
        return FAIL(error, BP_FAILED, "a device was lost, and its sums with it; try again");
    return BP_OK;
}

/* A folder keeps a delta net's value heads in another order than GGUF, whose order the file has. */
static bp_status deal_value_heads(const delta_net_description *sizes, float *sums,
                                  bp_error *error) {
    const int64_t size = sizes->value_size, per_key = sizes->value_heads / sizes->key_heads;
    float *dealt = NEW_ARRAY(float, sizes->value_heads *size);
    if (!dealt)
        return NO_MEMORY(error);

    for (int64_t head = 0; head < sizes->value_heads; head++)
        memcpy(dealt + (head % per_key * sizes->key_heads + head / per_key) * size,
               sums + head * size, (size_t)size * sizeof *sums);
    memcpy(sums, dealt, (size_t)(sizes->value_heads * size) * sizeof *sums);
    free(dealt);
    return BP_OK;
}

/* A GGUF file may join several matrices of one input in a tensor, and its entry has that one's
 * name. Null for all but the first of them. */
static const char *name_entry(const bp_model *model, const weight *matrix) {
    if (model->config || find_tensor(model, matrix->name))
        return matrix->name;

    for (const model_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
         tensor++)
        if (&model->files[tensor->file] == matrix->parts->file &&
            tensor->offset == matrix->parts->offset)
            return tensor->report.name;
    return NULL;
}

static bp_status fetch_entry(const network *net, const weight *matrix, const char *name,
                             imatrix_entry *entry, bp_error *error) {
    *entry = (imatrix_entry){
        .name = name, .matrices = matrix->shape.dim[1], .columns = matrix->shape.dim[3]};
    const size_t count = (size_t)(entry->matrices * (entry->columns + 1));
    entry->rows = NEW_ARRAY(float, count);
    if (!entry->rows)
        return NO_MEMORY(error);

    TRY(bp_session_read_state(net->session, matrix->squares, 0, count * sizeof(float), entry->rows,
                              error));
    for (size_t i = 0; i < count; i++)
        if (!isfinite(entry->rows[i]))
            return FAIL(error, BP_FAILED,
                        "the inputs of %s hold NaN or infinity, so the model's weights are damaged "
                        "or a device computes wrongly; try `backplane check`",
                        matrix->name);

    const delta_net_description *delta_net = &net->model->delta_net;
    if (net->weights.files->config && delta_net->key_heads &&
        ends_with(matrix->name, ".ssm_out.weight"))
        return deal_value_heads(delta_net, entry->rows, error);
    return BP_OK;
}

static void warn_of_idle_experts(const imatrix *sums, const bp_imatrix_options *options) {
    size_t idle = 0, all = 0;
    for (const imatrix_entry *entry = sums->entries; entry < sums->entries + sums->entry_count;
         entry++) {
        for (int64_t i = 0; strstr(entry->name, "ffn_down_exps") && i < entry->matrices; i++) {
            idle += entry->rows[i * (entry->columns + 1) + entry->columns] == 0;
            all++;
        }
    }
    if (!idle || !options->log)
        return;

    char message[200];
    format_into(message, sizeof message,
                "no token went to %zu of the %zu experts, so all their columns will count alike; a "
                "longer or more varied text would reach them",
                idle, all);
    options->log(options->user, BP_LOG_WARNING, message);
}

static bp_status write_sums(const network *net, const bp_imatrix_options *options, FILE *stream,
                            bp_error *error) {
    imatrix sums = {.dataset = options->dataset ? options->dataset : "",
                    .chunk_count = options->chunk_count,
                    .chunk_length = options->chunk_length,
                    .entries = NEW_ARRAY(imatrix_entry, net->weights.count)};
    if (!sums.entries)
        return NO_MEMORY(error);

    bp_status status = BP_OK;
    for (size_t i = 0; i < net->weights.count && status == BP_OK; i++) {
        const weight *matrix = net->weights.weights[i];
        const char *name = matrix->squares ? name_entry(net->weights.files, matrix) : NULL;
        if (name)
            status = fetch_entry(net, matrix, name, &sums.entries[sums.entry_count++], error);
    }
    if (status == BP_OK) {
        warn_of_idle_experts(&sums, options);
        status = write_imatrix(&sums, stream, error);
    }

    for (size_t i = 0; i < sums.entry_count; i++)
        free(sums.entries[i].rows);
    free(sums.entries);
    return status;
}

static bp_status measure(bp_host *host, const bp_model *model, const bp_imatrix_options *options,
                         FILE *stream, bp_error *error) {
    const runner_setup setup = {.host = host,
                                .files = model,
                                .options = {.flags = BP_ENGINE_ALL_LOGITS,
                                            .length = options->chunk_length,
                                            .batch = choose_batch(options->chunk_length),
                                            .sequences = 1},
                                .is_for_context = true,
                                .sums_squares = true};
    bp_engine *engine = NULL;
    bp_status status = create_engine(setup, &engine, error);
    if (status == BP_OK)
        status = feed_text(engine, options, error);
    if (status == BP_OK)
        status = write_sums(&engine->runner->net, options, stream, error);
    bp_engine_destroy(engine);
    return status;
}

bp_status bp_write_imatrix(bp_host *host, const bp_model *model, const char *path,
                           const bp_imatrix_options *options, bp_error *error) {
    bp_imatrix_options chosen;
    TRY(copy_sized(&chosen, sizeof chosen, options, error));
    if (chosen.reserved)
        return FAIL(error, BP_UNSUPPORTED, "the options use values of a newer Backplane");
    if (!host || !chosen.ids || !chosen.chunk_count || !chosen.chunk_length)
        return FAIL(error, BP_INVALID, "an importance matrix needs a host and some tokens");
    TRY(refuse_own_file(model, path, error));

    output_file file;
    TRY(open_output_file(&file, path, error));
    return close_output_file(&file, measure(host, model, &chosen, file.stream, error), error);
}
