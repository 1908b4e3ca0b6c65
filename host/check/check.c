/* Chooses cases, and builds each from its name and the seed, so that any one can be rerun alone. */
#include "check.h"

#include "contracts.h"
#include "runner.h"

/* One walk through the cases that the options select. */
typedef struct {
    const check_options *options;
    const target *device; /* null to count the cases without running them */
    bp_session *session;  /* only lends its tensors to graphs; it never runs */
    bool goes_by_types;
    uint32_t count;
} suite;

static const char *next_item(const char *item) {
    const char *comma = strchr(item, ',');
    return comma ? comma + 1 : NULL;
}

/* An item of a list is the name of a case, of its family, or of a weight type that it has. After
 * a ^, it leaves those out. */
static bool item_selects(const char *item, const char *name) {
    if (*item == '^')
        item++;
    size_t length = strcspn(item, ",");
    return strncmp(name, item, length) == 0 && (!name[length] || name[length] == '/');
}

static bool names_type(const char *item) {
    for (uint32_t i = 0; reference_weight_type_at(i); i++)
        if (item_selects(item, bp_type_name(reference_weight_type_at(i)->type)))
            return true;

    for (uint32_t i = 0; reference_extra_type_at(i); i++)
        if (item_selects(item, bp_type_name(reference_extra_type_at(i)->type)))
            return true;
    return false;
}

static bool names_any_type(const char *list) {
    for (const char *item = list; item; item = next_item(item))
        if (names_type(item))
            return true;
    return false;
}

static bool names_type_in(const char *item, const bp_partition *graph) {
    for (bp_value t = 1; t < graph->tensor_count; t++)
        if (item_selects(item, bp_type_name(bp_tensor_at(graph, t)->type)))
            return true;
    return false;
}

/* Without a graph, it goes by names alone. */
static bool is_selected(const check_options *options, const char *name, const bp_partition *graph) {
    if (!options->only_cases)
        return true;

    /* The last item that names it decides. A list that starts by leaving out starts from all. */
    bool is_chosen = *options->only_cases == '^';
    for (const char *item = options->only_cases; item; item = next_item(item))
        if (item_selects(item, name) || (graph && names_type_in(item, graph)))
            is_chosen = *item != '^';
    return is_chosen;
}

static bool selects_from_family(const char *item, const case_family *family) {
    for (uint32_t index = 0; index < family_size(family); index++) {
        char name[CASE_NAME_BYTES];
        name_case(name, family, index);
        if (item_selects(item, name))
            return true;
    }
    return false;
}

static bool selects_any(const char *item) {
    for (uint32_t i = 0; contract_name(i); i++)
        if (item_selects(item, contract_name(i)))
            return true;

    for (uint32_t i = 0; family_at(i); i++)
        if (selects_from_family(item, family_at(i)))
            return true;
    return false;
}

const char *first_unknown_case(const char *list) {
    for (const char *item = list; item; item = next_item(item))
        if (!selects_any(item) && !names_type(item))
            return item;
    return NULL;
}

static void report(const suite *all, check_result result, bp_status status, const bp_error *cause) {
    if (status == BP_OK)
        result.outcome = CHECK_PASSED;
    else if (status == BP_UNSUPPORTED && !result.is_contract)
        result.outcome = CHECK_DECLINED;
    else
        result.outcome = CHECK_FAILED;
    result.detail = status == BP_OK ? "" : cause->message;

    all->options->report(all->options->user, &result);
}

static void describe(const bp_partition *graph, char *text, size_t size) {
    if (graph->node_count > 1) {
        format_into(text, size, "%u nodes", graph->node_count);
        return;
    }

    const bp_node *node = bp_node_at(graph, 0);
    format_into(text, size, "%s", bp_op_name(node->op));
    for (int i = 0; i < BP_MAX_INPUTS; i++) {
        if (!node->input[i])
            continue;

        const bp_tensor *x = bp_tensor_at(graph, node->input[i]);
        size_t used = strlen(text);
        format_into(text + used, size - used, " %s[%jd,%jd,%jd,%jd]%s", bp_type_name(x->type),
                    (intmax_t)x->shape[0], (intmax_t)x->shape[1], (intmax_t)x->shape[2],
                    (intmax_t)x->shape[3], bp_tensor_is_contiguous(x) ? "" : " strided");
    }
}

static bool holds_op(const bp_partition *graph, uint32_t op) {
    for (uint32_t n = 0; n < graph->node_count; n++)
        if (bp_node_at(graph, n)->op == op)
            return true;
    return false;
}

static void visit_built_case(suite *all, check_case *c, const char *name) {
    const check_options *options = all->options;
    const bp_partition *graph = bp_graph_contents(c->graph);
    if (!is_selected(options, name, graph) || (options->op && !holds_op(graph, options->op)))
        return;

    all->count++;
    if (!all->device)
        return;

    char about[300];
    describe(graph, about, sizeof about);
    options->announce(options->user, name);

    check_result result = {.name = name, .about = about};
    bp_error cause = {""};
    double *microseconds = options->timed ? &result.microseconds : NULL;
    bp_status status = run_case(all->device, c, microseconds, &cause);
    report(all, result, status, &cause);
}

static bp_status visit_case(suite *all, const case_family *family, uint32_t index,
                            bp_error *error) {
    char name[CASE_NAME_BYTES];
    name_case(name, family, index);

    /* Only a case that is built shows its types. */
    if (!all->goes_by_types && !is_selected(all->options, name, NULL))
        return BP_OK;

    check_case c;
    bp_status status = build_case(family, index, all->options->seed, all->session, &c, error);
    if (status == BP_OK)
        visit_built_case(all, &c, name);
    else
        prefix_error(error, "cannot build the case %s", name);

    free_case(&c);
    return status;
}

static void visit_contract(suite *all, uint32_t index) {
    const char *name = contract_name(index);
    if (all->options->op || !is_selected(all->options, name, NULL))
        return;

    all->count++;
    if (!all->device)
        return;

    all->options->announce(all->options->user, name);
    check_result result = {.name = name, .about = "plugin.h", .is_contract = true};
    bp_error cause = {""};
    bp_status status = check_contract(index, all->device, &cause);
    report(all, result, status, &cause);
}

static bp_status visit_all(suite *all, bp_error *error) {
    for (uint32_t i = 0; contract_name(i); i++)
        visit_contract(all, i);

    for (uint32_t i = 0; family_at(i); i++)
        for (uint32_t index = 0; index < family_size(family_at(i)); index++)
            TRY(visit_case(all, family_at(i), index, error));
    return BP_OK;
}

static bp_status walk_suite(suite *all, bp_error *error) {
    all->goes_by_types = names_any_type(all->options->only_cases);
    TRY(bp_session_create(NULL, &all->session, error));

    bp_status status = visit_all(all, error);
    bp_session_destroy(all->session);
    return status;
}

bp_status count_cases(const check_options *options, uint32_t *count, bp_error *error) {
    suite all = {.options = options};
    TRY(walk_suite(&all, error));

    *count = all.count;
    return BP_OK;
}

bp_status check_device(bp_host *host, uint32_t device_index, const check_options *options,
                       bp_error *error) {
    target device = {.info = bp_host_device(host, device_index)->info,
                     .offer = bp_host_offer(host),
                     .index = device_index};
    TRY(bp_host_acquire_device(host, device_index, &device.table, &device.handle, error));

    bp_status status = walk_suite(&(suite){.options = options, .device = &device}, error);
    bp_host_release_device(host, device_index);
    return status;
}
