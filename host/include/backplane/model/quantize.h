/* Quantizing. Programs include <backplane/model.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_QUANTIZE_H
#define BACKPLANE_MODEL_QUANTIZE_H

#include "files.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    BP_QUANTIZE_PURE = 1,   /* every matrix gets the mix's main type */
    BP_QUANTIZE_DRY_RUN = 2 /* plan, but write nothing */
};

/* Names of types and mixes may be in either case. The callbacks are optional, and are called on the
 * caller's thread. */
typedef struct bp_quantize_options {
    uint32_t size;
    uint32_t flags;
    uint32_t threads; /* the default is one for each processor */
    uint32_t reserved;
    const char *mix;
    /* These override the mix: first the two types, and then the first "REGEX=TYPE" that matches a
     * matrix's GGUF name. That list ends with a null; a pattern that matches nothing is an error.
     */
    const char *output_type;
    const char *embedding_type;
    const char *const *tensor_types;
    /* Each tensor of the new file, before any is written. */
    void (*planned)(void *user, const bp_tensor_report *tensor);
    /* Return nonzero to stop with BP_CANCELLED. */
    int (*progress)(void *user, uint64_t done, uint64_t total);
    void (*log)(void *user, uint32_t level, const char *message);
    void *user;
} bp_quantize_options;

/* The mixes, such as "q4_k_m" and "f16"; null past the last. */
BP_EXPORT const char *bp_quantize_mix(uint32_t index);
/* Writes a GGUF file. It appears whole or not at all, and only then replaces an older one. */
BP_EXPORT bp_status bp_quantize(const bp_model *model, const char *path,
                                const bp_quantize_options *options, uint64_t *file_bytes,
                                bp_error *error);

#ifdef __cplusplus
}
#endif
#endif
