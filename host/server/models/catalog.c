/* The list of models, and the names that they answer to. */
#include <fnmatch.h>
#include <strings.h>

#include "internal.h"

#define HUB_PREFIX "hf:"
#define OLLAMA_TAG ":latest" /* which clients of Ollama add to a name */
#define LONGEST_NAME 1024

bp_status catalog_create(const catalog_options *options, catalog **created, bp_error *error) {
    catalog *all = *created = NEW_ARRAY(catalog, 1);
    if (!all)
        return NO_MEMORY(error);

    all->options = *options;
    pthread_mutex_init(&all->refresh_lock, NULL);
    pthread_mutex_init(&all->lock, NULL);
    pthread_cond_init(&all->changed, NULL);
    return BP_OK;
}

static void free_model(served_model *model) {
    close_served_model(model);
    for (size_t i = 0; i < model->alias_count; i++)
        free(model->aliases[i]);
    free((void *)model->aliases);
    free((void *)model->adapters);
    bp_adapter_close(model->adapter);
    free(model->name);
    free(model->path);
    free(model->problem);
    free(model);
}

void catalog_destroy(catalog *all) {
    if (!all)
        return;

    while (all->first) {
        served_model *model = all->first;
        all->first = model->next;
        free_model(model);
    }
    pthread_cond_destroy(&all->changed);
    pthread_mutex_destroy(&all->lock);
    pthread_mutex_destroy(&all->refresh_lock);
    free(all);
}

/* Finding ------------------------------------------------------------------------------------ */

static bool answers_to(const served_model *model, const char *name, bool allows_patterns) {
    if (strcasecmp(model->name, name) == 0)
        return true;

    for (size_t i = 0; i < model->alias_count; i++) {
        const char *alias = model->aliases[i];
        if (strcasecmp(alias, name) == 0 ||
            (allows_patterns && fnmatch(alias, name, FNM_CASEFOLD) == 0))
            return true;
    }
    return false;
}

static served_model *find_listed(const catalog *all, const char *name, bool allows_patterns) {
    for (served_model *each = all->first; each; each = each->next)
        if (each->is_listed && answers_to(each, name, allows_patterns))
            return each;
    return NULL;
}

static served_model *find_default(const catalog *all, uint32_t task) {
    served_model *only = NULL;
    for (served_model *each = all->first; each; each = each->next) {
        if (!each->is_listed || each->problem || (task != ANY_TASK && each->facts.task != task))
            continue;
        if (!all->follows_cache)
            return each;
        if (only)
            return NULL;
        only = each;
    }
    return only;
}

static served_model *look_up(catalog *all, const char *name, uint32_t task) {
    char untagged[LONGEST_NAME + 1];
    format_into(untagged, sizeof untagged, "%s", name);
    if (ends_with(untagged, OLLAMA_TAG))
        untagged[strlen(untagged) - strlen(OLLAMA_TAG)] = 0;

    pthread_mutex_lock(&all->lock);
    served_model *found = *name ? find_listed(all, name, false) : NULL;
    if (!*name)
        found = find_default(all, task == ANY_TASK ? BP_TASK_GENERATE : task);
    if (!found && !*name)
        found = find_default(all, ANY_TASK);
    if (!found && *name)
        found = find_listed(all, untagged, false);
    if (!found && *name)
        found = find_listed(all, untagged, true);
    pthread_mutex_unlock(&all->lock);
    return found;
}

static void add_name(void *names, const model_view *view) {
    put_format(names, "%s%s", ((buffer *)names)->length ? ", " : "", view->model->name);
}

static bp_status refuse_name(catalog *all, const char *name, bp_error *error) {
    buffer names = {0};
    catalog_visit(all, add_name, &names);
    const char *known = names.length ? names.bytes : "none; `backplane pull` downloads one";

    bp_status status;
    if (*name)
        status = FAIL(error, SERVER_NO_MODEL, "model '%.200s' not found; this server has %s", name,
                      known);
    else
        status = FAIL(error, BP_INVALID, "'model' is required; this server has %s", known);
    free(names.bytes);
    return status;
}

static const struct {
    const char *name, *kind, *deed, *route;
} tasks[] = {
    [BP_TASK_GENERATE] = {"generate", "a model that generates text", "generate text",
                          "/v1/chat/completions"},
    [BP_TASK_EMBED] = {"embed", "an embedding model", "give embeddings", "/v1/embeddings"},
    [BP_TASK_RERANK] = {"rerank", "a reranker", "rerank", "/v1/rerank"},
};

const char *name_of_task(uint32_t task) {
    return tasks[task].name;
}

bp_status catalog_find(catalog *all, const char *name, uint32_t task, served_model **found,
                       bp_error *error) {
    if (!name)
        name = "";

    *found = look_up(all, name, task);
    if (!*found) {
        catalog_refresh(all);
        *found = look_up(all, name, task);
    }

    if (!*found)
        return refuse_name(all, name, error);
    if ((*found)->problem)
        return FAIL(error, BP_UNSUPPORTED, "%s can't be run: %s", (*found)->name,
                    (*found)->problem);

    uint32_t own = (*found)->facts.task;
    if (task != ANY_TASK && task != own)
        return FAIL(error, BP_UNSUPPORTED, "%s is %s, so it can't %s; it is for %s", (*found)->name,
                    tasks[own].kind, tasks[task].deed, tasks[own].route);
    return BP_OK;
}

bp_engine_layout *layout_of(const model_view *view) {
    bp_engine_layout *layout;
    if (view->embedder)
        (void)bp_embedder_get_layout(view->embedder, &layout, NULL);
    else
        (void)bp_engine_get_layout(view->engine, &layout, NULL);
    return layout;
}

void catalog_visit(catalog *all, void (*visit)(void *user, const model_view *view), void *user) {
    pthread_mutex_lock(&all->lock);
    for (const served_model *each = all->first; each; each = each->next) {
        if (each->problem || (!each->is_listed && each->level != MODEL_LOADED))
            continue;

        const served_model *held = each->base ? each->base : each;
        model_view view = {.model = each,
                           .state = held->is_changing && held->users ? "loading" : "unloaded",
                           .length = each->facts.length,
                           .replies = each->replies,
                           .loads = each->loads};
        if (held->level == MODEL_LOADED) {
            view.state = "loaded";
            view.engine = each->engine;
            view.embedder = each->embedder;
        }
        if (held->level == MODEL_LOADED && held->engine)
            view.length = bp_engine_about(held->engine)->length;
        visit(user, &view);
    }
    pthread_mutex_unlock(&all->lock);
}

/* Adding ------------------------------------------------------------------------------------- */

static bp_status add_alias(served_model *model, const char *alias, bp_error *error) {
    char *copy = strdup(alias);
    if (!copy || !RESERVE(model->aliases, model->alias_capacity, model->alias_count + 1)) {
        free(copy);
        return NO_MEMORY(error);
    }

    model->aliases[model->alias_count++] = copy;
    return BP_OK;
}

/* "models/tiny.gguf" and "models/tiny/" both give "tiny". */
static char *last_part(const char *path) {
    size_t end = strlen(path);
    while (end > 1 && path[end - 1] == '/')
        end--;
    if (ends_with(path, ".gguf"))
        end -= strlen(".gguf");

    size_t start = end;
    while (start && path[start - 1] != '/')
        start--;
    return start < end ? strndup(path + start, end - start) : strdup(path);
}

/* It is listed by its first alias that is no pattern, or else by a short form of its name, if no
 * other model has that. It answers to all of these. */
static bp_status name_model(const catalog *all, served_model *model, const char *name,
                            const char *const *aliases, bp_error *error) {
    const char *listed = NULL;
    for (; *aliases; aliases++) {
        if (find_listed(all, *aliases, false))
            return FAIL(error, BP_INVALID, "two models are named '%s'", *aliases);
        TRY(add_alias(model, *aliases, error));
        if (!listed && !strpbrk(*aliases, "*?["))
            listed = *aliases;
    }

    bool is_from_hub = starts_with(name, HUB_PREFIX);
    char *short_name = is_from_hub ? strdup(name + strlen(HUB_PREFIX)) : last_part(name);
    if (!short_name)
        return NO_MEMORY(error);
    if (!listed)
        listed = is_from_hub || find_listed(all, short_name, false) ? name : short_name;
    model->name = strdup(listed);

    bp_status status = add_alias(model, short_name, error);
    free(short_name);
    TRY(status);
    TRY(add_alias(model, name, error));
    if (!is_from_hub && ends_with(name, ".gguf"))
        TRY(add_alias(model, basename(name), error));
    return model->name ? BP_OK : NO_MEMORY(error);
}

/* A downloaded model that can't be run is kept with the reason, so as not to be opened again. */
static bp_status describe_model(const catalog *all, served_model *model, const char *path,
                                bp_error *error) {
    model->path = strdup(path);
    if (!model->path)
        return NO_MEMORY(error);

    bp_status status = read_facts(&all->options, model, error);
    if (status == BP_OK || status == BP_OUT_OF_MEMORY || !all->follows_cache)
        return status;

    log_line(all->options.log, LOG_DETAIL, "not serving %s: %s", model->name, error->message);
    model->problem = strdup(error->message);
    return model->problem ? BP_OK : NO_MEMORY(error);
}

/* Lists a model whose making ended in `status`, or else frees it. */
static bp_status list_model(catalog *all, served_model *model, bp_status status) {
    if (status != BP_OK) {
        free_model(model);
        return status;
    }

    pthread_mutex_lock(&all->lock);
    served_model **end = &all->first;
    while (*end)
        end = &(*end)->next;
    *end = model;
    model->is_listed = true;
    pthread_mutex_unlock(&all->lock);
    return BP_OK;
}

bp_status catalog_add(catalog *all, const char *name, const char *path, const char *const *aliases,
                      bp_error *error) {
    served_model *model = NEW_ARRAY(served_model, 1);
    if (!model)
        return NO_MEMORY(error);

    bp_status status = name_model(all, model, name, aliases, error);
    if (status == BP_OK)
        status = describe_model(all, model, path, error);
    return list_model(all, model, status);
}

static bp_status describe_adapter(const catalog *all, served_model *model, const char *path,
                                  bp_error *error) {
    model->path = strdup(path);
    if (!model->path)
        return NO_MEMORY(error);

    TRY(bp_adapter_open(path, &model->adapter, error));
    TRY(find_base(all, model->adapter, &model->base, error));
    model->facts = model->base->facts;
    return BP_OK;
}

bp_status catalog_add_adapter(catalog *all, const char *path, const char *const *aliases,
                              bp_error *error) {
    served_model *model = NEW_ARRAY(served_model, 1);
    if (!model)
        return NO_MEMORY(error);

    bp_status status = name_model(all, model, path, aliases, error);
    if (status == BP_OK)
        status = describe_adapter(all, model, path, error);
    return list_model(all, model, status);
}

/* Following the download cache --------------------------------------------------------------- */

/* One that couldn't be run is tried again once it has more files. */
static bool is_download(const served_model *model, const bp_download_report *download) {
    return strcmp(model->path, download->path) == 0 && strcmp(model->name, download->name) == 0 &&
           (!model->problem || model->download_bytes == download->bytes);
}

static void mark_download(void *user, const bp_download_report *download) {
    catalog *all = user;
    served_model **each = &all->first;
    while (*each && !is_download(*each, download))
        each = &(*each)->next;

    /* It is added at the end, where `each` points. */
    bp_error error;
    if (!*each && catalog_add(all, download->name, download->path, (const char *[]){NULL}, &error))
        log_line(all->options.log, LOG_PROBLEM, "%s: %s", download->name, error.message);
    if (!*each)
        return;

    (*each)->is_downloaded = true;
    (*each)->download_bytes = download->bytes;
}

void catalog_refresh(catalog *all) {
    if (!all->follows_cache)
        return;

    pthread_mutex_lock(&all->refresh_lock);
    for (served_model *each = all->first; each; each = each->next)
        each->is_downloaded = false;

    bp_error error;
    if (bp_download_list(mark_download, all, &error) != BP_OK)
        log_line(all->options.log, LOG_PROBLEM, "%s", error.message);

    pthread_mutex_lock(&all->lock);
    for (served_model *each = all->first; each; each = each->next)
        each->is_listed = each->is_downloaded;
    pthread_mutex_unlock(&all->lock);
    pthread_mutex_unlock(&all->refresh_lock);
}

bp_status catalog_start(catalog *all, bp_error *error) {
    if (all->first) {
        const model_claim claim = {.model = all->first, .level = MODEL_LOADED};
        TRY(catalog_acquire(all, &claim, error));
        catalog_release(all, &claim);
        return BP_OK;
    }

    all->follows_cache = true;
    catalog_refresh(all);
    if (!all->first)
        log_line(all->options.log, LOG_NOTE,
                 "no model is downloaded yet; `backplane pull hf:OWNER/NAME` adds one");
    return BP_OK;
}
