/* Reads an importance matrix in either of llama.cpp's forms, and gives each matrix its entry. */
#include <errno.h>
#include <math.h>

#include "conversion.h"
#include "quantize.h"

/* Each column counts as if it had also seen this many usual inputs. So an expert that the text
 * seldom chose isn't fitted to a few tokens, and no column is given up altogether. */
#define ASSUMED_INPUTS 2
/* The older form counts chunks, and doesn't say how long they were. */
#define OLD_CHUNK_LENGTH 512
#define MOST_IMPORTANCE 1e6

typedef struct {
    model_input *input;
    size_t entry_count;
    bool has_borrowed; /* a tensor has taken an entry of another name */
    bp_error *error;
} imatrix_reader;

/* The sums of the squares of each column's inputs. Each count serves an equal run of them. */
typedef struct {
    float *sums;
    const float *counts;
    size_t sum_count, count_count;
} column_sums;

/* The geometric mean, as a few columns often have inputs thousands of times the others'. */
static double find_usual_square(column_sums entry) {
    const size_t run = entry.sum_count / entry.count_count;
    double logs = 0, seen = 0;
    for (size_t i = 0; i < entry.sum_count; i++) {
        if (entry.sums[i] > 0 && entry.counts[i / run] > 0) {
            logs += log((double)entry.sums[i] / entry.counts[i / run]);
            seen++;
        }
    }
    return seen > 0 ? exp(logs / seen) : 1;
}

static bool are_sizes(const float *numbers, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!isfinite(numbers[i]) || numbers[i] < 0)
            return false;
    return true;
}

/* Turns the sums into importances around 1, in place. */
static bp_status turn_into_importance(const char *name, column_sums entry, bp_error *error) {
    if (!are_sizes(entry.sums, entry.sum_count) || !are_sizes(entry.counts, entry.count_count))
        return FAIL(error, BP_INVALID,
                    "the entry for %s has a number that is negative, NaN or infinite, so the file "
                    "is damaged",
                    name);

    const double usual = find_usual_square(entry);
    const size_t run = entry.sum_count / entry.count_count;
    for (size_t i = 0; i < entry.sum_count; i++) {
        const double count = entry.counts[i / run];
        const double sum = count > 0 ? entry.sums[i] / usual : 0;
        const double importance = (sum + ASSUMED_INPUTS) / (count + ASSUMED_INPUTS);
        entry.sums[i] = (float)fmin(fmax(importance, 1 / MOST_IMPORTANCE), MOST_IMPORTANCE);
    }
    return BP_OK;
}

/* Gives the tensor room for an entry of `count` sums. */
static bp_status start_entry(output_tensor *tensor, uint64_t count, bp_error *error) {
    const int64_t *dim = tensor->source->shape.dim;
    const uint64_t wanted = (uint64_t)(dim[0] * dim[1] * dim[3]);
    if (count != wanted || !count)
        return FAIL(error, BP_INVALID,
                    "the entry for %s has %ju columns, but the model's tensor has %ju, so it was "
                    "made for another model",
                    tensor->name, (uintmax_t)count, (uintmax_t)wanted);
    if (tensor->importance)
        return FAIL(error, BP_INVALID, "%s has two entries, so the file is damaged", tensor->name);

    tensor->importance = NEW_ARRAY(float, count);
    if (!tensor->importance)
        return NO_MEMORY(error);
    return BP_OK;
}

/* GGUF ---------------------------------------------------------------------------------------- */

static const model_tensor *find_part(const bp_model *file, const char *name, const char *suffix) {
    char whole[LONGEST_NAME + 16];
    format_into(whole, sizeof whole, "%s%s", name, suffix);
    return find_tensor(file, whole);
}

/* Some files keep these apart, and some join them in one tensor. They have the same inputs. */
static const char *const joined_names[][2] = {
    {"attn_qkv", "attn_qkv_gate"},           {"attn_gate", "attn_qkv_gate"},
    {"ssm_beta", "ssm_beta_alpha"},          {"ssm_alpha", "ssm_beta_alpha"},
    {"ffn_gate_exps", "ffn_gate_up_exps"},   {"ffn_up_exps", "ffn_gate_up_exps"},
    {"hc_attn_down", "hc_attn_down_inject"}, {"hc_attn_inject", "hc_attn_down_inject"},
    {"hc_ffn_down", "hc_ffn_down_inject"},   {"hc_ffn_inject", "hc_ffn_down_inject"},
};

/* False if the file has no entry for the tensor, nor for one with the same inputs. */
static bool find_entry_name(imatrix_reader *reader, const bp_model *file,
                            const output_tensor *tensor, char name[LONGEST_NAME + 1]) {
    format_into(name, LONGEST_NAME + 1, "%s", tensor->name);
    if (find_part(file, name, IMATRIX_SUMS))
        return true;
    if (!starts_with(name, "blk.")) {
        format_into(name, LONGEST_NAME + 1, "output.weight");
        return tensor == find_output_matrix(&reader->input->tensors) &&
               find_part(file, name, IMATRIX_SUMS);
    }

    const intmax_t layer = layer_of(name);
    for (size_t i = 0; i < 2 * COUNT_OF(joined_names); i++) {
        format_into(name, LONGEST_NAME + 1, "blk.%jd.%s.weight", layer, joined_names[i / 2][i % 2]);
        if (strcmp(name, tensor->name) != 0)
            continue;

        format_into(name, LONGEST_NAME + 1, "blk.%jd.%s.weight", layer,
                    joined_names[i / 2][1 - i % 2]);
        if (find_part(file, name, IMATRIX_SUMS)) {
            reader->has_borrowed = true;
            return true;
        }
    }
    return false;
}

static bp_status read_whole_tensor(const bp_model *file, const model_tensor *tensor, float *target,
                                   bp_error *error) {
    weight *stored = weight_of_tensor(file, tensor);
    if (!stored)
        return NO_MEMORY(error);

    bp_status status = read_weight(stored, 0, tensor->report.bytes, target, error);
    free(stored);
    return status;
}

static bp_status read_gguf_entry(const bp_model *file, const char *name, output_tensor *tensor,
                                 bp_error *error) {
    const model_tensor *sums = find_part(file, name, IMATRIX_SUMS);
    const model_tensor *counts = find_part(file, name, IMATRIX_COUNTS);
    if (!counts || sums->type != BP_TYPE_F32 || counts->type != BP_TYPE_F32 ||
        !counts->report.bytes || sums->report.bytes % counts->report.bytes)
        return FAIL(error, BP_INVALID,
                    "the sums and counts for %s aren't floats that match, so the file is damaged",
                    tensor->name);

    column_sums entry = {.sum_count = sums->report.bytes / sizeof(float),
                         .count_count = counts->report.bytes / sizeof(float)};
    TRY(start_entry(tensor, entry.sum_count, error));
    entry.sums = tensor->importance;
    TRY(read_whole_tensor(file, sums, entry.sums, error));

    float *numbers = NEW_ARRAY(float, entry.count_count);
    if (!numbers)
        return NO_MEMORY(error);
    entry.counts = numbers;
    bp_status status = read_whole_tensor(file, counts, numbers, error);
    if (status == BP_OK)
        status = turn_into_importance(tensor->name, entry, error);
    free(numbers);
    return status;
}

static bp_status read_gguf_entries(imatrix_reader *reader, const bp_model *file) {
    for (size_t i = 0; i < file->tensor_count; i++)
        reader->entry_count += ends_with(file->tensors[i].report.name, IMATRIX_SUMS);
    if (!reader->entry_count)
        return FAIL(reader->error, BP_INVALID,
                    "this GGUF file is no importance matrix; `backplane imatrix` makes one");

    const tensor_list *tensors = &reader->input->tensors;
    for (size_t i = 0; i < tensors->count; i++) {
        char name[LONGEST_NAME + 1];
        if (find_entry_name(reader, file, &tensors->items[i], name))
            TRY(read_gguf_entry(file, name, &tensors->items[i], reader->error));
    }
    return BP_OK;
}

/* The older form ------------------------------------------------------------------------------ */

/* After a count of entries, each has a name's length, the name, a count of chunks, a count of sums,
 * and the sums. All but the name are of 32 bits. */

static bp_status take_bytes(FILE *file, void *target, size_t count, bp_error *error) {
    if (fread(target, 1, count, file) == count)
        return BP_OK;
    if (ferror(file))
        return FAIL(error, BP_FAILED, "%s", strerror(errno));
    return FAIL(error, BP_INVALID, "the file is cut short, or is no importance matrix");
}

static bp_status take_count(FILE *file, uint32_t least, uint32_t most, uint32_t *count,
                            bp_error *error) {
    TRY(take_bytes(file, count, sizeof *count, error));
    if (*count < least || *count > most)
        return FAIL(error, BP_INVALID,
                    "this is no importance matrix, as GGUF or in llama.cpp's older form; "
                    "`backplane imatrix` makes one from a text");
    return BP_OK;
}

/* The last one is read, to see that it is there. */
static bp_status skip_sums(FILE *file, uint32_t count, bp_error *error) {
    float last;
    if (fseeko(file, (off_t)((count - 1) * sizeof last), SEEK_CUR) != 0)
        return FAIL(error, BP_FAILED, "%s", strerror(errno));
    return take_bytes(file, &last, sizeof last, error);
}

static bp_status read_old_entry(imatrix_reader *reader, FILE *file) {
    bp_error *error = reader->error;
    uint32_t name_length, chunks, sum_count;
    char name[LONGEST_NAME + 1] = "";
    TRY(take_count(file, 1, LONGEST_NAME, &name_length, error));
    TRY(take_bytes(file, name, name_length, error));
    TRY(take_count(file, 0, INT32_MAX, &chunks, error));
    TRY(take_count(file, 1, INT32_MAX, &sum_count, error));

    output_tensor *tensor = find_output_tensor(&reader->input->tensors, name);
    if (!tensor)
        return skip_sums(file, sum_count, error);

    /* It holds each column's mean, times the count of chunks. */
    TRY(start_entry(tensor, sum_count, error));
    TRY(take_bytes(file, tensor->importance, sum_count * sizeof(float), error));
    for (size_t i = 0; i < sum_count; i++)
        tensor->importance[i] *= OLD_CHUNK_LENGTH;

    const float inputs = (float)MAX(chunks, 1) * OLD_CHUNK_LENGTH;
    return turn_into_importance(name, (column_sums){tensor->importance, &inputs, sum_count, 1},
                                error);
}

static bp_status read_old_entries(imatrix_reader *reader, FILE *file) {
    uint32_t count;
    TRY(take_count(file, 1, MOST_KEYS, &count, reader->error));
    for (reader->entry_count = 0; reader->entry_count < count; reader->entry_count++)
        TRY(read_old_entry(reader, file));
    return BP_OK;
}

/* Either -------------------------------------------------------------------------------------- */

static bp_status read_gguf_file(imatrix_reader *reader, const char *path) {
    bp_model *file;
    TRY(open_model_files(path, &file, reader->error));

    bp_status status = read_gguf_entries(reader, file);
    if (status != BP_OK)
        prefix_error(reader->error, "%s", path);
    bp_model_close(file);
    return status;
}

static bp_status read_entries(imatrix_reader *reader, const char *path) {
    /* Opening a named pipe would wait for a writer. */
    struct stat about;
    if (stat(path, &about) == 0 && !S_ISREG(about.st_mode))
        return FAIL(reader->error, BP_INVALID, "%s: an importance matrix must be a regular file",
                    path);

    FILE *file = fopen(path, "rbe");
    if (!file) {
        bp_status status = errno == ENOENT ? BP_NOT_FOUND : BP_INVALID;
        return FAIL(reader->error, status, "%s: %s", path, strerror(errno));
    }

    char magic[4];
    if (fread(magic, sizeof magic, 1, file) && memcmp(magic, "GGUF", sizeof magic) == 0) {
        (void)fclose(file);
        return read_gguf_file(reader, path);
    }

    rewind(file);
    bp_status status = read_old_entries(reader, file);
    if (status != BP_OK)
        prefix_error(reader->error, "%s", path);
    (void)fclose(file);
    return status;
}

/* Tables are looked up rather than multiplied, and llama.cpp leaves the output matrix out. */
static bool should_have_entry(const output_tensor *tensor) {
    return is_quantized_matrix(tensor) && starts_with(tensor->name, "blk.");
}

static bp_status check_coverage(const imatrix_reader *reader, const bp_quantize_options *options) {
    const tensor_list *tensors = &reader->input->tensors;
    const char *first_missing = NULL;
    size_t used = 0, missing = 0;
    for (const output_tensor *tensor = tensors->items; tensor < tensors->items + tensors->count;
         tensor++) {
        used += tensor->importance != NULL;
        if (!tensor->importance && should_have_entry(tensor) && !missing++)
            first_missing = tensor->name;
    }

    if (!used)
        return FAIL(reader->error, BP_INVALID,
                    "%s: none of its entries is for a tensor of this model", options->imatrix);
    if (missing)
        warn_of_conversion(options,
                           "the importance matrix has no entry for %zu of the matrices (first %s), "
                           "so all their columns count alike",
                           missing, first_missing);

    if (reader->entry_count > used && !reader->has_borrowed)
        warn_of_conversion(options,
                           "%zu entries of the importance matrix are for tensors that the model "
                           "lacks; was it made for another?",
                           reader->entry_count - used);
    return BP_OK;
}

bp_status read_imatrix(model_input *input, const bp_quantize_options *options, bp_error *error) {
    imatrix_reader reader = {.input = input, .error = error};
    TRY(read_entries(&reader, options->imatrix));
    return check_coverage(&reader, options);
}
