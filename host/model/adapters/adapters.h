/* Reads LoRA adapters. This folder knows no architecture: layers/adapting.c applies them. */
#ifndef MODEL_ADAPTERS_H
#define MODEL_ADAPTERS_H

#include "host/model/files/files.h"

/* Adds `up` times `down` to one matrix of the base model. */
typedef struct {
    char *name; /* of that matrix, as a model in the adapter's own format has it */
    int64_t rank, inputs, outputs;
    float *down;  /* [rank, inputs]; an embedding's inputs are the tokens */
    float *up;    /* [outputs, rank], already scaled */
    bool is_idle; /* `up` is all zeros, as it is before any training */
} adapter_pair;

enum { WEIGHTS_FILE, CONFIG_FILE, ADAPTER_FILES };

struct bp_adapter {
    char *path;
    struct stat files[ADAPTER_FILES];
    bool is_gguf;
    char architecture[64]; /* of its base, if it is GGUF */
    char base[128];        /* what it calls its base; may be empty */
    /* A matrix that it changes in one layer, it changes in every layer that has one. */
    bool is_for_every_layer;

    adapter_pair *pairs;
    size_t pair_count, pair_capacity;
    json_t *index; /* from a pair's name to its place */
};

#endif
