/* Fetches the files that a request needs. What describes a model comes first, so that one that is
 * unfit for its purpose is refused before its weights are fetched. */
#include "host/model/architectures/architectures.h"
#include "host/model/files/files.h"
#include "host/model/quantize/quantize.h"
#include "pull.h"

#define PURPOSES (BP_PULL_TO_RUN | BP_PULL_TO_TOKENIZE | BP_PULL_TO_CHAT | BP_PULL_TO_QUANTIZE)

static bp_status check_text_parts(const pull_request *request, const bp_model *model,
                                  bp_error *error) {
    bp_tokenizer *tokenizer;
    TRY(bp_tokenizer_create(model, &tokenizer, error));

    bp_chat_template *chat = NULL;
    bp_status status = BP_OK;
    if (pull_has_flag(request, BP_PULL_TO_CHAT))
        status = bp_chat_template_create(tokenizer, NULL, &chat, error);
    bp_chat_template_destroy(chat);
    bp_tokenizer_destroy(tokenizer);
    return status;
}

static bp_status check_fitness(const pull_request *request, const bp_model *model,
                               bp_error *error) {
    if (pull_has_flag(request, BP_PULL_TO_RUN))
        TRY(check_runnable(model, error));
    if (pull_has_flag(request, BP_PULL_TO_QUANTIZE))
        TRY(check_quantizable(model, error));
    if (pull_has_flag(request, BP_PULL_TO_TOKENIZE | BP_PULL_TO_CHAT))
        TRY(check_text_parts(request, model, error));
    return BP_OK;
}

/* The checks name the model by its path in the cache, which tells the user little. */
static void name_refused_model(const pull_request *request, const char *path, bp_error *error) {
    bp_error cause = *error;
    const char *reason = cause.message;
    if (starts_with(reason, path) && starts_with(reason + strlen(path), ": "))
        reason += strlen(path) + strlen(": ");
    format_into(error->message, sizeof error->message, "hf:%s: %s", request->name.repository,
                reason);
}

static bp_status describe_file(const model_fetch *fetch, const char *name, remote_file *file,
                               bp_error *error) {
    *file = (remote_file){.name = name, .commit = fetch->commit};
    if (!file_list_has(fetch->files, name))
        return FAIL(error, BP_NOT_FOUND, "%s lacks %s, which is a part of the model",
                    fetch->request->name.repository, name);
    return request_description(fetch->client, file, error);
}

static bp_status fetch_file(const model_fetch *fetch, const char *name, download_preview *preview,
                            bp_error *error) {
    remote_file file;
    TRY(describe_file(fetch, name, &file, error));
    return download_file(fetch->client, &fetch->request->repository, &file, fetch->verifies,
                         preview, error);
}

/* People edit a cached config.json, so only a refresh replaces one that can be read. */
static bp_status fetch_companion(const model_fetch *fetch, const char *name, bp_error *error) {
    const pull_request *request = fetch->request;
    hub_path folder = snapshot_folder(&request->repository, fetch->commit);
    if (!pull_has_flag(request, BP_PULL_REFRESH) && companion_looks_whole(folder.text, name))
        return BP_OK;

    remote_file file;
    TRY(describe_file(fetch, name, &file, error));
    if (file.size == UNKNOWN_SIZE)
        file.limit = LARGEST_JSON;
    else if (file.size > LARGEST_JSON)
        return FAIL(error, BP_INVALID, "%s/%s has %s, which is past the limit of %s",
                    request->name.repository, name, format_size(file.size).text,
                    format_size(LARGEST_JSON).text);
    return download_file(fetch->client, &request->repository, &file, true, NULL, error);
}

static bp_status fetch_tokenizer(const model_fetch *fetch, bp_error *error) {
    const file_list *files = fetch->files;
    if (pull_needs_tokenizer(fetch->request) && !file_list_has(files, "tokenizer.json"))
        return FAIL(error, BP_UNSUPPORTED,
                    "%s has no tokenizer.json, and Backplane reads no other kind of tokenizer from "
                    "a folder; look for a GGUF version of the model",
                    fetch->request->name.repository);

    for (size_t i = 0; i < files->count; i++)
        if (is_extra_template(files->names[i]))
            TRY(fetch_companion(fetch, files->names[i], error));

    for (const companion_file *file = companion_files; file->name; file++)
        if (file->is_tokenizers && file_list_has(files, file->name))
            TRY(fetch_companion(fetch, file->name, error));
    return BP_OK;
}

/* Checks the folder for those of the request's purposes that are among `purposes`. */
static bp_status check_folder(const model_fetch *fetch, uint32_t purposes, bp_error *error) {
    pull_request request = *fetch->request;
    request.options.flags &= purposes;
    if (!request.options.flags)
        return BP_OK;

    hub_path folder;
    bp_model *model = NULL;
    TRY(find_weightless_model(&request.repository, fetch->commit, &folder, error));
    bp_status status = open_model_files(folder.text, &model, error);
    if (status == BP_OK)
        status = check_fitness(&request, model, error);
    bp_model_close(model);

    if (status != BP_OK)
        name_refused_model(&request, folder.text, error);
    return status;
}

static bp_status fetch_safetensors(const model_fetch *fetch, const char *folder, bp_error *error) {
    if (!file_list_has(fetch->files, WEIGHTS_FILE))
        TRY(fetch_companion(fetch, WEIGHTS_INDEX, error));

    file_list weights = {0};
    bp_status status = file_list_add_weights(&weights, fetch->files, folder, error);
    for (size_t i = 0; status == BP_OK && i < weights.count; i++)
        status = fetch_file(fetch, weights.names[i], NULL, error);
    file_list_free(&weights);
    return status;
}

static bp_status fetch_extras(const model_fetch *fetch, bp_error *error) {
    const file_list *files = fetch->files;
    for (size_t i = 0; i < files->count; i++) {
        const char *name = files->names[i];
        if (is_module_file(name) && ends_with(name, ".json"))
            TRY(fetch_companion(fetch, name, error));
        else if (is_module_file(name))
            TRY(fetch_file(fetch, name, NULL, error));
    }

    for (const extra_file *file = extra_files; file->name; file++)
        if (file_list_has(files, file->name))
            TRY(fetch_companion(fetch, file->name, error));
    return BP_OK;
}

static bp_status fetch_folder(const model_fetch *fetch, hub_path *path, bp_error *error) {
    const pull_request *request = fetch->request;
    for (const companion_file *file = companion_files; file->name; file++)
        if (!file->is_tokenizers && file_list_has(fetch->files, file->name))
            TRY(fetch_companion(fetch, file->name, error));
    TRY(check_folder(fetch, BP_PULL_TO_RUN, error));

    if (!pull_has_flag(request, BP_PULL_NO_TOKENIZER))
        TRY(fetch_tokenizer(fetch, error));
    if (pull_has_flag(request, BP_PULL_NO_WEIGHTS))
        return find_weightless_model(&request->repository, fetch->commit, path, error);
    TRY(check_folder(fetch, PURPOSES & ~BP_PULL_TO_RUN, error));
    TRY(fetch_extras(fetch, error));

    *path = snapshot_folder(&request->repository, fetch->commit);
    return fetch_safetensors(fetch, path->text, error);
}

static bp_status act_on_header(const model_fetch *fetch, const bp_model *header,
                               preview_verdict *verdict, bp_error *error) {
    const pull_request *request = fetch->request;
    if (!pull_has_flag(request, BP_PULL_NO_WEIGHTS))
        return check_fitness(request, header, error);

    *verdict = PREVIEW_STOP;
    hub_path path = metadata_file(&request->repository, fetch->commit, fetch->file);
    TRY(make_cache_folders(path.text, error));
    return write_metadata_file(header, path.text, error);
}

/* A GGUF file starts with its metadata and its list of tensors. */
static bp_status judge_gguf_start(void *user, const char *path, preview_verdict *verdict,
                                  bp_error *error) {
    const model_fetch *fetch = user;
    bp_model *header = NULL;
    bool is_cut_short = false;
    bp_status status = open_gguf_header(path, &header, &is_cut_short, error);
    *verdict = is_cut_short ? PREVIEW_NEEDS_MORE : PREVIEW_GO_ON;

    /* Damage may be the download's, which its checksum will show. */
    if (is_cut_short || status == BP_INVALID)
        return BP_OK;

    if (status == BP_OK)
        status = act_on_header(fetch, header, verdict, error);
    bp_model_close(header);

    if (status != BP_OK)
        name_refused_model(fetch->request, path, error);
    return status;
}

static bp_status fetch_first_shard(model_fetch *fetch, bool *has_enough, bp_error *error) {
    const pull_request *request = fetch->request;
    hub_path name = name_gguf_shard(fetch->file, 1);
    *has_enough = false;
    if (!is_gguf_name(name.text) || !pull_has_flag(request, PURPOSES | BP_PULL_NO_WEIGHTS))
        return fetch_file(fetch, name.text, NULL, error);

    download_preview preview = {.judge = judge_gguf_start,
                                .user = fetch,
                                .wants_only_start = pull_has_flag(request, BP_PULL_NO_WEIGHTS)};
    TRY(fetch_file(fetch, name.text, &preview, error));

    /* A small or cached file had no preview. */
    hub_path folder = snapshot_folder(&request->repository, fetch->commit);
    hub_path path = hub_path_of("%s/%s", folder.text, name.text);
    if (preview.verdict == PREVIEW_NEEDS_MORE && count_gguf_shards(fetch->file) > 1)
        TRY(judge_gguf_start(fetch, path.text, &preview.verdict, error));

    *has_enough = preview.verdict == PREVIEW_STOP;
    return BP_OK;
}

static bp_status judge_and_stop(void *fetch, const char *path, preview_verdict *verdict,
                                bp_error *error) {
    TRY(judge_gguf_start(fetch, path, verdict, error));
    if (*verdict == PREVIEW_GO_ON)
        *verdict = PREVIEW_STOP;
    return BP_OK;
}

/* It comes before the model's weights, so that a copy that has those is complete. */
static bp_status fetch_projector(model_fetch *fetch, bp_error *error) {
    const char *projector = choose_projector(fetch->files, fetch->file);
    if (!projector || pull_has_flag(fetch->request, BP_PULL_NO_WEIGHTS))
        return BP_OK;

    download_preview preview = {.judge = judge_and_stop, .user = fetch, .wants_only_start = true};
    if (pull_has_flag(fetch->request, PURPOSES))
        TRY(fetch_file(fetch, name_gguf_shard(fetch->file, 1).text, &preview, error));
    return fetch_file(fetch, projector, NULL, error);
}

bp_status fetch_model(model_fetch *fetch, hub_path *path, bp_error *error) {
    if (!fetch->file)
        return fetch_folder(fetch, path, error);

    bool has_enough;
    TRY(fetch_projector(fetch, error));
    TRY(fetch_first_shard(fetch, &has_enough, error));
    if (has_enough) {
        *path = metadata_file(&fetch->request->repository, fetch->commit, fetch->file);
        return BP_OK;
    }

    for (unsigned shard = 2; shard <= count_gguf_shards(fetch->file); shard++) {
        hub_path name = name_gguf_shard(fetch->file, shard);
        TRY(fetch_file(fetch, name.text, NULL, error));
    }
    return find_file_result(fetch->request, fetch->commit, fetch->file, path, error);
}
