/* Products with a few rows of f32, such as a router's. A whole group takes one pair of one token,
 * so that nearly all of its loads are under way together. */

DEVICE void run_few_pairs(context k) {
    int token = GROUP / PRODUCT.pairs;
    pair_place at = locate_pair(k, GROUP % PRODUCT.pairs, 1);
    int fours = PRODUCT.columns / 4;
    wait_for_earlier_kernels();

    int expert = expert_of(k, token);
    place upper = weight_row(k, at.branch, expert, at.pair, 0);
    place lower = weight_row(k, at.branch, expert, at.pair, 1);
    place x = input_row(k, token);
    float2 sums = make_float2(0.0F, 0.0F);
    float squares = 0.0F;
    for (int first = THREAD; first < fours; first += 4 * THREADS) {
        four_fours weights = norm_weights(k, first, THREADS, fours - 1);
        UNROLLED (turn, 4) {
            int four = min(first + turn * THREADS, fours - 1);
            float4 raw = load_aligned_four(BP_TYPE_F32, x, four);
            float4 v = multiply_floats(raw, weights.of[turn]);
            float2 more =
                make_float2(add_dot(sums.x, v, load_aligned_four(BP_TYPE_F32, upper, four)),
                            add_dot(sums.y, v, load_aligned_four(BP_TYPE_F32, lower, four)));

            bool is_within = first + turn * THREADS < fours;
            sums = is_within ? more : sums;
            squares = is_within ? add_dot(squares, raw, raw) : squares;
        }
    }

    float factor = norm_factor(k, squares);
    float first_sum = sum_group(k, sums.x), second_sum = sum_group(k, sums.y);
    if (THREAD == 0)
        finish_pair(k, at.branch, expert, token, at.pair,
                    make_float2(first_sum * factor, second_sum * factor));
}
