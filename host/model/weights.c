/* Finds a model's tensors, checks them, and hands them to the session with a way to read them. */
#include <sys/mman.h>
#include <unistd.h>

#include "architecture.h"
#include "support/half.h"

static bp_status read_plain(void *user, uint64_t offset, uint64_t bytes, void *target,
                            bp_error *error) {
    const weight_link *link = user;
    return read_exactly(link->file, link->tensor->offset + offset, bytes, target, error);
}

/* The pages stay in the page cache, and come back if they are read. */
static void page_out(void *user) {
    const weight_link *link = user;
    uint64_t offset = link->tensor->offset, lead = offset % (uint64_t)sysconf(_SC_PAGESIZE);
    (void)madvise((void *)(link->file->bytes + offset - lead), lead + link->tensor->report.bytes,
                  MADV_DONTNEED);
}

/* 16-bit values as f32, widened in place from the end. */
static bp_status read_widened(void *user, uint64_t offset, uint64_t bytes, void *target,
                              bp_error *error) {
    const weight_link *link = user;
    TRY(read_plain(user, offset / 2, bytes / 2, target, error));
    for (uint64_t i = bytes / 4; i--;) {
        uint16_t half;
        memcpy(&half, (char *)target + 2 * i, sizeof half);
        float value = link->tensor->type == BP_TYPE_F16 ? f16_to_float(half) : bf16_to_float(half);
        memcpy((char *)target + 4 * i, &value, sizeof value);
    }
    return BP_OK;
}

/* Each stored row gives one column. Sixteen are read at a time, so that writes fill cache lines. */
static bp_status read_transposed(void *user, uint64_t offset, uint64_t bytes, void *target,
                                 bp_error *error) {
    enum { BAND = 16 };
    const model_tensor *tensor = ((const weight_link *)user)->tensor;
    uint64_t size = bp_block_bytes(tensor->type), columns = (uint64_t)tensor->report.shape.dim[2],
             rows = (uint64_t)tensor->report.shape.dim[3];
    uint64_t first = offset / size, end = first + bytes / size, first_row = first / columns,
             count = CEIL_DIV(end, columns) - first_row;
    char *band = malloc(BAND * count * size);
    bp_status status = band ? BP_OK : NO_MEMORY(error);
    for (uint64_t start = 0; status == BP_OK && start < columns; start += BAND) {
        uint64_t width = MIN(columns - start, BAND);
        for (uint64_t c = 0; status == BP_OK && c < width; c++)
            status = read_plain(user, ((start + c) * rows + first_row) * size, count * size,
                                band + c * count * size, error);
        for (uint64_t r = 0; status == BP_OK && r < count; r++) {
            for (uint64_t c = 0, at = (first_row + r) * columns + start; c < width; c++, at++) {
                if (at >= first && at < end && size == 4)
                    memcpy((char *)target + (at - first) * 4, band + (c * count + r) * 4, 4);
                else if (at >= first && at < end)
                    memcpy((char *)target + (at - first) * 2, band + (c * count + r) * 2, 2);
            }
        }
    }
    free(band);
    return status;
}

typedef struct {
    char text[192];
} tensor_name;

static tensor_name name_of(const builder *b, names tensor, const char *suffix, const char *root) {
    const network *net = b->net;
    const char *stem = net->model->config ? tensor.folder : tensor.gguf;
    tensor_name name = {""};
    if (stem && b->layer >= 0)
        format_into(name.text, sizeof name.text, "%s%s%jd.%s.%s", root,
                    net->model->config ? net->architecture->folder_layers : "blk.",
                    (intmax_t)b->layer, stem, suffix);
    else if (stem)
        format_into(name.text, sizeof name.text, "%s%s.%s", root, stem, suffix);
    return name;
}

const model_tensor *locate(const builder *b, names tensor, const char *suffix) {
    const bp_model *model = b->net->model;
    const model_tensor *found = find_tensor(model, name_of(b, tensor, suffix, "").text);
    return found || !model->config
               ? found
               : find_tensor(model,
                             name_of(b, tensor, suffix, b->net->architecture->folder_root).text);
}

static bp_status check_tensor(const builder *b, names wanted, const char *suffix,
                              const model_tensor *tensor, int64_t rows, int64_t columns) {
    if (!tensor)
        return FAIL(b->error, BP_INVALID, "the tensor %s is missing",
                    name_of(b, wanted, suffix, "").text);
    const int64_t *dim = tensor->report.shape.dim;
    if (!bp_block_values(tensor->type) || tensor->type == BP_TYPE_I32)
        return FAIL(
            b->error, BP_UNSUPPORTED,
            "the tensor %s has the type %s, which isn't supported; get the model in one such "
            "as q4_k_m, iq4_xs, q8_0 or f16",
            tensor->report.name, tensor->report.type_name);
    if (dim[0] != 1 || dim[1] != 1 || dim[2] != rows || dim[3] != columns)
        return FAIL(
            b->error, BP_INVALID,
            "the tensor %s has the shape [%jd, %jd], but the model's settings call for [%jd, %jd]",
            tensor->report.name, (intmax_t)(dim[0] * dim[1] * dim[2]), (intmax_t)dim[3],
            (intmax_t)rows, (intmax_t)columns);
    return BP_OK;
}

static bp_value use_weight(builder *b, const model_tensor *tensor, uint32_t type, bp_shape shape,
                           bp_source source) {
    network *net = b->net;
    weight_link *link = &net->weights[tensor - net->model->tensors];
    if (!link->resource) {
        *link = (weight_link){.file = &net->model->files[tensor->file], .tensor = tensor};
        source.size = sizeof source;
        source.user = link;
        b->status = bp_session_add_weight(net->session, tensor->report.name, type, shape, &source,
                                          &link->resource, b->error);
    }
    return bp_graph_use(b->graph, link->resource);
}

bp_value matrix_of(builder *b, names wanted, int64_t rows, int64_t columns) {
    const network *net = b->net;
    const model_tensor *tensor = locate(b, wanted, "weight");
    bool transposed = net->model->config && net->architecture->folder_transposes && b->layer >= 0;
    if (!rows && tensor)
        rows = tensor->report.shape.dim[2];
    if (b->status == BP_OK)
        b->status = check_tensor(b, wanted, "weight", tensor, transposed ? columns : rows,
                                 transposed ? rows : columns);
    if (b->status != BP_OK)
        return 0;
    bp_source source = {.read = transposed ? read_transposed : read_plain, .page_out = page_out};
    if (!transposed && !(net->options.flags & BP_CONTEXT_NO_MMAP))
        source.data = net->model->files[tensor->file].bytes + tensor->offset;
    return use_weight(b, tensor, tensor->type, bp_shape2(rows, columns), source);
}

bp_value vector_of(builder *b, names wanted, const char *suffix, int64_t size, bool optional) {
    const model_tensor *tensor = locate(b, wanted, suffix);
    if (b->status != BP_OK || (!tensor && optional))
        return 0;
    b->status = check_tensor(b, wanted, suffix, tensor, 1, size);
    if (b->status == BP_OK && bp_block_values(tensor->type) > 1)
        b->status = FAIL(b->error, BP_UNSUPPORTED,
                         "the vector %s is quantized as %s, which isn't supported",
                         tensor->report.name, tensor->report.type_name);
    if (b->status != BP_OK)
        return 0;
    return use_weight(b, tensor, BP_TYPE_F32, bp_shape1(size),
                      (bp_source){.read = tensor->type == BP_TYPE_F32 ? read_plain : read_widened});
}
