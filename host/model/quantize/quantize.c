/* bp_quantize: checks the request, plans the file, and writes it. */
#include "quantize.h"

#include "conversion.h"

#define KNOWN_FLAGS (BP_QUANTIZE_PURE | BP_QUANTIZE_DRY_RUN)

bp_status refuse_own_file(const bp_model *model, const char *path, bp_error *error) {
    if (bp_model_uses_file(model, path))
        return FAIL(error, BP_INVALID,
                    "%s is the model itself, or a part of it, and would be lost; name another file",
                    path);
    return BP_OK;
}

static bp_status check_output_name(const bp_model *model, const char *path, bp_error *error) {
    TRY(refuse_own_file(model, path, error));

    size_t stem;
    unsigned shards;
    if (parse_shard_name(path, &stem, &shards) && shards > 1)
        return FAIL(error, BP_INVALID,
                    "%s is named like one of %u shards, so readers would look for the others; the "
                    "result is a single file, so name it without the numbers",
                    path, shards);
    return BP_OK;
}

/* Tells the caller of each tensor, and gives the size of their data. */
static uint64_t report_plan(const tensor_list *tensors, const bp_quantize_options *options) {
    uint64_t data_bytes = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        const output_tensor *tensor = &tensors->items[i];
        bp_tensor_report report = {.name = tensor->name,
                                   .type_name = bp_type_name(tensor->type),
                                   .shape = tensor->source->shape,
                                   .bytes = count_output_bytes(tensor)};
        data_bytes += ROUND_UP(report.bytes, GGUF_ALIGNMENT);
        if (options->planned)
            options->planned(options->user, &report);
    }
    return data_bytes;
}

static bp_status write_file(const model_input *input, const bp_quantize_options *options,
                            const gguf_header *header, const char *path, uint64_t file_bytes,
                            bp_error *error) {
    output_file file;
    TRY(open_sized_output_file(&file, path, file_bytes, error));

    bp_status status = write_output_file_at(&file, 0, header->bytes, header->length, error);
    if (status == BP_OK)
        status = write_weights(input, options, &file, header->length, error);
    return close_output_file(&file, status, error);
}

static bp_status convert(model_input *input, const bp_quantize_options *options, const char *path,
                         uint64_t *file_bytes, bp_error *error) {
    const weight_mix *mix = NULL;
    if (!options->most_bytes)
        TRY(find_mix(options->mix ? options->mix : "", &mix, error));
    if (options->imatrix)
        TRY(read_imatrix(input, options, error));

    TRY(choose_types(input, mix, options, error));
    if (!mix)
        mix = find_nearest_mix(&input->tensors);
    TRY(warn_of_caveats(input, options, error));

    gguf_header header;
    bp_status status = make_header(input, mix_file_type(mix), &header, error);
    if (status == BP_OK)
        *file_bytes = header.length + report_plan(&input->tensors, options);
    if (status == BP_OK && !(options->flags & BP_QUANTIZE_DRY_RUN))
        status = write_file(input, options, &header, path, *file_bytes, error);
    free(header.bytes);
    return status;
}

bp_status bp_quantize(const bp_model *model, const char *path, const bp_quantize_options *options,
                      uint64_t *file_bytes, bp_error *error) {
    *file_bytes = 0;
    bp_quantize_options chosen;
    TRY(copy_sized(&chosen, sizeof chosen, options, error));
    if ((chosen.flags & ~(uint32_t)KNOWN_FLAGS) || chosen.reserved)
        return FAIL(error, BP_UNSUPPORTED, "the options use values of a newer Backplane");
    if (chosen.most_bytes && (chosen.mix || chosen.flags & BP_QUANTIZE_PURE))
        return FAIL(error, BP_INVALID, "a size chooses the types, so it can't go with a mix");
    TRY(check_output_name(model, path, error));

    model_input input;
    bp_status status = open_input(model, &input, error);
    if (status == BP_OK)
        status = convert(&input, &chosen, path, file_bytes, error);
    close_input(&input);
    return status;
}
