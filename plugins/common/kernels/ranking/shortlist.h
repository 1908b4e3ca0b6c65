/* A shortlist, in two launches. survey_parts reads the row once, with a group for each part of it.
 * It leaves each part's sums, and the best value of each segment. The K best values lie in the K
 * best segments, so shortlist, with a group for each row, finds those and then looks only there.
 *
 * An entry is a value's key and the complement of its index, so that a larger entry comes first.
 * Zeros stand for none. */

#define SEGMENT_VALUES (SEGMENT_THREADS * THREAD_ENTRIES)
#define NOT_A_NUMBER bits_float(0x7fc00000U)

DEVICE bool beats(uint2 entry, uint2 other) {
    return entry.x > other.x || (entry.x == other.x && entry.y > other.y);
}

DEVICE uint2 better_of(uint2 entry, uint2 other) {
    return beats(entry, other) ? entry : other;
}

DEVICE uint2 entry_of(float value, int index, int length) {
    return index < length ? make_uint2(key_of_value(value), ~UINT(index)) : make_uint2(0U, 0U);
}

DEVICE uint2 shared_entry(context k, int at) {
    return make_uint2(SHARED_WORD(2 * at), SHARED_WORD(2 * at + 1));
}

DEVICE void set_shared_entry(context k, int at, uint2 entry) {
    SHARED_WORD(2 * at) = entry.x;
    SHARED_WORD(2 * at + 1) = entry.y;
}

/* A row's survey has an entry for each segment, and then PART_SUMS floats for each part. It has
 * room for one more, which keeps the next row's entries aligned. */
DEVICE int count_segments(context k) {
    return NODE.ranking.parts * (NODE.ranking.part_threads / SEGMENT_THREADS);
}

DEVICE place survey_of(context k, int slot, int row) {
    int words = 2 * count_segments(k) + (PART_SUMS + 1) * NODE.ranking.parts;
    return after(slot_start(k, slot), times(row, 4U * UINT(words)));
}

DEVICE place sums_of_part(context k, place survey, int part) {
    return after(survey, times(2 * count_segments(k) + PART_SUMS * part, 4U));
}

/* Capped, so that it stays finite if a compiler folds exp's own factor into it. */
DEVICE float scale_of_row(context k, int row) {
    return fminf(nth_float(slot_start(k, 1), row), 1e37F);
}

DEVICE void run_survey_parts(context k) {
    int length = SIZE(0, 3);
    int row = GROUP / NODE.ranking.parts;
    int part = GROUP % NODE.ranking.parts;
    int first = part * THREADS * THREAD_ENTRIES + THREAD;
    place x = row_start(k, 0, row_of(0, 0, row));
    place survey = survey_of(k, SLOT_OUT, row);
    wait_for_earlier_kernels();

    float scale = scale_of_row(k, row);
    float values[THREAD_ENTRIES];
    UNROLLED (i, THREAD_ENTRIES)
        values[i] = nth_float(x, min(first + i * THREADS, length - 1));
    uint2 best = make_uint2(0U, 0U);
    UNROLLED (i, THREAD_ENTRIES)
        best = better_of(entry_of(values[i], first + i * THREADS, length), best);
    float largest = value_of_key(fold_group(k, FOLD_MAX_BITS, best.x));

    float sum = 0.0F;
    float scaled_sum = 0.0F;
    bool are_finite = true;
    UNROLLED (i, THREAD_ENTRIES) {
        bool is_real = first + i * THREADS < length;
        sum += is_real ? expf(values[i] - largest) : 0.0F;
        scaled_sum += is_real ? expf((values[i] - largest) * scale) : 0.0F;
        are_finite = are_finite && (float_bits(values[i]) & 0x7f800000U) != 0x7f800000U;
    }
    sum = sum_group(k, are_finite ? sum : NOT_A_NUMBER);
    scaled_sum = sum_group(k, are_finite ? scaled_sum : NOT_A_NUMBER);
    if (THREAD < PART_SUMS)
        store_float(after(sums_of_part(k, survey, part), times(THREAD, 4U)),
                    pick_float(make_float4(largest, sum, scaled_sum, 0.0F), THREAD));

    GROUP_BARRIER();
    set_shared_entry(k, THREAD, best);
    GROUP_BARRIER();
    if (THREAD % SEGMENT_THREADS == 0) {
        UNROLLED (i, SEGMENT_THREADS - 1)
            best = better_of(shared_entry(k, THREAD + 1 + i), best);
        store_pair(after(survey, times((part * THREADS + THREAD) / SEGMENT_THREADS, 8U)), best);
    }
}

/* The second launch's shared entries. Folds and scans use those before the first of these. */
#define RANKED_AT_ONCE 16
#define BEST_ENTRIES THREADS /* the K best so far, in order */
#define BEST_SEGMENTS (BEST_ENTRIES + MOST_SHORTLIST)
#define CANDIDATES (BEST_SEGMENTS + MOST_SHORTLIST)

/* How many of some shared entries beat this one. It looks up to a multiple of RANKED_AT_ONCE, and
 * stops once it has found enough to rule the entry out. */
DEVICE int rank_entry(context k, uint2 entry, int first, int count) {
    int rank = 0;
    for (int done = 0; done < count && rank < NODE.ranking.count; done += RANKED_AT_ONCE)
        UNROLLED (i, RANKED_AT_ONCE)
            rank += beats(shared_entry(k, ((first + done) & -RANKED_AT_ONCE) + i), entry) ? 1 : 0;
    return rank;
}

/* An entry that K others beat: just below the Kth of the threads' best, or else the last that is
 * kept. At most K threads have entries that beat it, which bounds the candidates. */
DEVICE uint2 find_bar(context k, uint2 own_best) {
    int count = NODE.ranking.count;
    GROUP_BARRIER();
    set_shared_entry(k, THREAD, own_best);
    if (THREAD == 0)
        set_shared_entry(k, CANDIDATES, shared_entry(k, BEST_ENTRIES + count - 1));
    GROUP_BARRIER();

    if (own_best.y != 0U && rank_entry(k, own_best, 0, THREADS) == count - 1) {
        uint2 bar = make_uint2(own_best.x, own_best.y - 1U);
        set_shared_entry(k, CANDIDATES, better_of(bar, shared_entry(k, CANDIDATES)));
    }
    GROUP_BARRIER();
    return shared_entry(k, CANDIDATES);
}

/* Merges each thread's entries into the best so far, of which there are `kept`. Gives that count.
 */
DEVICE int keep_best(context k, uint2 entries[THREAD_ENTRIES], int kept) {
    uint2 own_best = entries[0];
    UNROLLED (i, THREAD_ENTRIES - 1)
        own_best = better_of(entries[i + 1], own_best);
    uint2 bar = find_bar(k, own_best);

    int passing = 0;
    UNROLLED (i, THREAD_ENTRIES)
        passing += beats(entries[i], bar) ? 1 : 0;
    scan_group(k, UINT(passing), false);
    int total = kept + INT(SHARED_WORD(THREADS - 1));
    int next = CANDIDATES + kept + INT(SHARED_WORD(THREAD)) - passing;

    EACH_THREAD (i, kept)
        set_shared_entry(k, CANDIDATES + i, shared_entry(k, BEST_ENTRIES + i));
    UNROLLED (i, THREAD_ENTRIES)
        if (beats(entries[i], bar)) {
            set_shared_entry(k, next, entries[i]);
            next++;
        }
    if (THREAD < RANKED_AT_ONCE)
        set_shared_entry(k, CANDIDATES + total + THREAD, make_uint2(0U, 0U));
    GROUP_BARRIER();

    EACH_THREAD (i, total) {
        uint2 entry = shared_entry(k, CANDIDATES + i);
        int rank = rank_entry(k, entry, CANDIDATES, total);
        if (rank < NODE.ranking.count)
            set_shared_entry(k, BEST_ENTRIES + rank, entry);
    }
    GROUP_BARRIER();
    return min(total, NODE.ranking.count);
}

/* Value number `item` of the best segments, of which there are `count`. */
DEVICE uint2 entry_in_segments(context k, place x, int item, int count) {
    int threads = NODE.ranking.part_threads;
    int best = INT(~shared_entry(k, BEST_SEGMENTS + min(item / SEGMENT_VALUES, count - 1)).y);
    int first = (best & -(threads * THREAD_ENTRIES)) + (best & (threads - SEGMENT_THREADS));
    int index = first + item % SEGMENT_VALUES / SEGMENT_THREADS * threads + item % SEGMENT_THREADS;

    int length = item < count * SEGMENT_VALUES ? SIZE(0, 3) : 0;
    return entry_of(nth_float(x, min(index, SIZE(0, 3) - 1)), index, length);
}

/* Finds the best segments if there are none yet, and otherwise the best of their values. */
DEVICE int find_best(context k, place survey, place x, int segments) {
    int items = segments == 0 ? count_segments(k) : segments * SEGMENT_VALUES;
    EACH_THREAD (i, NODE.ranking.count) {
        if (i < segments)
            set_shared_entry(k, BEST_SEGMENTS + i, shared_entry(k, BEST_ENTRIES + i));
        set_shared_entry(k, BEST_ENTRIES + i, make_uint2(0U, 0U));
    }
    GROUP_BARRIER();

    int kept = 0;
    for (int first = 0; first < items; first += THREADS * THREAD_ENTRIES) {
        uint2 entries[THREAD_ENTRIES];
        if (segments == 0) {
            UNROLLED (i, THREAD_ENTRIES) {
                int item = first + i * THREADS + THREAD;
                uint2 entry = load_pair(after(survey, times(min(item, items - 1), 8U)));
                entries[i] = item < items ? entry : make_uint2(0U, 0U);
            }
        } else {
            UNROLLED (i, THREAD_ENTRIES)
                entries[i] = entry_in_segments(k, x, first + i * THREADS + THREAD, segments);
        }
        kept = keep_best(k, entries, kept);
    }
    return kept;
}

DEVICE void join_sums(context k, place survey, float scale, place y) {
    float largest = value_of_key(shared_entry(k, BEST_ENTRIES).x);
    float sum = 0.0F;
    float scaled_sum = 0.0F;
    EACH_THREAD (part, NODE.ranking.parts) {
        place sums = sums_of_part(k, survey, part);
        float below = nth_float(sums, 0) - largest;
        sum += nth_float(sums, 1) * expf(below);
        scaled_sum += nth_float(sums, 2) * expf(below * scale);
    }

    sum = sum_group(k, sum);
    scaled_sum = sum_group(k, scaled_sum);
    if (THREAD < 2)
        store_float(after(y, times(THREAD, 4U)), THREAD == 0 ? sum : scaled_sum);
}

/* The survey is in slot 2. */
DEVICE void run_shortlist(context k) {
    int count = NODE.ranking.count;
    row_index at = row_of(0, 0, GROUP);
    place survey = survey_of(k, 2, GROUP);
    wait_for_earlier_kernels();
    float scale = scale_of_row(k, GROUP);

    int kept = 0;
    ROLLED
        for (int pass = 0; pass < 2; pass++)
            kept = find_best(k, survey, row_start(k, 0, at), kept);

    EACH_THREAD (rank, count) {
        uint2 entry = shared_entry(k, BEST_ENTRIES + rank);
        store_float(element(k, SLOT_OUT, at, rank), value_of_key(entry.x));
        store_float(element(k, SLOT_OUT, at, count + rank), FLOAT(~entry.y));
    }
    join_sums(k, survey, scale, element(k, SLOT_OUT, at, 2 * count));
}
