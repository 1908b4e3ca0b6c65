/* Attention on cooperative matrices, for f16 and q8_0 caches. A subgroup takes M query rows. Where a head
 * outgrows its registers, ACROSS subgroups take the same rows, each with a slice of the keys and of the values.
 * Which thread holds which element of a matrix is unknown, so the softmax goes through shared memory.
 * Each row there has a quad of padding. */

layout(constant_id = 13) const int ACROSS = 1;
layout(constant_id = 14) const int TURNS_VALUES = 0;

#define FLASH_KEYS 32
#define KEY_SIZE TILE_SCALE
/* Some of these size arrays, so they can't be choices; see matrix_tiles.glsl. */
#define WIDE (KEY_SIZE / 512)
#define VALUE_SIZE (KEY_SIZE - WIDE * (KEY_SIZE - 512))
#define KEY_SLICE (KEY_SIZE / ACROSS)
#define VALUE_SLICE (VALUE_SIZE / ACROSS)
#define FLASH_ROWS (64 / ACROSS)

/* Keys and values, which start out as the queries. Wide values take the place of their keys. */
#define CACHE_ROW (KEY_SIZE / 8 + 1)
#define QUERY_ROW (KEY_SLICE / 8 + 1)
#define VALUE_QUADS ((1 - WIDE) * FLASH_KEYS * CACHE_ROW)
/* With TURNS_VALUES, a row of the values has one value of every key. */
#define TURNED_ROW (FLASH_KEYS / 8 + 1)
/* Each subgroup's rows of scores, which end in the query's scale. The scores then give way to the factor
 * for earlier sums, and to the weights. */
#define SCORE_QUADS (VALUE_QUADS + FLASH_KEYS * CACHE_ROW + TURNS_VALUES * (VALUE_SIZE - FLASH_KEYS))
#define SCORE_ROW (FLASH_KEYS / 4 + 1)
#define SCORE_QUAD(row, i) SHARED_QUAD(SCORE_QUADS + (row) * SCORE_ROW + (i))
#define FIRST_WEIGHTS 4
/* With few registers, the queries stay in shared memory, after the scores. */
#define RELOADS_QUERIES (HAS_FEW_REGISTERS * (1 - WIDE))
#define QUERY_QUADS (RELOADS_QUERIES * (SCORE_QUADS + 64 * SCORE_ROW))
#define LOAD_QUERIES(i) \
    load_matrix(queries[i], shared_quads, QUERY_QUADS + int(gl_SubgroupID) * M * QUERY_ROW + (i) * K / 8, QUERY_ROW, BY_ROWS)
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

/* Puts this thread's part of a query's slice into shared memory as f16. Returns the slice's f16_row_scale. */
float stage_query(context k, query_row query, int slice, int row, int part) {
    place q = after(row_start(k, SLOT_QUERIES, row_of(0, query.token, query.head)), 4 * slice * KEY_SLICE);
    uint largest = 0u;
    UNROLLED (pass, KEY_SLICE / 4 / ROW_THREADS)
        largest = largest_size(largest, load_aligned_four(BP_TYPE_F32, q, pass * ROW_THREADS + part));
    float scale = f16_row_scale(fold_row(FOLD_MAX_BITS, largest));

    float inverse = invert_power_of_two(scale);
    UNROLLED (pass, (KEY_SLICE / 8 + ROW_THREADS - 1) / ROW_THREADS) {
        int i = min(pass * ROW_THREADS + part, KEY_SLICE / 8 - 1);
        vec4 low = load_aligned_four(BP_TYPE_F32, q, 2 * i) * inverse;
        vec4 high = load_aligned_four(BP_TYPE_F32, q, 2 * i + 1) * inverse;
        if (i == pass * ROW_THREADS + part)
            SHARED_QUAD(QUERY_QUADS + row * QUERY_ROW + i) = pack_rounded_quad(low, high);
    }
    return scale;
}

/* A q8_0 block's scale is an f16, so its values are within f16's range only as codes over 128. */
#define CACHE_FACTOR (TYPE == BP_TYPE_Q8_0 ? 128.0 : 1.0)

/* Values 8 * i onward of a row, over CACHE_FACTOR. */
uvec4 load_cache_quad(place row, int i) {
    if (TYPE != BP_TYPE_Q8_0)
        return load_quad(after(row, 16 * i));

    vec4 low = decode_four(BP_TYPE_Q8_0, load_coded(BP_TYPE_Q8_0, row, false, KEY_SIZE, 8 * i));
    vec4 high = decode_four(BP_TYPE_Q8_0, load_coded(BP_TYPE_Q8_0, row, false, KEY_SIZE, 8 * i + 4));
    return pack_rounded_quad(low / CACHE_FACTOR, high / CACHE_FACTOR);
}

#define KEY_THREADS (THREADS / FLASH_KEYS)

/* The threads of two neighbouring keys trade halves of their quads, so that each stores whole words. */
void stage_turned_values(uvec4 quad, int i) {
    int key = THREAD / KEY_THREADS;
    bool is_odd = key % 2 != 0;
    uvec2 kept = is_odd ? quad.zw : quad.xy;
    uvec2 taken = lane_xor(is_odd ? quad.xy : quad.zw, KEY_THREADS);
    uvec2 even = is_odd ? taken : kept, odd = is_odd ? kept : taken;

    UNROLLED (j, 4) {
        uint shift = 16u * uint(j % 2);
        SHARED_QUAD(VALUE_QUADS + (8 * i + 4 * (key % 2) + j) * TURNED_ROW + key / 8)[key / 2 % 4] =
            (even[j / 2] >> shift & 0xffffu) | odd[j / 2] >> shift << 16;
    }
}

/* A thread keeps to one key, so it looks up one page. No load stands under a condition, as each would then
 * wait for the one before. */
#define STAGE_CACHE(slot, size, first_quad) \
    UNROLLED (pass, size / 8 / KEY_THREADS) { \
        int i = pass * KEY_THREADS + THREAD % KEY_THREADS; \
        uvec4 quad = load_cache_quad(row_start(k, slot, row_of(max(at.a, 0), at.b, at.c)), i); \
        quad = at.a >= 0 ? quad : uvec4(0); \
        if (slot == SLOT_VALUES && TURNS_VALUES != 0) \
            stage_turned_values(quad, i); \
        else \
            SHARED_QUAD(first_quad + THREAD / KEY_THREADS * CACHE_ROW + i) = quad; \
    }

/* Scores and weights stay within a subgroup. */
void subgroup_barrier() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

/* Turns this thread's scores into weights. `running` is the row's largest score, and this thread's sum of
 * weights. `first_slice` is the row in the first subgroup that has this query. */
void weigh_scores(context k, query_row query, int first_slice, int row, int part, int first, inout vec2 running) {
    vec4 scores[OWN_QUADS];
    float raised = running.x;
    UNROLLED (i, OWN_QUADS) {
        scores[i] = vec4(0.0);
        UNROLLED (slice, ACROSS)
            scores[i] += quad_floats(SCORE_QUAD(first_slice + slice * M, part * OWN_QUADS + i)) *
                         bits_float(SCORE_QUAD(first_slice + slice * M, SCORE_ROW - 1).x);
        UNROLLED (j, 4) {
            int position = first + 4 * (part * OWN_QUADS + i) + j;
            scores[i][j] = position >= query.seen.start && position < query.seen.end ? scaled_score(k, scores[i][j]) : MINUS_INFINITY;
            raised = max(raised, scores[i][j]);
        }
    }

    raised = bits_float(fold_row(FOLD_MAX, float_bits(raised)));
    float carried = exp(running.x - raised);
    running = vec2(raised, running.y * carried);
    if (ACROSS > 1)
        barrier();
    else
        subgroup_barrier();

    UNROLLED (i, OWN_QUADS / 2) {
        vec4 low = exp(scores[2 * i] - raised), high = exp(scores[2 * i + 1] - raised);
        running.y += dot(low + high, vec4(1.0));
        SCORE_QUAD(row, part * OWN_QUADS / 2 + i) = uvec4(float_bits(carried));
        SCORE_QUAD(row, FIRST_WEIGHTS + part * OWN_QUADS / 2 + i) = pack_rounded_quad(low, high);
    }
    subgroup_barrier();
}

void run_flash(context k) {
    attention_block block = locate_attention(k, FLASH_ROWS, FLASH_KEYS, 0);
    int row = THREAD / ROW_THREADS;
    int part = THREAD % ROW_THREADS;
    int slice = int(gl_SubgroupID) % ACROSS;
    int first_query = int(gl_SubgroupID) / ACROSS * M;
    int own_scores = SCORE_QUADS + int(gl_SubgroupID) * M * SCORE_ROW;

    /* Lavapipe, which these sizes stand for, makes a subgroup's barrier the whole group's, so there none
     * may skip one. */
    bool has_rows = ACROSS > 1 || (M == 8 && N == 8 && K == 8) || block.first_row + first_query < block.end_row;

    query_row query = locate_query(k, block, first_query + row % M);
    left_matrix queries[KEY_SLICE / K];
    sum_matrix sums[VALUE_SLICE / N];
    vec2 running = vec2(LOWEST, 0.0);
    if (has_rows && block.keys.start < block.keys.end) {
        float scale = stage_query(k, query, slice, row, part) * CACHE_FACTOR;
        if (part == 0)
            SCORE_QUAD(row, SCORE_ROW - 1) = uvec4(float_bits(scale));
    }

    /* Even if they go unused: under a condition, Mesa holds every element twice. */
    subgroup_barrier();
    UNROLLED (i, KEY_SLICE / K)
        if (RELOADS_QUERIES == 0)
            LOAD_QUERIES(i);
    UNROLLED (n, VALUE_SLICE / N)
        sums[n] = sum_matrix(0.0);

    for (int first = block.keys.start; first < block.keys.end; first += FLASH_KEYS) {
        int position = first + THREAD / KEY_THREADS;
        row_index at = find_cache_row(k, block, min(position, block.keys.end - 1), true);
        at.a = position < block.keys.end ? at.a : -1;
        barrier();
        STAGE_CACHE(SLOT_KEYS, KEY_SIZE, 0)
        if (WIDE == 0)
            STAGE_CACHE(SLOT_VALUES, VALUE_SIZE, VALUE_QUADS)
        barrier();
        if (!has_rows)
            continue;

        right_matrix right;
        UNROLLED (n, FLASH_KEYS / N) {
            sum_matrix scores = sum_matrix(0.0);
            UNROLLED (i, KEY_SLICE / K) {
                if (RELOADS_QUERIES != 0 && n == 0)
                    LOAD_QUERIES(i);
                load_matrix(right, shared_quads, n * N * CACHE_ROW + (slice * KEY_SLICE + i * K) / 8, CACHE_ROW, BY_COLUMNS);
                scores = multiply_matrices(queries[i], right, scores);
            }
            store_matrix(scores, shared_quads, own_scores + n * N / 4, SCORE_ROW, BY_ROWS);
        }

        if (ACROSS > 1)
            barrier();
        if (WIDE != 0)
            STAGE_CACHE(SLOT_VALUES, VALUE_SIZE, VALUE_QUADS)
        subgroup_barrier();
        weigh_scores(k, query, row - slice * M, row, part, first, running);

        sum_matrix factors;
        left_matrix weights[FLASH_KEYS / K];
        load_matrix(factors, shared_quads, own_scores, SCORE_ROW, BY_ROWS);
        UNROLLED (i, FLASH_KEYS / K)
            load_matrix(weights[i], shared_quads, own_scores + FIRST_WEIGHTS + i * K / 8, SCORE_ROW, BY_ROWS);
        UNROLLED (n, VALUE_SLICE / N) {
            sums[n] = multiply_elements(sums[n], factors);
            UNROLLED (i, FLASH_KEYS / K) {
                int value = slice * VALUE_SLICE + n * N;
                if (TURNS_VALUES != 0)
                    load_matrix(right, shared_quads, VALUE_QUADS + value * TURNED_ROW + i * K / 8, TURNED_ROW, BY_COLUMNS);
                else
                    load_matrix(right, shared_quads, VALUE_QUADS + i * K * CACHE_ROW + value / 8, CACHE_ROW, BY_ROWS);
                sums[n] = multiply_matrices(weights[i], right, sums[n]);
            }
        }
    }
    if (!has_rows)
        return;

    float total = bits_float(fold_row(FOLD_SUM, float_bits(running.y)));
    UNROLLED (stretch, VALUE_SLICE / FLASH_KEYS) {
        subgroup_barrier();
        UNROLLED (n, FLASH_KEYS / N)
            store_matrix(sums[stretch * FLASH_KEYS / N + n], shared_quads, own_scores + n * N / 4, SCORE_ROW, BY_ROWS);
        subgroup_barrier();
        UNROLLED (i, OWN_QUADS) {
            int quad = i * ROW_THREADS + part;
            if (query.is_written)
                store_attended_four(k, block, query, (slice * VALUE_SLICE + stretch * FLASH_KEYS) / 4 + quad,
                                    quad_floats(SCORE_QUAD(row, quad)) * CACHE_FACTOR, running.x, total);
        }
    }
}
