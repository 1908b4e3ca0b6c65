/* A few cases of the conformance suite, with the seed that `backplane check` gives them. They are
 * few because some drivers take a second to compile each kernel. */
#include "host/check/cases/drawing.h"
#include "host/check/runner.h"
#include "tasks.h"

/* A broken kernel is far off. One that merely rounds worse mustn't cost the user a card. */
#define LENIENCE 2

static const struct {
    const char *family;
    uint32_t round;
    uint32_t type; /* of its weights, in a family that has a variant for each */
} sample[] = {
    /* One token. */
    {"self_attention", 0, BP_TYPE_Q4_K},
    {"feed_forward", 0, BP_TYPE_Q4_K},
    {"experts", 0, BP_TYPE_Q4_K},
    {"matmul_large", 0, BP_TYPE_Q6_K},
    {"matmul_large", 0, BP_TYPE_Q8_0},
    {"matmul_large", 0, BP_TYPE_F16},
    {"model_attention", 25, 0},

    /* A few, as when sequences generate side by side. */
    {"feed_forward", 1, BP_TYPE_Q4_K},
    {"batch_attention", 0, 0},

    /* A prompt. */
    {"self_attention", 2, BP_TYPE_Q4_K},
    {"experts", 2, BP_TYPE_Q4_K},
    {"matmul_large", 4, BP_TYPE_Q6_K},
    {"matmul_large", 3, BP_TYPE_Q8_0},
    {"matmul_large", 3, BP_TYPE_F16},
    {"model_attention", 29, 0},

    /* Nothing is rounded in this one, so a small mistake shows. */
    {"matmul_exact", 0, BP_TYPE_Q4_K},
};

static const case_family *find_family(const char *name) {
    uint32_t index = 0;
    while (strcmp(family_at(index)->name, name) != 0)
        index++;
    return family_at(index);
}

static uint32_t index_in_family(const case_family *family, uint32_t round, uint32_t type) {
    if (!family->count_variants)
        return round;

    uint32_t variant = 0;
    while (weight_type_at(variant) != type)
        variant++;
    return round * count_weight_types() + variant;
}

static bp_status run_leniently(const target *device, check_case *c, bp_error *error) {
    if (denies_any_op(device, bp_graph_contents(c->graph)))
        return FAIL(error, BP_UNSUPPORTED, "deny_ops lists one of its ops");

    c->allowed.worst *= LENIENCE;
    c->allowed.overall *= LENIENCE;
    return run_case(device, c, NULL, error);
}

static bp_status check_one(const target *device, bp_session *session, size_t row, bp_error *error) {
    const case_family *family = find_family(sample[row].family);
    uint32_t index = index_in_family(family, sample[row].round, sample[row].type);
    char name[CASE_NAME_BYTES];
    name_case(name, family, index);

    check_case c;
    bp_status status = build_case(family, index, 0, session, &c, error);
    if (status == BP_OK)
        status = run_leniently(device, &c, error);
    free_case(&c);

    if (status != BP_OK)
        prefix_error(error, "%s", name);
    return status;
}

static bp_status check_all(const target *device, bp_session *session, uint32_t *passed,
                           bp_error *error) {
    *passed = 0;
    for (size_t row = 0; row < COUNT_OF(sample); row++) {
        bp_status status = check_one(device, session, row, error);
        if (status == BP_OK)
            ++*passed;
        else if (status != BP_UNSUPPORTED)
            return status;
    }
    return BP_OK;
}

bp_status check_sample(const target *device, uint32_t *passed, bp_error *error) {
    bp_session *session;
    TRY(bp_session_create(NULL, &session, error));

    bp_status status = check_all(device, session, passed, error);
    bp_session_destroy(session);
    return status;
}
