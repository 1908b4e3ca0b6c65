/* Gives the models that were named their adapters, and the first of them its drafter. */
#include "internal.h"

bp_engine_options engine_options_of(const catalog_options *options, const served_model *model) {
    bp_engine_options own = options->engine;
    own.adapters = model->adapters;
    own.adapter_count = (uint32_t)model->adapter_count;
    own.drafter = model->drafter;
    return own;
}

static bp_status try_adapter(const catalog *all, served_model *base, const bp_adapter *adapter,
                             bp_error *error) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): an array of pointers
    if (!RESERVE(base->adapters, base->adapter_capacity, base->adapter_count + 1))
        return NO_MEMORY(error);

    base->adapters[base->adapter_count++] = adapter;
    bp_status status = read_facts(&all->options, base, error);
    if (status != BP_OK)
        base->adapter_count--;
    return status;
}

/* If none suits it, the first model gives the reason. */
bp_status find_base(const catalog *all, const bp_adapter *adapter, served_model **base,
                    bp_error *error) {
    bp_status status = FAIL(error, BP_INVALID, "an adapter needs a MODEL to change");
    for (*base = all->first; *base && !(*base)->base; *base = (*base)->next) {
        bool is_first = *base == all->first;
        bp_error problem;
        bp_status own = try_adapter(all, *base, adapter, &problem);
        if (own == BP_OK)
            return BP_OK;
        if (is_first)
            status = FAIL(error, own, "%s", problem.message);
    }
    return status;
}

bp_status catalog_set_drafter(catalog *all, bp_engine *drafter, bp_error *error) {
    if (!all->first)
        return FAIL(error, BP_INVALID, "a model for drafts needs a MODEL to make them for");

    if (all->first->facts.task != BP_TASK_GENERATE)
        return FAIL(error, BP_INVALID, "drafts are for the first MODEL, which generates no text");

    all->first->drafter = drafter;
    return BP_OK;
}
