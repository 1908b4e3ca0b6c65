/* Has the model's predictor write a step's guesses, one token of each text at a time. The step has
 * reserved their pages by then, and overwrites what the predictor leaves in them. */
#include "host/engine/sampling/sampling.h"
#include "runner.h"

/* One run of the predictor. Its texts are copies, which may be ahead of the real ones. */
typedef struct {
    step_plan step;
    step_part parts[MOST_GUESSING_TOKENS];
    cached_text texts[MOST_GUESSING_TOKENS];
} prediction;

/* For the texts that want more than `made` guesses. The first run takes all that the step has of a
 * text itself, and each later one the last guess. */
static void plan_prediction(const step_plan *step, uint32_t made, prediction *next) {
    next->step = (step_plan){.parts = next->parts};
    for (const step_part *own = step->parts; own < step->parts + step->part_count; own++) {
        if (!own->awaits_guesses || own->guesses <= made)
            continue;

        cached_text *text = &next->texts[next->step.part_count];
        step_part *part = &next->parts[next->step.part_count++];
        *text = *own->text;
        *part = *own;
        part->text = text;
        part->count = made ? 1 : own->count - own->guesses;
        part->rows = 1;
        if (made) {
            text->computed = text->length + made - 1;
            text->slot = own->end_slot;
        }

        next->step.tokens += part->count;
        next->step.rows++;
    }
}

static int32_t find_likeliest(const model_runner *runner, const network_graph *ends, size_t row) {
    const size_t count = (size_t)runner->net.vocabulary_size;
    if (ends->shortlists) {
        const float *shortlists = bp_graph_result(ends->graph, ends->shortlists);
        const float id = shortlists[row * SHORTLIST_FLOATS + SHORTLIST_LENGTH];
        return id >= 0 && id < (float)count ? (int32_t)id : 0;
    }

    const float *logits = (const float *)bp_graph_result(ends->graph, ends->logits) + row * count;
    size_t best = 0;
    for (size_t id = 1; id < count; id++)
        if (logits[id] > logits[best])
            best = id;
    return (int32_t)best;
}

bp_status predict_guesses(model_runner *runner, const step_plan *step, bp_error *error) {
    for (uint32_t made = 0;; made++) {
        prediction next;
        plan_prediction(step, made, &next);
        if (!next.step.part_count)
            return BP_OK;

        uint32_t results = runner->placed.has_shortlists ? GIVES_SHORTLISTS : GIVES_LOGITS;
        graph_shape shape = choose_shape(runner, &next.step, results);
        shape.predicts = 1;
        shape.is_adapted = 0;

        network_graph *ends;
        TRY(ready_graph(runner, &next.step, shape, &ends, error));
        TRY(bp_graph_run(ends->graph, error));

        for (const step_part *part = next.parts; part < next.parts + next.step.part_count; part++)
            part->text->tokens[part->text->length + made] =
                find_likeliest(runner, ends, part->first_row);
    }
}
