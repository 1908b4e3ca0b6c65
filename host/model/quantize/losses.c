/* Estimates what a model loses when one matrix gets a type. A sample of the matrix's rows is
 * quantized, which gives the error of its outputs as a share of their size. A table says how much
 * that share harms predictions, by the matrix's role and depth. */
#include <math.h>

#include "conversion.h"
#include "encoding/formats.h"

#define SAMPLE_VALUES 16384
#define LEAST_SAMPLE_ROWS 8

/* The KL divergence that a relative squared error of 1 would cause in a role's matrices, in all
 * layers together. docs/quantizing.md says how these were measured. The first match counts. */
static const struct {
    const char *name;
    double harm;
} roles[] = {
    {".attn_q.", 0.8},      {".attn_k.", 0.8}, {".attn_v.", 6},
    {".attn_output.", 1.3}, {".attn_qkv", 6},  {".ffn_gate_up", 7},
    {".ffn_gate", 2.3},     {".ffn_up", 4.5},  {".ffn_down", 6},
};

/* No measurement is behind the first two. A table's rows are only looked up, one for each token. */
#define HARM_OF_OTHER_ROLES 5
#define HARM_OF_TABLE 1
#define HARM_OF_OUTPUT 8

/* Errors in the first and last sixteenth of the layers weigh more. */
static double weigh_depth(int64_t layer, int64_t layers) {
    const int64_t edge = CEIL_DIV(layers, 16);
    if (layer >= layers - edge)
        return 2.5;
    return layer < edge ? 1.4 : 0.85;
}

static double find_harm(const model_input *input, const output_tensor *matrix) {
    if (matrix == find_output_matrix(&input->tensors))
        return HARM_OF_OUTPUT;
    if (!starts_with(matrix->name, "blk."))
        return HARM_OF_TABLE;

    double harm = HARM_OF_OTHER_ROLES;
    for (size_t i = COUNT_OF(roles); i-- > 0;)
        if (strstr(matrix->name, roles[i].name))
            harm = roles[i].harm;

    const int64_t stated_layers = read_input_count(input, "block_count");
    const int64_t layers = MAX(stated_layers, 1);
    return harm * weigh_depth(layer_of(matrix->name), layers) / (double)layers;
}

typedef struct {
    size_t count;
    float *values, *importance, *decoded;
    uint8_t *bytes;
} row_sample;

/* The rows are spread evenly, and so over all experts. */
static bp_status read_sample(const output_tensor *matrix, int64_t rows, const row_sample *sample,
                             bp_error *error) {
    const int64_t columns = count_columns(matrix), stride = count_rows(matrix) / rows;
    const uint64_t row_bytes = (uint64_t)bp_row_bytes(matrix->source->type, columns);
    uint64_t random = 0;

    for (int64_t i = 0; i < rows; i++) {
        const uint64_t row = (uint64_t)(i * stride) + next_random(&random) % (uint64_t)stride;
        TRY(read_weight(matrix->source, row * row_bytes, row_bytes, sample->bytes, error));
        decode_values(find_weight_format(matrix->source->type), sample->bytes, (size_t)columns,
                      sample->values + i * columns);
        if (sample->importance)
            spread_importance(matrix, row, 1, sample->importance + i * columns);
    }
    return BP_OK;
}

/* Infinite if the type can't hold the values. */
static double measure_error(const weight_format *format, const row_sample *sample, float largest) {
    if (largest > most_value(format) ||
        !encode_values(format, sample->values, sample->importance, sample->count, sample->bytes))
        return INFINITY;
    decode_values(format, sample->bytes, sample->count, sample->decoded);

    double errors = 0, squares = 0;
    for (size_t i = 0; i < sample->count; i++) {
        const double value = sample->values[i], miss = sample->decoded[i] - value;
        const double importance = sample->importance ? sample->importance[i] : 1;
        errors += importance * miss * miss;
        squares += importance * value * value;
    }
    return squares > 0 ? errors / squares : 0;
}

static void add_option(const output_tensor *matrix, uint32_t type, double loss,
                       type_options *options) {
    output_tensor changed = *matrix;
    changed.type = type;
    options->items[options->count++] =
        (type_option){type, ROUND_UP(count_output_bytes(&changed), GGUF_ALIGNMENT), loss};
}

static void add_smaller_types(const model_input *input, const output_tensor *matrix,
                              const row_sample *sample, type_options *options) {
    const int64_t columns = count_columns(matrix);
    const float largest = largest_magnitude(sample->values, sample->count);
    const double harm = find_harm(input, matrix);

    for (size_t i = 0; weight_format_at(i) && options->count < MOST_TYPE_OPTIONS; i++) {
        const weight_format *format = weight_format_at(i);
        if (columns % bp_block_values(format->type) ||
            bp_row_bytes(format->type, columns) >= bp_row_bytes(matrix->source->type, columns) ||
            (needs_importance(format) && !matrix->importance))
            continue;

        const double error = measure_error(format, sample, largest);
        if (isfinite(error))
            add_option(matrix, format->type, harm * error, options);
    }
}

bp_status list_type_options(const model_input *input, const output_tensor *matrix,
                            type_options *options, bp_error *error) {
    add_option(matrix, matrix->source->type, 0, options);
    const int64_t columns = count_columns(matrix);
    if (!find_weight_format(matrix->source->type) || !columns || !count_rows(matrix))
        return BP_OK;

    const int64_t rows = MIN(MAX(SAMPLE_VALUES / columns, LEAST_SAMPLE_ROWS), count_rows(matrix));
    const size_t count = (size_t)(rows * columns);
    float *memory = NEW_ARRAY(float, 4 * count);
    if (!memory)
        return NO_MEMORY(error);

    const row_sample sample = {.count = count,
                               .values = memory,
                               .importance = matrix->importance ? memory + count : NULL,
                               .decoded = memory + 2 * count,
                               .bytes = (uint8_t *)(memory + 3 * count)};
    bp_status status = read_sample(matrix, rows, &sample, error);
    if (status == BP_OK && !isfinite(largest_magnitude(sample.values, count)))
        status = refuse_damaged_tensor(matrix, error);
    if (status == BP_OK)
        add_smaller_types(input, matrix, &sample, options);
    free(memory);
    return status;
}
