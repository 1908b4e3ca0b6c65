/* Finds a model in the cache, and judges whether it can be used without asking the server. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/model/files/files.h"
#include "pull.h"

/* Ends the name of a file in no-weights/ that holds a GGUF model's metadata. */
#define METADATA_SUFFIX ".metadata"
/* Larger JSON would take too long to parse twice at every start. */
#define LARGEST_PARSED_JSON (256 * KIB)

/* A file that was cut short, or zeroed by a crash, has lost its closing brace. */
static bool ends_like_json(const char *path, off_t size) {
    char tail[64];
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;

    ssize_t length = pread(descriptor, tail, sizeof tail, size - (off_t)sizeof tail);
    close(descriptor);
    while (length > 0 && tail[length - 1] && strchr(" \t\r\n", tail[length - 1]))
        length--;
    return length > 0 && tail[length - 1] == '}';
}

bool companion_looks_whole(const char *folder, const char *name) {
    hub_path path = hub_path_of("%s/%s", folder, name);
    struct stat about;
    if (stat(path.text, &about) != 0)
        return false;
    if (!ends_with(name, ".json"))
        return about.st_size > 0;
    if ((uint64_t)about.st_size > LARGEST_PARSED_JSON)
        return ends_like_json(path.text, about.st_size);

    json_t *root = NULL;
    bp_status status = read_json(folder, name, &root, NULL);
    json_decref(root);
    return status == BP_OK;
}

static bp_status try_opening(const char *path) {
    bp_model *model = NULL;
    bp_error ignored;
    bp_status status = open_model_files(path, &model, &ignored);
    bp_model_close(model);
    return status;
}

static bool is_readable(const char *folder, const char *name) {
    hub_path path = hub_path_of("%s/%s", folder, name);
    return access(path.text, R_OK) == 0;
}

/* Leaves out links whose blobs are gone. */
static bp_status list_readable_files(const char *folder, file_list *files, bp_error *error) {
    file_list entries = {0};
    bp_status status = file_list_add_folder(&entries, folder, error);
    for (size_t i = 0; status == BP_OK && i < entries.count; i++)
        if (is_readable(folder, entries.names[i]))
            status = file_list_add(files, entries.names[i], error);
    file_list_free(&entries);
    return status;
}

static bp_status link_companions(const char *source, const char *folder, const char *commit,
                                 bp_error *error) {
    file_list files = {0};
    bp_status status = list_readable_files(source, &files, error);
    for (size_t i = 0; status == BP_OK && i < files.count; i++) {
        const char *name = files.names[i];
        bool is_companion = is_extra_template(name);
        for (const companion_file *file = companion_files; file->name; file++)
            is_companion |= strcmp(name, file->name) == 0;
        if (!is_companion)
            continue;

        hub_path link = hub_path_of("%s/%s", folder, name);
        hub_path target =
            hub_path_of("%s../../../snapshots/%s/%s", strchr(name, '/') ? "../" : "", commit, name);
        status = make_cache_folders(link.text, error);
        if (status == BP_OK && symlink(target.text, link.text) != 0 && errno != EEXIST)
            status = cache_failure(link.text, error);
    }
    file_list_free(&files);
    return status;
}

bp_status find_weightless_model(const cached_repository *repository, const char *commit,
                                hub_path *folder, bp_error *error) {
    hub_path source = snapshot_folder(repository, commit);
    bool has_weights =
        is_readable(source.text, WEIGHTS_FILE) || is_readable(source.text, WEIGHTS_INDEX);
    *folder = source;
    if (!has_weights || try_opening(source.text) == BP_OK)
        return BP_OK;

    *folder = weightless_folder(repository, commit);
    return link_companions(source.text, folder->text, commit, error);
}

bp_status find_file_result(const pull_request *request, const char *commit, const char *file,
                           hub_path *path, bp_error *error) {
    hub_path folder = snapshot_folder(&request->repository, commit);
    *path = hub_path_of("%s/%s", folder.text, file);
    if (request->name.file[0] || request->name.type[0] || strchr(file, '/'))
        return BP_OK;

    /* A repository's name gives its folder, unless other files would make that another model. */
    file_list files = {0};
    bp_status status = file_list_add_folder(&files, folder.text, error);
    size_t count = 0;
    for (size_t i = 0; i < files.count; i++)
        count += !is_projector_name(files.names[i]);
    if (status == BP_OK && count == count_gguf_shards(file) && ends_with(file, ".gguf"))
        *path = folder;
    file_list_free(&files);
    return status;
}

/* One snapshot, while it is judged. */
typedef struct {
    const pull_request *request;
    const char *commit;
    hub_path folder;
    file_list files;  /* that it has */
    file_list needed; /* those of them that the request uses */
    cached_copy *copy;
} examination;

static void lower_state(examination *exam, copy_state state) {
    exam->copy->state = MIN(exam->copy->state, state);
}

static bp_status need_file(examination *exam, const char *name, bp_error *error) {
    if (!file_list_has(&exam->files, name)) {
        lower_state(exam, COPY_MISSING);
        return BP_OK;
    }
    return file_list_add(&exam->needed, name, error);
}

static bp_status examine_companions(examination *exam, bp_error *error) {
    const pull_request *request = exam->request;
    for (const companion_file *file = companion_files; file->name; file++) {
        if (!pull_wants(request, file))
            continue;

        bool is_required =
            strcmp(file->name, "tokenizer.json") == 0 && pull_needs_tokenizer(request);
        if (is_required || file_list_has(&exam->files, file->name)) {
            TRY(need_file(exam, file->name, error));
            if (!companion_looks_whole(exam->folder.text, file->name))
                lower_state(exam, COPY_DAMAGED);
        } else if (!is_known_absent(&request->repository, exam->commit, file->name)) {
            bool is_config = strcmp(file->name, "config.json") == 0;
            lower_state(exam, is_config ? COPY_MISSING : COPY_UNCONFIRMED);
        }
    }
    return BP_OK;
}

static void examine_extras(examination *exam) {
    const pull_request *request = exam->request;
    json_t *config = NULL;
    (void)read_json(exam->folder.text, "config.json", &config, NULL);

    for (const extra_file *file = extra_files; file->name; file++)
        if (file->may_matter(config, request->name.repository) &&
            !file_list_has(&exam->files, file->name) &&
            !is_known_absent(&request->repository, exam->commit, file->name))
            lower_state(exam, COPY_UNCONFIRMED);
    json_decref(config);
}

static bp_status examine_folder(examination *exam, bp_error *error) {
    TRY(examine_companions(exam, error));
    if (exam->copy->state == COPY_MISSING)
        return BP_OK;
    if (pull_has_flag(exam->request, BP_PULL_NO_WEIGHTS))
        return find_weightless_model(&exam->request->repository, exam->commit, &exam->copy->path,
                                     error);

    examine_extras(exam);
    file_list weights = {0};
    if (file_list_add_weights(&weights, &exam->files, exam->folder.text, NULL) != BP_OK)
        lower_state(exam, COPY_DAMAGED);

    bp_status status = BP_OK;
    for (size_t i = 0; status == BP_OK && i < weights.count; i++)
        status = need_file(exam, weights.names[i], error);
    file_list_free(&weights);

    exam->copy->path = exam->folder;
    return status;
}

hub_path metadata_file(const cached_repository *repository, const char *commit, const char *file) {
    hub_path folder = weightless_folder(repository, commit);
    hub_path first = name_gguf_shard(file, 1);
    return hub_path_of("%s/%s" METADATA_SUFFIX, folder.text, first.text);
}

static bp_status examine_file(examination *exam, const char *file, bp_error *error) {
    const pull_request *request = exam->request;

    /* A repository's own name means its safetensors, if it has any. */
    bool is_named = request->name.file[0] || request->name.type[0];
    if (!is_named && !(is_known_absent(&request->repository, exam->commit, WEIGHTS_FILE) &&
                       is_known_absent(&request->repository, exam->commit, WEIGHTS_INDEX)))
        lower_state(exam, COPY_UNCONFIRMED);

    exam->copy->path = metadata_file(&request->repository, exam->commit, file);
    if (pull_has_flag(request, BP_PULL_NO_WEIGHTS) && access(exam->copy->path.text, R_OK) == 0)
        return BP_OK;

    for (unsigned shard = 1; shard <= count_gguf_shards(file); shard++) {
        hub_path name = name_gguf_shard(file, shard);
        TRY(need_file(exam, name.text, error));
    }
    return find_file_result(request, exam->commit, file, &exam->copy->path, error);
}

/* Counts the GGUF models of which only the metadata was fetched as present. */
static bp_status add_weightless_models(examination *exam, bp_error *error) {
    hub_path folder = weightless_folder(&exam->request->repository, exam->commit);
    file_list entries = {0};
    bp_status status = file_list_add_folder(&entries, folder.text, error);
    for (size_t i = 0; status == BP_OK && i < entries.count; i++) {
        char *name = entries.names[i];
        if (!ends_with(name, METADATA_SUFFIX))
            continue;

        name[strlen(name) - strlen(METADATA_SUFFIX)] = 0;
        status = file_list_add(&exam->files, name, error);
    }
    file_list_free(&entries);
    file_list_sort(&exam->files);
    return status;
}

/* A link names its blob, and so its checksum, which needs no server. */
static bp_status verify_needed_files(examination *exam, bp_error *error) {
    for (size_t i = 0; i < exam->needed.count; i++) {
        remote_file file = {.name = exam->needed.names[i]};
        hub_path path = hub_path_of("%s/%s", exam->folder.text, file.name), blob;
        if (!read_blob_name(path.text, &blob) || !is_hash_text(blob.text))
            continue;

        bool matches;
        format_into(file.hash, sizeof file.hash, "%s", blob.text);
        TRY(compare_checksum(path.text, &file, &exam->request->options, &matches, error));
        if (!matches)
            return FAIL(error, BP_FAILED,
                        "%s doesn't match its checksum; pull it again when the hub can be reached",
                        path.text);
    }
    return BP_OK;
}

static bp_status examine_files(examination *exam, bool verifies, bp_error *error) {
    const pull_request *request = exam->request;
    bool needs_weights = !pull_has_flag(request, BP_PULL_NO_WEIGHTS);
    TRY(list_readable_files(exam->folder.text, &exam->files, error));
    if (!needs_weights)
        TRY(add_weightless_models(exam, error));

    const char *file;
    if (choose_hub_file(&request->name, &exam->files, needs_weights, &file, NULL) != BP_OK)
        lower_state(exam, COPY_MISSING);
    else if (file)
        TRY(examine_file(exam, file, error));
    else
        TRY(examine_folder(exam, error));

    if (exam->copy->state == COPY_MISSING)
        return BP_OK;
    if (verifies)
        return verify_needed_files(exam, error);

    bool is_model = !file || is_gguf_name(file);
    if (is_model && try_opening(exam->copy->path.text) == BP_INVALID)
        lower_state(exam, COPY_DAMAGED);
    return BP_OK;
}

static bp_status examine_snapshot(const pull_request *request, bool verifies, cached_copy *copy,
                                  bp_error *error) {
    examination exam = {.request = request,
                        .commit = copy->snapshot.commit,
                        .folder = snapshot_folder(&request->repository, copy->snapshot.commit),
                        .copy = copy};
    bool is_unclaimed = copy->snapshot.relation == SNAPSHOT_UNCLAIMED;
    copy->state = is_unclaimed ? COPY_UNCONFIRMED : COPY_COMPLETE;

    bp_status status = examine_files(&exam, verifies, error);
    file_list_free(&exam.files);
    file_list_free(&exam.needed);
    return status;
}

bp_status verify_cached_copy(const pull_request *request, const cached_copy *copy,
                             bp_error *error) {
    cached_copy again = *copy;
    return examine_snapshot(request, true, &again, error);
}

bp_status find_cached_copy(const pull_request *request, cached_copy *copy, bp_error *error) {
    *copy = (cached_copy){.state = COPY_MISSING};
    snapshot_list snapshots;
    bp_status status =
        list_snapshots(&request->repository, request->name.revision, &snapshots, error);

    for (size_t i = 0; status == BP_OK && i < snapshots.count; i++) {
        if (copy->state != COPY_MISSING || snapshots.items[i].relation == SNAPSHOT_UNRELATED)
            break;
        copy->snapshot = snapshots.items[i];
        status = examine_snapshot(request, false, copy, error);
    }
    free(snapshots.items);
    return status;
}
