/* Finds a model's architecture, settles its sizes, and builds its graphs. */
#include "host/model/layers/architecture.h"

#define DEFAULT_LENGTH 4096
#define DEFAULT_BATCH 512
/* Attention kernels work in tiles of rows, which a ring shouldn't cut. */
#define RING_STEP 64

static const architecture *const architectures[] = {
    &llama_architecture, &smollm3_architecture,  &qwen2_architecture,
    &qwen3_architecture, &qwen3moe_architecture, &gemma3_architecture,
    &phi3_architecture,  &gpt2_architecture,     &mamba_architecture};

static bp_status choose_architecture(network *net, bp_error *error) {
    const bp_model *model = net->model;
    char known[256] = "";
    for (size_t i = 0; i < COUNT_OF(architectures); i++) {
        const char *other = model->config ? architectures[i]->folder_type : NULL;
        if (strcmp(architectures[i]->name, model->architecture) == 0 ||
            (other && strcmp(other, model->architecture) == 0))
            net->architecture = architectures[i];
        format_into(known + strlen(known), sizeof known - strlen(known), "%s%s", i ? ", " : "",
                    architectures[i]->name);
    }
    if (!net->architecture)
        return FAIL(error, BP_UNSUPPORTED, "the architecture '%s' isn't supported; these are: %s",
                    model->architecture, known);
    if (!model->tensor_count)
        return FAIL(error, BP_INVALID, "it holds no weights%s",
                    model->config ? "; download model.safetensors too" : ", only a vocabulary");
    if (json_is_object(json_object_get(model->config, "quantization_config")))
        return FAIL(
            error, BP_UNSUPPORTED,
            "its weights are quantized with '%s', which isn't supported; get the original "
            "model, or a GGUF version",
            json_text_at(json_object_get(model->config, "quantization_config"), "quant_method"));
    return BP_OK;
}

static bp_status read_sizes(network *net, bp_error *error) {
    const json_t *text = json_object_get(net->model->config, "text_config");
    net->config = json_is_object(text) ? text : net->model->config;
    TRY(choose_architecture(net, error));
    builder b = {.net = net, .sizes = &net->sizes, .layer = -1, .error = error};
    net->architecture->read_sizes(&b, &net->sizes);
    TRY(b.status);
    if ((size_t)net->sizes.layers > net->model->tensor_count)
        return FAIL(error, BP_INVALID, "it claims %jd layers, but has only %zu tensors",
                    (intmax_t)net->sizes.layers, net->model->tensor_count);
    return BP_OK;
}

static bp_status settle_options(network *net, bp_error *error) {
    bp_context_options *options = &net->options;
    int64_t trained = net->sizes.trained_length;
    if (options->flags & ~(uint32_t)(BP_CONTEXT_NO_MMAP | BP_CONTEXT_ALL_LOGITS) ||
        options->activations > BP_ACTIVATIONS_Q8 || options->cache > BP_CACHE_Q8_0)
        return FAIL(error, BP_UNSUPPORTED, "the context options use values of a newer Backplane");
    if (!options->length)
        options->length = (uint32_t)MIN(trained, DEFAULT_LENGTH);
    if (options->length > (net->sizes.length_is_fixed ? trained : INT32_MAX))
        return FAIL(error, BP_INVALID,
                    "a context of %u tokens is too long: the model has %jd positions",
                    options->length, (intmax_t)trained);
    options->batch = MIN(options->batch ? options->batch : DEFAULT_BATCH, options->length);
    /* A batch's last token is written before its first has looked back. */
    int64_t ring = ROUND_UP(net->sizes.window + options->batch, RING_STEP);
    net->ring_rows = net->sizes.window && ring < options->length ? ring : 0;
    return BP_OK;
}

bp_status open_network(network *net, bp_host *host, bp_error *error) {
    net->settings = json_object();
    net->weight_index = json_object();
    if (!net->settings || !net->weight_index)
        return NO_MEMORY(error);
    TRY(WITH_CONTEXT(read_sizes(net, error), error, "%s", net->model->path));
    TRY(settle_options(net, error));
    net->states = NEW_ARRAY(bp_resource, 2 * net->sizes.layers);
    return net->states ? bp_session_create(host, &net->session, error) : NO_MEMORY(error);
}

void close_network(network *net) {
    bp_session_destroy(net->session);
    for (size_t i = 0; i < net->weight_count; i++)
        free(net->weights[i]);
    free((void *)net->weights);
    free(net->states);
    json_decref(net->weight_index);
    json_decref(net->settings);
}

int64_t sequence_words(const network *net) {
    return 3 + (net->ring_rows ? CEIL_DIV(net->options.length, net->ring_rows) : 1);
}

bp_status build_network(network *net, uint32_t tokens, uint32_t rows, builder *b, bp_value *logits,
                        bp_error *error) {
    *b = (builder){.net = net,
                   .sizes = &net->sizes,
                   .layer = -1,
                   .tokens = tokens,
                   .rows = rows,
                   .error = error};
    TRY(bp_graph_create(net->session, &b->graph, error));
    b->ids = bp_graph_input(b->graph, BP_TYPE_I32, bp_shape1(tokens));
    b->positions = bp_graph_input(b->graph, BP_TYPE_I32, bp_shape1(tokens));
    b->ring_positions = bp_graph_input(b->graph, BP_TYPE_I32, bp_shape1(tokens));
    b->sequence = bp_graph_input(b->graph, BP_TYPE_I32, bp_shape1(sequence_words(net)));
    *logits = bp_graph_output(b->graph, net->architecture->build(b));
    return WITH_CONTEXT(b->status != BP_OK ? b->status : bp_graph_status(b->graph, error), error,
                        "%s", net->model->path);
}
