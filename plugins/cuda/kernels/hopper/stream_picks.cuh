/* A group of stream.cuh may choose its token's experts itself, from the router's scores. Every
 * group then repeats that work, which is still quicker than waiting for a kernel that does it once.
 * The results are those of short_top_k. */

constexpr int LANE_EXPERTS = MOST_STREAM_EXPERTS / TEAM;
constexpr int WARP_EXPERTS = MOST_STREAM_EXPERTS / STREAM_WARPS;
static_assert(WARP_EXPERTS == 8 && MOST_STREAM_EXPERTS <= 256, "a warp's ranks fill two words");

DEVICE expert_pick *listed_picks(context k) {
    return (expert_pick *)((char *)shared_memory + k.stream.barriers_start) - MOST_STREAM_PICKS;
}

/* How many of a lane's keys come before key `index` of lane `owner`. */
DEVICE uint count_before(const uint (&keys)[LANE_EXPERTS], int owner, int index) {
    const uint key = __shfl_sync(0xffffffff, keys[index], owner);
    uint count = 0;
    UNROLLED (i, LANE_EXPERTS) {
        const bool wins_ties = lane_id() < owner + (i < index);
        count += keys[i] > key - wins_ties;
    }
    return count;
}

/* The whole group calls this. Every warp holds all the scores, and ranks its share of them. */
DEVICE void list_picks(context k, int token) {
    const float *scores =
        (const float *)(slot_start(k, SLOT_EXPERTS) + times(token, PRODUCT.ids_stride));
    uint keys[LANE_EXPERTS];
    UNROLLED (i, LANE_EXPERTS) {
        const int expert = LANE_EXPERTS * lane_id() + i;
        const uint key = key_of_value(scores[min(expert, PRODUCT.experts - 1)]);
        keys[i] = expert < PRODUCT.experts ? key + 1 : 0;
    }

    const int first = THREAD / TEAM * WARP_EXPERTS;
    uint ranks[2] = {};
    UNROLLED (i, WARP_EXPERTS)
        ranks[i / 4] +=
            count_before(keys, first / LANE_EXPERTS + i / LANE_EXPERTS, i % LANE_EXPERTS)
            << i % 4 * 8;
    const uint rank = pick_bytes(__reduce_add_sync(0xffffffff, ranks[0]),
                                 __reduce_add_sync(0xffffffff, ranks[1]), lane_id()) &
                      255;

    const int own = first + lane_id();
    if (lane_id() < WARP_EXPERTS && own < PRODUCT.experts && rank < PRODUCT.experts_used)
        listed_picks(k)[rank] = {own, scores[own]};
    __syncthreads();
}

/* The expert of an output row. The whole group calls this, for rows of one token. */
DEVICE int find_expert(context k, uint row) {
    if (__builtin_expect(!k.stream.picks_experts, 1))
        return expert_of(k, row);

    const uint token = row / PRODUCT.experts_used;
    list_picks(k, token);
    return listed_picks(k)[row - token * PRODUCT.experts_used].expert;
}

/* Of a row of the products that are added up, which is its token's `rank`. */
DEVICE float find_share(context k, int row, int rank) {
    if (__builtin_expect(!k.stream.picks_experts, 1))
        return nth_float(slot_start(k, SLOT_EXPERT_SHARES), row);

    const expert_pick *picks = listed_picks(k);
    const float best = fmaxf(picks[0].score, LOWEST);
    const float total =
        sum_team(k, lane_id() < PRODUCT.experts_used ? expf(picks[lane_id()].score - best) : 0);
    return __fdividef(expf(picks[rank].score - best), total == 0 ? 1 : total);
}
