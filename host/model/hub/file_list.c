/* Lists of a repository's files, and the choice of the ones that a name means. */
#include <dirent.h>
#include <errno.h>
#include <strings.h>
#include <sys/stat.h>

#include "host/model/files/files.h"
#include "hub.h"

#define EXTRA_TEMPLATES "additional_chat_templates/"

/* In the order of fetching. tokenizer.json is last, so that having it implies having the extra
 * templates, whose names only the server knows. */
const companion_file companion_files[] = {
    {"config.json", false},
    {"generation_config.json", false},
    {"tokenizer_config.json", true},
    {"special_tokens_map.json", true},
    {"added_tokens.json", true},
    {"chat_template.jinja", true},
    {"chat_template.json", true},
    {"tokenizer.json", true},
    {NULL, false},
};

bp_status file_list_add(file_list *files, const char *name, bp_error *error) {
    char *copy = strdup(name);
    if (!copy || !RESERVE(files->names, files->capacity, files->count + 1)) {
        free(copy);
        return NO_MEMORY(error);
    }
    files->names[files->count++] = copy;
    return BP_OK;
}

static const char *find_member(const file_list *files, const char *name) {
    for (size_t i = 0; i < files->count; i++)
        if (strcmp(files->names[i], name) == 0)
            return files->names[i];
    return NULL;
}

bool file_list_has(const file_list *files, const char *name) {
    return find_member(files, name) != NULL;
}

void file_list_free(file_list *files) {
    for (size_t i = 0; i < files->count; i++)
        free(files->names[i]);
    free((void *)files->names);
    *files = (file_list){0};
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void file_list_sort(file_list *files) {
    if (files->count)
        qsort((void *)files->names, files->count, sizeof *files->names, compare_names);
}

/* Divides one folder's entries into files and further folders. `prefix` is empty or ends in '/'. */
static bp_status read_entries(const char *root, const char *prefix, file_list *files,
                              file_list *folders, bp_error *error) {
    hub_path path = hub_path_of("%s/%s", root, prefix);
    DIR *listing = opendir(path.text);
    if (!listing && (errno == ENOENT || errno == ENOTDIR))
        return BP_OK;
    if (!listing)
        return cache_failure(path.text, error);

    bp_status status = BP_OK;
    for (struct dirent *entry = readdir(listing); entry && status == BP_OK;
         entry = readdir(listing)) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;

        struct stat about;
        hub_path whole = hub_path_of("%s%s", path.text, entry->d_name);
        bool is_folder = lstat(whole.text, &about) == 0 && S_ISDIR(about.st_mode);
        hub_path name = hub_path_of("%s%s%s", prefix, entry->d_name, is_folder ? "/" : "");
        status = file_list_add(is_folder ? folders : files, name.text, error);
    }
    closedir(listing);
    return status;
}

bp_status file_list_add_folder(file_list *files, const char *folder, bp_error *error) {
    file_list folders = {0};
    bp_status status = file_list_add(&folders, "", error);
    for (size_t i = 0; status == BP_OK && i < folders.count; i++)
        status = read_entries(folder, folders.names[i], files, &folders, error);
    file_list_free(&folders);

    file_list_sort(files);
    return status;
}

static bp_status add_indexed_shards(file_list *weights, json_t *weight_map, bp_error *error) {
    const char *tensor;
    const json_t *value;
    json_object_foreach (weight_map, tensor, value) {
        const char *shard = json_string_value(value);
        if (!shard || !is_safe_hub_path(shard) || strchr(shard, '/'))
            return FAIL(error, BP_INVALID, WEIGHTS_INDEX " names a shard with an unsafe name");
        if (weights->count > MOST_SHARDS)
            return FAIL(error, BP_INVALID, WEIGHTS_INDEX " names over %d shards", MOST_SHARDS);
        if (!file_list_has(weights, shard))
            TRY(file_list_add(weights, shard, error));
    }

    if (!weights->count)
        return FAIL(error, BP_INVALID, WEIGHTS_INDEX " names no shards");
    return BP_OK;
}

bp_status file_list_add_weights(file_list *weights, const file_list *files, const char *folder,
                                bp_error *error) {
    if (file_list_has(files, WEIGHTS_FILE))
        return file_list_add(weights, WEIGHTS_FILE, error);

    json_t *index;
    TRY(read_json(folder, WEIGHTS_INDEX, &index, error));
    bp_status status = add_indexed_shards(weights, json_object_get(index, "weight_map"), error);
    json_decref(index);
    return status;
}

bool is_gguf_name(const char *name) {
    size_t length = strlen(name), extension = strlen(".gguf");
    return length > extension && strcasecmp(name + length - extension, ".gguf") == 0 &&
           is_safe_hub_path(name);
}

bool is_extra_template(const char *name) {
    return starts_with(name, EXTRA_TEMPLATES) && ends_with(name, ".jinja") &&
           is_safe_hub_path(name);
}

unsigned count_gguf_shards(const char *name) {
    size_t stem;
    unsigned count;
    return parse_shard_name(name, &stem, &count) ? count : 1;
}

hub_path name_gguf_shard(const char *name, unsigned shard) {
    size_t stem;
    unsigned count;
    if (!parse_shard_name(name, &stem, &count))
        return hub_path_of("%s", name);
    return hub_path_of("%.*s%05u-of-%05u.gguf", (int)stem, name, shard, count);
}

bool is_same_gguf_model(const char *a, const char *b) {
    hub_path first_of_a = name_gguf_shard(a, 1), first_of_b = name_gguf_shard(b, 1);
    return strcmp(first_of_a.text, first_of_b.text) == 0;
}

static const char *without_folder(const char *name) {
    const char *slash = strrchr(name, '/');
    return slash ? slash + 1 : name;
}

/* Image encoders and importance matrices are GGUF files too, and lie beside the models. */
static bool is_gguf_model(const char *name) {
    const char *base = without_folder(name);
    return is_gguf_name(name) && !is_projector_name(name) && !starts_with(base, "imatrix") &&
           !ends_with(base, ".imatrix.gguf");
}

/* Only a whole word counts, so F16 isn't BF16, and Q2_K isn't Q2_K_L. */
bool name_has_type(const char *name, const char *type) {
    for (const char *at = strcasestr(name, type); at; at = strcasestr(at + 1, type)) {
        bool starts_word = at == name || strchr("-_./ ", at[-1]);
        if (starts_word && strchr("-./ ", at[strlen(type)]))
            return true;
    }
    return false;
}

/* Some repositories have a "dynamic" mix, UD-Q4_K_M, beside or instead of the plain Q4_K_M. */
static bool is_dynamic_mix(const char *name, const char *type) {
    return name_has_type(name, hub_path_of("UD-%s", type).text);
}

static bool has_plain_mix(const file_list *files, const char *type) {
    for (size_t i = 0; i < files->count; i++) {
        const char *name = files->names[i];
        if (is_gguf_model(name) && name_has_type(name, type) && !is_dynamic_mix(name, type))
            return true;
    }
    return false;
}

/* Adds one file of each GGUF model that has the type, or of every one if that is empty. */
static bp_status find_gguf_models(const file_list *files, const char *type, file_list *models,
                                  bp_error *error) {
    bool skips_dynamic = *type && has_plain_mix(files, type);

    for (size_t i = 0; i < files->count; i++) {
        const char *name = files->names[i];
        if (!is_gguf_model(name) || (*type && !name_has_type(name, type)))
            continue;
        if (skips_dynamic && is_dynamic_mix(name, type))
            continue;

        /* Listings are sorted, so a model's shards are neighbours. */
        if (!models->count || !is_same_gguf_model(models->names[models->count - 1], name))
            TRY(file_list_add(models, name, error));
    }
    return BP_OK;
}

/* The length of the words that start every name, such as "Llama-3-8B-". */
static size_t measure_common_start(const file_list *models) {
    const char *first = without_folder(models->names[0]);
    size_t length = strlen(first);
    for (size_t i = 0; i < models->count; i++) {
        const char *base = without_folder(models->names[i]);
        while (length && strncmp(base, first, length) != 0)
            length--;
    }

    while (length && !strchr("-.", first[length - 1]))
        length--;
    return length;
}

/* What is left of a file's name without its folder, the common start and the ending. */
static hub_path shorten_to_type(const char *name, size_t common_start) {
    const char *base = without_folder(name);

    size_t end = strlen(base) - strlen(".gguf"), stem;
    unsigned count;
    if (parse_shard_name(base, &stem, &count))
        end = stem - 1;

    if (end <= common_start)
        return hub_path_of("%s", base);
    return hub_path_of("%.*s", (int)(end - common_start), base + common_start);
}

/* The models' files if they all fit in a message, and otherwise their types. */
static hub_path describe_models(const file_list *models) {
    enum { ROOM = 600 };
    size_t length = 0;
    for (size_t i = 0; i < models->count; i++)
        length += strlen(models->names[i]) + 2;

    bool shows_types = length > ROOM && models->count > 1;
    size_t common_start = shows_types ? measure_common_start(models) : 0;
    hub_path text = {""};
    for (size_t i = 0; i < models->count; i++) {
        hub_path item = hub_path_of("%s", models->names[i]);
        if (shows_types)
            item = shorten_to_type(models->names[i], common_start);

        if (i && strlen(text.text) + strlen(item.text) > ROOM)
            return hub_path_of("%s and %zu more", text.text, models->count - i);
        text = hub_path_of("%s%s%s", text.text, i ? ", " : "", item.text);
    }
    return text;
}

static bp_status refuse_missing(const hub_name *name, const file_list *files, bp_error *error) {
    file_list models = {0};
    bp_status status = find_gguf_models(files, "", &models, error);
    hub_path choices = describe_models(&models);
    const char *lead_in = models.count ? "; it has " : "";
    file_list_free(&models);
    TRY(status);

    if (name->file[0])
        return FAIL(error, BP_NOT_FOUND, "%s has no file %s%s%s", name->repository, name->file,
                    lead_in, choices.text);
    return FAIL(error, BP_NOT_FOUND, "%s has no GGUF model of the type %s%s%s", name->repository,
                name->type, lead_in, choices.text);
}

static bp_status refuse_without_weights(const hub_name *name, const file_list *files,
                                        bp_error *error) {
    static const struct {
        const char *ending, *verdict;
    } clues[] = {
        {"adapter_config.json", "it is an adapter; name a model that it has been merged into"},
        {"model_index.json", "it is a diffusion pipeline, not a language model"},
        {"pytorch_model.bin", "it has only a PyTorch checkpoint"},
        {"pytorch_model.bin.index.json", "it has only a PyTorch checkpoint"},
        {".onnx", "it is for ONNX Runtime"},
        {".safetensors", "its safetensors have other names; fetch one as hf:OWNER/NAME/FILE"},
    };
    const char *verdict = NULL;
    for (size_t clue = 0; clue < COUNT_OF(clues) && !verdict; clue++)
        for (size_t i = 0; i < files->count; i++)
            if (ends_with(files->names[i], clues[clue].ending))
                verdict = clues[clue].verdict;

    for (size_t i = 0; i < files->count; i++)
        if (!is_safe_hub_path(files->names[i]))
            verdict = "files with unsafe names were passed over";

    return FAIL(error, BP_UNSUPPORTED, "%s has neither " WEIGHTS_FILE " nor a GGUF model%s%s",
                name->repository, verdict ? ": " : "", verdict ? verdict : "");
}

/* Leaves *file null if there is none. */
static bp_status choose_gguf_model(const hub_name *name, const file_list *files, const char **file,
                                   bp_error *error) {
    file_list models = {0};
    bp_status status = find_gguf_models(files, name->type, &models, error);
    if (status == BP_OK && models.count == 1)
        *file = find_member(files, models.names[0]);

    if (status == BP_OK && models.count > 1) {
        hub_path choices = describe_models(&models);
        status = FAIL(error, BP_INVALID,
                      "several GGUF models fit; name one as hf:%s:TYPE, or with /FILE: %s",
                      name->repository, choices.text);
    }
    file_list_free(&models);
    return status;
}

bp_status choose_hub_file(const hub_name *name, const file_list *files, bool needs_weights,
                          const char **file, bp_error *error) {
    *file = NULL;
    bool has_safetensors =
        file_list_has(files, WEIGHTS_FILE) || file_list_has(files, WEIGHTS_INDEX);
    if (name->file[0])
        *file = find_member(files, name->file);
    else if (name->type[0] || !has_safetensors)
        TRY(choose_gguf_model(name, files, file, error));

    if (*file)
        return BP_OK;
    if (name->file[0] || name->type[0])
        return refuse_missing(name, files, error);
    if (has_safetensors || (!needs_weights && file_list_has(files, "tokenizer.json")))
        return BP_OK;
    return refuse_without_weights(name, files, error);
}

bool has_folder_model(const file_list *files) {
    bool has_gguf = false;
    for (size_t i = 0; i < files->count; i++) {
        if (ends_with(files->names[i], ".safetensors"))
            return true;
        has_gguf |= is_gguf_name(files->names[i]);
    }
    return files->count && !has_gguf;
}
