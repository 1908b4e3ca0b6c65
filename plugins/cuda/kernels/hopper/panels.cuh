/* Norms a product's activations, and makes f16 panels of them for warp_tiles.cuh. A panel has 64
 * columns of every token. Its columns are permuted to match the decoded weights, and it lies in
 * memory just as wgmma wants it in shared memory. */

/* A tile starts on a multiple of eight rows, where the swizzle repeats. */
DEVICE int first_panel_row(context k, token_tile tile, int index) {
    return PRODUCT.experts ? (tile.first + 8 * index + 7) & ~7 : tile.first;
}

/* After the panels comes a float for each of their rows: its f16_row_scale. */
DEVICE float *panel_scales(context k, int slot) {
    return (float *)(slot_start(k, slot) +
                     times(2 * k.tiles.steps, k.tiles.panel_rows) * PANEL_BYTES);
}

/* Of a token's activations. */
struct row_summary {
    float squares;
    uint largest; /* a largest_size, after the norm's weights */
};

/* The threads take fours in turn, from `first` on. Past the row's end there are zeros. */
template <int count>
DEVICE void load_fours(context k, place row, int first, float4 (&fours)[count]) {
    UNROLLED (i, count) {
        const int four = first + i * THREADS + THREAD;
        fours[i] = 4 * four < PRODUCT.columns ? ((const float4 *)row)[four] : float4{};
    }
}

/* Loads a stretch of a row, applies the norm's weights, and adds it to this thread's summary. */
DEVICE void read_stretch(context k, place x, int first, float4 (&fours)[HELD_FOURS],
                         row_summary &summary) {
    load_fours(k, x, first, fours);
    if (PRODUCT.is_normed)
        UNROLLED (i, HELD_FOURS)
            summary.squares = add_dot(summary.squares, fours[i], fours[i]);

    /* Four at a time, as the registers don't hold more. */
    UNROLLED (batch, HELD_FOURS / 4) {
        const int start = first + 4 * batch * THREADS;
        if (!PRODUCT.has_norm_weight || 4 * start >= PRODUCT.columns)
            break;

        float4 weights[4];
        load_fours(k, slot_start(k, SLOT_NORM), start, weights);
        UNROLLED (i, 4)
            fours[4 * batch + i] = multiply_floats(fours[4 * batch + i], weights[i]);
    }

    UNROLLED (i, HELD_FOURS)
        summary.largest = largest_size(summary.largest, fours[i]);
}

DEVICE row_summary summarize_warp(context k, row_summary own) {
    return {sum_team(k, own.squares), __reduce_max_sync(0xffffffff, own.largest)};
}

DEVICE row_summary summarize_group(context k, row_summary own) {
    row_summary *const of_warps = (row_summary *)shared_memory;
    own = summarize_warp(k, own);
    __syncthreads();
    if (lane_id() == 0)
        of_warps[THREAD / TEAM] = own;
    __syncthreads();

    return summarize_warp(k, lane_id() < THREADS / TEAM ? of_warps[lane_id()] : row_summary{});
}

/* A warp has one step of the row, which is a line in each of two panels. A line's quads hold the
 * first halves of four fours that lie eight apart, and then their second halves. So lanes eight
 * apart trade halves, and each store fills whole lines. */
DEVICE void write_stretch(context k, int row, int first, const float4 (&fours)[HELD_FOURS],
                          float factor) {
    const bool takes_second_halves = lane_id() & 8;
    const int panel = (first + THREAD) / TEAM * 2 + lane_id() % 8 / 4;
    const int quad = (lane_id() % 4 * 2 + takes_second_halves) ^ row % 8;
    const int64_t stride = times(THREADS / TEAM * 2, k.tiles.panel_rows) * PANEL_BYTES;
    place to = slot_start(k, SLOT_RESULT) + (times(panel, k.tiles.panel_rows) + row) * PANEL_BYTES +
               16 * quad + lane_id() / 16 * 8;

    UNROLLED (i, HELD_FOURS) {
        if (first + i * THREADS + THREAD >= k.tiles.steps * (WARP_TILE_STEP / 4))
            break;

        const float4 v = scale_floats(fours[i], factor);
        const uint near = pack_halves(v.x, v.y);
        const uint far = pack_halves(v.z, v.w);
        const uint traded = lane_xor(takes_second_halves ? near : far, 8);
        store_pair(to, takes_second_halves ? make_uint2(traded, far) : make_uint2(near, traded));
        to += stride;
    }
}

/* A row's norm and scale are known only once all of it is read. Its first stretch waits in
 * registers, so only the rest of a very long row is read twice. */
DEVICE void write_panel_row(context k, place x, int row) {
    const int stretch = HELD_FOURS * THREADS;
    float4 fours[HELD_FOURS];
    row_summary own = {};
    ROLLED
        for (int first = stretch; 4 * first < PRODUCT.columns; first += stretch)
            read_stretch(k, x, first, fours, own);
    read_stretch(k, x, 0, fours, own);

    const row_summary whole = summarize_group(k, own);
    float norm = 1;
    if (PRODUCT.is_normed)
        norm = rsqrtf(__fdividef(whole.squares, FLOAT(PRODUCT.columns)) + PRODUCT.epsilon);
    const float scale = f16_row_scale(float_bits(fabsf(bits_float(whole.largest) * norm)));
    const float factor = norm * invert_power_of_two(scale);
    if (THREAD == 0)
        panel_scales(k, SLOT_RESULT)[row] = scale;

    write_stretch(k, row, 0, fours, factor);
    ROLLED
        for (int first = stretch; 4 * first < PRODUCT.columns; first += stretch) {
            read_stretch(k, x, first, fours, own);
            write_stretch(k, row, first, fours, factor);
        }
}

/* Each tile has the same number of groups, and a group takes a row at a time. */
KERNEL(to_panels, MOST_PANEL_THREADS, 2) {
    /* Only the routes of experts come from an earlier kernel. */
    if (PRODUCT.experts)
        wait_for_earlier_kernels();
    const token_tile tile = locate_tokens(k, GROUP);
    const int first_row = first_panel_row(k, tile, GROUP % PRODUCT.token_tiles);
    if (!PRODUCT.experts)
        wait_for_earlier_kernels();

    ROLLED
        for (int token = GROUP / PRODUCT.token_tiles; token < tile.count;
             token += GROUPS / PRODUCT.token_tiles)
            write_panel_row(k, input_row(k, tile_token(k, tile, token)), first_row + token);
}
