/* Finds a model's tensors, checks them, and hands them to the session. */
#include <sys/mman.h>
#include <unistd.h>

#include "architecture.h"

typedef struct {
    char text[192];
} short_text;

static short_text name_of(const builder *b, bool in_folder, const char *stem, const char *suffix) {
    const char *layers = b->net->architecture->folder_layers;
    short_text name = {""};
    if (stem && b->layer >= 0)
        format_into(name.text, sizeof name.text, "%s%jd.%s%s",
                    !in_folder ? "blk."
                    : layers   ? layers
                               : "layers.",
                    (intmax_t)b->layer, stem, suffix);
    else if (stem)
        format_into(name.text, sizeof name.text, "%s%s", stem, suffix);
    return name;
}

static short_text stored_name(const builder *b, names tensor, const char *suffix) {
    return name_of(b, b->net->config, b->net->config ? tensor.folder : tensor.gguf, suffix);
}

static const model_tensor *locate(const builder *b, short_text name) {
    const network *net = b->net;
    const char *const *roots = net->architecture->folder_roots;
    const model_tensor *found = find_tensor(net->model, name.text);
    for (size_t i = 0; !found && net->config && i < COUNT_OF(net->architecture->folder_roots);
         i++) {
        short_text rooted;
        format_into(rooted.text, sizeof rooted.text, "%s%s", roots[i] ? roots[i] : "model.",
                    name.text);
        found = find_tensor(net->model, rooted.text);
    }
    return found;
}

bool has_tensor(const builder *b, names tensor) {
    return locate(b, stored_name(b, tensor, ".weight")) != NULL;
}

/* Axes of size 1 don't count, as formats place them differently. */
static short_text describe_shape(bp_shape shape) {
    short_text words = {""};
    for (int axis = 0; axis < BP_RANK; axis++) {
        size_t used = strlen(words.text);
        if (shape.dim[axis] != 1 || (axis == BP_RANK - 1 && !used))
            format_into(words.text + used, sizeof words.text - used, "%s%jd", used ? ", " : "",
                        (intmax_t)shape.dim[axis]);
    }
    return words;
}

/* Null after a failure. */
static const model_tensor *checked_tensor(builder *b, short_text name, bp_shape shape) {
    const model_tensor *tensor = locate(b, name);
    if (!tensor)
        REFUSE(b, BP_INVALID,
               "the tensor %s is missing; the model is incomplete, so download it again",
               name.text);
    else if (!bp_block_values(tensor->type) || tensor->type == BP_TYPE_I32)
        REFUSE(b, BP_UNSUPPORTED,
               "the tensor %s has the type %s, which isn't supported; get the model in one such "
               "as q4_k_m, iq4_xs, q8_0 or f16",
               tensor->report.name, tensor->report.type_name);
    else if (strcmp(describe_shape(tensor->report.shape).text, describe_shape(shape).text) != 0 ||
             shape.dim[3] % bp_block_values(tensor->type))
        REFUSE(b, BP_INVALID,
               "the tensor %s has the shape [%s], but the model's settings call for [%s]; the "
               "model is damaged or wrongly converted, so get another copy",
               tensor->report.name, describe_shape(tensor->report.shape).text,
               describe_shape(shape).text);
    return b->status == BP_OK ? tensor : NULL;
}

static weight *known_weight(const builder *b, short_text name) {
    const json_t *index = json_object_get(b->net->weight_index, name.text);
    return index && b->status == BP_OK ? b->net->weights[json_integer_value(index)] : NULL;
}

static weight *add_weight(builder *b, short_text name, bp_shape shape, size_t part_count) {
    network *net = b->net;
    weight *added = calloc(1, sizeof *added + part_count * sizeof *added->parts);
    // NOLINTNEXTLINE(bugprone-sizeof-expression): an array of pointers
    if (!added || !RESERVE(net->weights, net->weight_capacity, net->weight_count + 1) ||
        json_object_set_new(net->weight_index, name.text,
                            json_integer((json_int_t)net->weight_count))) {
        free(added);
        REFUSE(b, BP_OUT_OF_MEMORY, "out of host memory");
        return NULL;
    }
    format_into(added->name, sizeof added->name, "%s", name.text);
    added->shape = shape;
    added->part_count = part_count;
    return net->weights[net->weight_count++] = added;
}

static void set_part(builder *b, weight *whole, size_t index, const model_tensor *tensor,
                     uint64_t skipped) {
    if (index && tensor->type != whole->stored_type)
        REFUSE(b, BP_UNSUPPORTED, "the tensor %s has another type than the first expert's",
               tensor->report.name);
    whole->type = whole->stored_type = tensor->type;
    whole->parts[index] =
        (stored_part){&b->net->model->files[tensor->file], tensor->offset + skipped};
}

weight *find_weight(builder *b, weight_request request) {
    const char *suffix = request.suffix ? request.suffix : ".weight";
    short_text name = name_of(b, false, request.name.gguf, suffix);
    weight *found = known_weight(b, name);
    if (found || b->status != BP_OK)
        return found;
    if (request.values) {
        found = add_weight(b, name, bp_shape2(request.rows, request.columns), 0);
        if (found)
            found->values = request.values;
        return found;
    }
    short_text stored = stored_name(b, request.name, suffix);
    const model_tensor *tensor = locate(b, stored);
    if (!tensor && request.is_optional)
        return NULL;
    folder_changes changes = b->net->config ? request.changes : (folder_changes){0};
    changes.transposed = b->net->config && b->net->architecture->folder_transposes &&
                         b->layer >= 0 && !request.as_floats;
    int64_t rows = request.rows || !tensor ? request.rows : tensor->report.shape.dim[2];
    tensor = checked_tensor(b, stored,
                            changes.transposed ? bp_shape2(request.columns, rows)
                                               : bp_shape2(rows, request.columns));
    if (tensor && request.as_floats && bp_block_values(tensor->type) > 1)
        REFUSE(b, BP_UNSUPPORTED, "the tensor %s is quantized as %s, but must hold floats",
               tensor->report.name, tensor->report.type_name);
    found = b->status == BP_OK ? add_weight(b, name, bp_shape2(rows, request.columns), 1) : NULL;
    if (!found || !tensor)
        return NULL;
    set_part(b, found, 0, tensor, 0);
    found->changes = changes;
    found->type = request.as_floats ? BP_TYPE_F32 : tensor->type;
    return found;
}

weight *find_experts(builder *b, names tensor, const char *joined, int half, int64_t rows,
                     int64_t columns) {
    short_text name = name_of(b, false, tensor.gguf, ".weight"), stem;
    weight *found = known_weight(b, name);
    if (found || b->status != BP_OK)
        return found;
    int64_t experts = b->sizes->experts, kinds = b->net->config && half >= 0 ? 2 : 1;
    short_text together = b->net->config ? name_of(b, true, joined, "") : name;
    const model_tensor *all = NULL;
    if (!b->net->config || locate(b, together))
        all = checked_tensor(b, together, bp_shape3(experts, kinds * rows, columns));
    size_t parts = all && kinds == 1 ? 1 : (size_t)experts;
    found =
        b->status == BP_OK ? add_weight(b, name, bp_shape3(experts, rows, columns), parts) : NULL;
    for (size_t i = 0; found && b->status == BP_OK && i < parts; i++) {
        format_into(stem.text, sizeof stem.text, "mlp.experts.%zu.%s", i, tensor.folder);
        const model_tensor *source = all ? all
                                         : checked_tensor(b, name_of(b, true, stem.text, ".weight"),
                                                          bp_shape2(rows, columns));
        uint64_t before = all && kinds == 2 ? 2 * i + (size_t)half : 0;
        if (source)
            set_part(b, found, i, source,
                     before * (uint64_t)(rows * bp_row_bytes(source->type, columns)));
    }
    return b->status == BP_OK ? found : NULL;
}

static bp_status read_piece(void *user, uint64_t offset, uint64_t bytes, void *target,
                            bp_error *error) {
    const weight_piece *piece = user;
    return read_weight(piece->whole, piece->offset + offset, bytes, target, error);
}

/* The pages stay in the page cache, and come back if they are read. */
static void page_out(void *user) {
    const weight_piece *piece = user;
    const uint8_t *start = mapped_weight(piece->whole) + piece->offset;
    uintptr_t lead = (uintptr_t)start % (uintptr_t)sysconf(_SC_PAGESIZE);
    (void)madvise((void *)(start - lead), lead + piece->bytes, MADV_DONTNEED);
}

bp_value use_rows(builder *b, weight *whole, int64_t first, int64_t count) {
    if (!whole || b->status != BP_OK)
        return 0;
    bp_shape shape = whole->shape;
    uint64_t row_bytes = (uint64_t)bp_row_bytes(whole->type, shape.dim[3]),
             offset = (uint64_t)first * row_bytes;
    weight_piece *piece = whole->pieces;
    while (piece->resource && piece->offset != offset && piece < whole->pieces + MOST_PIECES - 1)
        piece++;
    if (!piece->resource) {
        short_text name;
        format_into(name.text, sizeof name.text, count == shape.dim[2] ? "%s" : "%s, part %d",
                    whole->name, (int)(piece - whole->pieces) + 1);
        shape.dim[2] = count;
        *piece = (weight_piece){whole, offset, (uint64_t)(shape.dim[1] * count) * row_bytes, 0};
        bp_source source = {.size = sizeof source, .read = read_piece, .user = piece};
        /* Vectors are small, and copies of them are aligned. */
        if (mapped_weight(whole) && count > 1 && !(b->net->options.flags & BP_CONTEXT_NO_MMAP)) {
            source.data = mapped_weight(whole) + offset;
            source.page_out = page_out;
        }
        b->status = bp_session_add_weight(b->net->session, name.text, whole->type, shape, &source,
                                          &piece->resource, b->error);
    }
    return bp_graph_use(b->graph, piece->resource);
}

bp_value use_weight(builder *b, weight *whole) {
    return whole ? use_rows(b, whole, 0, whole->shape.dim[2]) : 0;
}

bp_value matrix_of(builder *b, names tensor, int64_t rows, int64_t columns) {
    return use_weight(
        b, find_weight(b, (weight_request){.name = tensor, .rows = rows, .columns = columns}));
}
