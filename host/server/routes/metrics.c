/* /metrics, in Prometheus's text format. */
#include <pthread.h>
#include <stddef.h>

#include "job.h"

#define METRICS_TYPE "text/plain; version=0.0.4; charset=utf-8"

static const double bucket_seconds[] = {0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1,
                                        2.5,  5,     10,   30,  60,   300};

typedef struct {
    uint64_t buckets[COUNT_OF(bucket_seconds)]; /* each counts those before it too */
    uint64_t count;
    double sum;
} histogram;

/* Labels come from the server's own tables, so no client can make these lists grow for ever. */
typedef struct {
    const char *path;
    unsigned code;
    uint64_t count;
} route_count;

struct metrics {
    pthread_mutex_t lock;
    route_count *routes;
    size_t route_count, route_capacity;
    histogram first_token, duration;
};

metrics *metrics_create(void) {
    metrics *counts = NEW_ARRAY(metrics, 1);
    if (counts)
        pthread_mutex_init(&counts->lock, NULL);
    return counts;
}

void metrics_destroy(metrics *counts) {
    if (!counts)
        return;

    pthread_mutex_destroy(&counts->lock);
    free(counts->routes);
    free(counts);
}

/* Counting ----------------------------------------------------------------------------------- */

static void observe(histogram *times, uint64_t nanoseconds) {
    double seconds = (double)nanoseconds / SECOND_NS;
    for (size_t i = 0; i < COUNT_OF(bucket_seconds); i++)
        times->buckets[i] += seconds <= bucket_seconds[i];
    times->count++;
    times->sum += seconds;
}

static void count_route(metrics *counts, const char *path, unsigned code) {
    for (size_t i = 0; i < counts->route_count; i++) {
        if (counts->routes[i].code == code && strcmp(counts->routes[i].path, path) == 0) {
            counts->routes[i].count++;
            return;
        }
    }

    if (RESERVE(counts->routes, counts->route_capacity, counts->route_count + 1))
        counts->routes[counts->route_count++] = (route_count){path, code, 1};
}

void count_job(const job *work, unsigned code) {
    metrics *counts = work->served->counts;
    pthread_mutex_lock(&counts->lock);
    count_route(counts, work->target ? work->target->path : "other", code);
    if (work->first_token_ns)
        observe(&counts->first_token, work->first_token_ns);
    if (work->first_token_ns && work->outcome == BP_OK)
        observe(&counts->duration, now_ns() - work->http->start_ns);
    pthread_mutex_unlock(&counts->lock);
}

/* The server's ------------------------------------------------------------------------------- */

static void put_heading(buffer *out, const char *name, const char *type, const char *help) {
    put_format(out, "# HELP backplane_%s %s\n# TYPE backplane_%s %s\n", name, help, name, type);
}

static void put_histogram(buffer *out, const char *name, const histogram *times, const char *help) {
    put_heading(out, name, "histogram", help);
    for (size_t i = 0; i < COUNT_OF(bucket_seconds); i++)
        put_format(out, "backplane_%s_bucket{le=\"%g\"} %ju\n", name, bucket_seconds[i],
                   (uintmax_t)times->buckets[i]);
    put_format(out, "backplane_%s_bucket{le=\"+Inf\"} %ju\n", name, (uintmax_t)times->count);
    put_format(out, "backplane_%s_sum %.6f\n", name, times->sum);
    put_format(out, "backplane_%s_count %ju\n", name, (uintmax_t)times->count);
}

static void put_server(buffer *out, const site *served) {
    put_heading(out, "connections", "gauge", "Connections that are open.");
    put_format(out, "backplane_connections %u\n", http_connection_count(served->http));

    metrics *counts = served->counts;
    pthread_mutex_lock(&counts->lock);
    put_heading(out, "requests_total", "counter",
                "Requests that have ended; 499 if the client left.");
    for (size_t i = 0; i < counts->route_count; i++) {
        const route_count *row = &counts->routes[i];
        put_format(out, "backplane_requests_total{route=\"%s\",code=\"%u\"} %ju\n", row->path,
                   row->code, (uintmax_t)row->count);
    }
    put_histogram(out, "first_token_seconds", &counts->first_token,
                  "Time from a request's headers to its first token.");
    put_histogram(out, "reply_seconds", &counts->duration,
                  "Time from a request's headers to the end of its reply.");
    pthread_mutex_unlock(&counts->lock);
}

/* Each model's ------------------------------------------------------------------------------- */

typedef struct {
    uint64_t is_loaded, loads, cache_tokens;
    uint64_t reading, generating, waiting, used_tokens, remembered_tokens;
    bp_engine_status totals;
} model_numbers;

#define NUMBER(field) offsetof(model_numbers, field)

static const struct {
    const char *name;
    size_t offset;
    const char *help;
} model_metrics[] = {
    {"model_loaded", NUMBER(is_loaded), "1 if the model is loaded."},
    {"model_loads_total", NUMBER(loads), "Times that it was loaded."},
    {"replies_reading", NUMBER(reading), "Replies whose prompts are being read."},
    {"replies_generating", NUMBER(generating), "Replies that get a token at each step."},
    {"replies_waiting", NUMBER(waiting), "Replies in the queue."},
    {"cache_capacity_tokens", NUMBER(cache_tokens), "Tokens that the KV cache can hold."},
    {"cache_used_tokens", NUMBER(used_tokens), "Tokens that it holds for replies."},
    {"cache_remembered_tokens", NUMBER(remembered_tokens), "Tokens that it holds for reuse."},
    {"prompt_tokens_total", NUMBER(totals.read_tokens), "Tokens of prompts that were computed."},
    {"cached_tokens_total", NUMBER(totals.cached_tokens), "Tokens of prompts that were reused."},
    {"generated_tokens_total", NUMBER(totals.generated_tokens), "Tokens that were generated."},
    {"drafted_tokens_total", NUMBER(totals.drafted_tokens), "Guesses that were checked."},
    {"accepted_tokens_total", NUMBER(totals.accepted_tokens), "Guesses that were right."},
    {"steps_total", NUMBER(totals.steps), "Steps of the engine."},
    {"busy_seconds_total", NUMBER(totals.busy_ns), "Time that the steps took."},
    {"encoded_tiles_total", NUMBER(totals.encoded_tiles), "Tiles of images that were encoded."},
    {"set_aside_total", NUMBER(totals.set_aside), "Times that a reply lost its part of the cache."},
    {"lost_devices_total", NUMBER(totals.lost_devices), "Devices that failed."},
};

static model_numbers read_numbers(const model_view *view) {
    bp_engine_status now = {.size = sizeof now};
    if (!view->engine)
        return (model_numbers){.loads = view->loads};

    bp_engine_get_status(view->engine, &now);
    return (model_numbers){.is_loaded = 1,
                           .loads = view->loads,
                           .cache_tokens = bp_engine_about(view->engine)->cache_tokens,
                           .reading = now.reading,
                           .generating = now.generating,
                           .waiting = now.waiting,
                           .used_tokens = now.used_tokens,
                           .remembered_tokens = now.remembered_tokens,
                           .totals = now};
}

static void put_label(buffer *out, const char *text) {
    for (; *text; text++) {
        if (strchr("\\\"\n", *text))
            put_text(out, "\\");
        put_bytes(out, *text == '\n' ? "n" : text, 1);
    }
}

/* The lines of one metric must stand together, so each has a buffer. */
static void put_model(void *user, const model_view *view) {
    /* An adapter counts with its base. */
    if (view->model->base)
        return;

    buffer *sections = user;
    model_numbers numbers = read_numbers(view);

    for (size_t i = 0; i < COUNT_OF(model_metrics); i++) {
        double value = (double)*(const uint64_t *)((char *)&numbers + model_metrics[i].offset);
        if (strstr(model_metrics[i].name, "_seconds"))
            value /= SECOND_NS;

        put_format(&sections[i], "backplane_%s{model=\"", model_metrics[i].name);
        put_label(&sections[i], view->model->name);
        put_format(&sections[i], "\"} %.15g\n", value);
    }
}

bp_status answer_metrics(job *work, bp_error *error) {
    buffer out = {0}, sections[COUNT_OF(model_metrics)] = {{0}};
    put_server(&out, work->served);
    catalog_visit(work->served->models, put_model, sections);

    for (size_t i = 0; i < COUNT_OF(model_metrics); i++) {
        const char *name = model_metrics[i].name;
        put_heading(&out, name, ends_with(name, "_total") ? "counter" : "gauge",
                    model_metrics[i].help);
        put_bytes(&out, sections[i].bytes, sections[i].length);
        out.has_failed |= sections[i].has_failed;
        free(sections[i].bytes);
    }

    if (!out.has_failed)
        send_body(work, METRICS_TYPE, out.bytes, out.length);
    free(out.bytes);
    return out.has_failed ? NO_MEMORY(error) : BP_OK;
}
