/* Converts the weights on several threads. Each takes a few rows at a time and writes them to their
 * place in the file, so memory stays small however large a tensor is. */
#include <math.h>
#include <pthread.h>

#include "conversion.h"
#include "encoding/formats.h"
#include "support/threads.h"

#define CHUNK_VALUES (1 << 16)

/* Rows of one tensor. */
typedef struct {
    size_t tensor;
    uint64_t first_row, rows;
    float largest; /* the greatest magnitude in them, once they are converted */
} chunk;

typedef struct {
    const model_input *input;
    const bp_quantize_options *options;
    const output_file *file;
    uint64_t data_start;
    uint64_t total_values;

    pthread_mutex_t lock; /* guards the rest */
    size_t next_tensor;
    uint64_t next_row;
    uint64_t done_values;
    float *largest;   /* for each tensor */
    bp_status status; /* the first failure */
    bp_error *error;
} work_queue;

static bool has_rows_left(const work_queue *queue) {
    const output_tensor *tensor = &queue->input->tensors.items[queue->next_tensor];
    return count_columns(tensor) && queue->next_row < (uint64_t)count_rows(tensor);
}

/* False when there is no more to do. */
static bool take_chunk(work_queue *queue, chunk *taken) {
    const tensor_list *tensors = &queue->input->tensors;
    pthread_mutex_lock(&queue->lock);
    while (queue->next_tensor < tensors->count && !has_rows_left(queue)) {
        queue->next_tensor++;
        queue->next_row = 0;
    }

    bool has_more = queue->status == BP_OK && queue->next_tensor < tensors->count;
    if (has_more) {
        const output_tensor *tensor = &tensors->items[queue->next_tensor];
        uint64_t most_rows = CEIL_DIV(CHUNK_VALUES, (uint64_t)count_columns(tensor));
        uint64_t rows = MIN(most_rows, (uint64_t)count_rows(tensor) - queue->next_row);
        *taken = (chunk){.tensor = queue->next_tensor, .first_row = queue->next_row, .rows = rows};
        queue->next_row += rows;
    }
    pthread_mutex_unlock(&queue->lock);
    return has_more;
}

/* Gives the number of values that are done. */
static uint64_t finish_chunk(work_queue *queue, const chunk *done) {
    const output_tensor *tensor = &queue->input->tensors.items[done->tensor];
    pthread_mutex_lock(&queue->lock);
    queue->largest[done->tensor] = fmaxf(queue->largest[done->tensor], done->largest);
    queue->done_values += done->rows * (uint64_t)count_columns(tensor);
    uint64_t done_values = queue->done_values;
    pthread_mutex_unlock(&queue->lock);
    return done_values;
}

static void stop_queue(work_queue *queue, bp_status status, const bp_error *cause) {
    pthread_mutex_lock(&queue->lock);
    if (queue->status == BP_OK)
        queue->status = FAIL(queue->error, status, "%s", cause->message);
    pthread_mutex_unlock(&queue->lock);
}

void spread_importance(const output_tensor *tensor, uint64_t first_row, uint64_t rows,
                       float *importance) {
    const uint64_t columns = (uint64_t)count_columns(tensor);
    for (uint64_t i = 0; i < rows; i++) {
        const uint64_t matrix = (first_row + i) / (uint64_t)tensor->source->shape.dim[2];
        memcpy(importance + i * columns, tensor->importance + matrix * columns,
               columns * sizeof(float));
    }
}

bp_status refuse_damaged_tensor(const output_tensor *tensor, bp_error *error) {
    return FAIL(error, BP_INVALID,
                "the tensor %s has a value that is NaN or infinite, so the model is damaged",
                tensor->name);
}

/* Turns the rows' `bytes` into the tensor's new type in place. `values` has room for their values,
 * and for as many importances. */
static bp_status change_type(const output_tensor *tensor, chunk *rows, uint8_t *bytes,
                             float *values, bp_error *error) {
    const size_t count = rows->rows * (uint64_t)count_columns(tensor);
    decode_values(find_weight_format(tensor->source->type), bytes, count, values);
    rows->largest = largest_magnitude(values, count);
    if (!isfinite(rows->largest))
        return refuse_damaged_tensor(tensor, error);

    float *importance = tensor->importance ? values + count : NULL;
    if (importance)
        spread_importance(tensor, rows->first_row, rows->rows, importance);

    const weight_format *target = find_weight_format(tensor->type);
    if (rows->largest > most_value(target) ||
        !encode_values(target, values, importance, count, bytes))
        return FAIL(error, BP_INVALID,
                    "the tensor %s has a value of size %g, which is too large for %s; give it, or "
                    "the whole model, the type bf16 or f32",
                    tensor->name, (double)rows->largest, bp_type_name(tensor->type));
    return BP_OK;
}

/* One thread's memory, which grows to fit the longest row. */
typedef struct {
    float *floats;
    size_t capacity;
} scratch;

static bp_status convert_chunk(const work_queue *queue, chunk *rows, scratch *room,
                               bp_error *error) {
    const output_tensor *tensor = &queue->input->tensors.items[rows->tensor];
    int64_t columns = count_columns(tensor);
    uint64_t count = rows->rows * (uint64_t)columns;
    uint64_t source_row = (uint64_t)bp_row_bytes(tensor->source->type, columns);
    uint64_t target_row = (uint64_t)bp_row_bytes(tensor->type, columns);

    /* The bytes of either type, which are never more than floats, follow what change_type needs. */
    if (!RESERVE(room->floats, room->capacity, 3 * count))
        return NO_MEMORY(error);
    uint8_t *bytes = (uint8_t *)(room->floats + 2 * count);
    TRY(read_weight(tensor->source, rows->first_row * source_row, rows->rows * source_row, bytes,
                    error));

    if (tensor->type != tensor->source->type &&
        change_type(tensor, rows, bytes, room->floats, error) != BP_OK) {
        prefix_error(error, "%s", queue->input->model->path);
        return BP_INVALID;
    }

    uint64_t offset = queue->data_start + tensor->offset + rows->first_row * target_row;
    return write_output_file_at(queue->file, offset, bytes, rows->rows * target_row, error);
}

static void convert_chunks(void *context, uint32_t thread) {
    work_queue *queue = context;
    const bp_quantize_options *options = queue->options;
    bool reports_progress = thread == 0 && options->progress; /* thread 0 is the caller's */

    scratch room = {0};
    chunk rows;
    while (take_chunk(queue, &rows)) {
        bp_error cause;
        bp_status status = convert_chunk(queue, &rows, &room, &cause);
        uint64_t done = finish_chunk(queue, &rows);
        if (reports_progress && options->progress(options->user, done, queue->total_values))
            status = FAIL(&cause, BP_CANCELLED, "cancelled");
        if (status != BP_OK)
            stop_queue(queue, status, &cause);
    }
    free(room.floats);
}

/* Trained models have dead weights too, whose loss does no harm, so this is no error. */
static void warn_of_vanished_tensors(const work_queue *queue) {
    const tensor_list *tensors = &queue->input->tensors;
    for (size_t i = 0; i < tensors->count; i++) {
        const output_tensor *tensor = &tensors->items[i];
        float largest = queue->largest[i];
        if (largest > 0 && largest < least_value(find_weight_format(tensor->type)))
            warn_of_conversion(queue->options,
                               "the values of %s (%g at most) are too small for %s, and are mostly "
                               "lost; bf16 would keep them",
                               tensor->name, (double)largest, bp_type_name(tensor->type));
    }
}

uint32_t count_threads(const bp_quantize_options *options) {
    const uint32_t threads = options->threads ? options->threads : usable_cores();
    return MIN(threads, MOST_PARTS);
}

bp_status write_weights(const model_input *input, const bp_quantize_options *options,
                        const output_file *file, uint64_t data_start, bp_error *error) {
    work_queue queue = {.input = input,
                        .options = options,
                        .file = file,
                        .data_start = data_start,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .largest = NEW_ARRAY(float, input->tensors.count),
                        .error = error};
    if (!queue.largest)
        return NO_MEMORY(error);

    for (size_t i = 0; i < input->tensors.count; i++) {
        const output_tensor *tensor = &input->tensors.items[i];
        queue.total_values += (uint64_t)(count_rows(tensor) * count_columns(tensor));
    }

    run_parts(count_threads(options), convert_chunks, &queue);

    if (queue.status == BP_OK)
        warn_of_vanished_tensors(&queue);
    free(queue.largest);
    return queue.status;
}
