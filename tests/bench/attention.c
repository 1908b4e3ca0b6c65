/* Times attention over a KV cache of scattered pages, and over one long page for each sequence. */
#include <backplane/backplane.h>
#include <time.h>

#include "support/util.h"

#define USAGE                                                                                      \
    "Usage: attention SEQUENCES TOKENS_EACH LENGTH HEADS KV_HEADS KEY_SIZE VALUE_SIZE TYPE "       \
    "[SECTION.KEY=VALUE]...\nTYPE is a number of ops.h: 1 for f16.\n"

/* Several layers, so that the processor's caches don't hold what one reads. */
enum { PAGE_ROWS = 64, FIELDS_BEFORE_PAGES = 3, LAYERS = 8, REPEATS = 5, NUMBERS = 8 };

typedef struct {
    int64_t sequences, tokens_each, length, heads, cache_heads, key_size, value_size, type;
} sizes;

typedef struct {
    sizes of;
    int64_t page_rows, pages_each;
    bp_session *session;
    bp_graph *graph;
    bp_resource sides[2 * LAYERS];
    float *queries;
    int32_t *table;
} trial;

static void fill_table(const trial *run) {
    const int64_t width = FIELDS_BEFORE_PAGES + run->pages_each;
    const int64_t pages = run->of.sequences * run->pages_each;
    const int64_t large_prime = 1000003;

    for (int64_t s = 0; s < run->of.sequences; s++) {
        int32_t *row = run->table + s * width;
        row[0] = (int32_t)(s * run->of.tokens_each);
        row[1] = (int32_t)run->of.tokens_each;
        row[2] = (int32_t)run->of.length;
        for (int64_t p = 0; p < run->pages_each; p++)
            row[FIELDS_BEFORE_PAGES + p] =
                (int32_t)((s * run->pages_each + p) * large_prime % pages);
    }
}

static bp_status add_side(trial *run, int side, bp_value *view, bp_error *error) {
    const int64_t size = side % 2 ? run->of.value_size : run->of.key_size;
    bp_shape shape =
        bp_shape4(run->of.cache_heads, run->of.sequences * run->pages_each, run->page_rows, size);
    TRY(bp_session_add_state(run->session, "cache", (uint32_t)run->of.type, shape,
                             &run->sides[side], error));

    *view = bp_transpose(run->graph, bp_graph_use(run->graph, run->sides[side]), 0, 1);
    return BP_OK;
}

static bp_status build(trial *run, bp_error *error) {
    const int64_t tokens = run->of.sequences * run->of.tokens_each;
    const int64_t query_count = tokens * run->of.heads * run->of.key_size;
    const int64_t width = FIELDS_BEFORE_PAGES + run->pages_each;
    run->queries = NEW_ARRAY(float, query_count);
    run->table = NEW_ARRAY(int32_t, run->of.sequences * width);
    if (!run->queries || !run->table)
        return NO_MEMORY(error);
    fill_table(run);

    TRY(bp_graph_create(run->session, &run->graph, error));
    bp_graph *graph = run->graph;
    bp_value q =
        bp_graph_input(graph, BP_TYPE_F32, bp_shape3(tokens, run->of.heads, run->of.key_size));
    bp_value table = bp_graph_input(graph, BP_TYPE_I32, bp_shape2(run->of.sequences, width));
    TRY(bp_graph_bind(graph, q, run->queries, 4 * (uint64_t)query_count, error));
    TRY(bp_graph_bind(graph, table, run->table, 4 * (uint64_t)(run->of.sequences * width), error));

    bp_value mixed = 0;
    for (int layer = 0; layer < LAYERS; layer++) {
        bp_value keys, values;
        TRY(add_side(run, 2 * layer, &keys, error));
        TRY(add_side(run, 2 * layer + 1, &values, error));
        bp_attention_params params = {.scale = 1, .causal = 1};
        mixed = bp_attention(graph, q, keys, values, table, 0, 0, params, BP_PRECISION_F16);
    }
    bp_graph_output(graph, mixed);
    return bp_session_place(run->session, &run->graph, 1, error);
}

/* Untouched host memory is one page of zeros, which would always be in the processor's cache. */
static bp_status touch_cache(const trial *run, bp_error *error) {
    static const char zeros[1 << 16];
    const int64_t rows = run->of.cache_heads * run->of.sequences * run->pages_each * run->page_rows;

    for (int side = 0; side < 2 * LAYERS; side++) {
        int64_t size = side % 2 ? run->of.value_size : run->of.key_size;
        uint64_t bytes = (uint64_t)(rows * bp_row_bytes((uint32_t)run->of.type, size));
        for (uint64_t at = 0; at < bytes; at += sizeof zeros)
            TRY(bp_session_write_state(run->session, run->sides[side], at,
                                       MIN(bytes - at, sizeof zeros), zeros, error));
    }
    return BP_OK;
}

static bp_status print_best_time(trial *run, bp_error *error) {
    TRY(build(run, error));
    TRY(touch_cache(run, error));

    uint64_t best_ns = UINT64_MAX;
    clock_t least_work = 0;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        clock_t work = clock();
        uint64_t start = now_ns();
        TRY(bp_graph_run(run->graph, error));

        uint64_t elapsed = now_ns() - start;
        work = clock() - work;
        best_ns = MIN(best_ns, elapsed);
        least_work = repeat ? MIN(least_work, work) : work;
    }

    printf("pages of %5jd rows: %9.1f us a layer, and %9.1f of processor time\n",
           (intmax_t)run->page_rows, (double)best_ns / 1e3 / LAYERS,
           (double)least_work * 1e6 / CLOCKS_PER_SEC / LAYERS);
    return BP_OK;
}

static bp_status time_attention(bp_host *host, sizes of, int64_t page_rows, bp_error *error) {
    trial run = {.of = of, .page_rows = page_rows, .pages_each = CEIL_DIV(of.length, page_rows)};
    TRY(bp_session_create(host, &run.session, error));
    bp_status status = print_best_time(&run, error);

    bp_graph_destroy(run.graph);
    bp_session_destroy(run.session);
    free(run.queries);
    free(run.table);
    return status;
}

int main(int count, char **arguments) {
    int64_t n[NUMBERS] = {0};
    for (int i = 0; i < NUMBERS && i + 1 < count; i++)
        n[i] = strtol(arguments[i + 1], NULL, 10);
    if (count <= NUMBERS || n[0] < 1 || n[2] < 1) {
        (void)fputs(USAGE, stderr);
        return 2;
    }
    const sizes of = {n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7]};
    bp_host_options options = {.size = sizeof options,
                               .settings = (const char *const *)arguments + NUMBERS + 1};

    bp_error error;
    bp_host *host;
    bp_status status = bp_host_open(&options, &host, &error);
    if (status == BP_OK)
        status = time_attention(host, of, PAGE_ROWS, &error);
    if (status == BP_OK)
        status = time_attention(host, of, of.length, &error);
    if (status != BP_OK)
        (void)fprintf(stderr, "attention: %s\n", error.message);

    bp_host_close(host);
    return status != BP_OK;
}
