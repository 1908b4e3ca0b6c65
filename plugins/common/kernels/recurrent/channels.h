/* A scan of any shape, and the one for Mamba, whose heads are single channels with a rate for each
 * column of state. A crew takes one channel through a run, and each thread four of its columns. */

/* Four columns from `first`, with zeros past the end of the state's rows. */
DEVICE float4 load_columns(context k, int slot, row_index at, int first) {
    int size = SIZE(SLOT_STATE, 3);
    float values[4];
    UNROLLED (i, 4) {
        float value = float_at(k, slot, at, min(first + i, size - 1));
        values[i] = first + i < size ? value : 0.0F;
    }
    return make_float4(values[0], values[1], values[2], values[3]);
}

/* Where a thread works. One that is past the last channel repeats it, and stores nothing. */
STRUCT(channel_place) {
    int head, row, group, column;
    bool is_real;
};

/* Four tokens from `first` at once, so that their loads are under way together. Gives the state. */
DEVICE float4 scan_four_tokens(context k, token_run run, channel_place own, int first, float4 rates,
                               float4 state) {
    int last = run.first + run.tokens - 1;
    float sums[4];
    UNROLLED (i, 4) {
        int token = min(first + i, last);
        row_index at_group = row_of(run.sequence, token, own.group);
        float dt = float_at(k, SLOT_SCAN_DT, row_of(0, run.sequence, token), own.head);
        float x = float_at(k, SLOT_SCAN_X, row_of(run.sequence, token, own.head), own.row);
        float4 into = load_columns(k, SLOT_SCAN_B, at_group, own.column);
        float4 out_of = load_columns(k, SLOT_SCAN_C, at_group, own.column);

        float4 decays = make_float4(expf(dt * rates.x), expf(dt * rates.y), expf(dt * rates.z),
                                    expf(dt * rates.w));
        float4 next = add_scaled(multiply_floats(state, decays), dt * x, into);
        state = first + i <= last ? next : state;
        sums[i] = add_dot(0.0F, state, out_of);
    }

    /* Each of the crew stores one token, and adds to what earlier columns left there. */
    int lane = THREAD % CHANNEL_CREW;
    float4 totals =
        sum_crew(k, CHANNEL_CREW, CHANNEL_CREW, make_float4(sums[0], sums[1], sums[2], sums[3]));
    if (own.is_real && first + lane <= last) {
        place y = element(k, SLOT_OUT, row_of(run.sequence, first + lane, own.head), own.row);
        float earlier = own.column >= 4 * CHANNEL_CREW ? load_float(y) : 0.0F;
        store_float(y, earlier + pick_float(totals, lane));
    }
    return state;
}

DEVICE void scan_columns(context k, token_run run, channel_place own) {
    float4 rates = load_columns(k, SLOT_SCAN_A, row_of(0, 0, own.head), own.column);
    int count = own.is_real ? SIZE(SLOT_STATE, 3) - own.column : 0;
    float4 state = zero_floats();
    if (run.start_slot >= 0 && count > 0)
        state = load_columns(k, SLOT_STATE, row_of(run.start_slot, own.head, own.row), own.column);

    for (int first = run.first; first < run.first + run.tokens; first += 4)
        state = scan_four_tokens(k, run, own, first, rates, state);

    UNROLLED (i, 4)
        if (run.end_slot >= 0 && i < count)
            store_float(
                element(k, SLOT_STATE, row_of(run.end_slot, own.head, own.row), own.column + i),
                pick_float(state, i));
}

DEVICE void run_channel_scan(context k) {
    int heads = SIZE(SLOT_OUT, 2);
    int rows = SIZE(SLOT_OUT, 3);
    int channel = (GROUP % NODE.mixer.blocks * THREADS + THREAD) / CHANNEL_CREW;
    channel_place own;
    own.is_real = channel < heads * rows;
    own.head = min(channel / rows, heads - 1);
    own.row = channel % rows;
    own.group = own.head / (heads / SIZE(SLOT_SCAN_B, 2));
    wait_for_earlier_kernels();

    EACH_RUN_BLOCK (item) {
        token_run run = scan_run_at(k, item / NODE.mixer.blocks);
        for (int first = 0; first < (run.tokens > 0 ? SIZE(SLOT_STATE, 3) : 0);
             first += 4 * CHANNEL_CREW) {
            own.column = first + THREAD % CHANNEL_CREW * 4;
            scan_columns(k, run, own);
        }
    }
    clear_padding(k);
}
