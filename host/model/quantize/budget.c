/* Picks a type for each matrix, so that the model loses least within a size.
 *
 * Put a price on a byte, and let each matrix take the type whose loss and price add up to least. No
 * other choice of the same total size then loses less. So the work is to find the lowest price at
 * which the model fits, and to spend what is left over. */
#include <math.h>

#include "conversion.h"
#include "support/threads.h"

/* Each of these spends some of what is left, which is less than one matrix's step to begin with. */
#define MOST_LAST_STEPS 64

typedef struct {
    output_tensor *matrix;
    type_options options;
    const type_option *chosen;
} open_choice;

typedef struct {
    const model_input *input;
    const bp_quantize_options *options;
    open_choice *choices;
    size_t count;

    pthread_mutex_t lock; /* guards the rest */
    size_t next_to_measure;
    bp_status status; /* the first failure */
    bp_error *error;
} budget;

/* Notes how the last one went. Null when there is no more to do. */
static open_choice *take_choice(budget *plan, bp_status status, const bp_error *cause) {
    pthread_mutex_lock(&plan->lock);
    if (status != BP_OK && plan->status == BP_OK)
        plan->status = FAIL(plan->error, status, "%s", cause->message);

    open_choice *next = NULL;
    if (plan->status == BP_OK && plan->next_to_measure < plan->count)
        next = &plan->choices[plan->next_to_measure++];
    pthread_mutex_unlock(&plan->lock);
    return next;
}

static void measure_choices(void *context, uint32_t thread) {
    budget *plan = context;
    const bp_quantize_options *options = plan->options;
    bp_status status = BP_OK;
    bp_error cause;

    for (open_choice *next; (next = take_choice(plan, status, &cause));) {
        status = list_type_options(plan->input, next->matrix, &next->options, &cause);
        if (thread == 0 && options->progress && options->progress(options->user, 0, 1))
            status = FAIL(&cause, BP_CANCELLED, "cancelled");
    }
}

/* Gives the bytes that the matrices then take. */
static uint64_t choose_at_price(const budget *plan, double price) {
    uint64_t bytes = 0;
    for (open_choice *choice = plan->choices; choice < plan->choices + plan->count; choice++) {
        const type_option *best = choice->options.items;
        for (size_t i = 1; i < choice->options.count; i++) {
            const type_option *other = &choice->options.items[i];
            if (other->loss - best->loss < price * ((double)best->bytes - (double)other->bytes))
                best = other;
        }

        choice->chosen = best;
        bytes += best->bytes;
    }
    return bytes;
}

/* Makes the change that gains most of those that fit. False if there is none. */
static bool spend_once(const budget *plan, uint64_t *left) {
    open_choice *changed = NULL;
    const type_option *best = NULL;
    double best_gain = 0;
    for (open_choice *choice = plan->choices; choice < plan->choices + plan->count; choice++) {
        for (size_t i = 0; i < choice->options.count; i++) {
            const type_option *other = &choice->options.items[i];
            const double gain = choice->chosen->loss - other->loss;
            if (gain > best_gain && other->bytes <= choice->chosen->bytes + *left) {
                changed = choice;
                best = other;
                best_gain = gain;
            }
        }
    }
    if (!changed)
        return false;

    *left = *left + changed->chosen->bytes - best->bytes;
    changed->chosen = best;
    return true;
}

static bp_status share_out(const budget *plan, uint64_t fixed_bytes, bp_error *error) {
    double too_cheap = 1e-40, enough = 1e10;
    const uint64_t most = plan->options->most_bytes;
    const uint64_t least = fixed_bytes + choose_at_price(plan, enough);
    if (least > most)
        return FAIL(error, BP_INVALID,
                    "the model can't be made as small as %s: it needs at least %s (%ju bytes)%s",
                    format_size(most).text, format_size(least).text, (uintmax_t)least,
                    plan->options->imatrix ? "" : " without an importance matrix");

    for (int halving = 0; halving < 40; halving++) {
        const double price = sqrt(too_cheap * enough);
        if (fixed_bytes + choose_at_price(plan, price) <= most)
            enough = price;
        else
            too_cheap = price;
    }

    uint64_t left = most - fixed_bytes - choose_at_price(plan, enough);
    for (int step = 0; step < MOST_LAST_STEPS && spend_once(plan, &left);)
        step++;

    for (size_t i = 0; i < plan->count; i++)
        plan->choices[i].matrix->type = plan->choices[i].chosen->type;
    return BP_OK;
}

bp_status fit_to_size(model_input *input, const bp_quantize_options *options, bp_error *error) {
    uint64_t fixed_bytes;
    TRY(count_header_bytes(input, &fixed_bytes, error));

    budget plan = {.input = input,
                   .options = options,
                   .choices = NEW_ARRAY(open_choice, input->tensors.count),
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .error = error};
    if (!plan.choices)
        return NO_MEMORY(error);

    for (size_t i = 0; i < input->tensors.count; i++) {
        output_tensor *tensor = &input->tensors.items[i];
        if (tensor->type == UNDECIDED)
            plan.choices[plan.count++].matrix = tensor;
        else
            fixed_bytes += ROUND_UP(count_output_bytes(tensor), GGUF_ALIGNMENT);
    }

    run_parts(count_threads(options), measure_choices, &plan);
    if (plan.status == BP_OK)
        plan.status = share_out(&plan, fixed_bytes, error);
    free(plan.choices);
    return plan.status;
}
