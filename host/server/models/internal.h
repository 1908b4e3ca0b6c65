/* What the files of this folder share. */
#ifndef SERVER_MODELS_INTERNAL_H
#define SERVER_MODELS_INTERNAL_H

#include <pthread.h>

#include "models.h"

struct catalog {
    catalog_options options;
    bool follows_cache; /* rather than serving only models that were named */

    pthread_mutex_t refresh_lock; /* taken before `lock`; only its holder adds to the list */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    served_model *first;
    bool is_loading; /* one at a time, since each plans with the memory that is free */
    uint64_t unloads_begun, unloads_ended;
};

/* companions.c */

bp_engine_options engine_options_of(const catalog_options *options, const served_model *model);
/* Gives the adapter to the first model that it suits. */
bp_status find_base(const catalog *all, const bp_adapter *adapter, served_model **base,
                    bp_error *error);

/* opening.c. Only the thread that set `is_changing` calls the last four. */

bp_status read_facts(const catalog_options *options, served_model *model, bp_error *error);
/* After a failure it is closed again. */
bp_status open_served_model(const catalog_options *options, served_model *model, bp_error *error);
/* Or the embedder, for a model that doesn't generate. */
bp_status create_engine(const catalog_options *options, served_model *model, bp_error *error);
void destroy_engine(served_model *model);
void close_served_model(served_model *model);

/* Whether an engine that isn't loaded yet would be better off with more free memory. */
bool is_cramped(const catalog_options *options, const served_model *model);

#endif
