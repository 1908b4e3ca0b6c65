/* What changes the logits of particular tokens before one is picked: penalties and biases. */
#ifndef ENGINE_SAMPLING_ADJUSTMENTS_H
#define ENGINE_SAMPLING_ADJUSTMENTS_H

#include <backplane/model.h>

#include "support/util.h"

/* In order of id, with each id once. Start it zeroed, and free `items`. */
typedef struct {
    bp_logit_bias *items;
    size_t count;
} bias_list;

/* Replaces the list with a copy of these. Those for one id add up. */
bp_status set_biases(bias_list *list, const bp_logit_bias *biases, size_t count, bp_error *error);

typedef struct {
    uint64_t last_seen; /* the history's `length` just after it; 0 in an empty slot */
    int32_t id;
    uint32_t picks;
} seen_token;

/* A hash table of the tokens of a text, which grows with them. Start it zeroed, and free `slots`.
 */
typedef struct {
    seen_token *slots;
    size_t slot_count; /* a power of two */
    size_t distinct, distinct_picks;
    uint64_t length;
} token_history;

/* Makes room for one more token. False if memory ran out. */
bool reserve_history(token_history *history);
void add_to_history(token_history *history, int32_t id, bool is_picked);

enum { OWN_BIASES, MODEL_BIASES, BIAS_LISTS };

/* All that applies to one row. */
typedef struct {
    const bp_sampler_options *options; /* with the repeat penalty's defaults filled in */
    const token_history *history;
    const bias_list *biases[BIAS_LISTS];
    const uint32_t *allowed; /* a bit for each token; null allows all */
} adjustments;

/* -infinity rules the token out. A larger logit never gives a smaller result. */
float adjust_logit(const adjustments *changes, int32_t id, float logit);

/* Gives `row` if nothing changes it, and otherwise `copy`, filled in. */
const float *adjust_row(const adjustments *changes, const float *row, uint32_t count, float *copy);

/* No more tokens than this have a penalty or a bias. */
size_t most_adjusted(const adjustments *changes);

/* Calls `visit` at least once for each token whose logit may go up. */
void visit_favoured(const adjustments *changes, void (*visit)(void *user, int32_t id), void *user);

#endif
