/* Writing a model as GGUF, in fewer bits. Programs include <backplane/model.h>.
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

/* Names of types and mixes may be in either case. Nothing here is kept after the call. The
 * callbacks are optional, and are called on the caller's thread. */
typedef struct bp_quantize_options {
    uint32_t size;     /* sizeof this struct */
    uint32_t flags;    /* BP_QUANTIZE_* */
    uint32_t threads;  /* 0 for one on each processor; the file is the same for any number */
    uint32_t reserved; /* must be 0 */
    const char *mix;   /* one of bp_quantize_mix's; it says which type each matrix gets */

    /* The next three may be null. They override the mix, and the first two override the third. */
    const char *output_type;    /* for the output matrix, or the embedding table if they are tied */
    const char *embedding_type; /* for the embedding table */
    /* Rules like "attn_q=q8_0", and then a null. The first whose regular expression matches a
     * matrix's GGUF name decides. One that matches nothing is an error. */
    const char *const *tensor_types;

    /* Gets each tensor of the new file, before any is written. The report lasts for the call. */
    void (*planned)(void *user, const bp_tensor_report *tensor);
    /* Counts values. Return nonzero to stop with BP_CANCELLED. */
    int (*progress)(void *user, uint64_t done, uint64_t total);
    /* Gets warnings, as of a tensor that can't have the type that was chosen. */
    void (*log)(void *user, uint32_t level, const char *message);
    void *user; /* passed to all three */

    /* Since 1.1. The path of an importance matrix in either of llama.cpp's forms, or null. It says
     * which columns of each matrix to round most carefully. The IQ2 types need one. */
    const char *imatrix;
    /* Since 1.1. Unless it is 0, each matrix gets the type with which the model loses least in a
     * file of at most so many bytes. `mix` must then be null, and BP_QUANTIZE_PURE not set. */
    uint64_t most_bytes;
} bp_quantize_options;

/* The names of the mixes, such as "q4_k_m" and "f16"; null past the last. The strings are static,
 * and any thread may ask. */
BP_EXPORT const char *bp_quantize_mix(uint32_t index);

/* Writes the model as one GGUF file, and sets *file_bytes to its size. The file appears whole or
 * not at all, and only then replaces an older one. Other threads may use the model meanwhile.
 *
 * BP_INVALID: `path` is one of the model's own files, a rule is wrong, a value isn't finite or is
 * too large for its new type, `most_bytes` is too few, or the importance matrix is damaged, another
 * model's, or needed and not given. BP_UNSUPPORTED: a type is unknown, or GGUF can't say what the
 * model's files do. BP_FAILED: the file can't be written, or the model changed while it was read.
 */
BP_EXPORT bp_status bp_quantize(const bp_model *model, const char *path,
                                const bp_quantize_options *options, uint64_t *file_bytes,
                                bp_error *error);

/* Nothing here is kept after the call. The callbacks are as in bp_quantize_options. */
typedef struct bp_imatrix_options {
    uint32_t size;         /* sizeof this struct */
    uint32_t reserved;     /* must be 0 */
    uint32_t chunk_count;  /* of texts, which the model reads one by one */
    uint32_t chunk_length; /* tokens in each; past 512, a multiple of 512 is fastest */
    const int32_t *ids;    /* the chunks, end to end, each with BOS if the model wants one */
    const char *dataset;   /* a name for the text, which the file keeps; may be null */

    /* Counts chunks. Return nonzero to stop with BP_CANCELLED. */
    int (*progress)(void *user, uint64_t done, uint64_t total);
    /* Gets warnings, as of experts that no token went to. */
    void (*log)(void *user, uint32_t level, const char *message);
    void *user; /* passed to both */
} bp_imatrix_options;

/* Since 1.1. Runs the model on the host's devices, and writes an importance matrix in llama.cpp's
 * GGUF form: for each column of each matrix and expert, the sum of the squares of its inputs. The
 * file appears whole or not at all. Other threads may use the host and the model meanwhile.
 *
 * It fails as bp_context_create and bp_context_feed do. BP_INVALID also if `path` is one of the
 * model's own files, and BP_FAILED if it can't be written or an input isn't finite. */
BP_EXPORT bp_status bp_write_imatrix(bp_host *host, const bp_model *model, const char *path,
                                     const bp_imatrix_options *options, bp_error *error);

#ifdef __cplusplus
}
#endif
#endif
