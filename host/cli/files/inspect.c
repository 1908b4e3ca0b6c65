/* backplane inspect */
#include "files.h"

#define LONGEST_NAME 200
#define LONGEST_VALUE 100 /* unless -v is given */

/* Cuts a long text after about `limit` bytes, between two characters. */
static void print_shortened(const char *text, size_t limit) {
    size_t length = strlen(text);
    size_t shown = MIN(length, limit);
    while (((unsigned char)text[shown] & 0xc0) == 0x80)
        shown++;

    print_part("%.*s", (int)MIN(shown, INT32_MAX), text);
    if (shown < length)
        print_part("... (%zu bytes)", length);
}

/* Leading axes of 1 aren't shown. */
static int first_axis(bp_shape shape) {
    int axis = 0;
    while (axis < BP_RANK - 1 && shape.dim[axis] == 1)
        axis++;
    return axis;
}

json_t *json_tensor(const bp_tensor_report *tensor) {
    json_t *shape = json_array();
    for (int axis = first_axis(tensor->shape); axis < BP_RANK; axis++)
        json_array_append_new(shape, json_integer(tensor->shape.dim[axis]));

    return json_pack("{so so so sI}", "name", json_text(tensor->name), "type",
                     json_text(tensor->type_name), "shape", shape, "bytes",
                     (json_int_t)tensor->bytes);
}

void print_tensor(const bp_tensor_report *tensor) {
    char shape[96] = "";
    for (int axis = first_axis(tensor->shape); axis < BP_RANK; axis++) {
        size_t used = strlen(shape);
        format_into(shape + used, sizeof shape - used, "%s%jd", used ? " x " : "",
                    (intmax_t)tensor->shape.dim[axis]);
    }

    /* A type that isn't known has no size. */
    size_text size = {""};
    if (tensor->bytes)
        size = format_size(tensor->bytes);

    print_part("  %-7s %18s %10s  ", tensor->type_name, shape, size.text);
    print_shortened(tensor->name, LONGEST_NAME);
    putchar('\n');
}

static json_t *json_model(const bp_model *model) {
    json_t *metadata = json_object();
    for (uint32_t i = 0; bp_model_metadata(model, i); i++) {
        const bp_metadata_report *entry = bp_model_metadata(model, i);
        json_t *key = json_text(entry->key);
        json_object_set_new(metadata, json_string_value(key), json_text(entry->value));
        json_decref(key);
    }

    json_t *tensors = json_array();
    for (uint32_t i = 0; bp_model_tensor(model, i); i++)
        json_array_append_new(tensors, json_tensor(bp_model_tensor(model, i)));

    const bp_model_report *about = bp_model_about(model);
    return json_pack("{ss so sI sI so so}", "format", about->format, "architecture",
                     json_text(about->architecture), "parameters", (json_int_t)about->parameters,
                     "file_bytes", (json_int_t)about->file_bytes, "metadata", metadata, "tensors",
                     tensors);
}

static void print_model(const bp_model *model, size_t longest_value) {
    const bp_model_report *about = bp_model_about(model);
    print_shortened(about->architecture, LONGEST_NAME);
    print_line(" in %s: %.1f million parameters, %s", about->format,
               (double)about->parameters / 1e6, format_size(about->file_bytes).text);

    puts("\nMetadata");
    for (uint32_t i = 0; bp_model_metadata(model, i); i++) {
        const bp_metadata_report *entry = bp_model_metadata(model, i);
        print_part("  ");
        print_shortened(entry->key, LONGEST_NAME);
        print_part(" = ");
        print_shortened(entry->value, longest_value);
        putchar('\n');
    }

    puts("\nTensors");
    for (uint32_t i = 0; bp_model_tensor(model, i); i++)
        print_tensor(bp_model_tensor(model, i));
}

static bp_status inspect(command_line *line, bp_error *error) {
    TRY(parse_options(line, NULL, error));
    bp_model *model;
    TRY(open_model(line->model_name, BP_PULL_NO_TOKENIZER, &model, error));

    bp_status status = BP_OK;
    if (line->json)
        status = print_json(json_model(model), error);
    else
        print_model(model, line->verbose ? SIZE_MAX : LONGEST_VALUE);

    bp_model_close(model);
    return status;
}

const command inspect_command = {
    .name = "inspect",
    .operands = "MODEL",
    .summary = "list a model's metadata and tensors",
    .run = inspect,
};
