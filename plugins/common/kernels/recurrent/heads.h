/* The gated delta rule, and the scan of heads that have one rate, as in Mamba-2. For each token,
 * both take each row h of a head's state, whose input is x, to
 *     h = decay * h + (gain * x - erasure * (h . into)) * into,
 * and give h . out_of. The scan has no erasure.
 *
 * A crew holds two rows in registers through a whole run. Tokens come in chunks: each crew stages
 * one in shared memory, and fetches the next chunk's while the group works through these.
 * `is_delta` is a constant throughout. */

#define SLOT_DELTA_QKV 1
#define SLOT_DELTA_BETA 3
#define SLOT_DELTA_A 4
#define SLOT_DELTA_DT_BIAS 5

#define LANE_FOURS (LANE_COLUMNS / 4)
#define LANE_INPUTS 4 /* enough that a crew fetches an x for each of the group's rows */

/* A thread's staged quads are its columns of `into`, those of `out_of`, and the token's factors. */
#define STAGED(thread, quad) SHARED_QUAD((thread)*STAGED_QUADS + (quad))
#define STAGED_INPUT(i) SHARED_WORD(4 * THREADS + (i))

/* Where a thread works. */
STRUCT(head_place) {
    int head;
    int key_head, key_heads; /* to the scan, these are groups */
    int first_row;           /* of the group */
    int crews, crew, lane;
    float rate, dt_bias;
};

/* A thread's columns of one row. They are a crew apart, so that the crew's loads are neighbours. */
STRUCT(lane_columns) {
    float4 fours[LANE_FOURS];
};

STRUCT(fetched_token) {
    lane_columns into, out_of;
    float x[LANE_INPUTS];
    float dt, beta;
};

DEVICE int column_of_lane(context k, head_place own, int index) {
    return own.lane + index * NODE.mixer.crew;
}

/* Zeros past the row's end, and throughout unless it is wanted. */
DEVICE lane_columns load_lane_columns(context k, head_place own, place row, bool is_wanted) {
    int size = is_wanted ? SIZE(SLOT_STATE, 3) : 0;
    own.lane = afresh(own.lane);
    lane_columns loaded;
    UNROLLED (four, LANE_FOURS) {
        float values[4];
        UNROLLED (i, 4) {
            int column = column_of_lane(k, own, 4 * four + i);
            values[i] = 0.0F;
            if (column < size)
                values[i] = nth_float(row, column);
        }
        loaded.fours[four] = make_float4(values[0], values[1], values[2], values[3]);
    }
    return loaded;
}

DEVICE void store_lane_columns(context k, head_place own, place row, lane_columns values) {
    own.lane = afresh(own.lane);
    UNROLLED (i, LANE_COLUMNS)
        if (column_of_lane(k, own, i) < SIZE(SLOT_STATE, 3))
            store_float(after(row, times(column_of_lane(k, own, i), 4U)),
                        pick_float(values.fours[i / 4], i % 4));
}

/* In two chains, as a thread has few neighbours to hide its waits behind. */
DEVICE float dot_columns(lane_columns a, lane_columns b) {
    float sums[2];
    UNROLLED (i, LANE_FOURS)
        sums[i % 2] = add_dot(i < 2 ? 0.0F : sums[i % 2], a.fours[i], b.fours[i]);
    return sums[0] + sums[1];
}

DEVICE head_place find_head_place(context k, bool is_delta) {
    int heads = SIZE(SLOT_OUT, 2);
    int block = GROUP % NODE.mixer.blocks;
    int head_blocks = NODE.mixer.blocks / heads;

    head_place own;
    own.crews = THREADS / NODE.mixer.crew;
    own.crew = THREAD / NODE.mixer.crew;
    own.lane = THREAD % NODE.mixer.crew;
    own.head = block / head_blocks;
    own.first_row = block % head_blocks * own.crews * CREW_ROWS;

    if (is_delta) {
        own.key_heads =
            (SIZE(SLOT_DELTA_QKV, 3) - heads * SIZE(SLOT_OUT, 3)) / (2 * SIZE(SLOT_STATE, 3));
        own.rate = nth_float(slot_start(k, SLOT_DELTA_A), own.head);
        own.dt_bias = nth_float(slot_start(k, SLOT_DELTA_DT_BIAS), own.head);
    } else {
        own.key_heads = SIZE(SLOT_SCAN_B, 2);
        own.rate = float_at(k, SLOT_SCAN_A, row_of(0, 0, own.head), 0);
        own.dt_bias = 0.0F;
    }

    own.key_head = own.head / (heads / own.key_heads);
    if (NODE.mixer.tiles_heads != 0)
        own.key_head = own.head % own.key_heads;
    return own;
}

/* The crew's token of the chunk that starts at `done`, or else the run's last. */
DEVICE fetched_token fetch_token(context k, bool is_delta, head_place own, token_run run,
                                 int done) {
    int size = SIZE(SLOT_STATE, 3);
    int rows = SIZE(SLOT_OUT, 3);
    int token = run.first + min(done + own.crew, run.tokens - 1);
    bool is_wanted = done + own.crew < run.tokens;
    row_index at_token = row_of(0, run.sequence, token);

    fetched_token fetched;
    place x;
    if (is_delta) {
        place query = element(k, SLOT_DELTA_QKV, at_token, own.key_head * size);
        place key = after(query, times(own.key_heads * size, 4U));
        fetched.into = load_lane_columns(k, own, key, is_wanted);
        fetched.out_of = load_lane_columns(k, own, query, is_wanted);
        fetched.beta = float_at(k, SLOT_DELTA_BETA, at_token, own.head);
        x = element(k, SLOT_DELTA_QKV, at_token, 2 * own.key_heads * size + own.head * rows);
    } else {
        row_index at_group = row_of(run.sequence, token, own.key_head);
        fetched.into = load_lane_columns(k, own, row_start(k, SLOT_SCAN_B, at_group), is_wanted);
        fetched.out_of = load_lane_columns(k, own, row_start(k, SLOT_SCAN_C, at_group), is_wanted);
        fetched.beta = 0.0F;
        x = row_start(k, SLOT_SCAN_X, row_of(run.sequence, token, own.head));
    }

    fetched.dt = float_at(k, SLOT_SCAN_DT, at_token, own.head);
    UNROLLED (i, LANE_INPUTS)
        fetched.x[i] = nth_float(x, min(own.first_row + column_of_lane(k, own, i), rows - 1));
    return fetched;
}

/* Queries and keys stay as they are, and their lengths go into the factors. Those are the decay,
 * the erasure, into . out_of, and what multiplies the result. */
DEVICE void stage_token(context k, bool is_delta, head_place own, fetched_token token) {
    float4 dots =
        make_float4(dot_columns(token.into, token.out_of), dot_columns(token.into, token.into),
                    dot_columns(token.out_of, token.out_of), 0.0F);
    dots = sum_crew(k, LEAST_HEAD_CREW, NODE.mixer.crew, dots);

    float gain = token.dt;
    float4 factors = make_float4(expf(own.rate * token.dt), 0.0F, dots.x, 1.0F);
    if (is_delta) {
        float beta = sigmoid(token.beta);
        float key_squared = dots.y + NODE.first;
        gain = beta / sqrtf(key_squared);
        factors.x = expf(own.rate * softplus(token.dt + own.dt_bias));
        factors.y = beta * factors.x / key_squared;
        factors.w = 1.0F / sqrtf((dots.z + NODE.first) * FLOAT(SIZE(SLOT_STATE, 3)));
    }

    GROUP_BARRIER();
    UNROLLED (i, LANE_FOURS) {
        STAGED(THREAD, i) = quad_bits(token.into.fours[i]);
        STAGED(THREAD, LANE_FOURS + i) = quad_bits(token.out_of.fours[i]);
    }
    STAGED(THREAD, 2 * LANE_FOURS) = quad_bits(factors);

    int rows = own.crews * CREW_ROWS;
    UNROLLED (i, LANE_INPUTS)
        if (column_of_lane(k, own, i) < rows)
            STAGED_INPUT(own.crew * rows + column_of_lane(k, own, i)) =
                float_bits(gain * token.x[i]);
    GROUP_BARRIER();
}

STRUCT(crew_state) {
    lane_columns rows[CREW_ROWS];
};

/* Takes the state past staged token `index`. The result comes from the old state and the change, so
 * that one round of sums serves both. The crew's first two threads store it, each at its own `y`.
 */
DEVICE crew_state pass_token(context k, bool is_delta, head_place own, int index, place y,
                             bool stores, crew_state state) {
    int stager = index * NODE.mixer.crew + own.lane;
    lane_columns into, out_of;
    UNROLLED (i, LANE_FOURS) {
        into.fours[i] = quad_floats(STAGED(stager, i));
        out_of.fours[i] = quad_floats(STAGED(stager, LANE_FOURS + i));
    }
    float4 factors = quad_floats(STAGED(stager, 2 * LANE_FOURS));
    float changes[CREW_ROWS];
    UNROLLED (row, CREW_ROWS)
        changes[row] = bits_float(STAGED_INPUT((index * own.crews + own.crew) * CREW_ROWS + row));

    float4 dots = zero_floats();
    if (is_delta) {
        dots.x = dot_columns(state.rows[0], into);
        dots.y = dot_columns(state.rows[1], into);
    }
    dots.z = dot_columns(state.rows[0], out_of);
    dots.w = dot_columns(state.rows[1], out_of);
    dots = sum_crew(k, LEAST_HEAD_CREW, NODE.mixer.crew, dots);

    UNROLLED (row, CREW_ROWS) {
        if (is_delta)
            changes[row] -= factors.y * pick_float(dots, row);
        UNROLLED (i, LANE_FOURS)
            state.rows[row].fours[i] = add_scaled(scale_floats(state.rows[row].fours[i], factors.x),
                                                  changes[row], into.fours[i]);
    }

    float old = own.lane == 0 ? dots.z : dots.w;
    float change = own.lane == 0 ? changes[0] : changes[1];
    if (stores)
        store_float(y, (factors.x * old + factors.z * change) * factors.w);
    return state;
}

DEVICE place state_row(context k, head_place own, int slot, int row) {
    return row_start(k, SLOT_STATE, row_of(max(slot, 0), own.head, row));
}

DEVICE void carry_run(context k, bool is_delta, head_place own, token_run run) {
    int first_row = own.first_row + own.crew * CREW_ROWS;
    int rows = min(SIZE(SLOT_OUT, 3) - first_row, CREW_ROWS);
    place y = element(k, SLOT_OUT, row_of(run.sequence, run.first, own.head), first_row + own.lane);

    crew_state state;
    UNROLLED (row, CREW_ROWS)
        state.rows[row] =
            load_lane_columns(k, own, state_row(k, own, run.start_slot, first_row + row),
                              run.start_slot >= 0 && row < rows);
    fetched_token fetched = fetch_token(k, is_delta, own, run, 0);

    for (int done = 0; done < run.tokens; done += own.crews) {
        own.lane = afresh(own.lane);
        if (FEW_REGISTERS)
            fetched = fetch_token(k, is_delta, own, run, done);
        stage_token(k, is_delta, own, fetched);
        if (!FEW_REGISTERS && done + own.crews < run.tokens)
            fetched = fetch_token(k, is_delta, own, run, done + own.crews);

        for (int i = 0; i < min(own.crews, run.tokens - done); i++) {
            state = pass_token(k, is_delta, own, i, y, own.lane < rows, state);
            y = after(y, EXTENT(OPERAND(SLOT_OUT).stride[1]));
        }
    }

    UNROLLED (row, CREW_ROWS)
        if (run.end_slot >= 0 && row < rows)
            store_lane_columns(k, own, state_row(k, own, run.end_slot, first_row + row),
                               state.rows[row]);

    /* Without this, PoCL has every thread take the first one's branches above. */
    GROUP_BARRIER();
}

DEVICE void carry_heads(context k, bool is_delta) {
    wait_for_earlier_kernels();
    head_place own = find_head_place(k, is_delta);

    EACH_RUN_BLOCK (item) {
        token_run run = scan_run_at(k, item / NODE.mixer.blocks);
        if (run.tokens > 0)
            carry_run(k, is_delta, own, run);
    }
    clear_padding(k);
}

DEVICE void run_head_scan(context k) {
    carry_heads(k, false);
}

DEVICE void run_gated_delta(context k) {
    carry_heads(k, true);
}
