/* Finds a model's encoder and its family, and has that describe it. */
#include "family.h"
#include "host/model/architectures/architectures.h"

/* Far above any real encoder's. */
#define LONGEST_TOKEN_SIDE 1024
#define LONGEST_TILE_SIDE 4096

static const vision_family *const families[] = {&smolvlm_vision, &gemma3_vision, &qwen3vl_vision,
                                                &qwen35_vision,  &gemma4_vision, &unified_vision};

static bool is_listed(const char *name, const char *const *names, size_t count) {
    for (size_t i = 0; i < count && names[i]; i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

/* A null type is any. Null if there is no such family. */
static const vision_family *find_family(const bp_model *files, const char *projector_type) {
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const vision_family *family = families[i];
        bool fits;
        if (files->config)
            fits =
                is_listed(files->architecture, family->model_types, COUNT_OF(family->model_types));
        else
            fits = is_listed(files->architecture, family->architectures,
                             COUNT_OF(family->architectures));

        if (fits && (!projector_type || strcmp(projector_type, family->projector_type) == 0))
            return family;
    }
    return NULL;
}

static bp_status refuse_images(const bp_model *files, bp_error *error) {
    if (json_is_object(json_object_get(files->config, "vision_config")))
        return FAIL(error, BP_UNSUPPORTED, "the image encoder of '%s' models isn't supported",
                    files->architecture);
    return FAIL(error, BP_UNSUPPORTED, "the model takes only text, and no images");
}

/* Folders ------------------------------------------------------------------------------------ */

/* As in Transformers, the newer file counts if it has the settings. Null if neither is there. */
static bp_status read_processor_file(const char *folder, json_t **values, bp_error *error) {
    json_t *newer = NULL;
    if (folder_has(folder, "processor_config.json"))
        TRY(read_json(folder, "processor_config.json", &newer, error));
    *values = json_incref(json_object_get(newer, "image_processor"));
    json_decref(newer);

    if (*values || !folder_has(folder, "preprocessor_config.json"))
        return BP_OK;
    return read_json(folder, "preprocessor_config.json", values, error);
}

static bp_status describe_folder(vision_settings *from, vision_model *vision) {
    const bp_model *files = from->text.model;
    const json_t *tower = json_object_get(files->config, "vision_config");
    if (!json_is_object(tower))
        return refuse_images(files, from->text.error);

    json_t *processor;
    TRY(read_processor_file(files->path, &processor, from->text.error));
    from->whole = settings_within(&from->text, files->config);
    from->tower = settings_within(&from->text, tower);
    from->processor = settings_within(&from->text, processor);
    from->text.values = json_object_get(files->config, "text_config");

    vision->files = files;
    bp_status status = vision->family->describe(from, vision);
    json_decref(processor);
    if (status != BP_OK)
        prefix_error(from->text.error, "%s: its image encoder", files->path);
    return status;
}

/* GGUF --------------------------------------------------------------------------------------- */

static bp_status match_projector(const bp_model *projector, const vision_settings *from,
                                 const vision_family **family, bp_error *error) {
    const bp_model *files = from->text.model;
    char type[64];
    read_projector_type(projector, type, sizeof type);
    if (!*type)
        return FAIL(error, BP_INVALID, "%s isn't an image encoder (an mmproj file)",
                    projector->path);

    *family = find_family(files, type);
    if (!*family)
        return FAIL(
            error, BP_UNSUPPORTED,
            "%s is an image encoder of the type '%s', which isn't supported for '%s' models",
            projector->path, type, files->architecture);

    double width = number_or(projector, "clip.vision.projection_dim", 0);
    if (width != (double)from->language->width)
        return FAIL(error, BP_INVALID,
                    "%s is for another model: it gives rows of %g values, but this one takes %jd",
                    projector->path, width, (intmax_t)from->language->width);
    return BP_OK;
}

static bool fits_model(const bp_model *projector, const void *from) {
    const vision_family *family;
    return match_projector(projector, from, &family, NULL) == BP_OK;
}

static bp_status describe_projector(vision_settings *from, vision_model *vision) {
    const bp_model *files = from->text.model;
    bp_error *error = from->text.error;
    json_t *own = NULL, *text = NULL;
    bp_status status = gather_gguf_settings(vision->files, "clip", &own, error);
    if (status == BP_OK)
        status = gather_gguf_settings(files, files->architecture, &text, error);

    from->text.values = text;
    from->whole = from->tower = from->processor =
        (settings){.model = vision->files, .values = own, .is_gguf = true, .error = error};
    if (status == BP_OK)
        status = vision->family->describe(from, vision);

    json_decref(own);
    json_decref(text);
    if (status != BP_OK)
        prefix_error(error, "%s", vision->files->path);
    return status;
}

static bp_status describe_gguf(vision_settings *from, const char *path, vision_model *vision) {
    bp_error *error = from->text.error;
    if (path)
        TRY(open_model_files(path, &vision->projector, error));
    else
        TRY(open_projector_beside(from->text.model, fits_model, from, &vision->projector, error));

    vision->files = vision->projector;
    TRY(match_projector(vision->projector, from, &vision->family, error));
    return describe_projector(from, vision);
}

/* Either ------------------------------------------------------------------------------------- */

static bp_status settle_sizes(vision_model *vision, bp_error *error) {
    const processor_description *processor = &vision->processor;
    const tower_description *tower = &vision->tower;
    int64_t side = MIN(tower->patch, LONGEST_TILE_SIDE) * tower->merge;
    if (side > LONGEST_TOKEN_SIDE || processor->tile_side > LONGEST_TILE_SIDE ||
        processor->tile_side % side)
        return FAIL(error, BP_UNSUPPORTED,
                    "%s: its image encoder can't make tokens from squares of %jd pixels",
                    vision->files->path, (intmax_t)side);

    int64_t pixels = MAX(processor->tile_side * processor->tile_side, processor->most_pixels);
    if (vision->rules.sight != TILES_SEE_BACK)
        vision->rules.longest_block = pixels / (side * side);
    return BP_OK;
}

static bp_status describe_vision(const bp_model *files, vision_options options,
                                 vision_model *vision, bp_error *error) {
    model_description language;
    vision_settings from = {.text = {.model = files, .is_gguf = !files->config, .error = error},
                            .language = &language,
                            .most_tokens = options.most_tokens};
    bp_status status = describe_model(files, &language, NULL, error);
    if (status == BP_OK && files->config)
        status = describe_folder(&from, vision);
    else if (status == BP_OK)
        status = describe_gguf(&from, options.projector, vision);

    vision->rules.width = language.width;
    free_description(&language);
    TRY(status);
    return settle_sizes(vision, error);
}

bp_status open_vision(const bp_model *files, vision_options options, vision_model **vision,
                      bp_error *error) {
    *vision = NULL;
    const vision_family *family = find_family(files, NULL);
    if (files->config && options.projector)
        return FAIL(error, BP_INVALID,
                    "a projector file goes with a GGUF model, not with a folder");
    if (!family && !options.projector)
        return refuse_images(files, error);

    vision_model *made = NEW_ARRAY(vision_model, 1);
    if (!made)
        return NO_MEMORY(error);

    made->family = family;
    bp_status status = describe_vision(files, options, made, error);
    if (status == BP_OK)
        *vision = made;
    else
        close_vision(made);
    return status;
}

void close_vision(vision_model *vision) {
    if (vision)
        bp_model_close(vision->projector);
    free(vision);
}

const image_rules *rules_of_vision(const vision_model *vision) {
    return &vision->rules;
}

const char *path_of_vision(const vision_model *vision) {
    return vision->files->path;
}
