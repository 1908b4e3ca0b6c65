/* Products of a few tokens. A team takes a pair of rows, and each of its lanes 64 columns at a
 * time, which is called a unit. The norm's factor is applied to the results, so that one pass over
 * the activations is enough. */

#ifdef HAS_EARLY_START
/* How far each team prefetches ahead, in each of its two streams of rows. All teams together then
 * hold a fraction of L2. */
#define PREFETCH_BYTES 3072

DEVICE int rounds_ahead(context k) {
    return max(min(INT(UINT(PREFETCH_BYTES) / max(BRANCH(0).row_bytes, 1U)), TEAM / 2), 1);
}

/* Asks for `count` of a team's pairs, which are `teams` apart. */
DEVICE void prefetch_pairs(context k, int first, int teams, int count, int expert) {
    int lane = THREAD % TEAM;
    pair_place at = locate_pair(k, first + lane / 2 * teams, 1);
    if (at.branch < BRANCHES && lane < 2 * count && BRANCH(at.branch).row_bytes != 0U)
        prefetch_weights(weight_row(k, at.branch, expert, at.pair, lane % 2),
                         min(INT(BRANCH(at.branch).row_bytes), PREFETCH_BYTES));
}
#endif

/* A unit of both rows. The K types use only the first group of each. */
STRUCT(pair_unit) {
    weight_group upper[2], lower[2];
};

/* A pair's two rows, by their offsets within their matrices. */
STRUCT(pair_rows) {
    extent upper, lower;
};

STRUCT(pair_work) {
#ifdef LOADS_AHEAD
    pair_unit coming; /* the unit that this lane sums next */
#endif
    float2 sums[MOST_PASS_TOKENS];
};

/* Past the last pair, the first. */
DEVICE pair_rows rows_of_pair(context k, pair_place at, int expert) {
    int branch = at.branch < BRANCHES ? at.branch : 0;
    int pair = at.branch < BRANCHES ? at.pair : 0;
    pair_rows rows;
    rows.upper = weight_offset(k, branch, expert, pair, 0);
    rows.lower = weight_offset(k, branch, expert, pair, 1);
    return rows;
}

DEVICE pair_unit load_unit(context k, uint type, int branch, pair_rows rows, int unit) {
    place upper = after(matrix_of(k, branch, false), rows.upper);
    place lower = after(matrix_of(k, branch, true), rows.lower);

    pair_unit loaded;
    loaded.upper[0] = load_group(type, upper, PRODUCT.columns, group_of_unit(type, unit, 0));
    loaded.lower[0] = load_group(type, lower, PRODUCT.columns, group_of_unit(type, unit, 0));
    loaded.upper[1] = second_group(type, loaded.upper[0], upper, PRODUCT.columns, unit);
    loaded.lower[1] = second_group(type, loaded.lower[0], lower, PRODUCT.columns, unit);

#ifdef HAS_EARLY_START
    int step_bytes = (2 * TEAM >> log2_groups(type)) * block_bytes(type) & ~15;
    int ahead = PREFETCH_BYTES + unit / TEAM * step_bytes;
    int left = INT(BRANCH(branch).row_bytes) - ahead;
    if (THREAD % TEAM < 2 && left > 0)
        prefetch_weights(after(THREAD % TEAM == 0 ? upper : lower, ahead), min(left, step_bytes));
#endif
    return loaded;
}

/* Saying again which group it is tells the compiler which nibbles it has. */
DEVICE weight_group side_of_unit(uint type, weight_group first, weight_group second, int unit,
                                 int side) {
    if (is_k_type(type))
        first.group = group_of_unit(type, unit & 3, side);
    else if (side != 0)
        return second;
    return first;
}

/* Written out, as NVIDIA's Vulkan compiler leaves so long a loop rolled, and is then four times
 * slower. */
DEVICE pair_work add_side(context k, uint type, pair_unit bits, int unit, int side, int tokens,
                          pair_work work) {
    coded_group upper =
        decode_group(type, side_of_unit(type, bits.upper[0], bits.upper[1], unit, side), side);
    coded_group lower =
        decode_group(type, side_of_unit(type, bits.lower[0], bits.lower[1], unit, side), side);

#define ADD_TOKEN(t)                                                                               \
    if (t < tokens) {                                                                              \
        input_group x = quantized_group(k, tokens, t, group_of_unit(type, unit, side));            \
        work.sums[t] = make_float2(dot_quantized(type, upper, side, x, work.sums[t].x),            \
                                   dot_quantized(type, lower, side, x, work.sums[t].y));           \
    }
    ADD_TOKEN(0)
    ADD_TOKEN(1)
    ADD_TOKEN(2)
    ADD_TOKEN(3)
    return work;
}

/* These three add a lane's share of a pair's sums. */
DEVICE pair_work dot_with_codes(context k, uint type, int branch, pair_rows rows, pair_rows next,
                                int tokens, pair_work work) {
    int lane = THREAD % TEAM;
    ROLLED
        for (int unit = lane; unit < (has_blocks(type) ? INPUT_UNITS : 0); unit += TEAM) {
#ifdef LOADS_AHEAD
            pair_unit now = work.coming;
            bool is_last = unit + TEAM >= INPUT_UNITS;
            work.coming =
                load_unit(k, type, branch, is_last ? next : rows, is_last ? lane : unit + TEAM);
#else
            pair_unit now = load_unit(k, type, branch, rows, unit);
#endif
            work = add_side(k, type, now, unit, 0, tokens, work);
            work = add_side(k, type, now, unit, 1, tokens, work);
        }
    return work;
}

/* The loads of four turns are under way together. */
DEVICE pair_work dot_with_floats(context k, uint type, place upper, place lower, int first_token,
                                 int tokens, pair_work work) {
    int fours = has_blocks(type) ? 0 : PRODUCT.columns / 4;
    ROLLED
        for (int start = THREAD % TEAM; start < fours; start += 4 * TEAM) {
            float4 uppers[4], lowers[4];
            UNROLLED (turn, 4) {
                uppers[turn] = load_aligned_four(type, upper, min(start + turn * TEAM, fours - 1));
                lowers[turn] = load_aligned_four(type, lower, min(start + turn * TEAM, fours - 1));
            }

            four_fours weights = norm_weights(k, start, TEAM, fours - 1);
            EACH_IN_PASS (t)
                UNROLLED (turn, 4) {
                    float4 v = multiply_floats(
                        weights.of[turn],
                        load_aligned_four(BP_TYPE_F32, input_in_pass(k, first_token, t),
                                          min(start + turn * TEAM, fours - 1)));
                    float2 sum = make_float2(add_dot(work.sums[t].x, v, uppers[turn]),
                                             add_dot(work.sums[t].y, v, lowers[turn]));
                    work.sums[t] = start + turn * TEAM < fours ? sum : work.sums[t];
                }
        }
    return work;
}

/* For blocks, when the activations may not be rounded. A pass has one token. */
DEVICE float2 dot_decoded(context k, uint type, place upper, place lower, place x) {
    float2 sum = make_float2(0.0F, 0.0F);
    ROLLED
        for (int group = THREAD % TEAM; group < PRODUCT.columns / 32; group += TEAM) {
            weight_group first = load_group(type, upper, PRODUCT.columns, group);
            weight_group second = load_group(type, lower, PRODUCT.columns, group);
            UNROLLED (side, 2) {
                int start = 8 * group + 4 * side;
                four_fours weights = norm_weights(k, start, 1, start + 3);
                UNROLLED (i, 4) {
                    float4 v = multiply_floats(weights.of[i],
                                               load_aligned_four(BP_TYPE_F32, x, start + i));
                    sum.x = add_dot(sum.x, v, group_floats(type, first, 4 * side + i));
                    sum.y = add_dot(sum.y, v, group_floats(type, second, 4 * side + i));
                }
            }
        }
    return sum;
}

/* Which types a kernel takes. A build for one kernel leaves the other's code out, which spares
 * drivers' compilers. */
#define TAKES_CODES 1
#define TAKES_FLOATS 2
#define TAKES_DECODED 4
#define TAKES_EXTRA_TYPES 8 /* and no others */

DEVICE pair_work dot_pair(context k, uint type, int takes, int branch, pair_rows rows,
                          pair_rows next, int first_token, int tokens, pair_work work) {
#ifndef ONLY_matvec_floats
    if (has_integer_codes(type) && (takes & TAKES_CODES) != 0)
        work = dot_with_codes(k, type, branch, rows, next, tokens, work);
#endif
#ifndef ONLY_matvec_codes
    place upper = after(matrix_of(k, branch, false), rows.upper);
    place lower = after(matrix_of(k, branch, true), rows.lower);
#ifndef WITHOUT_BASIC_TYPES
    if (!has_blocks(type) && (takes & TAKES_FLOATS) != 0)
        work = dot_with_floats(k, type, upper, lower, first_token, tokens, work);
#endif
    if (has_blocks(type) && (takes & TAKES_DECODED) != 0)
        work.sums[0] = dot_decoded(k, type, upper, lower, input_row(k, first_token));
#endif
    return work;
}

/* Rounds the activations if they are to be, and gives the factor of the pass's token `own`. */
DEVICE float prepare_input(context k, bool rounds, int first_token, int tokens, int own) {
    pass_floats squares;
    UNROLLED (t, MOST_PASS_TOKENS)
        squares.of[t] = 0.0F;
    if (rounds)
        squares = quantize_input(k, first_token, tokens);

    float own_factor = 0.0F;
    EACH_IN_PASS (t) {
        if (!rounds)
            squares.of[t] = sum_squares(k, input_in_pass(k, first_token, t));
        float factor = norm_factor(k, squares.of[t]);
        own_factor = t == own ? factor : own_factor;
    }
    return own_factor;
}

DEVICE void matvec(context k, int takes, bool is_rounded, int tokens) {
    /* Unsigned, and only once: no weight is loaded until these few dozen steps have ended. */
    int groups = PRODUCT.groups_per_pass;
    int pass = INT(UINT(GROUP) / UINT(groups));
    int first_token = pass * tokens;
    int teams = groups * (MATVEC_THREADS / TEAM);
    int rounds = ceil_div(PRODUCT.pairs, teams);

    /* Neighbouring pairs go to different groups, so that a short round is spread evenly. */
    int first = THREAD / TEAM * groups + GROUP - pass * groups;
    int lane = THREAD % TEAM;
    pair_place at = locate_pair(k, first, 1);

    wait_unless_settled(PRODUCT.experts != 0 ? 1U << SLOT_EXPERTS : 0U);
    int expert = expert_of(k, first_token);
#ifdef HAS_EARLY_START
    int ahead = rounds_ahead(k);
    prefetch_pairs(k, first, teams, ahead, expert);
#endif

    wait_for_earlier_kernels();
    pair_rows rows = rows_of_pair(k, at, expert);
    pair_work work;
#if defined(LOADS_AHEAD) && defined(ONLY_matvec_codes)
    work.coming = load_unit(k, UINT(TYPE), 0, rows, min(lane, INPUT_UNITS - 1));
#endif
    float factor = prepare_input(k, is_rounded, first_token, tokens, lane % tokens);

    /* Each lane keeps one result, so that a team finishes many at once. */
    int own_round = lane / tokens;
    int own_token = first_token + lane % tokens;
    for (int start = 0; start < rounds; start += TEAM / tokens) {
        pair_place kept = at;
        float2 result = make_float2(0.0F, 0.0F);
        int count = min(rounds - start, TEAM / tokens);

        for (int index = 0; index < count; index++) {
            pair_place next = locate_pair(k, first + (start + index + 1) * teams, 1);
            pair_rows next_rows = rows_of_pair(k, next, expert);
#ifdef HAS_EARLY_START
            prefetch_pairs(k, first + (start + index + ahead) * teams, teams, 1, expert);
#endif

            UNROLLED (t, MOST_PASS_TOKENS)
                work.sums[t] = make_float2(0.0F, 0.0F);
#define DOT_PAIR(type)                                                                             \
    work = dot_pair(k, type, takes, at.branch, rows, next_rows, first_token, tokens, work)
            if (at.branch < BRANCHES) {
                FOR_TYPE_OF((takes & TAKES_EXTRA_TYPES) != 0, at.branch, DOT_PAIR)
            }

            EACH_IN_PASS (t) {
                float2 sum = make_float2(sum_team(k, work.sums[t].x) * factor,
                                         sum_team(k, work.sums[t].y) * factor);
                result = index * tokens + t == lane ? sum : result;
            }

            if (index == own_round)
                kept = at;
            at = next;
            rows = next_rows;
        }

        if (own_round < count && kept.branch < BRANCHES && own_token < PRODUCT.tokens)
            finish_pair(k, kept.branch, expert, own_token, kept.pair, result);
    }
}

#ifdef TYPE
#define BUILT_PASS_TOKENS TILE_SCALE
#else
#define BUILT_PASS_TOKENS 1

/* A kernel of its own, so that one token doesn't pay for the registers of several. */
DEVICE void run_matvec_passes(context k) {
    matvec(k, TAKES_CODES | TAKES_FLOATS, has_blocks(BRANCH(0).type), PRODUCT.tile_tokens);
}

/* The extra types have one kernel for any number of tokens, which is less to compile. */
DEVICE void run_extra_matvec_codes(context k) {
    matvec(k, TAKES_EXTRA_TYPES | TAKES_CODES, true, PRODUCT.tile_tokens);
}

DEVICE void run_extra_matvec_floats(context k) {
    matvec(k, TAKES_EXTRA_TYPES | TAKES_DECODED, false, 1);
}
#endif

DEVICE void run_matvec_codes(context k) {
    matvec(k, TAKES_CODES, true, BUILT_PASS_TOKENS);
}

DEVICE void run_matvec_floats(context k) {
    matvec(k, TAKES_FLOATS | TAKES_DECODED, false, BUILT_PASS_TOKENS);
}
