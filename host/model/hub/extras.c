/* The files that only some models have: an image processor's settings, the modules of
 * sentence-transformers, and a GGUF model's image encoder. */
#include <fnmatch.h>

#include "host/model/files/files.h"
#include "hub.h"

bool is_module_file(const char *name) {
    static const char *const patterns[] = {"sentence_bert_config.json",
                                           "config_sentence_transformers.json",
                                           "[0-9]*_*/config.json", ("[0-9]*_*/" WEIGHTS_FILE)};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], name, FNM_PATHNAME) == 0)
            return is_safe_hub_path(name);
    return false;
}

static bool may_see(const json_t *config, const char *repository) {
    (void)repository;
    return json_object_get(config, "vision_config") != NULL;
}

/* Some are saved as language models, and only their names tell. */
static bool may_embed(const json_t *config, const char *repository) {
    const json_t *classes = json_object_get(config, "architectures");
    const char *name = json_string_value(json_array_get(classes, 0));
    bool is_encoder = name && !strstr(name, "CausalLM") && !strstr(name, "LMHead") &&
                      !strstr(name, "ConditionalGeneration");
    return is_encoder || strcasestr(repository, "embed") || strcasestr(repository, "rerank");
}

const extra_file extra_files[] = {
    {"preprocessor_config.json", may_see},
    {"processor_config.json", may_see},
    {"modules.json", may_embed},
    {NULL, NULL},
};

bool is_projector_name(const char *name) {
    const char *slash = strrchr(name, '/');
    return is_gguf_name(name) && strcasestr(slash ? slash + 1 : name, "mmproj");
}

/* Sixteen bits lose nothing, and more gain nothing. */
static int rank_projector(const char *name) {
    static const char *const types[] = {"F16", "BF16", "F32", "Q8_0"};
    int rank = 0;
    while (rank < (int)COUNT_OF(types) && !name_has_type(name, types[rank]))
        rank++;
    return rank;
}

static size_t measure_folder(const char *name) {
    const char *slash = strrchr(name, '/');
    return slash ? (size_t)(slash + 1 - name) : 0;
}

const char *choose_projector(const file_list *files, const char *model) {
    if (!is_gguf_name(model) || is_projector_name(model))
        return NULL;

    const char *best = NULL;
    for (size_t i = 0; i < files->count; i++) {
        const char *name = files->names[i];
        size_t folder = measure_folder(name);
        if (!is_projector_name(name) || strncmp(name, model, folder) != 0)
            continue;

        if (!best || folder > measure_folder(best) ||
            (folder == measure_folder(best) && rank_projector(name) < rank_projector(best)))
            best = name;
    }
    return best;
}
