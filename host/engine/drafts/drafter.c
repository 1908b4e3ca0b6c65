#include "drafter.h"

/* The chance of a right guess, until a text has shown its own. */
#define EXPECTED_CHANCE 0.7F

/* `sequence` only ever holds tokens of the text. Guesses go to a fork, since a recurrent model
 * couldn't take a wrong one back. */
typedef struct draft_seat {
    bp_sequence *sequence, *fork;
    bool is_taken;
} draft_seat;

struct drafter {
    bp_engine *engine;
    const bp_engine_report *about;
    draft_seat *seats;
    uint32_t seat_count;
    bp_feed *feeds;  /* one for each seat */
    int32_t *unread; /* a batch of tokens for each seat */
};

bp_status open_drafter(bp_engine *smaller, uint32_t texts, drafter **opened, bp_error *error) {
    drafter *small = *opened = NEW_ARRAY(drafter, 1);
    if (!small)
        return NO_MEMORY(error);

    small->engine = smaller;
    small->about = bp_engine_about(smaller);
    small->seats = NEW_ARRAY(draft_seat, texts);
    small->feeds = NEW_ARRAY(bp_feed, texts);
    small->unread = NEW_ARRAY(int32_t, (size_t)texts * small->about->batch);
    if (!small->seats || !small->feeds || !small->unread)
        return NO_MEMORY(error);

    for (; small->seat_count < texts; small->seat_count++)
        TRY(bp_sequence_create(smaller, &small->seats[small->seat_count].sequence, error));
    return BP_OK;
}

void close_drafter(drafter *small) {
    if (!small)
        return;

    for (uint32_t i = 0; i < small->seat_count; i++)
        bp_sequence_destroy(small->seats[i].sequence);
    free(small->seats);
    free(small->feeds);
    free(small->unread);
    free(small);
}

void leave_seat(drafted_text *text) {
    if (text->seat)
        text->seat->is_taken = false;
    text->seat = NULL;
}

uint32_t room_in_drafter(const drafter *small, uint32_t length) {
    return small->about->length - MIN(length, small->about->length);
}

guess_offer offer_draft(const drafted_text *text, uint32_t count, float cost) {
    guess_offer offer = {.count = count, .cost = cost};
    for (uint32_t i = 0; i < offer.count; i++)
        offer.chances[i] = chance_of_hit(text->record, EXPECTED_CHANCE);
    return offer;
}

/* Models of one family pad their vocabularies differently. */
static int32_t known_token(const drafter *small, int32_t id) {
    return (uint32_t)id < small->about->vocabulary_size ? id : 0;
}

/* Short of the text's last token, which must be fed to give a guess. */
static uint32_t count_shared(const drafter *small, const draft_seat *seat,
                             const draft_order *order) {
    uint32_t held, shared = 0;
    const int32_t *tokens = bp_sequence_tokens(seat->sequence, &held);
    while (shared < MIN(held, order->length - 1) &&
           tokens[shared] == known_token(small, order->tokens[shared]))
        shared++;
    return shared;
}

/* There is a seat for every text that an engine runs at once. */
static void take_seat(drafter *small, const draft_order *order) {
    draft_seat *best = NULL;
    uint32_t most_shared = 0;
    for (draft_seat *seat = small->seats; seat < small->seats + small->seat_count; seat++) {
        uint32_t shared = seat->is_taken ? 0 : count_shared(small, seat, order);
        if (!seat->is_taken && (!best || shared > most_shared)) {
            best = seat;
            most_shared = shared;
        }
    }

    if (best && bp_sequence_rewind(best->sequence, most_shared, NULL) == BP_OK) {
        best->is_taken = true;
        order->text->seat = best;
    }
}

/* Has the smaller model read what the text has gained, and gives it the first guess. */
static bp_feed catch_up(drafter *small, draft_order *order, int32_t *unread) {
    bp_sequence *sequence = order->text->seat->sequence;
    uint32_t held;
    bp_sequence_tokens(sequence, &held);

    /* A step that failed has left the text as it was. */
    if (held == order->length)
        (void)bp_sequence_rewind(sequence, --held, NULL);

    uint32_t count = MIN(order->length - held, small->about->batch);
    for (uint32_t i = 0; i < count; i++)
        unread[i] = known_token(small, order->tokens[held + i]);
    if (held + count < order->length)
        order->count = 0;

    return (bp_feed){.size = sizeof(bp_feed),
                     .rows = order->count != 0,
                     .sequence = sequence,
                     .ids = unread,
                     .count = count,
                     .likeliest = order->tokens + order->length};
}

/* Feeds guess number `made`, counted from 1, to each fork that wants another. */
static bool guess_further(drafter *small, draft_order *orders, uint32_t count, uint32_t made) {
    uint32_t feed_count = 0;
    for (draft_order *order = orders; order < orders + count; order++) {
        draft_seat *seat = order->text->seat;
        if (order->count <= made)
            continue;
        if (!seat->fork && bp_sequence_fork(seat->sequence, &seat->fork, NULL) != BP_OK)
            return false;

        int32_t *latest = order->tokens + order->length + made - 1;
        small->feeds[feed_count++] = (bp_feed){.size = sizeof(bp_feed),
                                               .rows = 1,
                                               .sequence = seat->fork,
                                               .ids = latest,
                                               .count = 1,
                                               .likeliest = latest + 1};
    }
    return feed_count && bp_engine_feed(small->engine, small->feeds, feed_count, NULL) == BP_OK;
}

static void finish_order(draft_order *order, uint32_t made, uint32_t vocabulary_size) {
    draft_seat *seat = order->text->seat;
    if (seat) {
        bp_sequence_destroy(seat->fork);
        seat->fork = NULL;
    }

    uint32_t kept = 0;
    while (kept < MIN(order->count, made) &&
           (uint32_t)order->tokens[order->length + kept] < vocabulary_size)
        kept++;
    order->count = kept;
}

void write_drafts(drafter *small, draft_order *orders, uint32_t count, uint32_t vocabulary_size) {
    uint32_t feed_count = 0;
    for (draft_order *order = orders; order < orders + count; order++) {
        if (!order->text->seat)
            take_seat(small, order);
        if (!order->text->seat) {
            order->count = 0;
            continue;
        }

        int32_t *unread = small->unread + (size_t)feed_count * small->about->batch;
        small->feeds[feed_count++] = catch_up(small, order, unread);
    }

    uint32_t made = bp_engine_feed(small->engine, small->feeds, feed_count, NULL) == BP_OK;
    while (made && guess_further(small, orders, count, made))
        made++;

    for (draft_order *order = orders; order < orders + count; order++)
        finish_order(order, made, vocabulary_size);
}
