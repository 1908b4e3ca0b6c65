/* causal_conv. A thread takes one channel of a few tokens. */

#define SLOT_CONV_X 1
#define SLOT_CONV_WEIGHT 2
#define SLOT_CONV_RUNS 3
#define SLOT_CONV_BIAS 4

/* Token 0 is the run's first, and the state holds those before it. `may_be_kept` is a constant. */
DEVICE float conv_input(context k, bool may_be_kept, token_run run, int token, int channel) {
    float fresh = float_at(k, SLOT_CONV_X, row_of(0, 0, run.first + max(token, 0)), channel);
    if (!may_be_kept)
        return fresh;

    float kept = 0.0F;
    if (run.start_slot >= 0)
        kept = float_at(k, SLOT_STATE,
                        row_of(0, run.start_slot, SIZE(SLOT_STATE, 2) + min(token, -1)), channel);
    return token < 0 ? kept : fresh;
}

DEVICE void convolve_token(context k, bool may_be_kept, token_run run, int token, int channel) {
    int width = SIZE(SLOT_CONV_WEIGHT, 3);
    place weights = row_start(k, SLOT_CONV_WEIGHT, row_of(0, 0, channel));
    float sum =
        HAS_OPERAND(SLOT_CONV_BIAS) ? nth_float(slot_start(k, SLOT_CONV_BIAS), channel) : 0.0F;

    for (int first = 0; first < width; first += 4)
        UNROLLED (i, 4) {
            int tap = min(first + i, width - 1);
            int source = token - SIZE(SLOT_STATE, 2) + tap * NODE.mixer.dilation;
            float term = nth_float(weights, tap) * conv_input(k, may_be_kept, run, source, channel);
            sum += first + i < width ? term : 0.0F;
        }

    if (NODE.mixer.activation != 0U)
        sum *= sigmoid(sum);
    store_float(element(k, SLOT_OUT, row_of(0, 0, run.first + token), channel), sum);
}

/* A run may end in the slot that it starts from. So one thread does all that touches a channel's
 * state: the first few tokens, and then the new state, whose rows only move toward the start. */
DEVICE void start_run(context k, token_run run, int channel) {
    int kept = SIZE(SLOT_STATE, 2);
    for (int token = 0; token < min(kept, run.tokens); token++)
        convolve_token(k, true, run, token, channel);

    for (int first = 0; first < (run.end_slot >= 0 ? kept : 0); first += 4) {
        float values[4];
        UNROLLED (i, 4)
            values[i] =
                conv_input(k, true, run, run.tokens - kept + min(first + i, kept - 1), channel);
        UNROLLED (i, 4)
            if (first + i < kept)
                store_float(element(k, SLOT_STATE, row_of(0, run.end_slot, first + i), channel),
                            values[i]);
    }
}

DEVICE void run_causal_conv(context k) {
    int batch = SIZE(SLOT_OUT, 2);
    int channel = GROUP % NODE.mixer.blocks * THREADS + THREAD;
    int first = GROUP / NODE.mixer.blocks * NODE.mixer.tile_tokens;
    int count = min(NODE.mixer.tile_tokens, batch - first);
    wait_for_earlier_kernels();
    mark_runs(k, SLOT_CONV_RUNS, batch, first, count);

    for (int i = 0; i < (channel < SIZE(SLOT_OUT, 3) ? count : 0); i++) {
        int index = INT(SHARED_WORD(i));
        token_run run = run_at(k, SLOT_CONV_RUNS, max(index, 0), batch, SIZE(SLOT_STATE, 1));
        int token = first + i - run.first;

        if (index < 0)
            store_float(element(k, SLOT_OUT, row_of(0, 0, first + i), channel), 0.0F);
        else if (token == 0)
            start_run(k, run, channel);
        else if (token >= SIZE(SLOT_STATE, 2))
            convolve_token(k, false, run, token, channel);
    }
}
