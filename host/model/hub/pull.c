/* Keeps models in the Hugging Face cache, which other tools share:
 *
 *   models--OWNER--NAME/blobs/HASH             a file's bytes; HASH.incomplete while they arrive
 *                       snapshots/COMMIT/FILE  a link to the blob
 *                       refs/main              the commit, written last */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "download.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

typedef struct {
    bp_pull_options options;
    char repository[256]; /* OWNER/NAME */
    const char *file;     /* empty for the whole model */
    char home[PATH_MAX], folder[PATH_MAX], locks[PATH_MAX], endpoint[1024];
    char commit[41];
    hub_client client;
} pull;

static const char *variable(const char *name, const char *fallback) {
    const char *value = secure_getenv(name);
    return value && *value ? value : fallback;
}

/* A file's name becomes a path in the cache, so it must not climb out. */
static bool is_safe_path(const char *path) {
    return *path && *path != '/' && strlen(path) < 512 && !strstr(path, "..") &&
           !strstr(path, "//") && !strstr(path, "/./") && !starts_with(path, "./") &&
           !ends_with(path, "/");
}

static bp_status parse_name(pull *job, const char *name, bp_error *error) {
    const char *owner = name + (starts_with(name, "hf:") ? 3 : 0);
    size_t owner_length = strspn(owner, NAME_CHARACTERS);
    const char *model = owner + owner_length + (owner[owner_length] == '/');
    size_t model_length = strspn(model, NAME_CHARACTERS);
    job->file = model + model_length + (model[model_length] == '/');
    if (owner == name || !owner_length || !model_length || owner_length + model_length > 200 ||
        (model[model_length] && model[model_length] != '/') || strstr(owner, "..") ||
        (*job->file && !is_safe_path(job->file)))
        return FAIL(error, BP_INVALID,
                    "'%s' isn't a model's name; write hf:OWNER/NAME or hf:OWNER/NAME/FILE", name);
    format_into(job->repository, sizeof job->repository, "%.*s",
                (int)(owner_length + 1 + model_length), owner);

    const char *home = variable("HF_HOME", NULL), *cache = variable("XDG_CACHE_HOME", NULL),
               *user = variable("HOME", NULL), *hub = variable("HF_HUB_CACHE", NULL);
    if (!hub && !home && !cache && !user)
        return FAIL(error, BP_INVALID, "there is nowhere to keep models; set HF_HOME");
    if (home || cache || user)
        format_into(job->home, sizeof job->home, "%s%s",
                    home    ? home
                    : cache ? cache
                            : user,
                    home    ? ""
                    : cache ? "/huggingface"
                            : "/.cache/huggingface");
    char entry[256];
    format_into(entry, sizeof entry, "models--%.*s--%.*s", (int)owner_length, owner,
                (int)model_length, model);
    format_into(job->folder, sizeof job->folder, "%s%s/%s", hub ? hub : job->home,
                hub ? "" : "/hub", entry);
    format_into(job->locks, sizeof job->locks, "%s%s/.locks/%s", hub ? hub : job->home,
                hub ? "" : "/hub", entry);
    format_into(job->endpoint, sizeof job->endpoint, "%s",
                variable("HF_ENDPOINT", "https://huggingface.co"));
    while (ends_with(job->endpoint, "/"))
        *strrchr(job->endpoint, '/') = 0;
    return BP_OK;
}

static void read_line_in(const char *folder, const char *name, char *line, size_t size) {
    char path[PATH_MAX];
    format_into(path, sizeof path, "%s/%s", folder, name);
    read_first_line(path, line, size);
}

static void snapshot_path(const pull *job, const char *file, char path[PATH_MAX]) {
    format_into(path, PATH_MAX, "%s/snapshots/%s%s%s", job->folder, job->commit, *file ? "/" : "",
                file);
}

/* Another tool may have cached only some of a model's files. */
static bool is_cached(pull *job) {
    char path[PATH_MAX];
    read_line_in(job->folder, "refs/main", job->commit, sizeof job->commit);
    snapshot_path(job, job->file, path);
    if (!is_hex(job->commit, 40) || access(path, R_OK) != 0)
        return false;
    if (*job->file && !ends_with(job->file, ".gguf"))
        return true;
    bp_model *model;
    if (bp_model_open(path, &model, NULL) != BP_OK)
        return false;
    snapshot_path(job, "tokenizer.json", path);
    bool whole = !model->config || (model->tensor_count && access(path, R_OK) == 0);
    bp_model_close(model);
    return whole;
}

static bp_status system_failure(const char *path, bp_error *error) {
    return FAIL(error, BP_FAILED, "%s: %s; HF_HOME chooses where models are kept", path,
                strerror(errno));
}

static bp_status make_folders_for(char *path, bp_error *error) {
    bp_error cause;
    return make_parents(path, 0777, &cause) == BP_OK
               ? BP_OK
               : FAIL(error, BP_FAILED, "%s; HF_HOME chooses where models are kept", cause.message);
}

/* Holds the blob's lock while it downloads, so that two pulls never write one file. */
static bp_status fetch_blob(pull *job, const char *url, const char *name, const remote_file *remote,
                            char *blob, bp_error *error) {
    char lock_path[PATH_MAX], partial[PATH_MAX];
    format_into(lock_path, sizeof lock_path, "%s/%s.lock", job->locks, remote->hash);
    format_into(partial, sizeof partial, "%s.incomplete", blob);
    TRY(make_folders_for(blob, error));
    TRY(make_folders_for(lock_path, error));
    int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return system_failure(lock_path, error);
    bp_status status = BP_OK;
    while (status == BP_OK && flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        if (job->options.progress &&
            job->options.progress(job->options.user, name, 0, remote->size))
            status = FAIL(error, BP_CANCELLED, "cancelled");
        usleep(100000);
    }
    struct stat about;
    if (status == BP_OK &&
        (stat(blob, &about) != 0 || (remote->size && (uint64_t)about.st_size != remote->size))) {
        status = hub_download(&job->client, url, name, remote, partial, error);
        if (status == BP_OK && rename(partial, blob) != 0)
            status = system_failure(blob, error);
    }
    close(lock);
    return status;
}

static bp_status fetch_file(pull *job, const char *name, bp_error *error) {
    char url[4096], blob[PATH_MAX], link[PATH_MAX], target[PATH_MAX] = "../../";
    if (!is_safe_path(name))
        return FAIL(error, BP_INVALID, "the server lists a file with the unsafe name '%s'", name);
    format_into(url, sizeof url, "%s/%s/resolve/%s/", job->endpoint, job->repository, job->commit);
    for (const char *at = name; *at; at++) {
        format_into(url + strlen(url), 4, strchr(NAME_CHARACTERS "/", *at) ? "%c" : "%%%02X",
                    (unsigned char)*at);
        if (*at == '/')
            format_into(target + strlen(target), 4, "../");
    }
    remote_file remote;
    TRY(hub_describe(&job->client, url, &remote, error));
    format_into(blob, sizeof blob, "%s/blobs/%s", job->folder, remote.hash);
    TRY(fetch_blob(job, url, name, &remote, blob, error));
    snapshot_path(job, name, link);
    format_into(target + strlen(target), 80, "blobs/%s", remote.hash);
    TRY(make_folders_for(link, error));
    return symlink(target, link) == 0 || errno == EEXIST ? BP_OK : system_failure(link, error);
}

/* Whether two names are one file, or shards of one model. */
static bool same_model(const char *a, const char *b) {
    size_t stem, other_stem;
    unsigned count, other_count;
    if (!parse_shard_name(a, &stem, &count) || !parse_shard_name(b, &other_stem, &other_count))
        return strcmp(a, b) == 0;
    return stem == other_stem && count == other_count && strncmp(a, b, stem) == 0;
}

static bool is_weights_file(const char *name) {
    return starts_with(name, "model") && ends_with(name, ".safetensors") && !strchr(name, '/');
}

static bool is_folder_file(const char *name) {
    static const char *const needed[] = {"config.json",
                                         "generation_config.json",
                                         "tokenizer.json",
                                         "tokenizer_config.json",
                                         "chat_template.jinja",
                                         "chat_template.json",
                                         "model.safetensors.index.json"};
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        if (strcmp(name, needed[i]) == 0)
            return true;
    return is_weights_file(name);
}

/* Sets *file to the one to fetch, or to null for a folder of safetensors. */
static bp_status choose_file(const pull *job, const json_t *listing, const char **file,
                             bp_error *error) {
    char choices[600] = "";
    bool several = false;
    *file = NULL;
    for (size_t i = 0; i < json_array_size(listing); i++) {
        const char *name = json_text_at(json_array_get(listing, i), "rfilename");
        if (*job->file ? strcmp(name, job->file) == 0 : is_weights_file(name)) {
            *file = *job->file ? name : NULL;
            return BP_OK;
        }
        if (!ends_with(name, ".gguf") || (*file && same_model(*file, name)))
            continue;
        several |= *file || strchr(name, '/');
        *file = name;
        format_into(choices + strlen(choices), sizeof choices - strlen(choices), "%s%s",
                    *choices ? ", " : "", name);
    }
    if (*job->file)
        return FAIL(error, BP_NOT_FOUND, "%s has no file %s%s%s", job->repository, job->file,
                    *choices ? "; it has " : "", choices);
    if (several)
        return FAIL(error, BP_INVALID, "name one of its GGUF models, as hf:%s/FILE: %s",
                    job->repository, choices);
    return *file ? BP_OK
                 : FAIL(error, BP_UNSUPPORTED, "%s has neither safetensors nor GGUF weights",
                        job->repository);
}

static bp_status record_commit(const pull *job, bp_error *error) {
    char path[PATH_MAX], temporary[PATH_MAX];
    format_into(path, sizeof path, "%s/refs/main", job->folder);
    format_into(temporary, sizeof temporary, "%s/refs/.main.%d", job->folder, (int)gettid());
    TRY(make_folders_for(path, error));
    FILE *stream = fopen(temporary, "we");
    bool written = stream && fputs(job->commit, stream) >= 0;
    if (stream && fclose(stream) == 0 && written && rename(temporary, path) == 0)
        return BP_OK;
    bp_status status = system_failure(path, error);
    unlink(temporary);
    return status;
}

static bp_status fetch_listed(pull *job, const json_t *about, bp_error *error) {
    const json_t *listing = json_object_get(about, "siblings");
    const char *chosen;
    if (!is_hex(json_text_at(about, "sha"), 40))
        return FAIL(error, BP_FAILED, "%s gave no commit for %s; check HF_ENDPOINT", job->endpoint,
                    job->repository);
    format_into(job->commit, sizeof job->commit, "%s", json_text_at(about, "sha"));
    TRY(choose_file(job, listing, &chosen, error));
    for (size_t i = 0; i < json_array_size(listing); i++) {
        const char *name = json_text_at(json_array_get(listing, i), "rfilename");
        if (chosen ? same_model(chosen, name) : is_folder_file(name))
            TRY(fetch_file(job, name, error));
    }
    return record_commit(job, error);
}

static bp_status fetch_model(pull *job, bp_error *error) {
    char token[512] = "", url[2048];
    if (*job->home)
        read_line_in(job->home, "token", token, sizeof token);
    format_into(url, sizeof url, "%s/api/models/%s/revision/main", job->endpoint, job->repository);
    json_t *about = NULL;
    bp_status status = hub_open(&job->client, variable("HF_TOKEN", token), &job->options, error);
    if (status == BP_OK)
        status = hub_get_json(&job->client, url, &about, error);
    if (status == BP_OK)
        status = fetch_listed(job, about, error);
    json_decref(about);
    hub_close(&job->client);
    return status;
}

static bp_status resolve(pull *job, const char *name, const bp_pull_options *options,
                         bp_error *error) {
    TRY(copy_sized(&job->options, sizeof job->options, options, error));
    if (job->options.flags >= 2 * BP_PULL_TO_QUANTIZE)
        return FAIL(error, BP_UNSUPPORTED, "the pull options use flags of a newer Backplane");
    TRY(parse_name(job, name, error));
    const char *offline = variable("HF_HUB_OFFLINE", "0");
    bool is_offline = strchr("1TtYy", *offline) || strcasecmp(offline, "on") == 0;
    if ((is_offline || !(job->options.flags & BP_PULL_REFRESH)) && is_cached(job))
        return BP_OK;
    if (is_offline)
        return FAIL(error, BP_NOT_FOUND,
                    "%s isn't in %s, and HF_HUB_OFFLINE forbids downloading it", name, job->folder);
    bp_status status = fetch_model(job, error);
    if (status == BP_OK || !job->client.unreachable || !is_cached(job))
        return status;
    prefix_error(error, "using the cached copy, as the server didn't answer");
    if (job->options.log)
        job->options.log(job->options.user, BP_LOG_WARNING, error->message);
    return BP_OK;
}

bp_status bp_pull(const char *name, const bp_pull_options *options, char **path, bp_error *error) {
    bp_error spare;
    char found[PATH_MAX];
    *path = NULL;
    pull *job = NEW_ARRAY(pull, 1);
    bp_status status = job ? resolve(job, name, options, error ? error : &spare) : NO_MEMORY(error);
    if (status == BP_OK) {
        snapshot_path(job, job->file, found);
        *path = strdup(found);
        status = *path ? BP_OK : NO_MEMORY(error);
    }
    free(job);
    return status;
}
