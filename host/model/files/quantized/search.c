/* Recognises each scheme's tensors by their names, and replaces them with assembled ones. */
#include "quantized.h"

/* For rounding activations or a KV cache as the model's maker did. Backplane rounds its own way. */
static const char *const needless_suffixes[] = {
    "input_scale", "input_global_scale", "input_zero_point", "activation_scale", ".output_scale",
    ".q_scale",    ".k_scale",           ".v_scale",         ".kv_scale"};

static bp_status require_sibling(const tensor_search *search, const model_tensor *codes,
                                 const char *old_suffix, const char *suffix,
                                 const model_tensor **found) {
    *found = find_sibling(search, codes, old_suffix, suffix);
    if (*found)
        return BP_OK;
    return FAIL(search->error, BP_INVALID,
                "the quantized tensor %s has no %s beside it; the model is incomplete, so download "
                "it again",
                codes->report.name, suffix);
}

static bp_status require_floats(const tensor_search *search, const model_tensor *scales) {
    if (has_dtype(scales, "f32") || has_dtype(scales, "f16") || has_dtype(scales, "bf16"))
        return BP_OK;
    return FAIL(search->error, BP_UNSUPPORTED,
                "the scales %s have the type %s, which isn't supported", scales->report.name,
                scales->type_name);
}

/* Tools save some tensors that change nothing. Any other stays, and is refused if nothing uses it.
 */
static bp_status drop_if_zero(tensor_search *search, const model_tensor *tensor) {
    for (uint64_t at = 0; tensor && at < tensor->report.bytes; at += 4 * KIB) {
        static const char zeros[4 * KIB];
        char bytes[sizeof zeros];
        uint64_t count = MIN(tensor->report.bytes - at, sizeof bytes);
        TRY(read_exactly(&search->model->files[tensor->file], tensor->offset + at, count, bytes,
                         search->error));
        if (memcmp(bytes, zeros, count) != 0)
            return BP_OK;
    }

    take_tensor(search, tensor);
    return BP_OK;
}

/* Of a tensor whose elements hold `per_element` codes along its rows. */
static bp_status start_assembly(tensor_search *search, const model_tensor *codes,
                                int64_t element_size, int bits, assembly *parts) {
    const int64_t *dim = codes->report.shape.dim;
    *parts = (assembly){.matrices = dim[0] * dim[1],
                        .rows = dim[2],
                        .columns = dim[3] * element_size * 8 / bits,
                        .codes = take_tensor(search, codes),
                        .bits = bits};
    return check_part(search, codes, codes->report.shape, element_size);
}

/* Integers ----------------------------------------------------------------------------------- */

static bp_status choose_integer_type(const tensor_search *search, const model_tensor *codes,
                                     assembly *parts) {
    const int64_t group = MIN(parts->tile.columns, parts->columns);
    if (parts->bits == 4) {
        bool is_wide = group % 128 == 0 && parts->columns % 128 == 0;
        parts->type = is_wide ? BP_TYPE_INT4_128 : BP_TYPE_INT4_32;
        return BP_OK;
    }

    parts->type = group % 64 == 0 && parts->columns % 64 == 0 ? BP_TYPE_INT8_64 : BP_TYPE_Q8_0;
    if (parts->type == BP_TYPE_Q8_0 && parts->scales.type == BP_TYPE_F32)
        return FAIL(search->error, BP_UNSUPPORTED,
                    "the tensor %s has 8 bits in groups of %jd with f32 scales, which isn't "
                    "supported; its groups and rows must be multiples of 64",
                    codes->report.name, (intmax_t)group);
    return BP_OK;
}

/* Clears the assembly's groups, if they are the usual runs of neighbours. */
static bp_status check_groups(const tensor_search *search, const model_tensor *groups,
                              assembly *parts) {
    int32_t *order = NEW_ARRAY(int32_t, parts->columns);
    if (!order)
        return NO_MEMORY(search->error);

    bp_status status = order_columns(parts, order, search->error);
    if (status != BP_OK)
        prefix_error(search->error, "the tensor %s", groups->report.name);

    int64_t in_place = 0;
    while (in_place < parts->columns && order[in_place] == in_place)
        in_place++;
    if (in_place == parts->columns)
        parts->groups = (source_tensor){0};

    free(order);
    return status;
}

/* GPTQ may group columns by how much they matter. A block needs a group's columns together, so
 * they are sorted, and a second tensor tells the network to sort its activations alike. */
static bp_status add_integers(tensor_search *search, const model_tensor *codes, const char *suffix,
                              const model_tensor *groups, assembly parts) {
    TRY(choose_integer_type(search, codes, &parts));
    if (groups) {
        parts.groups = take_tensor(search, groups);
        TRY(check_part(search, groups, bp_shape1(parts.columns), sizeof(int32_t)));
        TRY(check_groups(search, groups, &parts));
    }
    TRY(add_assembly(search, codes, suffix, "weight", parts));

    parts.type = BP_TYPE_I32;
    if (!parts.groups.file)
        return BP_OK;
    return add_assembly(search, codes, suffix, "weight" COLUMN_ORDER_SUFFIX, parts);
}

static bp_status take_float_scales(tensor_search *search, const model_tensor *scales,
                                   assembly *parts) {
    TRY(require_floats(search, scales));
    return take_scales(search, scales, search->config.tiles, search->config.tile_count, parts);
}

/* AWQ and GPTQ. */
static bp_status add_qweight(tensor_search *search, const model_tensor *codes) {
    const model_tensor *scales, *zeros;
    TRY(require_sibling(search, codes, "qweight", "scales", &scales));
    TRY(require_sibling(search, codes, "qweight", "qzeros", &zeros));

    const int64_t *dim = codes->report.shape.dim;
    TRY(check_part(search, codes, bp_shape2(dim[2], dim[3]), sizeof(int32_t)));
    assembly parts = {.matrices = 1, .codes = take_tensor(search, codes), .bits = 4};
    if (search->config.method == METHOD_AWQ) {
        parts.layout = CODES_AWQ;
        parts.rows = 8 * dim[3];
        parts.columns = dim[2];
    } else {
        /* Layers may differ in their bits, and only the zero points show those. */
        parts.bits = 4 * zeros->report.shape.dim[3] == dim[3] ? 8 : 4;
        parts.layout = CODES_GPTQ;
        parts.rows = dim[3];
        parts.columns = dim[2] * 32 / parts.bits;
        parts.is_biased = true;
    }
    TRY(take_float_scales(search, scales, &parts));

    parts.zeros = take_tensor(search, zeros);
    parts.zero_form = search->config.zeros;
    TRY(check_part(search, zeros,
                   bp_shape2(CEIL_DIV(parts.columns, parts.tile.columns),
                             CEIL_DIV(parts.rows * parts.bits, 32)),
                   sizeof(int32_t)));

    /* AutoGPTQ gave every matrix a bias. */
    TRY(drop_if_zero(search, find_sibling(search, codes, "qweight", "bias")));
    return add_integers(search, codes, "qweight", find_sibling(search, codes, "qweight", "g_idx"),
                        parts);
}

/* The matrix's true shape tells how many codes a word holds. */
static bp_status count_packed_bits(tensor_search *search, const model_tensor *codes, int *bits) {
    const model_tensor *shape;
    TRY(require_sibling(search, codes, "packed", "shape", &shape));
    const int64_t size = has_dtype(shape, "i32") ? 4 : 8;
    const int64_t rank = codes->report.shape.dim[1] > 1 ? 3 : 2;
    TRY(check_part(search, shape, bp_shape1(rank), size));

    int32_t columns;
    source_tensor source = take_tensor(search, shape);
    TRY(read_exactly(source.file, source.offset + (uint64_t)((rank - 1) * size), sizeof columns,
                     &columns, search->error));

    const int64_t words = codes->report.shape.dim[3];
    *bits = columns == 4 * words ? 8 : 4;
    if (columns != words * 32 / *bits)
        return FAIL(search->error, BP_INVALID,
                    "the tensor %s has %jd words in a row, which don't hold the %d values of 4 or "
                    "8 bits that %s gives it",
                    codes->report.name, (intmax_t)words, columns, shape->report.name);
    return BP_OK;
}

/* The pack-quantized form of compressed-tensors. */
static bp_status add_packed_integers(tensor_search *search, const model_tensor *codes,
                                     const model_tensor *scales) {
    int bits;
    assembly parts;
    TRY(count_packed_bits(search, codes, &bits));
    TRY(start_assembly(search, codes, sizeof(int32_t), bits, &parts));
    parts.is_biased = true;
    TRY(take_float_scales(search, scales, &parts));

    const model_tensor *zeros = find_sibling(search, codes, "packed", "zero_point");
    if (zeros && has_dtype(zeros, "i32")) {
        parts.zeros = take_tensor(search, zeros);
        TRY(check_part(search, zeros,
                       bp_shape3(parts.matrices, CEIL_DIV(parts.rows * bits, 32),
                                 CEIL_DIV(parts.columns, parts.tile.columns)),
                       sizeof(int32_t)));
    } else {
        TRY(drop_if_zero(search, zeros));
    }
    return add_integers(search, codes, "weight_packed",
                        find_sibling(search, codes, "packed", "g_idx"), parts);
}

/* Bytes and small floats --------------------------------------------------------------------- */

static bp_status add_bytes(tensor_search *search, const model_tensor *codes,
                           const model_tensor *scales) {
    assembly parts;
    TRY(start_assembly(search, codes, 1, 8, &parts));
    if (!has_dtype(scales, "f8_e8m0") && !has_dtype(scales, "u8"))
        TRY(require_floats(search, scales));
    TRY(take_scales(search, scales, search->config.tiles, search->config.tile_count, &parts));
    TRY(drop_if_zero(search, find_sibling(search, codes, "", "_zero_point")));

    parts.type = BP_TYPE_FP8_64;
    if (has_dtype(codes, "i8"))
        TRY(choose_integer_type(search, codes, &parts));
    else if (parts.tile.columns % 64 && parts.tile.columns < parts.columns)
        return FAIL(search->error, BP_UNSUPPORTED,
                    "the tensor %s has a scale for each %jd values, which must be a multiple of 64",
                    codes->report.name, (intmax_t)parts.tile.columns);
    return add_assembly(search, codes, "", "", parts);
}

/* The one scale of a folder's table of n-grams, which all its shards share. Null if the tensor is
 * no such table. */
static const model_tensor *find_table_scale(const tensor_search *search,
                                            const model_tensor *codes) {
    const char *table = strstr(codes->report.name, ".ngram_embedding.");
    if (!table || !has_dtype(codes, "f8_e4m3"))
        return NULL;

    const model_tensor *scale = find_sibling(search, codes, table, ".ngram_embedding.weight_scale");
    return scale && scale->report.bytes <= sizeof(float) ? scale : NULL;
}

/* The rows of Qwen 4's table of n-grams have 160 values. `scale` may be null. */
static bp_status add_fp8_table(tensor_search *search, const model_tensor *codes,
                               const model_tensor *scale) {
    assembly parts;
    TRY(start_assembly(search, codes, 1, 8, &parts));
    parts.type = BP_TYPE_Q8_0;
    parts.fp8 = (fp8_rows){.columns = parts.columns, .scale = 1};
    parts.columns = ROUND_UP(parts.columns, bp_block_values(parts.type));

    if (scale) {
        TRY(require_floats(search, scale));
        const source_tensor source = take_tensor(search, scale);
        TRY(check_part(search, scale, bp_shape1(1), element_bytes(&source)));
        TRY(read_first_float(&source, &parts.fp8.scale, search->error));
    }
    return add_assembly(search, codes, "", "", parts);
}

/* One for the tensor, or one for each expert. */
static bp_status take_unit(tensor_search *search, const model_tensor *unit, assembly *parts) {
    TRY(require_floats(search, unit));
    parts->unit = take_tensor(search, unit);
    parts->shares_unit = unit->report.bytes == (uint64_t)element_bytes(&parts->unit);
    return check_part(search, unit, bp_shape1(parts->shares_unit ? 1 : parts->matrices),
                      element_bytes(&parts->unit));
}

static bp_status take_byte_scales(tensor_search *search, const model_tensor *scales, int64_t group,
                                  assembly *parts) {
    TRY(take_scales(search, scales, &(scale_tile){1, group}, 1, parts));
    return check_part(search, scales, scales->report.shape, 1);
}

/* ModelOpt's "weight", or the "weight_packed" of compressed-tensors. */
static bp_status add_fp4(tensor_search *search, const model_tensor *codes, const char *suffix,
                         const model_tensor *scales) {
    assembly parts;
    TRY(start_assembly(search, codes, 1, 4, &parts));
    bool is_nvfp4 = has_dtype(scales, "f8_e4m3");
    parts.type = is_nvfp4 ? BP_TYPE_NVFP4_64 : BP_TYPE_MXFP4;
    TRY(take_byte_scales(search, scales, is_nvfp4 ? 16 : 32, &parts));

    if (is_nvfp4) {
        const model_tensor *unit;
        parts.inverts_unit = *suffix != 0;
        TRY(require_sibling(search, codes, suffix, *suffix ? "_global_scale" : "_scale_2", &unit));
        TRY(take_unit(search, unit, &parts));
    }
    return add_assembly(search, codes, suffix, "", parts);
}

/* As gpt-oss has them: [experts, rows, blocks, 16 bytes]. */
static bp_status add_mxfp4_blocks(tensor_search *search, const model_tensor *codes) {
    const model_tensor *scales;
    TRY(require_sibling(search, codes, "blocks", "scales", &scales));

    const int64_t *dim = codes->report.shape.dim;
    TRY(check_part(search, codes, bp_shape4(dim[0], dim[1], dim[2], 16), 1));
    assembly parts = {.type = BP_TYPE_MXFP4,
                      .matrices = dim[0],
                      .rows = dim[1],
                      .columns = 32 * dim[2],
                      .codes = take_tensor(search, codes),
                      .bits = 4};
    TRY(take_byte_scales(search, scales, 32, &parts));
    return add_assembly(search, codes, "_blocks", "", parts);
}

/* All tensors -------------------------------------------------------------------------------- */

static bp_status examine_scaled(tensor_search *search, const model_tensor *tensor) {
    const model_tensor *scales;
    if (ends_with(tensor->report.name, "weight_packed")) {
        TRY(require_sibling(search, tensor, "packed", "scale", &scales));
        if (has_dtype(tensor, "i32"))
            return add_packed_integers(search, tensor, scales);
        return add_fp4(search, tensor, "_packed", scales);
    }

    if (tensor->type != TYPE_FOREIGN || ends_with(tensor->report.name, "_scale"))
        return BP_OK;

    scales = find_table_scale(search, tensor);
    if (scales)
        return add_fp8_table(search, tensor, scales);

    scales = find_sibling(search, tensor, "", "_scale_inv");
    if (has_dtype(tensor, "u8") && find_sibling(search, tensor, "", "_scale_2")) {
        TRY(require_sibling(search, tensor, "", "_scale", &scales));
        return add_fp4(search, tensor, "", scales);
    }

    /* What has no scales keeps its type, which is refused if the network needs the tensor. */
    if (!scales)
        scales = find_sibling(search, tensor, "", "_scale");
    if (scales &&
        (has_dtype(tensor, "f8_e4m3") || (search->config.has_int8 && has_dtype(tensor, "i8"))))
        return add_bytes(search, tensor, scales);
    return BP_OK;
}

/* GGUF keeps the scale of a whole NVFP4 or FP8 tensor apart, too. */
static bp_status examine_gguf(tensor_search *search, const model_tensor *codes) {
    if (!ends_with(codes->report.name, ".weight"))
        return BP_OK;

    const model_tensor *unit = find_sibling(search, codes, "weight", "scale");
    const bool is_fp8 = codes->type == GGUF_TYPE_FP8;
    if (!is_fp8 && !(codes->type == BP_TYPE_NVFP4 && unit))
        return BP_OK;
    if (is_fp8 && starts_with(search->model->architecture, "qwen4") &&
        ends_with(codes->report.name, "_token_embd.weight"))
        return add_fp8_table(search, codes, unit);

    const int64_t *dim = codes->report.shape.dim;
    assembly parts = {.type = is_fp8 ? BP_TYPE_FP8_64 : BP_TYPE_NVFP4_64,
                      .matrices = dim[0] * dim[1],
                      .rows = dim[2],
                      .columns = dim[3],
                      .codes = take_tensor(search, codes),
                      .layout = is_fp8 ? CODES_BY_ROW : CODES_IN_NVFP4,
                      .bits = is_fp8 ? 8 : 4};
    if (unit)
        TRY(take_unit(search, unit, &parts));
    return add_assembly(search, codes, "", "", parts);
}

static bp_status examine(tensor_search *search, const model_tensor *tensor) {
    const char *name = tensor->report.name;
    if (!search->model->config)
        return examine_gguf(search, tensor);

    switch (search->config.method) {
    case METHOD_SCALED: return examine_scaled(search, tensor);
    case METHOD_MXFP4: return ends_with(name, "_blocks") ? add_mxfp4_blocks(search, tensor) : BP_OK;
    default: return ends_with(name, ".qweight") ? add_qweight(search, tensor) : BP_OK;
    }
}

static bool is_needless(const model_tensor *tensor) {
    for (size_t i = 0; i < COUNT_OF(needless_suffixes); i++)
        if (ends_with(tensor->report.name, needless_suffixes[i]))
            return true;
    return false;
}

/* An assembly has taken at least as many tensors as it adds, so the list has room. */
static void replace_tensors(tensor_search *search) {
    bp_model *model = search->model;
    size_t kept = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        if (search->is_taken[i] || is_needless(&model->tensors[i]))
            free((void *)model->tensors[i].report.name);
        else
            model->tensors[kept++] = model->tensors[i];
    }

    memcpy(model->tensors + kept, search->added, search->added_count * sizeof *search->added);
    model->tensor_count = kept + search->added_count;
    search->added_count = 0;
}

bp_status assemble_tensors(bp_model *model, bp_error *error) {
    /* A model of an unknown scheme can still be inspected. check_quantization refuses to run it. */
    tensor_search search = {.model = model, .error = error};
    if (read_scheme(model->config, &search.config, NULL) != BP_OK)
        return BP_OK;

    search.is_taken = NEW_ARRAY(bool, model->tensor_count);
    if (!search.is_taken || !RESERVE(model->files, model->file_capacity, model->file_count + 1)) {
        free(search.is_taken);
        return NO_MEMORY(error);
    }
    model->files[model->file_count] = (model_file){.assemblies = &model->assemblies};

    bp_status status = BP_OK;
    for (size_t i = 0; i < model->tensor_count && status == BP_OK; i++)
        status = examine(&search, &model->tensors[i]);
    if (status != BP_OK)
        prefix_error(error, "%s", model->path);
    else if (search.added_count)
        replace_tensors(&search);

    for (size_t i = 0; i < search.added_count; i++)
        free((void *)search.added[i].report.name);
    free(search.added);
    free(search.is_taken);
    return status;
}
