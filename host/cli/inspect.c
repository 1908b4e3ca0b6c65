/* backplane inspect */
#include "cli.h"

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
    return json_pack("{so ss so sI}", "name", json_text(tensor->name), "type", tensor->type_name,
                     "shape", shape, "bytes", (json_int_t)tensor->bytes);
}

void print_tensor(const bp_tensor_report *tensor) {
    char shape[96] = "";
    for (int axis = first_axis(tensor->shape); axis < BP_RANK; axis++)
        format_into(shape + strlen(shape), 24, "%s%jd", *shape ? " x " : "",
                    (intmax_t)tensor->shape.dim[axis]);
    printf("  %-7s %18s %10s  ", tensor->type_name, shape,
           tensor->bytes ? format_size(tensor->bytes).text : "");
    print_escaped(tensor->name, 200);
    putchar('\n');
}

static bp_status print_as_json(cli *c, const bp_model_report *about) {
    json_t *metadata = json_object(), *tensors = json_array();
    const bp_metadata_report *key;
    const bp_tensor_report *tensor;
    for (uint32_t i = 0; (key = bp_model_metadata(c->model, i)); i++) {
        json_t *name = json_text(key->key);
        json_object_set_new(metadata, json_string_value(name), json_text(key->value));
        json_decref(name);
    }
    for (uint32_t i = 0; (tensor = bp_model_tensor(c->model, i)); i++)
        json_array_append_new(tensors, json_tensor(tensor));
    return print_json(c, json_pack("{ss so sI sI so so}", "format", about->format, "architecture",
                                   json_text(about->architecture), "parameters",
                                   (json_int_t)about->parameters, "file_bytes",
                                   (json_int_t)about->file_bytes, "metadata", metadata, "tensors",
                                   tensors));
}

bp_status inspect_command(cli *c) {
    TRY(parse_options(c, NULL));
    TRY(open_model(c));
    const bp_model_report *about = bp_model_about(c->model);
    if (c->json)
        return print_as_json(c, about);
    print_escaped(about->architecture, 64);
    printf(" in %s: %.1f million parameters, %s\n\nMetadata\n", about->format,
           (double)about->parameters / 1e6, format_size(about->file_bytes).text);
    const bp_metadata_report *key;
    for (uint32_t i = 0; (key = bp_model_metadata(c->model, i)); i++) {
        printf("  ");
        print_escaped(key->key, 200);
        printf(" = ");
        print_escaped(key->value, c->verbose ? SIZE_MAX : 100);
        putchar('\n');
    }
    puts("\nTensors");
    const bp_tensor_report *tensor;
    for (uint32_t i = 0; (tensor = bp_model_tensor(c->model, i)); i++)
        print_tensor(tensor);
    return BP_OK;
}
