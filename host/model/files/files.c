/* Opens a model's files, and keeps what both formats have in common. */
#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

void bp_free(void *memory) {
    free(memory);
}

bp_status add_file(bp_model *model, const char *path, bp_error *error) {
    if (!RESERVE(model->files, model->file_capacity, model->file_count + 1))
        return NO_MEMORY(error);
    model_file *file = &model->files[model->file_count++];
    *file = (model_file){.path = strdup(path), .descriptor = -1};
    if (!file->path)
        return NO_MEMORY(error);
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat about;
    if (file->descriptor < 0 || fstat(file->descriptor, &about) != 0)
        return FAIL(error, errno == ENOENT ? BP_NOT_FOUND : BP_INVALID, "%s: %s", path,
                    strerror(errno));
    if (!S_ISREG(about.st_mode))
        return FAIL(error, BP_INVALID, "%s: not a regular file; save the model to disk first",
                    path);
    if (about.st_size == 0)
        return FAIL(error, BP_INVALID, "%s: the file is empty; download it again", path);
    void *bytes = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
    if (bytes == MAP_FAILED)
        return FAIL(error, errno == ENOMEM ? BP_OUT_OF_MEMORY : BP_FAILED, "%s: cannot map it: %s",
                    path, strerror(errno));
    file->bytes = bytes;
    file->size = (uint64_t)about.st_size;
    model->report.file_bytes += file->size;
    return BP_OK;
}

bp_status refuse_impostor(const model_file *file, bp_error *error) {
    static const struct {
        const char *magic, *verdict;
    } known[] = {
        {"version https://git-lfs",
         "a git-lfs pointer, not the model; run `git lfs pull`, or use `backplane pull`"},
        {"<!doctype",
         "a saved web page, not the model; download the raw file, or use `backplane pull`"},
        {"<html",
         "a saved web page, not the model; download the raw file, or use `backplane pull`"},
        {"\x1f\x8b\x08", "compressed with gzip; unpack it first"},
        {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"},
        {"\xfd"
         "7zXZ",
         "compressed with xz; unpack it first"},
        {"BZh", "compressed with bzip2; unpack it first"},
        {"PK\x03\x04", "a zip archive or PyTorch checkpoint; get the model as GGUF or safetensors"},
        {"lmgg", "in a format from before GGUF; get a GGUF version of the model"},
        {"fmgg", "in a format from before GGUF; get a GGUF version of the model"},
        {"tjgg", "in a format from before GGUF; get a GGUF version of the model"},
    };
    size_t blanks = 0;
    while (blanks < MIN(file->size, 64) && file->bytes[blanks] &&
           strchr(" \t\r\n\xef\xbb\xbf", file->bytes[blanks]))
        blanks++;
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        size_t length = strlen(known[i].magic);
        if (file->size - blanks >= length &&
            strncasecmp((const char *)file->bytes + blanks, known[i].magic, length) == 0)
            return FAIL(error, BP_INVALID, "%s: this is %s", file->path, known[i].verdict);
    }
    return BP_OK;
}

bp_status refuse_cut_short(const model_file *file, uint64_t needed, bp_error *error) {
    return FAIL(error, BP_INVALID,
                "%s: the file is cut short or damaged: it has %ju bytes, but needs at least %ju; "
                "download it again",
                file->path, (uintmax_t)file->size, (uintmax_t)needed);
}

bp_status read_exactly(const model_file *file, uint64_t offset, uint64_t bytes, void *target,
                       bp_error *error) {
    for (uint64_t done = 0; done < bytes;) {
        ssize_t count =
            pread(file->descriptor, (char *)target + done, bytes - done, (off_t)(offset + done));
        if (count > 0)
            done += (uint64_t)count;
        else if (count == 0 || errno != EINTR)
            return FAIL(error, BP_FAILED, "%s: %s", file->path,
                        count ? strerror(errno) : "the file has shrunk since it was opened");
    }
    return BP_OK;
}

static bp_status copy_name(text_span name, const char **copy, bp_error *error) {
    if (name.length > LONGEST_NAME)
        return FAIL(error, BP_INVALID,
                    "a name of %zu bytes passes the limit of %d, so the file is damaged",
                    name.length, LONGEST_NAME);
    *copy = format_string("%.*s", (int)name.length, name.bytes);
    return *copy ? BP_OK : NO_MEMORY(error);
}

bp_status add_key(bp_model *model, text_span name, char *value, model_key **key, bp_error *error) {
    if (!value || !RESERVE(model->keys, model->key_capacity, model->key_count + 1)) {
        free(value);
        return NO_MEMORY(error);
    }
    *key = &model->keys[model->key_count++];
    (*key)->report.value = value;
    return copy_name(name, &(*key)->report.key, error);
}

bp_status add_tensor(bp_model *model, text_span name, model_tensor **tensor, bp_error *error) {
    if (model->tensor_count == MOST_TENSORS)
        return FAIL(error, BP_INVALID, "more than %d tensors, so the file is damaged",
                    MOST_TENSORS);
    if (!RESERVE(model->tensors, model->tensor_capacity, model->tensor_count + 1))
        return NO_MEMORY(error);
    *tensor = &model->tensors[model->tensor_count++];
    (*tensor)->file = (uint32_t)model->file_count - 1;
    return copy_name(name, &(*tensor)->report.name, error);
}

static int by_name(const void *a, const void *b) {
    return strcmp((*(const model_tensor *const *)a)->report.name,
                  (*(const model_tensor *const *)b)->report.name);
}

const model_tensor *find_tensor(const bp_model *model, const char *name) {
    const model_tensor probe = {.report.name = name}, *key = &probe;
    const model_tensor **found =
        bsearch(&key, model->by_name, model->tensor_count, sizeof(model_tensor *), by_name);
    return found ? *found : NULL;
}

static bp_status index_tensors(bp_model *model, bp_error *error) {
    model->by_name = NEW_ARRAY(const model_tensor *, model->tensor_count);
    if (!model->by_name)
        return NO_MEMORY(error);
    for (size_t i = 0; i < model->tensor_count; i++) {
        const int64_t *dim = model->tensors[i].report.shape.dim;
        model->report.parameters +=
            (uint64_t)dim[0] * (uint64_t)dim[1] * (uint64_t)dim[2] * (uint64_t)dim[3];
        model->by_name[i] = &model->tensors[i];
    }
    qsort(model->by_name, model->tensor_count, sizeof(model_tensor *), by_name);
    for (size_t i = 1; i < model->tensor_count; i++)
        if (by_name(&model->by_name[i - 1], &model->by_name[i]) == 0)
            return FAIL(error, BP_INVALID,
                        "%s: the tensor %s appears twice, so the model is damaged", model->path,
                        model->by_name[i]->report.name);
    return BP_OK;
}

static bp_status open_model(bp_model *model, const char *path, bp_error *error) {
    struct stat about;
    model->path = strdup(path);
    if (!model->path)
        return NO_MEMORY(error);
    if (stat(path, &about) != 0)
        return FAIL(error, errno == ENOENT ? BP_NOT_FOUND : BP_INVALID,
                    "%s: %s; a model is a GGUF file, a Hugging Face folder or hf:OWNER/NAME", path,
                    strerror(errno));
    TRY(S_ISDIR(about.st_mode) ? open_folder(model, error) : open_gguf(model, path, error));
    model->report.format = model->config ? "safetensors" : "gguf";
    model->report.architecture = model->architecture;
    return index_tensors(model, error);
}

bp_status bp_model_open(const char *path, bp_model **model, bp_error *error) {
    *model = NEW_ARRAY(bp_model, 1);
    if (!*model)
        return NO_MEMORY(error);
    bp_status status = open_model(*model, path, error);
    if (status != BP_OK) {
        bp_model_close(*model);
        *model = NULL;
    }
    return status;
}

void bp_model_close(bp_model *model) {
    if (!model)
        return;
    for (size_t i = 0; i < model->file_count; i++) {
        const model_file *file = &model->files[i];
        if (file->bytes)
            munmap((void *)file->bytes, file->size);
        if (file->descriptor >= 0)
            close(file->descriptor);
        free(file->path);
    }
    for (size_t i = 0; i < model->key_count; i++) {
        free((void *)model->keys[i].report.key);
        free((void *)model->keys[i].report.value);
    }
    for (size_t i = 0; i < model->tensor_count; i++)
        free((void *)model->tensors[i].report.name);
    json_decref(model->config);
    free(model->files);
    free(model->keys);
    free(model->tensors);
    free((void *)model->by_name);
    free(model->path);
    free(model);
}

const bp_model_report *bp_model_about(const bp_model *model) {
    return &model->report;
}

const bp_metadata_report *bp_model_metadata(const bp_model *model, uint32_t index) {
    return index < model->key_count ? &model->keys[index].report : NULL;
}

const bp_tensor_report *bp_model_tensor(const bp_model *model, uint32_t index) {
    return index < model->tensor_count ? &model->tensors[index].report : NULL;
}
