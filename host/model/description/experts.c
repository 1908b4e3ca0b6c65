/* Reads the sizes of a mixture of experts, and how its router chooses. */
#include "readers.h"

/* As a value of expert_gating_func. */
#define GGUF_SIGMOID 2

bp_status read_experts(const settings *from, const experts_defaults *defaults,
                       model_description *model) {
    experts_description *experts = &model->experts;
    const char *count_key = either_key(from, "num_local_experts", defaults->count_key);
    TRY(read_count(from, KEY("expert_count", count_key), folder_default(from, defaults->count),
                   &experts->count));

    const char *used_key = either_key(from, "top_k_experts", "num_experts_per_tok");
    TRY(read_count(from, KEY("expert_used_count", used_key), folder_default(from, defaults->used),
                   &experts->used));
    if (experts->used > experts->count)
        return FAIL(from->error, BP_INVALID, "it uses %jd experts for each token, but has only %jd",
                    (intmax_t)experts->used, (intmax_t)experts->count);

    /* A model with no other feed-forward part may give their size as that part's. */
    const setting_key size = KEY("expert_feed_forward_length",
                                 defaults->size_key ? defaults->size_key : "moe_intermediate_size");
    if (from->is_gguf && !find_setting(from, size))
        return read_count(from, KEY("feed_forward_length", NULL), REQUIRED, &experts->size);
    return read_count(from, size, defaults->size, &experts->size);
}

static bp_status read_groups(const settings *from, const routing_defaults *defaults,
                             experts_description *experts) {
    const setting_key all = KEY("expert_group_count", "n_group");
    const setting_key used = KEY("expert_group_used_count", "topk_group");
    int64_t groups, groups_used;
    TRY(read_layer_size(from, all, 0, from->is_gguf ? 0 : defaults->groups, &groups));
    TRY(read_layer_size(from, used, 0, from->is_gguf ? 0 : defaults->groups_used, &groups_used));
    if (groups <= 1 || groups_used == groups)
        return BP_OK;

    /* A group is scored by its best two experts. */
    int64_t size = experts->count / groups;
    if (experts->count % groups || size < 2 || groups_used > groups ||
        groups_used * size < experts->used)
        return FAIL(from->error, BP_INVALID,
                    "the settings %s and %s ask for %jd of %jd groups, which can't give %jd of %jd "
                    "experts",
                    setting_name(from, all), setting_name(from, used), (intmax_t)groups_used,
                    (intmax_t)groups, (intmax_t)experts->used, (intmax_t)experts->count);

    experts->groups = groups;
    experts->groups_used = groups_used;
    TRY(note_setting(from, all.gguf, json_integer(groups)));
    return note_setting(from, used.gguf, json_integer(groups_used));
}

bp_status read_grouped_routing(const settings *from, const routing_defaults *defaults,
                               model_description *model) {
    experts_description *experts = &model->experts;
    int64_t scoring;
    TRY(read_count(from, KEY("expert_gating_func", NULL), GGUF_SIGMOID, &scoring));
    if (scoring != GGUF_SIGMOID)
        return FAIL(from->error, BP_UNSUPPORTED,
                    "the setting expert_gating_func asks for another router than a sigmoid, which "
                    "isn't supported in this architecture");
    experts->scores_by_sigmoid = true;
    experts->biases_choice = true;
    experts->share_epsilon = 1e-20F;

    /* Transformers takes a null here for false. */
    const setting_key normalises = KEY("expert_weights_norm", "norm_topk_prob");
    bool usual = from->is_gguf ? defaults->gguf_normalises : !setting_is_null(from, normalises);
    TRY(read_flag(from, normalises, usual, &experts->normalises_shares));

    double scale;
    TRY(read_real(from, KEY("expert_weights_scale", "routed_scaling_factor"),
                  from->is_gguf ? 1 : defaults->share_scale, &scale));
    experts->share_scale = (float)scale;
    if (!defaults->groups)
        return BP_OK;
    return read_groups(from, defaults, experts);
}

bp_status read_dense_layers(const settings *from, const char *folder_key, int64_t fallback,
                            model_description *model) {
    const setting_key key = KEY("leading_dense_block_count", folder_key);
    int64_t count;
    TRY(read_layer_size(from, key, 0, from->is_gguf ? 0 : fallback, &count));

    for (int64_t i = count; i < model->layer_count; i++)
        model->layers[i].feed_forward = FEED_FORWARD_EXPERTS;
    return note_setting(from, key.gguf, json_integer(count));
}
