/* Recognises what people mistake for a model, so that a message can say what it is. */
#include <dirent.h>
#include <fnmatch.h>
#include <strings.h>

#include "readers.h"

#define GET_ANOTHER_FORMAT "; get the model as GGUF or safetensors"
#define ADAPTER "an adapter (LoRA), not a whole model; name its base model, and give this to --lora"
#define PROJECTOR                                                                                  \
    "an image or audio encoder (a vision projector, or mmproj), not a language model; name the "   \
    "model that it goes with"
#define WEB_PAGE "a saved web page, not the model; download the raw file, or use `backplane pull`"
#define BEFORE_GGUF "in a format from before GGUF; get a GGUF version of the model"

typedef struct {
    const char *sign;
    const char *verdict; /* follows "this is" */
} recognition;

static const recognition first_bytes[] = {
    {"version https://git-lfs",
     "a git-lfs pointer, not the model; run `git lfs pull`, or use `backplane pull`"},
    {"<!doctype", WEB_PAGE},
    {"<html", WEB_PAGE},
    {"\x1f\x8b\x08", "compressed with gzip; unpack it first"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"},
    {"\3757zXZ", "compressed with xz; unpack it first"},
    {"BZh", "compressed with bzip2; unpack it first"},
    {"PK\x03\x04", "a zip archive or PyTorch checkpoint" GET_ANOTHER_FORMAT},
    {"\x80\x02\x8a\x0a", "a PyTorch checkpoint" GET_ANOTHER_FORMAT},
    {"lmgg", BEFORE_GGUF},
    {"fmgg", BEFORE_GGUF},
    {"tjgg", BEFORE_GGUF},
    {"algg", ADAPTER},
};

/* Patterns for a file's name. In a folder, the earliest that fits any file decides. */
static const recognition file_names[] = {
    {"adapter_config.json", ADAPTER},
    {"adapter*.safetensors", ADAPTER},
    {"model_index.json", "a Diffusers pipeline, not a language model"},
    {"pytorch_model*.bin*", "a PyTorch checkpoint" GET_ANOTHER_FORMAT},
    {"consolidated*", "a checkpoint in Meta's or Mistral's own layout; get the version for "
                      "Transformers, or a GGUF one"},
    {"*.pth", "a PyTorch checkpoint" GET_ANOTHER_FORMAT},
    {"*.pt", "a PyTorch checkpoint" GET_ANOTHER_FORMAT},
    {"*.onnx", "an ONNX model" GET_ANOTHER_FORMAT},
    {"onnx", "an ONNX model" GET_ANOTHER_FORMAT},
    {"openvino_model*", "an OpenVINO model" GET_ANOTHER_FORMAT},
    {"mlc-chat-config.json", "an MLC model" GET_ANOTHER_FORMAT},
    {"model.bin", "a CTranslate2 model, or another runtime's" GET_ANOTHER_FORMAT},
    {"*.engine", "a TensorRT engine" GET_ANOTHER_FORMAT},
    {"rank0.safetensors", "a TensorRT-LLM checkpoint" GET_ANOTHER_FORMAT},
    {"*.mlpackage", "a Core ML model" GET_ANOTHER_FORMAT},
    {"*.mlmodel*", "a Core ML model" GET_ANOTHER_FORMAT},
    {"*.npz", "an MLX or NumPy checkpoint" GET_ANOTHER_FORMAT},
    {"*.h5", "a TensorFlow or Keras model" GET_ANOTHER_FORMAT},
    {"*.tflite", "a TensorFlow Lite model" GET_ANOTHER_FORMAT},
    {"*.msgpack", "a Flax checkpoint" GET_ANOTHER_FORMAT},
    {"*.pte", "an ExecuTorch program" GET_ANOTHER_FORMAT},
    {"*.llamafile", "a llamafile; unzip it to get its GGUF model"},
};

/* Values of general.type or general.architecture. */
static const recognition gguf_kinds[] = {
    {"adapter", ADAPTER},
    {"mmproj", PROJECTOR},
    {"clip", PROJECTOR},
    {"imatrix", "an importance matrix (imatrix), not a model"},
    {"controlvector", "a control vector, not a model"},
};

/* The index of the row that fits, or the number of rows. */
static size_t match_file_name(const char *name) {
    size_t row = 0;
    while (row < COUNT_OF(file_names) && fnmatch(file_names[row].sign, name, 0) != 0)
        row++;
    return row;
}

static bp_status refuse_by_name(const char *path, size_t row, bp_error *error) {
    if (row == COUNT_OF(file_names))
        return BP_OK;
    return FAIL(error, BP_UNSUPPORTED, "%s: this is %s", path, file_names[row].verdict);
}

bp_status refuse_by_first_bytes(const model_file *file, bp_error *error) {
    char start[128] = "";
    TRY(read_exactly(file, 0, MIN(file->size, sizeof start - 1), start, error));

    const char *text = start + strspn(start, " \t\r\n\xef\xbb\xbf");
    for (size_t i = 0; i < COUNT_OF(first_bytes); i++)
        if (strncasecmp(text, first_bytes[i].sign, strlen(first_bytes[i].sign)) == 0)
            return FAIL(error, BP_INVALID, "%s: this is %s", file->path, first_bytes[i].verdict);
    return BP_OK;
}

bp_status refuse_impostor(const model_file *file, bp_error *error) {
    TRY(refuse_by_first_bytes(file, error));

    const char *slash = strrchr(file->path, '/');
    const char *name = slash ? slash + 1 : file->path;
    return refuse_by_name(file->path, match_file_name(name), error);
}

bp_status refuse_foreign_folder(const char *folder, bp_error *error) {
    DIR *listing = opendir(folder);
    if (!listing)
        return BP_OK;

    size_t earliest = COUNT_OF(file_names);
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        size_t row = match_file_name(entry->d_name);
        earliest = MIN(earliest, row);
    }
    closedir(listing);
    return refuse_by_name(folder, earliest, error);
}

static bp_status refuse_gguf_kind(const bp_model *model, bp_error *error) {
    char type[32];
    text_or(model, "general.type", "", type, sizeof type);

    for (size_t i = 0; i < COUNT_OF(gguf_kinds); i++) {
        const recognition *kind = &gguf_kinds[i];
        if (strcmp(type, kind->sign) == 0 || strcmp(model->architecture, kind->sign) == 0)
            return FAIL(error, BP_UNSUPPORTED, "%s: this is %s", model->path, kind->verdict);
    }
    return BP_OK;
}

bp_status refuse_non_model(const bp_model *model, bp_error *error) {
    if (!model->config)
        return refuse_gguf_kind(model, error);
    if (!model->tensor_count)
        return refuse_foreign_folder(model->path, error);
    return BP_OK;
}
