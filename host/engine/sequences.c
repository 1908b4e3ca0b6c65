/* Sequences that a caller holds. feeding.c computes them. */
#include "engine.h"

static bp_status make_sequence(bp_engine *engine, const cached_text *parent, bp_sequence **sequence,
                               bp_error *error) {
    text_cache *cache = &engine->runner->cache;
    bp_sequence *made = NEW_ARRAY(bp_sequence, 1);
    if (!made || open_text(cache, &made->text, engine->report.length, true, NULL) != BP_OK) {
        free(made);
        return NO_MEMORY(error);
    }

    /* A context can go back a whole batch without computing anything again. */
    made->engine = engine;
    made->text.lookback = engine->runner->setup.is_for_context ? engine->report.batch : PAGE_TOKENS;
    if (parent) {
        memcpy(made->text.tokens, parent->tokens, parent->length * sizeof *parent->tokens);
        made->text.length = parent->length;
        made->text.adapter = parent->adapter;
        share_state(cache, &made->text, parent, parent->computed);
    }

    *sequence = made;
    return BP_OK;
}

static bp_status make_sequence_in_turn(bp_engine *engine, const cached_text *parent,
                                       bp_sequence **sequence, bp_error *error) {
    *sequence = NULL;
    take_turn(engine);
    bp_status status = make_sequence(engine, parent, sequence, error);
    end_turn(engine);
    return status;
}

bp_status bp_sequence_create(bp_engine *engine, bp_sequence **sequence, bp_error *error) {
    return make_sequence_in_turn(engine, NULL, sequence, error);
}

bp_status bp_sequence_fork(bp_sequence *parent, bp_sequence **sequence, bp_error *error) {
    return make_sequence_in_turn(parent->engine, &parent->text, sequence, error);
}

bp_status bp_sequence_adapt(bp_sequence *sequence, const bp_adapter *adapter, bp_error *error) {
    bp_engine *engine = sequence->engine;
    uint32_t number;
    TRY(number_adapter(engine, adapter, &number, error));

    take_turn(engine);
    if (number != sequence->text.adapter)
        take_back(&engine->runner->cache, &sequence->text, 0);
    sequence->text.adapter = number;
    end_turn(engine);
    return BP_OK;
}

void bp_sequence_destroy(bp_sequence *sequence) {
    if (!sequence)
        return;

    bp_engine *engine = sequence->engine;
    take_turn(engine);
    close_text(&engine->runner->cache, &sequence->text);
    engine->planner.is_short_of_room = false;
    end_turn(engine);
    free(sequence);
}

const int32_t *bp_sequence_tokens(bp_sequence *sequence, uint32_t *count) {
    take_turn(sequence->engine);
    *count = sequence->text.length;
    end_turn(sequence->engine);
    return sequence->text.tokens;
}

bp_status bp_sequence_rewind(bp_sequence *sequence, uint32_t length, bp_error *error) {
    bp_engine *engine = sequence->engine;
    take_turn(engine);
    uint32_t held = sequence->text.length;
    if (length <= held) {
        sequence->text.length = length;
        take_back(&engine->runner->cache, &sequence->text, length);
    }
    end_turn(engine);

    if (length > held)
        return FAIL(error, BP_INVALID, "cannot rewind to %u tokens: the context holds %u", length,
                    held);
    return BP_OK;
}
