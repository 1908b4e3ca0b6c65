/* Lists a model's tensors, and has threads convert them a few rows at a time. */
#include "quantize.h"
#include "support/threads.h"

#include <pthread.h>
#include <sys/stat.h>

#define CHUNK_VALUES (1 << 18)

typedef struct {
    const conversion *job;
    output_file file;
    uint64_t data_start;
    pthread_mutex_t lock; /* guards the rest */
    size_t tensor;
    uint64_t row;
    uint64_t done, total; /* in values */
    bp_status status;
    bp_error *error;
} work_queue;

typedef struct {
    const output_tensor *tensor;
    uint64_t first, rows;
} chunk;

static uint64_t rows_of(const output_tensor *tensor) {
    const int64_t *dim = tensor->source->shape.dim;
    return dim[3] ? (uint64_t)(dim[0] * dim[1] * dim[2]) : 0;
}

/* Also hands in how the last one went. False when there is no more to do. */
static bool next_chunk(work_queue *queue, bp_status last, const bp_error *cause, chunk *taken) {
    const conversion *job = queue->job;
    pthread_mutex_lock(&queue->lock);
    if (last != BP_OK && queue->status == BP_OK)
        queue->status = FAIL(queue->error, last, "%s", cause->message);
    while (queue->tensor < job->tensor_count &&
           queue->row == rows_of(&job->tensors[queue->tensor])) {
        queue->tensor++;
        queue->row = 0;
    }
    bool has_more = queue->status == BP_OK && queue->tensor < job->tensor_count;
    if (has_more) {
        const output_tensor *tensor = &job->tensors[queue->tensor];
        uint64_t columns = (uint64_t)tensor->source->shape.dim[3];
        *taken = (chunk){tensor, queue->row,
                         MIN(CEIL_DIV(CHUNK_VALUES, columns), rows_of(tensor) - queue->row)};
        queue->row += taken->rows;
        __atomic_add_fetch(&queue->done, taken->rows * columns, __ATOMIC_RELAXED);
    }
    pthread_mutex_unlock(&queue->lock);
    return has_more;
}

static bp_status convert_chunk(const work_queue *queue, chunk part, float **room, size_t *capacity,
                               bp_error *error) {
    const output_tensor *tensor = part.tensor;
    const weight *source = tensor->source;
    int64_t columns = source->shape.dim[3];
    uint64_t count = part.rows * (uint64_t)columns,
             from = (uint64_t)bp_row_bytes(source->type, columns),
             to = (uint64_t)bp_row_bytes(tensor->type, columns);
    if (!RESERVE(*room, *capacity, 2 * count))
        return NO_MEMORY(error);
    uint8_t *bytes = (uint8_t *)(*room + count);
    TRY(read_weight(source, part.first * from, part.rows * from, bytes, error));
    if (tensor->type != source->type) {
        decode_values(source->type, bytes, count, *room);
        if (!encode_values(tensor->type, *room, count, bytes))
            return FAIL(error, BP_INVALID,
                        "%s: the tensor %s has a value that is NaN, infinite or too large for %s",
                        queue->job->model->path, tensor->name, type_name(tensor->type));
    }
    return write_output(&queue->file, queue->data_start + tensor->offset + part.first * to, bytes,
                        part.rows * to, error);
}

static void work(work_queue *queue, bool reports) {
    const bp_quantize_options *options = &queue->job->options;
    float *room = NULL;
    size_t capacity = 0;
    bp_error cause;
    chunk part;
    for (bp_status status = BP_OK; next_chunk(queue, status, &cause, &part);) {
        status = convert_chunk(queue, part, &room, &capacity, &cause);
        if (reports && options->progress &&
            options->progress(options->user, __atomic_load_n(&queue->done, __ATOMIC_RELAXED),
                              queue->total))
            status = FAIL(&cause, BP_CANCELLED, "cancelled");
    }
    free(room);
}

static void work_as(void *queue, uint32_t part) {
    work(queue, part == 0);
}

static bp_status convert_all(work_queue *queue) {
    const conversion *job = queue->job;
    uint32_t threads = job->options.threads ? job->options.threads : usable_cores();
    for (size_t i = 0; i < job->tensor_count; i++)
        queue->total += rows_of(&job->tensors[i]) * (uint64_t)job->tensors[i].source->shape.dim[3];
    run_parts(MIN(threads, MOST_PARTS), work_as, queue);
    return queue->status;
}

static bp_status list_folder(conversion *job, bp_error *error) {
    TRY(list_as_gguf(job->model, &job->listing, error));
    job->tensors = NEW_ARRAY(output_tensor, job->listing.weight_count);
    if (!job->tensors)
        return NO_MEMORY(error);
    for (size_t i = 0; i < job->listing.weight_count; i++)
        job->tensors[job->tensor_count++] = (output_tensor){.name = job->listing.weights[i]->name,
                                                            .source = job->listing.weights[i]};
    return BP_OK;
}

/* A GGUF file may be of any architecture. */
static bp_status list_gguf(conversion *job, bp_error *error) {
    const bp_model *model = job->model;
    if (!model->tensor_count)
        return FAIL(error, BP_INVALID, "%s holds no weights, only a vocabulary", model->path);
    job->tensors = NEW_ARRAY(output_tensor, model->tensor_count);
    for (const model_tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++) {
        if (!bp_block_values(t->type))
            return FAIL(error, BP_UNSUPPORTED,
                        "%s: the tensor %s has the type %s, which isn't supported; start from the "
                        "model's f16 or bf16 version",
                        model->path, t->report.name, t->report.type_name);
        weight *whole = job->tensors ? weight_of_tensor(model, t) : NULL;
        if (!whole)
            return NO_MEMORY(error);
        job->tensors[job->tensor_count++] =
            (output_tensor){.name = t->report.name, .source = whole};
    }
    return BP_OK;
}

static bp_status list_tensors(conversion *job, bp_error *error) {
    if (job->model->config)
        return list_folder(job, error);
    return list_gguf(job, error);
}

static bp_status refuse_own_file(const bp_model *model, const char *path, bp_error *error) {
    struct stat output, input;
    for (size_t i = 0; i < model->file_count && stat(path, &output) == 0; i++)
        if (fstat(model->files[i].descriptor, &input) == 0 && input.st_dev == output.st_dev &&
            input.st_ino == output.st_ino)
            return FAIL(error, BP_INVALID,
                        "%s is the model itself, which would be lost; name another file", path);
    return BP_OK;
}

static bp_status quantize(conversion *job, const char *path, gguf_header *header, uint64_t *bytes,
                          bp_error *error) {
    const bp_quantize_options *options = &job->options;
    if (options->flags & ~(uint32_t)(BP_QUANTIZE_PURE | BP_QUANTIZE_DRY_RUN) || options->reserved)
        return FAIL(error, BP_UNSUPPORTED, "the options use values of a newer Backplane");
    TRY(refuse_own_file(job->model, path, error));
    TRY(list_tensors(job, error));
    TRY(choose_types(job, error));
    TRY(make_header(job, header, error));
    *bytes = header->length;
    for (const output_tensor *t = job->tensors; t < job->tensors + job->tensor_count; t++) {
        *bytes += ROUND_UP(t->bytes, GGUF_ALIGNMENT);
        if (options->planned)
            options->planned(options->user, &(bp_tensor_report){t->name, type_name(t->type),
                                                                t->source->shape, t->bytes});
    }
    if (options->flags & BP_QUANTIZE_DRY_RUN)
        return BP_OK;
    work_queue queue = {.job = job,
                        .data_start = header->length,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .error = error};
    bp_status status = open_output(&queue.file, path, *bytes, error);
    if (status == BP_OK)
        status = write_output(&queue.file, 0, header->bytes, header->length, error);
    return close_output(&queue.file, status == BP_OK ? convert_all(&queue) : status, error);
}

bp_status bp_quantize(const bp_model *model, const char *path, const bp_quantize_options *options,
                      uint64_t *file_bytes, bp_error *error) {
    conversion *job = NEW_ARRAY(conversion, 1);
    gguf_header header = {0};
    *file_bytes = 0;
    if (!job)
        return NO_MEMORY(error);
    job->model = model;
    bp_status status = copy_sized(&job->options, sizeof job->options, options, error);
    if (status == BP_OK)
        status = quantize(job, path, &header, file_bytes, error);
    free(header.bytes);
    for (size_t i = 0; !model->config && i < job->tensor_count; i++)
        free((void *)job->tensors[i].source);
    free(job->tensors);
    free_listing(&job->listing);
    free(job);
    return status;
}
