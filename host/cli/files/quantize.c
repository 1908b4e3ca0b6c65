/* backplane quantize */
#include <strings.h>

#include "files.h"

typedef struct {
    bool lists;
    json_t *tensors;
    uint64_t values;
} watcher;

static int on_progress(void *user, uint64_t done, uint64_t total) {
    (void)user;
    show_progress("quantizing", (double)done / (double)total, "");
    return interrupted();
}

static void on_tensor(void *user, const bp_tensor_report *tensor) {
    watcher *seen = user;
    const int64_t *dim = tensor->shape.dim;
    seen->values += (uint64_t)(dim[0] * dim[1] * dim[2] * dim[3]);
    if (seen->tensors)
        json_array_append_new(seen->tensors, json_tensor(tensor));
    else if (seen->lists)
        print_tensor(tensor);
}

static bp_status check_mix(const char *name, bp_error *error) {
    char known[256] = "";
    for (uint32_t i = 0; bp_quantize_mix(i); i++) {
        const char *mix = bp_quantize_mix(i);
        bool is_short_form = ends_with(mix, "_m") && strlen(name) + 2 == strlen(mix);
        if (strncasecmp(name, mix, strlen(mix) + 1 - (is_short_form ? 3 : 0)) == 0)
            return BP_OK;
        format_into(known + strlen(known), sizeof known - strlen(known), "%s%s", i ? ", " : "",
                    mix);
    }
    return FAIL(error, CLI_USAGE, "the type '%s' isn't supported; these are: %s", name, known);
}

static void print_types(void) {
    enum { TYPES_ON_A_LINE = 11 };
    print_part("TYPE is one of these; q4_k_m suits most uses:");
    for (uint32_t i = 0; bp_quantize_mix(i); i++)
        printf("%s%s%s", i % TYPES_ON_A_LINE ? " " : "\n  ", bp_quantize_mix(i),
               bp_quantize_mix(i + 1) ? "," : "\n");
}

static bp_status quantize(command_line *line, bp_error *error) {
    bool pure = false, dry_run = false;
    text_list rules = {0};
    watcher seen = {0};
    bp_quantize_options how = {.size = sizeof how,
                               .tensor_types = rules.items,
                               .progress = on_progress,
                               .log = print_log,
                               .planned = on_tensor,
                               .user = &seen};
    const option options[] = {{0, "tensor-type", "REGEX=TYPE", OPTION_LIST, &rules,
                               "a type for the matrices that match; the first match decides"},
                              {0, "output-tensor-type", "T", OPTION_TEXT, &how.output_type,
                               "a type for the output matrix"},
                              {0, "token-embedding-type", "T", OPTION_TEXT, &how.embedding_type,
                               "a type for the embedding table"},
                              {0, "pure", NULL, OPTION_FLAG, &pure,
                               "give all other matrices one type, not a mix such as q4_k_m"},
                              {0, "dry-run", NULL, OPTION_FLAG, &dry_run,
                               "list the tensors and the size, and write nothing"},
                              {0}};
    TRY(parse_options(line, options, error));
    const char *path = line->operands[0];
    how.mix = line->operands[1];
    how.threads = line->threads == NOT_GIVEN ? 0 : line->threads;
    how.flags = (pure ? BP_QUANTIZE_PURE : 0) | (dry_run ? BP_QUANTIZE_DRY_RUN : 0);
    TRY(check_mix(how.mix, error));
    bp_model *model;
    TRY(open_model(line->model_name, BP_PULL_TO_QUANTIZE, &model, error));
    seen.lists = dry_run;
    seen.tensors = line->json ? json_array() : NULL;
    uint64_t start = now_ns(), bytes = 0;
    bp_status status = check_outputs(line, NULL, model, &(named_file){"OUT", path}, 1, error);
    if (status == BP_OK) {
        defer_interrupts(NULL);
        status = stop_deferring_interrupts(bp_quantize(model, path, &how, &bytes, error));
    }
    bp_model_close(model);
    double bits = 8.0 * (double)bytes / (double)MAX(seen.values, 1);
    if (status == BP_OK && line->json)
        status = print_json(json_pack("{so sI sf sO}", "path", json_text(path), "file_bytes",
                                      (json_int_t)bytes, "bits_per_weight", bits, "tensors",
                                      seen.tensors),
                            error);
    json_decref(seen.tensors);
    TRY(status);
    note("%s %s: %s, %.2f bits a weight, in %.1f s", dry_run ? "would write" : "wrote", path,
         format_size(bytes).text, bits, (double)(now_ns() - start) * 1e-9);
    return BP_OK;
}

const command quantize_command = {
    .name = "quantize",
    .operands = "MODEL OUT TYPE",
    .summary = "write a model as GGUF, in fewer bits",
    .print_details = print_types,
    .run = quantize,
};
