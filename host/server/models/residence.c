/* Keeps models open and loaded while they are claimed, and makes room for them. The thread that
 * first needs a model loads it, with the lock released. */
#include <time.h>

#include "internal.h"

#define CHECK_INTERVAL_NS (SECOND_NS / 20)
/* For the models that hold the memory to become idle. */
#define LONGEST_WAIT_FOR_ROOM_NS (120 * SECOND_NS)

/* Unless a function's name ends in "unlocked", or it is public, it is called with the lock. */

static void unload(catalog *all, served_model *model, const char *reason) {
    bool was_loaded = model->level == MODEL_LOADED;
    model->level = MODEL_CLOSED;
    model->is_changing = true;
    model->must_unload = false;
    all->unloads_begun++;
    pthread_mutex_unlock(&all->lock);

    close_served_model(model);
    if (was_loaded)
        log_line(all->options.log, LOG_NOTE, "unloaded %s%s", model->name, reason);

    pthread_mutex_lock(&all->lock);
    model->is_changing = false;
    all->unloads_ended++;
    pthread_cond_broadcast(&all->changed);
}

static served_model *longest_idle(const catalog *all) {
    served_model *oldest = NULL;
    for (served_model *each = all->first; each; each = each->next)
        if (each->level == MODEL_LOADED && !each->users &&
            (!oldest || each->last_used_ns < oldest->last_used_ns))
            oldest = each;
    return oldest;
}

/* Whether memory is held by a model that is in use, or is still being unloaded. */
static bool has_busy_rival(const catalog *all, const served_model *model) {
    for (const served_model *each = all->first; each; each = each->next)
        if (each != model && (each->is_changing || (each->level == MODEL_LOADED && each->users)))
            return true;
    return false;
}

static bp_status load_weights_unlocked(catalog *all, served_model *model, bp_error *error) {
    bp_session *session =
        model->embedder ? bp_embedder_session(model->embedder) : bp_engine_session(model->engine);
    pthread_mutex_lock(&all->lock);
    model->loading = session;
    pthread_mutex_unlock(&all->lock);

    bp_status status;
    if (model->embedder)
        status = bp_embedder_load(model->embedder, error);
    else
        status = bp_engine_load(model->engine, error);

    /* A server runs for long, so its first requests needn't wait for weights to be packed bit by
     * bit. One that can't be packed still works. */
    uint32_t unpacked;
    if (status == BP_OK && bp_session_pack(session, UINT64_MAX, &unpacked, error) == BP_CANCELLED)
        status = BP_CANCELLED;

    pthread_mutex_lock(&all->lock);
    model->loading = NULL;
    pthread_mutex_unlock(&all->lock);
    return status;
}

/* A fussy try also counts it as a lack of memory if the model would be cramped. */
static bp_status try_loading_unlocked(catalog *all, served_model *model, bool is_fussy,
                                      bp_error *error) {
    uint64_t start = now_ns();
    TRY(create_engine(&all->options, model, error));

    bp_status status;
    if (is_fussy && is_cramped(&all->options, model))
        status = NO_MEMORY(error);
    else
        status = load_weights_unlocked(all, model, error);
    if (status != BP_OK) {
        destroy_engine(model);
        return status;
    }

    double seconds = (double)(now_ns() - start) / SECOND_NS;
    if (model->embedder) {
        log_line(all->options.log, LOG_NOTE, "loaded %s in %.2f s, to %s texts of up to %u tokens",
                 model->name, seconds, name_of_task(model->facts.task), model->facts.length);
        return BP_OK;
    }

    const bp_engine_report *about = bp_engine_about(model->engine);
    log_line(all->options.log, LOG_NOTE,
             "loaded %s in %.2f s: a context of %u tokens (trained for %u), %u replies at once",
             model->name, seconds, about->length, about->trained_length, about->sequences);
    return BP_OK;
}

/* An engine settles its sizes when it is made, so it is made anew after each model that leaves. If
 * an earlier try `lacked_room`, an idle model leaves at once, before a request can claim it again.
 */
static bp_status load(catalog *all, served_model *model, bool lacked_room, bp_error *error) {
    for (;; lacked_room = true) {
        served_model *idle = longest_idle(all);
        if (lacked_room && idle)
            unload(all, idle, " to make room");

        bool is_fussy = longest_idle(all) != NULL;
        uint64_t unloads = all->unloads_ended;
        pthread_mutex_unlock(&all->lock);
        bp_status status = try_loading_unlocked(all, model, is_fussy, error);
        pthread_mutex_lock(&all->lock);

        bool may_do_better = is_fussy || longest_idle(all) || unloads != all->unloads_ended;
        if (status != BP_OUT_OF_MEMORY || !may_do_better)
            return status;
    }
}

static bp_status raise_level(catalog *all, served_model *model, bool lacked_room, bp_error *error) {
    bp_status status;
    model->is_changing = true;
    if (model->level == MODEL_CLOSED) {
        pthread_mutex_unlock(&all->lock);
        status = open_served_model(&all->options, model, error);
        pthread_mutex_lock(&all->lock);
    } else {
        all->is_loading = true;
        status = load(all, model, lacked_room, error);
        all->is_loading = false;
        model->loads += status == BP_OK;
    }

    if (status == BP_OK)
        model->level++;
    model->is_changing = false;
    pthread_cond_broadcast(&all->changed);
    return status;
}

static bp_status wait_for_change(catalog *all, const model_claim *claim, bp_error *error) {
    uint64_t until = now_ns() + CHECK_INTERVAL_NS;
    const struct timespec deadline = {(time_t)(until / SECOND_NS), (long)(until % SECOND_NS)};
    pthread_cond_clockwait(&all->changed, &all->lock, CLOCK_MONOTONIC, &deadline);
    if (!claim->check)
        return BP_OK;
    return claim->check(claim->user, error);
}

/* Whatever is wrong with a model's files, it isn't the fault of the request. */
static bp_status blame_model(const served_model *model, bp_status status, bp_error *error) {
    if (status == BP_CANCELLED)
        return FAIL(error, SERVER_STOPPING, "the server is stopping");

    prefix_error(error, "cannot load %s", model->name);
    return status == BP_OUT_OF_MEMORY ? status : BP_FAILED;
}

static bp_status reach_level(catalog *all, const model_claim *claim, bp_error *error) {
    served_model *model = claim->model;
    uint64_t patience_end = now_ns() + LONGEST_WAIT_FOR_ROOM_NS;
    bool lacks_room = false;

    while (model->level < claim->level) {
        bool is_memory_changing = all->is_loading || all->unloads_begun != all->unloads_ended;
        bool is_blocked = model->is_changing || (model->level == MODEL_OPEN && is_memory_changing);
        bool awaits_room = lacks_room && !longest_idle(all) && has_busy_rival(all, model);
        if (is_blocked || (awaits_room && now_ns() < patience_end)) {
            TRY(wait_for_change(all, claim, error));
            continue;
        }

        bp_status status = raise_level(all, model, lacks_room, error);
        lacks_room =
            status == BP_OUT_OF_MEMORY && has_busy_rival(all, model) && now_ns() < patience_end;
        if (status != BP_OK && !lacks_room)
            return blame_model(model, status, error);
    }
    return BP_OK;
}

bp_status catalog_acquire(catalog *all, const model_claim *claim, bp_error *error) {
    served_model *model = claim->model;
    pthread_mutex_lock(&all->lock);

    /* A request for more replies than the queue holds is served once it would be alone. */
    uint32_t taken = model->replies, places = model->facts.sequences + all->options.queue;
    if (claim->replies && taken && taken + claim->replies > places) {
        pthread_mutex_unlock(&all->lock);
        return FAIL(error, SERVER_BUSY, "the queue for %s is full, with %u replies to generate",
                    model->name, taken);
    }

    model->users++;
    model->replies += claim->replies;
    bp_status status = reach_level(all, claim, error);
    pthread_mutex_unlock(&all->lock);

    if (status != BP_OK)
        catalog_release(all, claim);
    return status;
}

static void unload_if_due(catalog *all, served_model *model) {
    if (model->must_unload && !model->users && !model->is_changing)
        unload(all, model, "");
}

void catalog_release(catalog *all, const model_claim *claim) {
    served_model *model = claim->model;
    pthread_mutex_lock(&all->lock);
    model->users--;
    model->replies -= claim->replies;
    model->last_used_ns = now_ns();
    unload_if_due(all, model);
    if (!model->users)
        pthread_cond_broadcast(&all->changed);
    pthread_mutex_unlock(&all->lock);
}

void catalog_unload(catalog *all, served_model *model) {
    pthread_mutex_lock(&all->lock);
    model->must_unload = model->level != MODEL_CLOSED;
    unload_if_due(all, model);
    pthread_mutex_unlock(&all->lock);
}

void catalog_cancel_loading(catalog *all) {
    pthread_mutex_lock(&all->lock);
    for (const served_model *each = all->first; each; each = each->next)
        if (each->loading)
            bp_session_cancel(each->loading);
    pthread_mutex_unlock(&all->lock);
}
