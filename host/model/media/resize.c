/* Resizes a picture as PyTorch does one of bytes: first its rows and then its columns, each with
 * weights of 16 bits, and rounding to bytes in between. */
#include <math.h>

#include "media.h"
#include "support/threads.h"

#define MOST_WEIGHT_BITS 22
/* Bytes are mixed this many at a time, which a compiler turns into vector code. */
#define LANES 48
/* So rows are resized in bands of this many, which are first laid on their sides. */
#define BAND_ROWS (LANES / CHANNELS)
#define PIXELS_PER_THREAD (128 * KIB)
#define MOST_THREADS 8

/* Filters ------------------------------------------------------------------------------------ */

static double triangle(double x) {
    return 1 - x;
}

static double cubic(double x) {
    const double a = -0.5;
    if (x < 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return ((a * x - 5 * a) * x + 8 * a) * x - 4 * a;
}

static double sinc(double x) {
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

static double lanczos(double x) {
    return sinc(x) * sinc(x / 3);
}

/* Each weighs a distance that is less than its radius. */
static const struct {
    double radius;
    double (*weigh)(double distance);
} filters[] = {[FILTER_LANCZOS] = {3, lanczos},
               [FILTER_BILINEAR] = {1, triangle},
               [FILTER_BICUBIC] = {2, cubic}};

/* Weights ------------------------------------------------------------------------------------ */

/* The old pixels that a new one mixes, along one axis. */
typedef struct {
    uint32_t first, count;
} tap_range;

typedef struct {
    tap_range *ranges;
    int16_t *weights; /* `most_taps` for each range */
    size_t most_taps;
    int bits; /* of a weight's fraction */
} axis_plan;

static tap_range weigh_taps(resize_filter filter, double centre, double stretch, uint32_t old_size,
                            double *weights) {
    double reach = filters[filter].radius * stretch, total = 0;
    uint32_t first = (uint32_t)fmax(centre - reach + 0.5, 0);
    uint32_t count = (uint32_t)fmin(centre + reach + 0.5, old_size) - first;
    for (uint32_t i = 0; i < count; i++) {
        double distance = fabs((first + i - centre + 0.5) * (1 / stretch));
        weights[i] = distance < filters[filter].radius ? filters[filter].weigh(distance) : 0;
        total += weights[i];
    }

    for (uint32_t i = 0; i < count; i++)
        weights[i] /= total;
    return (tap_range){first, count};
}

/* They get as many bits as the largest leaves room for. */
static void round_weights(const double *exact, size_t count, axis_plan *plan) {
    double largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, exact[i]);
    while (plan->bits < MOST_WEIGHT_BITS && lround(ldexp(largest, plan->bits + 1)) <= INT16_MAX)
        plan->bits++;

    for (size_t i = 0; i < count; i++)
        plan->weights[i] = (int16_t)lround(exact[i] * (1 << plan->bits));
}

/* Free the plan's arrays even after a failure. */
static bp_status plan_axis(uint32_t old_size, uint32_t new_size, resize_filter filter,
                           axis_plan *plan, bp_error *error) {
    double scale = (double)old_size / new_size, stretch = fmax(scale, 1);
    plan->most_taps = (size_t)ceil(filters[filter].radius * stretch) * 2 + 1;
    size_t count = new_size * plan->most_taps;
    plan->ranges = NEW_ARRAY(tap_range, new_size);
    plan->weights = NEW_ARRAY(int16_t, count);
    double *exact = NEW_ARRAY(double, count);
    if (!plan->ranges || !plan->weights || !exact) {
        free(exact);
        return NO_MEMORY(error);
    }

    for (uint32_t i = 0; i < new_size; i++)
        plan->ranges[i] =
            weigh_taps(filter, scale * (i + 0.5), stretch, old_size, exact + i * plan->most_taps);
    round_weights(exact, count, plan);
    free(exact);
    return BP_OK;
}

/* Mixing ------------------------------------------------------------------------------------- */

/* Gives `lanes` bytes of one new line, from old ones that are `stride` bytes apart. */
static inline void mix_lines(const axis_plan *plan, size_t line, const uint8_t *restrict old,
                             size_t stride, size_t lanes, uint8_t *restrict mixed) {
    const tap_range taps = plan->ranges[line];
    const int16_t *weights = plan->weights + line * plan->most_taps;
    const int bits = plan->bits;
    int32_t sums[LANES];
    for (size_t i = 0; i < lanes; i++)
        sums[i] = 1 << (bits - 1);

    old += taps.first * stride;
    for (uint32_t tap = 0; tap < taps.count; tap++, old += stride)
        for (size_t i = 0; i < lanes; i++)
            sums[i] += (int16_t)old[i] * weights[tap];

    for (size_t i = 0; i < lanes; i++) {
        int16_t value = (int16_t)(sums[i] >> bits);
        mixed[i] = (uint8_t)MIN(MAX(value, 0), 255);
    }
}

static void mix_all_lanes(const axis_plan *plan, size_t line, const uint8_t *old, size_t stride,
                          uint8_t *mixed) {
    mix_lines(plan, line, old, stride, LANES, mixed);
}

/* One axis of a picture, while threads resize it. */
typedef struct {
    const picture *source, *target;
    axis_plan plan;
    uint32_t threads;
    uint8_t *bands; /* for each thread, LANES bytes for each old column */
} resizing;

static void resize_columns(void *context, uint32_t thread) {
    const resizing *job = context;
    size_t row_bytes = (size_t)job->target->width * CHANNELS, height = job->target->height;
    for (size_t y = height * thread / job->threads; y < height * (thread + 1) / job->threads; y++) {
        const uint8_t *old = job->source->pixels;
        uint8_t *row = job->target->pixels + y * row_bytes;
        size_t at = 0;
        for (; at + LANES <= row_bytes; at += LANES)
            mix_all_lanes(&job->plan, y, old + at, row_bytes, row + at);
        mix_lines(&job->plan, y, old + at, row_bytes, row_bytes - at, row + at);
    }
}

static void resize_band(const resizing *job, size_t top, uint8_t *band) {
    const picture *source = job->source, *target = job->target;
    size_t rows = MIN(BAND_ROWS, source->height - top);
    size_t old_stride = (size_t)source->width * CHANNELS, stride = (size_t)target->width * CHANNELS;
    for (size_t x = 0; x < source->width; x++) {
        const uint8_t *column = source->pixels + top * old_stride + x * CHANNELS;
        for (size_t y = 0; y < rows; y++)
            memcpy(band + x * LANES + y * CHANNELS, column + y * old_stride, CHANNELS);
    }

    for (size_t x = 0; x < target->width; x++) {
        uint8_t mixed[LANES], *column = target->pixels + top * stride + x * CHANNELS;
        mix_all_lanes(&job->plan, x, band, LANES, mixed);
        for (size_t y = 0; y < rows; y++)
            memcpy(column + y * stride, mixed + y * CHANNELS, CHANNELS);
    }
}

static void resize_rows(void *context, uint32_t thread) {
    const resizing *job = context;
    uint8_t *band = job->bands + (size_t)thread * job->source->width * LANES;
    for (size_t top = (size_t)thread * BAND_ROWS; top < job->source->height;
         top += (size_t)job->threads * BAND_ROWS)
        resize_band(job, top, band);
}

static bp_status run_job(resizing *job, resize_filter filter, bp_error *error) {
    const picture *source = job->source, *target = job->target;
    if (source->width == target->width) {
        TRY(plan_axis(source->height, target->height, filter, &job->plan, error));
        run_parts(job->threads, resize_columns, job);
        return BP_OK;
    }

    job->bands = calloc((size_t)job->threads * source->width, LANES);
    if (!job->bands)
        return NO_MEMORY(error);
    TRY(plan_axis(source->width, target->width, filter, &job->plan, error));
    run_parts(job->threads, resize_rows, job);
    return BP_OK;
}

/* At most one side may change. */
static bp_status resize_one_side(const picture *source, uint32_t width, uint32_t height,
                                 resize_filter filter, picture *resized, bp_error *error) {
    TRY(allocate_picture(resized, width, height, error));
    if (width == source->width && height == source->height) {
        memcpy(resized->pixels, source->pixels, (size_t)width * height * CHANNELS);
        return BP_OK;
    }

    uint64_t pixels = (uint64_t)MAX(width, source->width) * MAX(height, source->height);
    uint32_t threads = (uint32_t)MIN(CEIL_DIV(pixels, PIXELS_PER_THREAD), MOST_THREADS);
    uint32_t cores = usable_cores();
    resizing job = {.source = source, .target = resized, .threads = MIN(threads, cores)};
    bp_status status = run_job(&job, filter, error);

    free(job.plan.ranges);
    free(job.plan.weights);
    free(job.bands);
    if (status != BP_OK) {
        free(resized->pixels);
        resized->pixels = NULL;
    }
    return status;
}

bp_status resize_picture(const picture *source, uint32_t width, uint32_t height,
                         resize_filter filter, picture *resized, bp_error *error) {
    if (width == source->width || height == source->height)
        return resize_one_side(source, width, height, filter, resized, error);

    picture halfway;
    *resized = (picture){0};
    TRY(resize_one_side(source, width, source->height, filter, &halfway, error));
    bp_status status = resize_one_side(&halfway, width, height, filter, resized, error);
    free(halfway.pixels);
    return status;
}
