/* Builds each case from its name and the seed, so that any one can be rerun alone. */
#include "case.h"

typedef struct {
    target device;
    const check_options *options;
    bp_session *session; /* only lends its tensors to graphs; it never runs */
    bool stopped;
} suite;

static const case_family *const family_lists[] = {simple_families, product_families,
                                                  attention_families, chain_families};

#define CASE_NAME_BYTES 64

static void name_case(char name[CASE_NAME_BYTES], const case_family *family, uint32_t index) {
    format_into(name, CASE_NAME_BYTES, "%s/%u", family->name, index);
}

static const char *next_item(const char *item) {
    const char *comma = strchr(item, ',');
    return comma ? comma + 1 : NULL;
}

static bool item_selects(const char *item, const char *name) {
    size_t length = strcspn(item, ",");
    return strncmp(name, item, length) == 0 && (!name[length] || name[length] == '/');
}

static bool is_selected(const check_options *options, const char *name) {
    const char *item = options->only_cases;
    while (item && !item_selects(item, name))
        item = next_item(item);
    return item || !options->only_cases;
}

static bool selects_any(const char *item) {
    bool found = false;
    char name[CASE_NAME_BYTES];
    for (const contract *promise = contracts; promise->name; promise++)
        found |= item_selects(item, promise->name);
    for (size_t i = 0; i < COUNT_OF(family_lists); i++) {
        for (const case_family *family = family_lists[i]; family->name; family++) {
            for (uint32_t index = 0; index < family->count && !found; index++) {
                name_case(name, family, index);
                found = item_selects(item, name);
            }
        }
    }
    return found;
}

const char *first_unknown_case(const char *list) {
    while (list && selects_any(list))
        list = next_item(list);
    return list;
}

static void report(suite *all, check_result result, bp_status status, const bp_error *error) {
    result.outcome = status == BP_OK            ? CHECK_PASSED
                     : status == BP_UNSUPPORTED ? CHECK_DECLINED
                                                : CHECK_FAILED;
    result.detail = status == BP_OK ? "" : error->message;
    all->stopped = !all->options->report(all->options->user, &result);
}

static void describe(const bp_partition *graph, char *text, size_t size) {
    const bp_node *node = bp_node_at(graph, 0);
    if (graph->node_count > 1) {
        format_into(text, size, "%u nodes", graph->node_count);
        return;
    }
    format_into(text, size, "%s", bp_op_name(node->op));
    for (int i = 0; i < BP_MAX_INPUTS; i++) {
        const bp_tensor *x = bp_tensor_at(graph, node->input[i]);
        if (node->input[i])
            format_into(text + strlen(text), size - strlen(text), " %s[%jd,%jd,%jd,%jd]%s",
                        bp_type_name(x->type), (intmax_t)x->shape[0], (intmax_t)x->shape[1],
                        (intmax_t)x->shape[2], (intmax_t)x->shape[3],
                        bp_tensor_is_contiguous(x) ? "" : " strided");
    }
}

static bool holds_op(const bp_partition *graph, uint32_t op) {
    for (uint32_t n = 0; n < graph->node_count; n++)
        if (bp_node_at(graph, n)->op == op)
            return true;
    return false;
}

static bp_status check_one(suite *all, const case_family *family, uint32_t index, bp_error *error) {
    char name[CASE_NAME_BYTES], about[300];
    name_case(name, family, index);
    if (!is_selected(all->options, name))
        return BP_OK;
    check_case c = {.session = all->session,
                    .index = index,
                    .random = hash_bytes(all->options->seed, name, strlen(name))};
    TRY(bp_graph_create(all->session, &c.graph, error));
    family->build(&c);
    bp_status status = c.out_of_memory ? NO_MEMORY(error) : bp_graph_status(c.graph, error);
    if (status == BP_OK &&
        (!all->options->op || holds_op(bp_graph_contents(c.graph), all->options->op))) {
        check_result result = {.name = name, .about = about};
        bp_error cause = {""};
        describe(bp_graph_contents(c.graph), about, sizeof about);
        all->options->announce(all->options->user, name);
        bp_status outcome =
            run_case(&all->device, &c, all->options->timed ? &result.microseconds : NULL, &cause);
        report(all, result, outcome, &cause);
    }
    for (size_t i = 0; i < c.feed_count; i++)
        free(c.feeds[i].bytes);
    bp_graph_destroy(c.graph);
    return WITH_CONTEXT(status, error, "cannot build the case %s", name);
}

static bp_status check_all(suite *all, bp_error *error) {
    for (const contract *promise = contracts; promise->name && !all->stopped && !all->options->op;
         promise++) {
        bp_error cause = {""};
        if (!is_selected(all->options, promise->name))
            continue;
        all->options->announce(all->options->user, promise->name);
        report(all, (check_result){.name = promise->name, .about = "plugin.h"},
               promise->check(&all->device, &cause) == BP_OK ? BP_OK : BP_FAILED, &cause);
    }
    for (size_t i = 0; i < COUNT_OF(family_lists); i++)
        for (const case_family *family = family_lists[i]; family->name; family++)
            for (uint32_t index = 0; index < family->count && !all->stopped; index++)
                TRY(check_one(all, family, index, error));
    return BP_OK;
}

bp_status check_device(bp_host *host, uint32_t device_index, const check_options *options,
                       bp_error *error) {
    suite all = {.options = options};
    TRY(bp_host_acquire_device(host, device_index, &all.device.table, &all.device.handle, error));
    all.device.info = bp_host_device(host, device_index)->info;
    bp_status status = bp_session_create(host, &all.session, error);
    if (status == BP_OK)
        status = check_all(&all, error);
    bp_session_destroy(all.session);
    bp_host_release_device(host, device_index);
    return status;
}
