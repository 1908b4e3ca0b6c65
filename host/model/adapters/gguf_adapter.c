/* An adapter as llama.cpp's converter writes it. */
#include "readers.h"

#define DOWN_SUFFIX ".lora_a"
#define UP_SUFFIX ".lora_b"

static bp_status check_kind(const bp_model *file, bp_error *error) {
    char type[32], kind[32];
    text_or(file, "general.type", "model", type, sizeof type);
    text_or(file, "adapter.type", "", kind, sizeof kind);

    if (strcmp(type, "adapter") != 0)
        return FAIL(error, BP_INVALID, "it is no adapter: its general.type is '%s'", type);
    if (strcmp(kind, "lora") != 0)
        return FAIL(error, BP_UNSUPPORTED, "its adapter.type is '%s', and only 'lora' runs", kind);
    if (find_key(file, "adapter.alora.invocation_tokens"))
        return FAIL(error, BP_UNSUPPORTED, "it is an activated LoRA, which isn't supported");
    return BP_OK;
}

static bp_status read_tensor(bp_adapter *adapter, const bp_model *file, const model_tensor *tensor,
                             bp_error *error) {
    const char *stored = tensor->report.name;
    bool is_up = ends_with(stored, UP_SUFFIX);
    if (!is_up && !ends_with(stored, DOWN_SUFFIX))
        return FAIL(error, BP_UNSUPPORTED,
                    "it replaces the tensor %s, which only merging it into its base can do",
                    stored);

    char name[LONGEST_NAME + 1], other_name[LONGEST_NAME + 1];
    format_into(name, sizeof name, "%.*s", (int)(strlen(stored) - strlen(UP_SUFFIX)), stored);
    format_into(other_name, sizeof other_name, "%s%s", name, is_up ? DOWN_SUFFIX : UP_SUFFIX);
    const model_tensor *other = find_tensor(file, other_name);
    if (is_up)
        return other ? BP_OK : refuse_lone_half(tensor, error);

    adapter_pair *pair;
    bool is_embedding = strcmp(name, "token_embd.weight") == 0;
    TRY(add_pair(adapter, file, (stored_pair){name, tensor, other, is_embedding}, &pair, error));

    double alpha = number_or(file, "adapter.lora.alpha", 0);
    return scale_pair(pair, alpha == 0 ? 1 : alpha / (double)pair->rank, error);
}

bp_status read_gguf_adapter(bp_adapter *adapter, const bp_model *file, bp_error *error) {
    TRY(check_kind(file, error));
    adapter->is_gguf = true;
    format_into(adapter->architecture, sizeof adapter->architecture, "%s", file->architecture);
    text_or(file, "general.base_model.0.name", "", adapter->base, sizeof adapter->base);

    for (size_t i = 0; i < file->tensor_count; i++)
        TRY(read_tensor(adapter, file, &file->tensors[i], error));
    return BP_OK;
}
