/* What the kernels of recurrent layers share: the table of runs, and sums across a crew. */

/* The scans' inputs. gated_delta has its state, dt and runs in the same slots. */
#define SLOT_STATE 0
#define SLOT_SCAN_X 1
#define SLOT_SCAN_DT 2
#define SLOT_SCAN_A 3
#define SLOT_SCAN_B 4
#define SLOT_SCAN_C 5
#define SLOT_SCAN_RUNS 6 /* or ssm_scan's slots */

/* The tokens that one sequence has in a batch. A slot is -1 if there is none. */
STRUCT(token_run) {
    int sequence; /* only ssm_scan has an axis of them */
    int first, tokens, start_slot, end_slot;
};

DEVICE int slot_or_none(int slot, int slots) {
    return slot >= 0 && slot < slots ? slot : -1;
}

/* A run that doesn't lie within the batch has no tokens. */
DEVICE token_run run_at(context k, int runs_slot, int index, int batch, int slots) {
    place fields = row_start(k, runs_slot, row_of(0, 0, index));
    token_run run;
    run.sequence = 0;
    run.first = nth_int(fields, 0);
    run.tokens = nth_int(fields, 1);
    run.start_slot = slot_or_none(nth_int(fields, 2), slots);
    run.end_slot = slot_or_none(nth_int(fields, 3), slots);

    if (run.first < 0 || run.tokens < 0 || run.tokens > batch - run.first)
        run.tokens = 0;
    return run;
}

/* Leaves in shared word i the run that has token `first` + i, or -1. */
DEVICE void mark_runs(context k, int runs_slot, int batch, int first, int count) {
    GROUP_BARRIER();
    if (THREAD < count)
        SHARED_WORD(THREAD) = 0xffffffffU;
    GROUP_BARRIER();

    EACH_THREAD (index, SIZE(runs_slot, 2)) {
        token_run run = run_at(k, runs_slot, index, batch, 0);
        int end = min(run.first + run.tokens, first + count);
        for (int token = max(run.first, first); token < end; token++)
            SHARED_WORD(token - first) = UINT(index);
    }
    GROUP_BARRIER();
}

/* Scans -------------------------------------------------------------------------------------- */

/* Loops over the blocks of each run. To ssm_scan, each sequence is a run. */
#define EACH_RUN_BLOCK(item)                                                                       \
    for (int item = GROUP; item < count_run_blocks(k); item += NODE.mixer.run_groups)

DEVICE int count_run_blocks(context k) {
    int runs = NODE.op == BP_OP_SSM_SCAN ? SIZE(SLOT_OUT, 0) : SIZE(SLOT_SCAN_RUNS, 2);
    return GROUP < NODE.mixer.run_groups ? runs * NODE.mixer.blocks : 0;
}

DEVICE token_run scan_run_at(context k, int index) {
    if (NODE.op != BP_OP_SSM_SCAN)
        return run_at(k, SLOT_SCAN_RUNS, index, SIZE(SLOT_OUT, 1), SIZE(SLOT_STATE, 0));

    int slot = index;
    if (HAS_OPERAND(SLOT_SCAN_RUNS))
        slot = nth_int(slot_start(k, SLOT_SCAN_RUNS), index);

    token_run run;
    run.sequence = index;
    run.first = 0;
    run.tokens = SIZE(SLOT_OUT, 1);
    run.start_slot = slot_or_none(slot, SIZE(SLOT_STATE, 0));
    run.end_slot = run.start_slot;
    return run;
}

/* The groups after those of the runs give zeros to the tokens that are in none. */
DEVICE void clear_padding(context k) {
    int batch = SIZE(SLOT_OUT, 1);
    int first = (GROUP - NODE.mixer.run_groups) * PADDING_TOKENS;
    if (first >= 0) {
        mark_runs(k, SLOT_SCAN_RUNS, batch, first, PADDING_TOKENS);

        for (int token = first; token < min(first + PADDING_TOKENS, batch); token++) {
            place y = row_start(k, SLOT_OUT, row_of(0, token, 0));
            bool is_padding = INT(SHARED_WORD(token - first)) < 0;
            EACH_THREAD (i, is_padding ? SIZE(SLOT_OUT, 2) * SIZE(SLOT_OUT, 3) : 0)
                store_float(after(y, times(i, 4U)), 0.0F);
        }
    }
}

DEVICE float4 sum_crew_in_memory(context k, int crew, float4 v) {
    GROUP_BARRIER();
    UNROLLED (i, 4)
        SHARED_WORD(i * THREADS + THREAD) = float_bits(pick_float(v, i));
    GROUP_BARRIER();

    float4 sums = zero_floats();
    int first = THREAD & ~(crew - 1);
    for (int lane = first; lane < first + crew; lane++) {
        uint4 bits = make_uint4(SHARED_WORD(lane), SHARED_WORD(THREADS + lane),
                                SHARED_WORD(2 * THREADS + lane), SHARED_WORD(3 * THREADS + lane));
        sums = add_scaled(sums, 1.0F, quad_floats(bits));
    }
    return sums;
}

/* Four sums across a crew, which has from `least` (a constant) to 32 threads. The whole group must
 * call it. It may use the first 4 * THREADS shared words. */
DEVICE float4 sum_crew(context k, int least, int crew, float4 v) {
#ifdef HAS_SHUFFLES
    if (TEAM < 32 && crew > TEAM)
        return sum_crew_in_memory(k, crew, v);

    UNROLLED (level, 5) {
        int mask = 1 << level;
        if (mask < least || mask < crew) {
            uint4 own = quad_bits(v);
            uint4 other = make_uint4(lane_xor(own.x, mask), lane_xor(own.y, mask),
                                     lane_xor(own.z, mask), lane_xor(own.w, mask));
            v = add_scaled(v, 1.0F, quad_floats(other));
        }
    }
    return v;
#else
    return sum_crew_in_memory(k, crew, v);
#endif
}
