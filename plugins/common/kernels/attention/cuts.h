/* Cuts the query rows of several sequences into blocks, once for all layers. Only the device knows
 * where each sequence lies, and a group that had to search them all would take longer over that
 * than over its keys.
 *
 * It writes a copy of the table of sequences, and after that BLOCK_WORDS for each block. */

/* The first sequence that holds the token. Sequence 0 also writes the zeros of those that have
 * none. */
DEVICE int sequence_of(context k, int token) {
    int found = 0;
    PARTLY_UNROLLED
        for (int s = SIZE(SLOT_SEQUENCES, 2) - 1; s >= 0; s--)
            found = queries_left(sequence_at(k, s), token) > 0 ? s : found;
    return found;
}

DEVICE void list_block(context k, int index, int sequence, int first_row, int end_row) {
    place words = block_words(k, SLOT_OUT, index);
    store_word(words, UINT(sequence));
    store_word(after(words, 4), UINT(first_row));
    store_word(after(words, 8), UINT(end_row));
}

/* A stretch of tokens that belong to one sequence, and the blocks that came before it. */
STRUCT(query_stretch) {
    int sequence, first_token, blocks;
};

DEVICE query_stretch end_stretch(context k, query_stretch stretch, int token, int next_sequence) {
    int heads = heads_per_cache_head(k);
    for (int row = stretch.first_token * heads; row < token * heads; row += NODE.block_rows) {
        list_block(k, stretch.blocks, stretch.sequence, row,
                   min(row + NODE.block_rows, token * heads));
        stretch.blocks++;
    }

    stretch.sequence = next_sequence;
    stretch.first_token = token;
    return stretch;
}

/* All threads find the tokens' sequences, and the first walks through them. */
DEVICE void list_blocks(context k) {
    int tokens = SIZE(SLOT_OUT, 1);
    query_stretch stretch;
    stretch.sequence = stretch.first_token = stretch.blocks = 0;

    for (int first = 0; first < tokens; first += THREADS) {
        SHARED_WORD(THREAD) = UINT(sequence_of(k, first + THREAD));
        GROUP_BARRIER();
        for (int i = 0; i < (THREAD == 0 ? min(THREADS, tokens - first) : 0); i++)
            if (INT(SHARED_WORD(i)) != stretch.sequence)
                stretch = end_stretch(k, stretch, first + i, INT(SHARED_WORD(i)));
        GROUP_BARRIER();
    }

    if (THREAD == 0)
        SHARED_WORD(0) = UINT(end_stretch(k, stretch, tokens, 0).blocks);
    GROUP_BARRIER();

    for (int i = INT(SHARED_WORD(0)) + THREAD; i < NODE.attention.row_blocks; i += THREADS)
        list_block(k, i, 0, 0, 0);
}

/* There is a group for each sequence, and one more for the blocks. */
DEVICE void run_cut_queries(context k) {
    wait_for_earlier_kernels();
    int width = SIZE(SLOT_SEQUENCES, 3);
    EACH_THREAD (i, GROUP > 0 ? width : 0)
        store_word(after(slot_start(k, SLOT_OUT), times((GROUP - 1) * width + i, 4U)),
                   UINT(nth_int(sequence_at(k, GROUP - 1), i)));

    if (GROUP == 0)
        list_blocks(k);
}
