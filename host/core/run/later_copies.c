/* bp_session_pack. Packed copies and host copies of weights only make things faster, and so are
 * made bit by bit, as the caller has time. How far that has got never decides where a node runs. */
#include "session.h"
#include "store/host_copies.h"
#include "store/packing.h"

static bool wants_host_copy(const tensor_store *store, size_t index) {
    return store->resources[store->residences.entries[index].resource].copy.is_wanted;
}

static bool awaits_copy(const tensor_store *store, size_t index) {
    return wants_host_copy(store, index) || awaits_packing(&store->residences.entries[index]);
}

/* Plans survive a host copy, as they find their weights' memory anew at each run. */
static bp_status make_copy(bp_session *session, size_t index, bp_error *error) {
    tensor_store *store = &session->store;
    if (wants_host_copy(store, index))
        return make_wanted_copy(store, store->residences.entries[index].resource, error);

    TRY(pack_residence(store, index, error));
    mark_plans_stale(&session->plans.cache);
    return BP_OK;
}

void catch_up_on_copies(bp_session *session) {
    if (follow_successors(&session->store))
        mark_plans_stale(&session->plans.cache);
}

static bp_status make_copies(bp_session *session, uint64_t budget_ns, bp_error *error) {
    tensor_store *store = &session->store;
    TRY(begin_call(session, error));

    if (budget_ns && awaits_promise(store)) {
        promise_host_copies(store);
        drop_plans(&session->plans.cache);
    }

    if (budget_ns && may_have_successors(store))
        catch_up_on_copies(session);

    uint64_t start_ns = now_ns();
    for (size_t i = 1; i < store->residences.count; i++) {
        if (!awaits_copy(store, i))
            continue;
        if (now_ns() - start_ns >= budget_ns)
            break;

        TRY(make_copy(session, i, error));
    }
    return BP_OK;
}

bp_status bp_session_pack(bp_session *session, uint64_t budget_ns, uint32_t *remaining,
                          bp_error *error) {
    ENSURE_ERROR(error);
    bp_status status = make_copies(session, budget_ns, error);

    *remaining = 0;
    for (size_t i = 1; i < session->store.residences.count; i++)
        *remaining += awaits_copy(&session->store, i);
    return end_call(session, status, error);
}
