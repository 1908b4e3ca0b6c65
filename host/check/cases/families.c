/* Lists the families, and builds a case of one. */
#include "drawing.h"

static const case_family *const lists[] = {
    elementwise_families, row_families,       ordering_families,  movement_families,
    state_space_families, image_families,     product_families,   attention_families,
    chain_families,       layer_end_families, extra_type_families};

const case_family *family_at(uint32_t index) {
    uint32_t passed = 0;
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (const case_family *family = lists[i]; family->name; family++) {
            if (passed == index)
                return family;
            passed++;
        }
    }
    return NULL;
}

static uint32_t variants_of(const case_family *family) {
    if (!family->count_variants)
        return 1;
    return family->count_variants();
}

uint32_t family_size(const case_family *family) {
    return family->rounds * variants_of(family);
}

void name_case(char name[CASE_NAME_BYTES], const case_family *family, uint32_t index) {
    format_into(name, CASE_NAME_BYTES, "%s/%u", family->name, index);
}

bp_status build_case(const case_family *family, uint32_t index, uint64_t seed, bp_session *session,
                     check_case *c, bp_error *error) {
    char name[CASE_NAME_BYTES];
    name_case(name, family, index);

    *c = (check_case){.session = session,
                      .random = hash_bytes(seed, name, strlen(name)),
                      .index = index,
                      .variant = index % variants_of(family),
                      .round = index / variants_of(family)};
    TRY(bp_graph_create(session, &c->graph, error));

    family->build(c);
    if (c->out_of_memory)
        return NO_MEMORY(error);
    return bp_graph_status(c->graph, error);
}

void free_case(check_case *c) {
    for (size_t i = 0; i < c->feed_count; i++)
        free(c->feeds[i].bytes);
    bp_graph_destroy(c->graph);
}
