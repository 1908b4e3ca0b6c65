/* backplane quantize */
#include <ctype.h>
#include <math.h>
#include <strings.h>

#include "files.h"

/* What the library has planned. */
typedef struct {
    bool prints_tensors;
    json_t *tensors; /* null unless they are wanted as JSON */
    uint64_t values;
} plan_summary;

static void add_planned_tensor(void *user, const bp_tensor_report *tensor) {
    plan_summary *plan = user;
    const int64_t *dim = tensor->shape.dim;
    plan->values += (uint64_t)(dim[0] * dim[1] * dim[2] * dim[3]);

    if (plan->tensors)
        json_array_append_new(plan->tensors, json_tensor(tensor));
    else if (plan->prints_tensors)
        print_tensor(tensor);
}

static int show_quantizing(void *user, uint64_t done, uint64_t total) {
    (void)user;
    show_progress("quantizing", (double)done / (double)total, "");
    return interrupted();
}

/* A medium mix may go without its "_m". */
static bool names_mix(const char *name, const char *mix) {
    size_t length = strlen(name);
    return strncasecmp(name, mix, length) == 0 && (!mix[length] || strcmp(mix + length, "_m") == 0);
}

/* The library checks it too, but only after the model has been downloaded. */
static bp_status check_mix(const char *name, bp_error *error) {
    char known[400] = "";
    for (uint32_t i = 0; bp_quantize_mix(i); i++) {
        if (names_mix(name, bp_quantize_mix(i)))
            return BP_OK;

        size_t used = strlen(known);
        format_into(known + used, sizeof known - used, "%s%s", i ? ", " : "", bp_quantize_mix(i));
    }
    return FAIL(error, CLI_USAGE, "the type '%s' isn't supported; these are: %s", name, known);
}

static void print_mixes(void) {
    enum { MIXES_ON_A_LINE = 10 };
    print_part("TYPE is one of these; q4_k_m suits most uses:");
    for (uint32_t i = 0; bp_quantize_mix(i); i++)
        printf("%s%s%s", i % MIXES_ON_A_LINE ? " " : "\n  ", bp_quantize_mix(i),
               bp_quantize_mix(i + 1) ? "," : "\n");
}

/* As in a settings file: "G", "Gi" and "GiB" are powers of 1024, and "GB" of 1000. */
static bp_status read_size(const char *text, uint64_t *bytes, bp_error *error) {
    static const char prefixes[] = "kmgt";
    char *unit;
    double amount = strtod(text, &unit);
    const bool is_plain_number = unit == text + strspn(text, "0123456789.");
    unit += strspn(unit, " ");

    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    if (prefix) {
        const bool is_decimal = strcasecmp(++unit, "b") == 0;
        amount *= pow(is_decimal ? 1000 : 1024, (double)(prefix - prefixes + 1));
        unit += tolower((unsigned char)*unit) == 'i';
    }

    const bool has_unit = !*unit || strcasecmp(unit, "b") == 0;
    if (!is_plain_number || !has_unit || !(amount >= 1 && amount < 0x1p62) ||
        (!prefix && amount != floor(amount)))
        return FAIL(error, CLI_USAGE, "--size expects a size such as 11GiB or 700MB, not '%s'",
                    text);
    *bytes = (uint64_t)amount;
    return BP_OK;
}

static bp_status read_choices(command_line *line, bp_quantize_options *choices, text_list *rules,
                              bp_error *error) {
    bool is_pure = false, is_dry_run = false;
    const char *size = NULL;
    const option options[] = {{0, "imatrix", "FILE", OPTION_INPUT_FILE, &choices->imatrix,
                               "an importance matrix, from `backplane imatrix` or llama.cpp"},
                              {0, "size", "SIZE", OPTION_TEXT, &size,
                               "instead of TYPE: the best types that fit in a size, such as 11GiB"},
                              {0, "tensor-type", "REGEX=TYPE", OPTION_LIST, rules,
                               "a type for the matrices that match; the first match decides"},
                              {0, "output-tensor-type", "T", OPTION_TEXT, &choices->output_type,
                               "a type for the output matrix"},
                              {0, "token-embedding-type", "T", OPTION_TEXT,
                               &choices->embedding_type, "a type for the embedding table"},
                              {0, "pure", NULL, OPTION_FLAG, &is_pure,
                               "give all other matrices one type, not a mix such as q4_k_m"},
                              {0, "dry-run", NULL, OPTION_FLAG, &is_dry_run,
                               "list the tensors and the size, and write nothing"},
                              {0}};
    TRY(parse_options(line, options, error));

    choices->mix = line->operands[1];
    choices->tensor_types = rules->items;
    choices->threads = line->threads == NOT_GIVEN ? 0 : line->threads;
    choices->flags = (is_pure ? BP_QUANTIZE_PURE : 0) | (is_dry_run ? BP_QUANTIZE_DRY_RUN : 0);

    if (!size && !choices->mix)
        return FAIL(error, CLI_USAGE, "quantize needs MODEL OUT TYPE, or MODEL OUT --size SIZE");
    if (!size)
        return check_mix(choices->mix, error);
    if (choices->mix || is_pure)
        return FAIL(error, CLI_USAGE,
                    "--size chooses the types, so give no TYPE or --pure with it");
    return read_size(size, &choices->most_bytes, error);
}

static bp_status write_model(const command_line *line, const bp_model *model,
                             const bp_quantize_options *choices, bp_error *error) {
    const char *path = line->operands[0];
    TRY(check_outputs(line, NULL, model, &(named_file){"OUT", path}, 1, error));

    uint64_t start_ns = now_ns(), bytes = 0;
    defer_interrupts(NULL);
    TRY(stop_deferring_interrupts(bp_quantize(model, path, choices, &bytes, error)));

    const plan_summary *plan = choices->user;
    double bits = 8.0 * (double)bytes / (double)MAX(plan->values, 1);
    if (line->json)
        TRY(print_json(json_pack("{so sI sf sO}", "path", json_text(path), "file_bytes",
                                 (json_int_t)bytes, "bits_per_weight", bits, "tensors",
                                 plan->tensors),
                       error));

    bool is_dry_run = choices->flags & BP_QUANTIZE_DRY_RUN;
    note("%s %s: %s, %.2f bits a weight, in %.1f s", is_dry_run ? "would write" : "wrote", path,
         format_size(bytes).text, bits, (double)(now_ns() - start_ns) * 1e-9);
    return BP_OK;
}

static bp_status quantize(command_line *line, bp_error *error) {
    plan_summary plan = {0};
    text_list rules = {0};
    bp_quantize_options choices = {.size = sizeof choices,
                                   .planned = add_planned_tensor,
                                   .progress = show_quantizing,
                                   .log = print_log,
                                   .user = &plan};
    TRY(read_choices(line, &choices, &rules, error));

    bp_model *model;
    TRY(open_model(line->model_name, BP_PULL_TO_QUANTIZE, &model, error));
    plan.prints_tensors = choices.flags & BP_QUANTIZE_DRY_RUN;
    if (line->json)
        plan.tensors = json_array();

    bp_status status = write_model(line, model, &choices, error);
    json_decref(plan.tensors);
    bp_model_close(model);
    return status;
}

const command quantize_command = {
    .name = "quantize",
    .operands = "MODEL OUT [TYPE]",
    .summary = "write a model as GGUF, in fewer bits",
    .print_details = print_mixes,
    .run = quantize,
};
