/* pick_experts and expert_shares, alone or together. A group takes a token. */

/* Shared words, after those that folds use. */
#define EXPERT_KEY(i) SHARED_WORD(THREADS + (i))
#define EXPERT_SCORE(i) SHARED_WORD(THREADS + MOST_RANKED + (i))
#define PICKED(i) SHARED_WORD(THREADS + 2 * MOST_RANKED + (i)) /* or a group's key */

/* Leaves each expert's score and key. A key is at least 1, so that 0 can rule an expert out. Gives
 * what the scores have still to be divided by. */
DEVICE float score_experts(context k, place logits) {
    int experts = SIZE(SLOT_LOGITS, 3);
    bool ranks_scores = HAS_OPERAND(SLOT_EXPERT_BIAS) || NODE.ranking.groups > 1;
    bool is_softmax = NODE.ranking.scoring == BP_OP_SOFTMAX;

    float largest = LOWEST;
    EACH_THREAD (i, ceil_div(experts, 16) * 16) {
        int expert = min(i, experts - 1);
        float logit = nth_float(logits, expert);
        float bias = HAS_OPERAND(SLOT_EXPERT_BIAS)
                         ? nth_float(slot_start(k, SLOT_EXPERT_BIAS), expert)
                         : 0.0F;
        float score = is_softmax ? logit : sigmoid(logit);
        uint key = max(key_of_value(ranks_scores ? score + bias : logit), 1U);

        EXPERT_KEY(i) = i < experts ? key : 0U;
        EXPERT_SCORE(i) = float_bits(score);
        largest = fmaxf(largest, logit);
    }
    largest = bits_float(fold_group(k, FOLD_MAX, float_bits(largest)));

    float total = 0.0F;
    EACH_THREAD (i, is_softmax ? experts : 0) {
        float score = expf(bits_float(EXPERT_SCORE(i)) - largest);
        EXPERT_SCORE(i) = float_bits(score);
        total += score;
    }
    total = sum_group(k, total);
    return total == 0.0F ? 1.0F : total;
}

/* A group scores the sum of its best two. */
DEVICE void rule_out_groups(context k) {
    int groups = NODE.ranking.groups;
    int size = SIZE(SLOT_LOGITS, 3) / groups;
    EACH_THREAD (group, groups) {
        uint best = 0U;
        uint second = 0U;
        for (int i = 0; i < size; i++) {
            uint key = EXPERT_KEY(group * size + i);
            second = max(second, min(best, key));
            best = max(best, key);
        }
        PICKED(group) = key_of_value(value_of_key(best) + value_of_key(second));
    }
    GROUP_BARRIER();

    EACH_THREAD (expert, groups * size) {
        int own = expert / size;
        int rank = 0;
        for (int other = 0; other < groups; other++)
            rank += comes_before(PICKED(other), other, PICKED(own), own) ? 1 : 0;
        if (rank >= NODE.ranking.groups_used)
            EXPERT_KEY(expert) = 0U;
    }
    GROUP_BARRIER();
}

/* Each expert counts those that come before it. No key is so large that adding one overflows. */
DEVICE void pick_best(context k, place ids) {
    int experts = SIZE(SLOT_LOGITS, 3);
    int count = NODE.ranking.count;

    EACH_THREAD (expert, experts) {
        uint key = EXPERT_KEY(expert);
        int rank = key == 0U ? count : 0;
        for (int first = 0; first < experts && rank < count; first += 16)
            UNROLLED (i, 16) {
                uint wins_ties = first + i < expert ? 1U : 0U;
                rank += EXPERT_KEY(first + i) + wins_ties > key ? 1 : 0;
            }

        if (rank < count) {
            PICKED(rank) = UINT(expert);
            store_word(after(ids, times(rank, 4U)), UINT(expert));
        }
    }
}

/* 0 for an id that is out of range. */
DEVICE float score_of_pick(context k, int rank) {
    uint last = UINT(SIZE(SLOT_LOGITS, 3) - 1);
    float score = bits_float(EXPERT_SCORE(INT(min(PICKED(rank), last))));
    return PICKED(rank) <= last ? score : 0.0F;
}

DEVICE void share_out(context k, row_index at, float divisor) {
    EACH_THREAD (rank, NODE.ranking.count) {
        float share = score_of_pick(k, rank) * NODE.ranking.factor;
        if (HAS_OPERAND(SLOT_EXPERT_SCALES))
            share *= nth_float(slot_start(k, SLOT_EXPERT_SCALES),
                               INT(min(PICKED(rank), UINT(SIZE(SLOT_LOGITS, 3) - 1))));

        float total = divisor;
        if (NODE.ranking.normalizes != 0) {
            total *= NODE.first;
            PARTLY_UNROLLED
                for (int i = 0; i < NODE.ranking.count; i++)
                    total += score_of_pick(k, i);
        }
        store_float(element(k, SLOT_SHARES, at, rank), share / (total == 0.0F ? 1.0F : total));
    }
}

DEVICE void run_pick_experts(context k) {
    row_index at = row_of(0, 0, GROUP);
    place ids = row_start(k, SLOT_PICKS, at);
    wait_for_earlier_kernels();

    float divisor = score_experts(k, row_start(k, SLOT_LOGITS, at));
    if (NODE.ranking.groups > 1)
        rule_out_groups(k);

    if (NODE.op == BP_OP_PICK_EXPERTS)
        pick_best(k, ids);
    else
        EACH_THREAD (rank, NODE.ranking.count)
            PICKED(rank) = UINT(nth_int(ids, rank));
    GROUP_BARRIER();

    if (HAS_OPERAND(SLOT_SHARES))
        share_out(k, at, divisor);
}
