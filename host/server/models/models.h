/* The models that are served. One is loaded when a request needs it, and unloaded when it is idle
 * and another needs its memory. Any thread may call these, unless they say otherwise. */
#ifndef SERVER_MODELS_H
#define SERVER_MODELS_H

#include "host/server/base/base.h"

typedef struct catalog catalog;

typedef struct {
    bp_host *host;
    bp_engine_options engine;    /* for every model */
    bp_sampler_options sampling; /* where neither a request nor its model says */
    uint32_t queue;              /* replies that may wait, beyond those that a model generates */
    logger log;
} catalog_options;

/* What is known of a model without keeping it open. */
typedef struct {
    char format[16], architecture[64];
    char weight_type[16]; /* of most of its bytes, as in "Q4_K" */
    uint64_t parameters, file_bytes;
    uint32_t trained_length, width, vocabulary_size;
    uint32_t task;      /* BP_TASK_* */
    uint32_t length;    /* the most tokens in a text, as far as is known before it is loaded */
    uint32_t sequences; /* that its engine is expected to run at once */
    int64_t modified;   /* seconds since 1970 */
} model_facts;

typedef enum {
    MODEL_CLOSED,
    MODEL_OPEN,  /* with its tokenizer and template */
    MODEL_LOADED /* and an engine that has its weights */
} model_level;

/* It lasts as long as the catalog. */
typedef struct served_model {
    /* These never change. */
    char *name; /* by which it is listed */
    char *path;
    model_facts facts;
    /* An adapter is only a name for its base's engine, and has nothing more of its own. */
    struct served_model *base;
    bp_adapter *adapter;

    /* These are valid between catalog_acquire and catalog_release, as far as the level goes. */
    bp_model *files;
    bp_tokenizer *tokenizer;
    bp_chat_template *chat; /* null if `chat_problem` says why */
    bp_error chat_problem;
    bp_sampler_options sampling;
    bp_engine *inspector; /* it has no host, so it makes prompts but runs none */
    bp_engine *engine;
    bp_embedder *embedder; /* instead of the last four, for a model that doesn't generate */

    /* The rest is this folder's, under the catalog's lock. */
    struct served_model *next;
    char **aliases; /* patterns, as for fnmatch */
    size_t alias_count, alias_capacity;
    const bp_adapter **adapters; /* of which it is the base */
    size_t adapter_count, adapter_capacity;
    bp_engine *drafter;
    char *problem; /* why it can't be served, or null */
    bool is_listed;
    model_level level;
    bool is_changing;    /* a thread is opening, loading or unloading it */
    bool must_unload;    /* once it is idle */
    bp_session *loading; /* for cancelling */
    uint32_t users, replies;
    uint64_t last_used_ns, loads;

    /* Under the lock for refreshing instead. */
    bool is_downloaded;
    uint64_t download_bytes;
} served_model;

/* Names: catalog.c */

/* Destroy *created even after a failure. Null is allowed there. */
bp_status catalog_create(const catalog_options *options, catalog **created, bp_error *error);
void catalog_destroy(catalog *all);

/* Only before catalog_start. `name` is as the user gave it, and `aliases` end with a null. It fails
 * if the model can't be run. */
bp_status catalog_add(catalog *all, const char *name, const char *path, const char *const *aliases,
                      bp_error *error);
/* Likewise, after the models. It goes to the first of those that it suits. */
bp_status catalog_add_adapter(catalog *all, const char *path, const char *const *aliases,
                              bp_error *error);
/* Likewise, for the first model. `drafter` must outlive the catalog. */
bp_status catalog_set_drafter(catalog *all, bp_engine *drafter, bp_error *error);
/* Loads the first model. If none was added, it serves whatever the download cache holds, also
 * later, and loads nothing yet. */
bp_status catalog_start(catalog *all, bp_error *error);

#define ANY_TASK UINT32_MAX

/* It fails for a model that isn't for `task`, which is one of BP_TASK_* or ANY_TASK. A null or
 * empty name means the first model for it that was added, or the only one there is. The name is
 * only ever compared, never opened. SERVER_NO_MODEL lists those that there are. */
bp_status catalog_find(catalog *all, const char *name, uint32_t task, served_model **found,
                       bp_error *error);

/* A model as of one moment. */
typedef struct {
    const served_model *model;
    const char *state; /* "unloaded", "loading" or "loaded" */
    uint32_t length;   /* the most tokens in a text, or if it isn't loaded, the most to expect */
    uint32_t replies;  /* that are being generated or waited for */
    uint64_t loads;
    /* A loaded model has one of these, and an adapter neither. Only for calls that never wait. */
    bp_engine *engine;
    bp_embedder *embedder;
} model_view;

/* Of a view that has one of those two. Free it with bp_free. Null if memory ran out. */
bp_engine_layout *layout_of(const model_view *view);
/* "generate", "embed" or "rerank". */
const char *name_of_task(uint32_t task);

/* Calls `visit` for each model under the catalog's lock, so it must be quick. */
void catalog_visit(catalog *all, void (*visit)(void *user, const model_view *view), void *user);
/* Looks for models that have been downloaded or removed since it last did. */
void catalog_refresh(catalog *all);

/* Using a model: residence.c */

typedef struct {
    served_model *model;
    model_level level;
    uint32_t replies; /* places in the model's queue */
    /* Optional. Asked now and then during a wait, which ends if it fails. */
    bp_status (*check)(void *user, bp_error *error);
    void *user;
} model_claim;

/* Brings the model to the level, and keeps it there until the claim is released. Requests for
 * models that are ready don't wait for it. SERVER_BUSY: the queue is full. */
bp_status catalog_acquire(catalog *all, const model_claim *claim, bp_error *error);
void catalog_release(catalog *all, const model_claim *claim);

/* Now, or as soon as it is idle. */
void catalog_unload(catalog *all, served_model *model);
void catalog_cancel_loading(catalog *all);

#endif
