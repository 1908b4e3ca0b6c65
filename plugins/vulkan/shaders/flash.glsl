/* Attention on cooperative matrices, for f16 and q8_0 caches. A subgroup takes M of the block's 64 query rows.
 * Which thread holds which element of a matrix is unknown, so the softmax goes through shared memory.
 * Each row there has a quad of padding. */

#define FLASH_ROWS 64
#define FLASH_KEYS 32
#define HEAD_SIZE TILE_SCALE
#define CACHE_ROW (HEAD_SIZE / 8 + 1)
#define SCORE_ROW (FLASH_KEYS / 4 + 1)
#define WEIGHT_ROW (FLASH_KEYS / 8 + 1)
/* Keys and values, which start out as the queries; scores, and then factors; weights. */
#define VALUE_QUADS (FLASH_KEYS * CACHE_ROW)
#define SCORE_QUADS (2 * VALUE_QUADS)
#define WEIGHT_QUADS (SCORE_QUADS + FLASH_ROWS * SCORE_ROW)
/* Threads that share a row, and the quads of scores that each has. */
#define ROW_THREADS (SUBGROUP_SIZE / M)
#define OWN_QUADS (FLASH_KEYS / 4 / ROW_THREADS)

uvec4 pack_rounded_quad(vec4 low, vec4 high) {
    return uvec4(packFloat2x16(f16vec2(low.xy)), packFloat2x16(f16vec2(low.zw)),
                 packFloat2x16(f16vec2(high.xy)), packFloat2x16(f16vec2(high.zw)));
}

/* Over the threads that share a row. */
uint fold_row(int how, uint value) {
    UNROLLED (level, 3)
        if (1 << level < ROW_THREADS)
            value = combine(how, value, lane_xor(value, 1 << level));
    return value;
}

/* Puts this thread's part of a query into shared memory as f16. Returns the query's f16_row_scale. */
float stage_query(context k, query_row query, int row, int part) {
    place q = row_start(k, SLOT_QUERIES, row_of(0, query.token, query.head));
    uint largest = 0u;
    UNROLLED (pass, HEAD_SIZE / 4 / ROW_THREADS)
        largest = largest_size(largest, load_aligned_four(BP_TYPE_F32, q, pass * ROW_THREADS + part));
    float scale = f16_row_scale(fold_row(FOLD_MAX_BITS, largest));

    float inverse = invert_power_of_two(scale);
    UNROLLED (pass, HEAD_SIZE / 8 / ROW_THREADS) {
        int i = pass * ROW_THREADS + part;
        vec4 low = load_aligned_four(BP_TYPE_F32, q, 2 * i) * inverse;
        vec4 high = load_aligned_four(BP_TYPE_F32, q, 2 * i + 1) * inverse;
        SHARED_QUAD(row * CACHE_ROW + i) = pack_rounded_quad(low, high);
    }
    return scale;
}

/* A q8_0 block's scale is an f16, so its values are within f16's range only as codes over 128. */
#define CACHE_FACTOR (TYPE == BP_TYPE_Q8_0 ? 128.0 : 1.0)

/* Values 8 * i onward of a row, over CACHE_FACTOR. */
uvec4 load_cache_quad(place row, int i) {
    if (TYPE != BP_TYPE_Q8_0)
        return load_quad(after(row, 16 * i));

    vec4 low = decode_four(BP_TYPE_Q8_0, load_coded(BP_TYPE_Q8_0, row, false, HEAD_SIZE, 8 * i));
    vec4 high = decode_four(BP_TYPE_Q8_0, load_coded(BP_TYPE_Q8_0, row, false, HEAD_SIZE, 8 * i + 4));
    return pack_rounded_quad(low / CACHE_FACTOR, high / CACHE_FACTOR);
}

void stage_cache(context k, attention_block block, int first) {
    UNROLLED (pass, FLASH_KEYS * HEAD_SIZE / 8 / THREADS) {
        int key = (pass * THREADS + THREAD) / (HEAD_SIZE / 8);
        int i = (pass * THREADS + THREAD) % (HEAD_SIZE / 8);
        row_index at = cache_row(k, block, first + key);

        uvec4 keys = uvec4(0), values = uvec4(0);
        if (at.a >= 0) {
            keys = load_cache_quad(row_start(k, SLOT_KEYS, at), i);
            values = load_cache_quad(row_start(k, SLOT_VALUES, at), i);
        }
        SHARED_QUAD(key * CACHE_ROW + i) = keys;
        SHARED_QUAD(VALUE_QUADS + key * CACHE_ROW + i) = values;
    }
}

/* Turns this thread's scores into weights. `running` is the row's largest score, and this thread's sum
 * of weights. Returns the factor for what was summed before. */
float weigh_scores(context k, query_row query, float query_scale, int row, int part, int first, inout vec2 running) {
    vec4 scores[OWN_QUADS];
    float raised = running.x;
    UNROLLED (i, OWN_QUADS) {
        scores[i] = quad_floats(SHARED_QUAD(SCORE_QUADS + row * SCORE_ROW + part * OWN_QUADS + i)) * query_scale;
        UNROLLED (j, 4) {
            int position = first + 4 * (part * OWN_QUADS + i) + j;
            scores[i][j] = position >= query.seen.start && position < query.seen.end ? scaled_score(k, scores[i][j]) : MINUS_INFINITY;
            raised = max(raised, scores[i][j]);
        }
    }

    raised = bits_float(fold_row(FOLD_MAX, float_bits(raised)));
    float carried = exp(running.x - raised);
    running = vec2(raised, running.y * carried);

    UNROLLED (i, OWN_QUADS / 2) {
        vec4 low = exp(scores[2 * i] - raised), high = exp(scores[2 * i + 1] - raised);
        running.y += dot(low + high, vec4(1.0));
        SHARED_QUAD(WEIGHT_QUADS + row * WEIGHT_ROW + part * OWN_QUADS / 2 + i) = pack_rounded_quad(low, high);
    }
    return carried;
}

/* Scores and weights stay within a subgroup. */
void subgroup_barrier() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

void run_flash(context k) {
    attention_block block = locate_attention(k, FLASH_ROWS, FLASH_KEYS, 0);
    int row = THREAD / ROW_THREADS;
    int part = THREAD % ROW_THREADS;
    int first_row = int(gl_SubgroupID) * M;
    int own_scores = SCORE_QUADS + first_row * SCORE_ROW;

    /* Lavapipe, which these sizes stand for, makes a subgroup's barrier the whole group's, so there none
     * may skip one. */
    bool has_rows = (M == 8 && N == 8 && K == 8) || block.first_row + first_row < block.end_row;

    query_row query = locate_query(k, block, row);
    left_matrix queries[HEAD_SIZE / K];
    sum_matrix sums[HEAD_SIZE / N];
    vec2 running = vec2(LOWEST, 0.0);
    float query_scale = 1.0;
    if (has_rows && block.keys.start < block.keys.end) {
        query_scale = stage_query(k, query, row, part) * CACHE_FACTOR;
        subgroup_barrier();
        UNROLLED (i, HEAD_SIZE / K)
            load_matrix(queries[i], shared_quads, first_row * CACHE_ROW + i * K / 8, CACHE_ROW, BY_ROWS);
    }
    UNROLLED (n, HEAD_SIZE / N)
        sums[n] = sum_matrix(0.0);

    for (int first = block.keys.start; first < block.keys.end; first += FLASH_KEYS) {
        barrier();
        stage_cache(k, block, first);
        barrier();
        if (!has_rows)
            continue;

        right_matrix right;
        UNROLLED (n, FLASH_KEYS / N) {
            sum_matrix scores = sum_matrix(0.0);
            UNROLLED (i, HEAD_SIZE / K) {
                load_matrix(right, shared_quads, n * N * CACHE_ROW + i * K / 8, CACHE_ROW, BY_COLUMNS);
                scores = multiply_matrices(queries[i], right, scores);
            }
            store_matrix(scores, shared_quads, own_scores + n * N / 4, SCORE_ROW, BY_ROWS);
        }
        subgroup_barrier();

        float carried = weigh_scores(k, query, query_scale, row, part, first, running);
        UNROLLED (i, OWN_QUADS)
            SHARED_QUAD(SCORE_QUADS + row * SCORE_ROW + part * OWN_QUADS + i) = uvec4(float_bits(carried));
        subgroup_barrier();

        sum_matrix factors;
        left_matrix weights[FLASH_KEYS / K];
        load_matrix(factors, shared_quads, own_scores, SCORE_ROW, BY_ROWS);
        UNROLLED (i, FLASH_KEYS / K)
            load_matrix(weights[i], shared_quads, WEIGHT_QUADS + first_row * WEIGHT_ROW + i * K / 8, WEIGHT_ROW, BY_ROWS);
        UNROLLED (n, HEAD_SIZE / N) {
            sums[n] = multiply_elements(sums[n], factors);
            UNROLLED (i, FLASH_KEYS / K) {
                load_matrix(right, shared_quads, VALUE_QUADS + i * K * CACHE_ROW + n * N / 8, CACHE_ROW, BY_ROWS);
                sums[n] = multiply_matrices(weights[i], right, sums[n]);
            }
        }
    }
    if (!has_rows)
        return;

    float total = bits_float(fold_row(FOLD_SUM, float_bits(running.y)));
    UNROLLED (stretch, HEAD_SIZE / FLASH_KEYS) {
        subgroup_barrier();
        UNROLLED (n, FLASH_KEYS / N)
            store_matrix(sums[stretch * FLASH_KEYS / N + n], shared_quads, own_scores + n * N / 4, SCORE_ROW, BY_ROWS);
        subgroup_barrier();
        for (int i = part; i < (query.is_written ? FLASH_KEYS : 0); i += ROW_THREADS)
            store_attended(k, block, query, stretch * FLASH_KEYS + i,
                           bits_float(word_of(SHARED_QUAD(SCORE_QUADS + row * SCORE_ROW + i / 4), i)) * CACHE_FACTOR, running.x, total);
    }
}
