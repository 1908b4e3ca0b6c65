/* The scan of a state-space layer. A thread takes one channel through all tokens. */

#define SCAN_STATES 16

/* ssm_scan's inputs. */
#define SLOT_SCAN_STATE 0
#define SLOT_SCAN_X 1
#define SLOT_SCAN_DT 2
#define SLOT_SCAN_A 3
#define SLOT_SCAN_B 4
#define SLOT_SCAN_C 5
#define SLOT_SCAN_SLOTS 6

/* Runs all tokens through SCAN_STATES states of a channel, and adds to the output. */
DEVICE void scan_states(context k, row_index channel, int first) {
    int sequence = channel.a;
    int head = channel.b;
    int group = head / (SIZE(SLOT_OUT, 2) / SIZE(SLOT_SCAN_B, 2));
    int count = SIZE(SLOT_SCAN_STATE, 3) - first;

    int slot = sequence;
    if (HAS_OPERAND(SLOT_SCAN_SLOTS))
        slot = nth_int(slot_start(k, SLOT_SCAN_SLOTS), sequence);
    bool is_kept = slot >= 0 && slot < SIZE(SLOT_SCAN_STATE, 0);
    row_index kept = row_of(slot, head, channel.c);

    float states[SCAN_STATES];
    UNROLLED (n, SCAN_STATES)
        states[n] = is_kept && n < count ? float_at(k, SLOT_SCAN_STATE, kept, first + n) : 0.0F;

    for (int token = 0; token < SIZE(SLOT_OUT, 1); token++) {
        row_index at_head = row_of(sequence, token, head);
        row_index at_group = row_of(sequence, token, group);
        place y = element(k, SLOT_OUT, at_head, channel.c);
        float dt = float_at(k, SLOT_SCAN_DT, row_of(0, sequence, token), head);
        float sum = first > 0 ? load_float(y) : 0.0F;
        float x = dt * float_at(k, SLOT_SCAN_X, at_head, channel.c);

        UNROLLED (n, SCAN_STATES) {
            if (n < count) {
                float decay = expf(dt * float_at(k, SLOT_SCAN_A, row_of(0, 0, head), first + n));
                states[n] = states[n] * decay + x * float_at(k, SLOT_SCAN_B, at_group, first + n);
                sum += states[n] * float_at(k, SLOT_SCAN_C, at_group, first + n);
            }
        }
        store_float(y, sum);
    }

    UNROLLED (n, SCAN_STATES)
        if (is_kept && n < count)
            store_float(element(k, SLOT_SCAN_STATE, kept, first + n), states[n]);
}

DEVICE void run_ssm_scan(context k) {
    wait_for_earlier_kernels();
    int heads = SIZE(SLOT_OUT, 2);
    int channels = SIZE(SLOT_OUT, 3);

    GRID_LOOP (i, SIZE(SLOT_OUT, 0) * heads * channels)
        for (int first = 0; first < SIZE(SLOT_SCAN_STATE, 3); first += SCAN_STATES)
            scan_states(k, row_of(i / channels / heads, i / channels % heads, i % channels), first);
}
