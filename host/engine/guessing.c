/* Gives the requests that are generating as many guesses as are likely to pay. */
#include "request.h"

/* A smaller model, or the predictor, guesses until it has a record of so many tries. Even if it
 * then doesn't pay, it guesses once in so many steps, as that may change. */
#define FIRST_TRIES 4
#define PROBING_STEPS 32
/* Beyond reading its weights, a guess costs this share of a step. A card has a fixed cost for each
 * kernel, which a small model feels most. */
#define CPU_DRAFT_OVERHEAD 0.03F
#define CARD_DRAFT_OVERHEAD 0.12F
#define PREDICTOR_OVERHEAD 0.02F

static bp_status check_vocabularies(const bp_engine *engine, const bp_engine *smaller,
                                    bp_error *error) {
    const bp_tokenizer *ours = engine->runner->setup.options.tokenizer;
    const bp_tokenizer *theirs = smaller->runner->setup.options.tokenizer;
    uint32_t count = MIN(engine->report.vocabulary_size, smaller->report.vocabulary_size);

    /* Models of one family may differ in a few special tokens. */
    uint32_t differing = 0;
    for (int32_t id = 0; ours && theirs && (uint32_t)id < count; id++) {
        size_t length, their_length;
        const char *bytes = bp_token_bytes(ours, id, &length);
        const char *their_bytes = bp_token_bytes(theirs, id, &their_length);
        differing += length != their_length || (length && memcmp(bytes, their_bytes, length) != 0);
    }

    if (differing > count / 16)
        return FAIL(error, BP_INVALID,
                    "%s can't make drafts for this model: %u of its tokens are different; choose a "
                    "smaller model of the same family",
                    smaller->runner->setup.files->path, differing);
    return BP_OK;
}

bp_status open_guessing(bp_engine *engine, bp_error *error) {
    bp_engine *smaller = engine->runner->setup.options.drafter;
    if (!smaller)
        return BP_OK;

    TRY(check_vocabularies(engine, smaller, error));
    engine->draft_orders = NEW_ARRAY(draft_order, engine->report.sequences);
    if (!engine->draft_orders)
        return NO_MEMORY(error);
    return open_drafter(smaller, engine->report.sequences, &engine->small, error);
}

/* The bytes of weights that one token reads, roughly: experts make up most of such a model. */
static float active_bytes(const model_runner *runner) {
    const experts_description *experts = &runner->model.experts;
    float bytes = (float)runner->setup.files->report.file_bytes;
    if (!experts->count)
        return bytes;
    return bytes * (0.05F + 0.95F * (float)experts->used / (float)experts->count);
}

/* The predictor is one layer, and has its own product with the matrix that gives the logits. */
static float share_of_predictor(const model_runner *runner) {
    float output_bytes = (float)runner->net.output_bytes;
    return output_bytes / active_bytes(runner) + 1 / (float)(runner->model.layer_count + 1);
}

/* Texts share the runs that make their guesses. */
static float cost_of_drafting(const bp_engine *engine) {
    const model_runner *runner = engine->runner;
    float cost;
    if (engine->small) {
        cost = active_bytes(runner->setup.options.drafter->runner) / active_bytes(runner);
        cost += runner->placed.uses_cpu ? CPU_DRAFT_OVERHEAD : CARD_DRAFT_OVERHEAD;
    } else {
        cost = share_of_predictor(runner) + PREDICTOR_OVERHEAD;
    }
    return cost / (float)engine->planner.job_count;
}

/* The last token of a reply is never computed, and a guess mustn't change the text's regime. */
static uint32_t room_for_guesses(const bp_request *request) {
    const bp_engine *engine = request->engine;
    uint32_t length = request->scheduled.text.length;
    uint32_t room = MIN(MOST_GUESSES, engine->report.length - length);
    if (request->most_tokens)
        room = MIN(room, request->most_tokens - request->counts.generated_tokens - 1);

    uint32_t short_length = engine->planner.limits.short_length;
    return length <= short_length ? MIN(room, short_length - length) : room;
}

/* A recurrent state can only return to the start of a step. */
static uint32_t count_redone(const bp_request *request) {
    const cached_text *text = &request->scheduled.text;
    return request->engine->runner->cache.slots.count ? text->length - text->computed : 0;
}

/* No tokens, unless every request is past its prompt: otherwise the step has none to spare. */
static step_outlook outlook_without_guesses(const bp_engine *engine) {
    step_outlook step = {.most_tokens = engine->runner->guessing_tokens};
    const job *each;
    TAILQ_FOREACH (each, &engine->planner.jobs, link) {
        if (!each->is_admitted || !((const bp_request *)each)->counts.generated_tokens)
            return (step_outlook){0};

        step.tokens += MIN(each->text.length - each->text.computed, step.most_tokens);
        step.yield++;
    }
    return step;
}

/* Gives the number of guesses that the smaller model or the predictor should make, if that beats
 * `step`, which has those of lookup. `before` has neither. */
static uint32_t weigh_drafter(bp_request *request, step_costs costs, step_outlook before,
                              step_outlook *step) {
    const bp_engine *engine = request->engine;
    drafted_text *drafted = &request->drafted;
    uint32_t room = room_for_guesses(request);
    if (engine->small)
        room = MIN(room, room_in_drafter(engine->small, request->scheduled.text.length));
    guess_offer offer = offer_draft(drafted, room, cost_of_drafting(engine));
    offer.redone = count_redone(request);

    step_outlook after;
    uint32_t count = weigh_offer(costs, before, &offer, &after);
    if (tokens_for_time(costs, after) < tokens_for_time(costs, *step))
        return 0;

    bool is_due = drafted->record.tries < FIRST_TRIES || ++drafted->idle_steps >= PROBING_STEPS;
    if (!count && is_due && offer.count && after.tokens < after.most_tokens) {
        count = 1;
        after.tokens++;
    }
    if (count)
        drafted->idle_steps = 0;
    *step = after;
    return count;
}

/* Writes the guesses of lookup, or gives an order for a model's. */
static draft_order choose_guesses(bp_request *request, step_costs costs, step_outlook *step) {
    const bp_engine *engine = request->engine;
    cached_text *text = &request->scheduled.text;
    const step_outlook before = *step;

    search_text(&request->lookup, text->tokens, text->length);
    guess_offer offer = offer_lookup(&request->lookup, room_for_guesses(request));
    offer.redone = count_redone(request);
    uint32_t looked_up = weigh_offer(costs, before, &offer, step);

    draft_order order = {.text = &request->drafted, .tokens = text->tokens, .length = text->length};
    if (engine->small || engine->runner->net.has_predictor)
        order.count = weigh_drafter(request, costs, before, step);

    request->has_model_guesses = order.count != 0;
    if (!order.count)
        request->scheduled.guesses = write_lookup(&request->lookup, text->tokens, text->length,
                                                  looked_up, engine->report.vocabulary_size);
    return order;
}

void make_guesses(bp_engine *engine) {
    step_outlook step = outlook_without_guesses(engine);
    if (!step.tokens || step.tokens >= step.most_tokens)
        return;

    const model_runner *runner = engine->runner;
    step_costs costs = estimate_costs(runner->placed.uses_cpu, runner->model.experts.count != 0);
    uint32_t order_count = 0;
    job *each;
    TAILQ_FOREACH (each, &engine->planner.jobs, link) {
        draft_order order = choose_guesses((bp_request *)each, costs, &step);
        if (order.count && engine->small)
            engine->draft_orders[order_count++] = order;
        else if (order.count)
            each->guesses = order.count; /* the predictor writes them, once they have pages */
    }
    if (!order_count)
        return;

    const draft_order *order = engine->draft_orders;
    write_drafts(engine->small, engine->draft_orders, order_count, engine->report.vocabulary_size);
    TAILQ_FOREACH (each, &engine->planner.jobs, link)
        if (((bp_request *)each)->has_model_guesses)
            each->guesses = (order++)->count;
}

bool judge_guess(bp_request *request, int32_t id, bool was_guessed) {
    const cached_text *text = &request->scheduled.text;
    follow_lookup(&request->lookup, text->tokens, id);
    if (!was_guessed)
        return false;

    bool was_right = text->tokens[text->length] == id;
    request->counts.accepted_tokens += was_right;
    request->engine->totals.accepted_tokens += was_right;
    if (request->has_model_guesses)
        note_guess(&request->drafted.record, was_right);
    return was_right;
}
