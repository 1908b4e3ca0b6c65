/* Constraints: which tokens may come next, if a reply is to fit a JSON Schema, a regular expression
 * or a grammar. docs/constraints.md says what each may hold.
 *
 *   phrases/    the grammar that all three become, which a caller can also build by hand
 *   patterns/   regular expressions, and automata over characters
 *   schema/     JSON Schema
 *   matching/   from a grammar to an automaton over bytes, and from its states to masks of tokens
 *
 * Any thread may use a store, and compiles on its own time, outside the store's lock. A matcher
 * belongs to one thread at a time. Matchers of one constraint share what they learn, under a lock.
 */
#ifndef ENGINE_CONSTRAINTS_H
#define ENGINE_CONSTRAINTS_H

#include <backplane/engine.h>

#include "patterns/patterns.h"
#include "phrases/phrases.h"
#include "schema/schema.h"

/* A model's vocabulary, and the constraints that were last compiled for it. */
typedef struct constraint_store constraint_store;

/* It is cheap: the vocabulary is indexed for the first constraint. The tokenizer must outlive the
 * store. `vocabulary_size` is the length of a row of logits. */
bp_status create_constraint_store(const bp_tokenizer *tokenizer, uint32_t vocabulary_size,
                                  constraint_store **store, bp_error *error);
/* Destroy its matchers first. Here and below, null is allowed. */
void destroy_constraint_store(constraint_store *store);

/* A user's constraint as a phrase. `kind` is a BP_CONSTRAINT_*. */
phrase constraint_phrase(grammar *rules, uint32_t kind, const char *source);

/* How to build a grammar. `build` is called only if the store has none under that key, so the key
 * must cover all that it depends on. */
typedef struct {
    const void *key;
    size_t key_length;
    phrase (*build)(grammar *rules, void *user);
    void *user;
} grammar_recipe;

/* One reply's place in a constraint. From any place that it allows, the text can be completed. */
typedef struct matcher matcher;

/* BP_INVALID: the source is malformed or past a limit, or no text satisfies it.
 * BP_UNSUPPORTED: it can't be enforced. */
bp_status create_matcher(constraint_store *store, const grammar_recipe *recipe, matcher **place,
                         bp_error *error);
/* The same for a user's constraint alone. */
bp_status create_source_matcher(constraint_store *store, uint32_t kind, const char *source,
                                matcher **place, bp_error *error);
void destroy_matcher(matcher *place);

/* Goes back to the start. A matcher binds the tokens' exact bytes, unless `drops_space`: then one
 * space before all else is allowed and is no part of the text, as SentencePiece has it. */
void restart_matcher(matcher *place, bool drops_space);

/* The calls below fail only if memory runs out, or if the grammar is too ambiguous to follow. */

/* A bit for each of the row's tokens, lowest first; at least one is set. End tokens are allowed
 * exactly where the text is complete. The mask lasts until the matcher's next call. */
bp_status find_token_mask(matcher *place, const uint32_t **mask, bp_error *error);

/* These move on, or set *fits to false and stay. An end token that fits leaves the text complete.
 */
bp_status match_token(matcher *place, int32_t id, bool *fits, bp_error *error);
bp_status match_bytes(matcher *place, const char *bytes, size_t length, bool *fits,
                      bp_error *error);

/* Whether the text so far is complete. */
bool matcher_may_end(const matcher *place);

#endif
