/* The shortlist shows which candidates come first, and its sums bound what all the others weigh.
 * The more those weigh, the later the candidate that a random number falls on. So if the least and
 * the most that they can weigh give the same candidate, the whole row gives it too. */
#include "shortlist.h"

#include "candidates.h"

/* Twice the relative error that a device's sums may have. */
#define SUM_MARGIN 2e-4
/* For adding up in another order than draw_candidate does. */
#define ORDER_MARGIN 1e-9

enum { DOUBT = -1, LAST = SHORTLIST_LENGTH - 1 };

/* What is known of the candidates, once their logits are adjusted. */
typedef struct {
    const shortlist *list;
    const adjustments *changes;

    candidate bar; /* no token outside the shortlist is likelier */
    /* The shortlist, likeliest first. The first `leaders` reach the bar, and so lead the row. */
    candidate items[SHORTLIST_LENGTH];
    size_t leaders;
    size_t most_others; /* that top-k may let in after those */
} knowledge;

typedef struct {
    double least, most;
} bounds;

bool shortlist_is_sound(const shortlist *list, uint32_t vocabulary_size) {
    bool is_sound = vocabulary_size >= SHORTLIST_LENGTH && isfinite(list->sum) && list->sum > 0 &&
                    isfinite(list->scaled_sum);
    for (size_t i = 0; i < SHORTLIST_LENGTH; i++)
        is_sound &= isfinite(list->logits[i]) && list->ids[i] >= 0 &&
                    (double)list->ids[i] < vocabulary_size;
    return is_sound;
}

static int find_place(const shortlist *list, int32_t id) {
    for (int place = 0; place < SHORTLIST_LENGTH; place++)
        if ((int32_t)list->ids[place] == id)
            return place;
    return DOUBT;
}

/* The best that a token outside the shortlist can become. It is -infinity for one inside. */
static candidate best_case(const knowledge *known, int32_t id) {
    candidate token = {.logit = -INFINITY, .id = id};
    if (find_place(known->list, id) == DOUBT)
        token.logit = adjust_logit(known->changes, id, known->list->logits[LAST]);
    return token;
}

static void raise_bar(void *user, int32_t id) {
    knowledge *known = user;
    candidate token = best_case(known, id);
    if (is_likelier(token, known->bar))
        known->bar = token;
}

static void find_leaders(knowledge *known) {
    const shortlist *list = known->list;
    known->bar = (candidate){.logit = list->logits[LAST], .id = (int32_t)list->ids[LAST]};
    visit_favoured(known->changes, raise_bar, known);

    for (size_t i = 0; i < SHORTLIST_LENGTH; i++) {
        int32_t id = (int32_t)list->ids[i];
        float logit = adjust_logit(known->changes, id, list->logits[i]);
        known->items[i] = (candidate){.logit = logit, .id = id};
        known->leaders += !is_likelier(known->bar, known->items[i]);
    }
    sort_likeliest_first((candidate_list){known->items, SHORTLIST_LENGTH});

    uint32_t top_k = known->changes->options->top_k;
    known->leaders = MIN(known->leaders, top_k);
    known->most_others = top_k - known->leaders;
}

/* Weights ------------------------------------------------------------------------------------ */

/* In doubles, as a logit that isn't adjusted yet may be far above the best one. */
static double wide_weight(const knowledge *known, float logit, float temperature) {
    return exp(((double)logit - known->items[0].logit) / temperature);
}

static double weigh_items(const knowledge *known, size_t start, size_t end, float temperature) {
    double total = 0;
    for (size_t i = start; i < end; i++)
        total += weight_of(known->items[i].logit, known->items[0].logit, temperature);
    return total;
}

typedef struct {
    const knowledge *known;
    float temperature;
    double total;
} favoured_weight;

static void add_favoured_weight(void *user, int32_t id) {
    favoured_weight *sum = user;
    sum->total += wide_weight(sum->known, best_case(sum->known, id).logit, sum->temperature);
}

/* Of the tokens outside the shortlist, once they are adjusted. */
static bounds weigh_outsiders(const knowledge *known, float temperature, float device_sum) {
    const shortlist *list = known->list;
    double row = device_sum * wide_weight(known, list->logits[0], temperature);
    if (!isfinite(row))
        return (bounds){0, INFINITY};

    double unlisted = row;
    for (size_t i = 0; i < SHORTLIST_LENGTH; i++)
        unlisted -= wide_weight(known, list->logits[i], temperature);

    favoured_weight gained = {.known = known, .temperature = temperature};
    visit_favoured(known->changes, add_favoured_weight, &gained);
    double heaviest = wide_weight(known, list->logits[LAST], temperature);
    double lost = (double)most_adjusted(known->changes) * heaviest;
    if (known->changes->allowed)
        lost = unlisted;

    return (bounds){.least = fmax(unlisted - lost - SUM_MARGIN * row, 0),
                    .most = fmax(unlisted + SUM_MARGIN * row, 0) + gained.total};
}

/* Of all the candidates after the leaders. */
static bounds weigh_others(const knowledge *known, float temperature, float device_sum) {
    if (!known->most_others)
        return (bounds){0, 0};

    bounds weight = weigh_outsiders(known, temperature, device_sum);
    double listed = weigh_items(known, known->leaders, SHORTLIST_LENGTH, temperature);
    double heaviest = wide_weight(known, known->bar.logit, temperature);
    weight.most = fmin(weight.most + listed, (double)known->most_others * heaviest);
    weight.most *= 1 + SUM_MARGIN;

    bool keeps_all = known->changes->options->top_k == UINT32_MAX;
    weight.least = keeps_all ? weight.least + listed : 0;
    return weight;
}

/* Drawing ------------------------------------------------------------------------------------ */

/* How many of the likeliest it takes to weigh so much. More than the leaders, if they don't. */
static size_t count_to_reach(const knowledge *known, double weight, float temperature) {
    size_t count = 0;
    do {
        if (count == known->leaders)
            return count + (known->most_others > 0);

        weight -= weigh_items(known, count, count + 1, temperature);
        count++;
    } while (weight > 0);
    return count;
}

/* Likewise, how many reach min-p. */
static size_t count_above_min_p(const knowledge *known) {
    float lowest = known->items[0].logit + logf(known->changes->options->min_p);
    for (size_t count = 0; count < known->leaders; count++)
        if (known->items[count].logit < lowest)
            return count;
    return known->leaders + (known->most_others && known->bar.logit >= lowest);
}

/* Of the candidates that top-p and min-p leave, at the temperature. */
static bounds weigh_survivors(const knowledge *known) {
    const bp_sampler_options *options = known->changes->options;
    size_t fewest = count_above_min_p(known), most = fewest;
    if (options->top_p < 1) {
        double leaders = weigh_items(known, 0, known->leaders, 1);
        bounds others = weigh_others(known, 1, known->list->sum);
        double least_weight = options->top_p * (leaders + others.least) * (1 - ORDER_MARGIN);
        double most_weight = options->top_p * (leaders + others.most) * (1 + ORDER_MARGIN);
        fewest = MIN(fewest, count_to_reach(known, least_weight, 1));
        most = MIN(most, count_to_reach(known, most_weight, 1));
    }

    float temperature = options->temperature;
    bounds weight = {weigh_items(known, 0, MIN(fewest, known->leaders), temperature),
                     weigh_items(known, 0, MIN(most, known->leaders), temperature)};
    if (most <= known->leaders)
        return weight;

    bounds others = weigh_others(known, temperature, known->list->scaled_sum);
    weight.most += others.most;
    if (options->top_p == 1 && options->min_p == 0)
        weight.least += others.least;
    return weight;
}

int pick_from_shortlist(const shortlist *list, const adjustments *changes, double uniform) {
    knowledge known = {.list = list, .changes = changes};
    find_leaders(&known);
    if (!known.leaders)
        return DOUBT;
    if (changes->options->top_k == 1)
        return find_place(list, known.items[0].id);

    float temperature = changes->options->temperature;
    bounds total = weigh_survivors(&known);
    size_t earliest =
        count_to_reach(&known, uniform * total.least * (1 - ORDER_MARGIN), temperature);
    size_t latest = count_to_reach(&known, uniform * total.most * (1 + ORDER_MARGIN), temperature);
    if (earliest != latest || latest > known.leaders)
        return DOUBT;
    return find_place(list, known.items[latest - 1].id);
}
