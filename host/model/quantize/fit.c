/* Chooses a block's scales and codes. Each part tries several ways to stretch its values over the
 * levels, refits each by least squares, and keeps the best. Its scale and minimum are then rounded,
 * again by trial. */
#include <math.h>

#include "quantize.h"
#include "support/half.h"

typedef float floats __attribute__((vector_size(16), aligned(4)));
typedef int32_t masks __attribute__((vector_size(16)));
#define LANES 4
/* How much more an error counts in a value of average size than in a zero. */
#define EMPHASIS 0.25F

/* A value is scale * level - minimum. */
typedef struct {
    float scale, minimum;
} line;

/* Some values, with how much an error in each counts. */
typedef struct {
    const block_format *format;
    const floats *values;
    floats weights[32 / LANES];
    int vectors;
    float low, high;
    float weight, weighted; /* the sums of the weights, and of those times the values */
} part;

typedef struct {
    float levels, squares, products, error; /* weighted sums */
} trial;

static float sum_lanes(floats v) {
    return (v[0] + v[1]) + (v[2] + v[3]);
}

static floats where(masks mask, floats v) {
    return (floats)(mask & (masks)v);
}

static floats nearest_levels(const block_format *format, floats x) {
    const float *levels = format->levels;
    floats zero = {0}, low = zero + (float)MAX(format->lowest_level, -127),
           high = zero + (float)format->highest_level;
    for (int i = 1; levels && i < 16; i++)
        low += where(x + x > levels[i - 1] + levels[i], zero + (levels[i] - levels[i - 1]));
    if (levels)
        return low;
    x = low + where(x > low, x - low);
    x = high - where(x < high, high - x);
    return x + 0x1.8p23F - 0x1.8p23F; /* The sum has no bits left for a fraction. */
}

static float inverse_of(float scale) {
    return fabsf(scale) > 1e-30F ? 1 / scale : 0;
}

static trial try_line(const part *p, line fit) {
    float inverse = inverse_of(fit.scale);
    floats levels = {0}, squares = {0}, products = {0}, error = {0};
    for (int i = 0; i < p->vectors; i++) {
        floats x = p->values[i], q = nearest_levels(p->format, (x + fit.minimum) * inverse);
        floats weighted = p->weights[i] * q, miss = q * fit.scale - fit.minimum - x;
        levels += weighted;
        squares += weighted * q;
        products += weighted * x;
        error += p->weights[i] * miss * miss;
    }
    return (trial){sum_lanes(levels), sum_lanes(squares), sum_lanes(products), sum_lanes(error)};
}

/* The best line through the levels that `start` picks. It replaces `best` if it explains more. */
static void refit(const part *p, line start, line *best, double *best_gain) {
    trial t = try_line(p, start);
    double spread = (double)p->weight * t.squares - (double)t.levels * t.levels;
    double scale = t.squares > 0 ? t.products / t.squares : 0, minimum = 0;
    if (p->format->has_minimum && spread > 0) {
        double both = ((double)p->weight * t.products - (double)t.levels * p->weighted) / spread;
        minimum = (both * t.levels - p->weighted) / p->weight;
        /* The minimums of a block of 256 are never negative. */
        if (minimum < 0 && p->format->highest_scale > 1)
            minimum = 0;
        else
            scale = both;
    }
    double gain = scale * t.products - minimum * p->weighted;
    if (gain > *best_gain) {
        *best = (line){(float)scale, (float)minimum};
        *best_gain = gain;
    }
}

static line fit_without_minimum(const part *p) {
    const block_format *format = p->format;
    float extreme = -p->low > p->high ? p->low : p->high;
    float lowest = (float)MAX(format->lowest_level, -127), highest = (float)format->highest_level;
    line best = {extreme / lowest, 0};
    double gain = 0;
    /* In levels at the top. Many levels gain from a smaller stretch, which may fit by chance. */
    float step = format->levels ? 3 : highest < 16 ? 0.15F : 0.3F;
    int steps = format->type == BP_TYPE_Q8_0 ? 0 : 6;
    for (int i = -steps; i <= steps; i++) {
        refit(p, (line){extreme / (lowest + step * (float)i), 0}, &best, &gain);
        if (i % 3 == 0 && steps)
            refit(p, (line){extreme / (highest + step * (float)i), 0}, &best, &gain);
    }
    return best;
}

static line fit_with_minimum(const part *p) {
    float low = p->format->highest_scale > 1 ? fminf(p->low, 0) : p->low, range = p->high - low,
          top = (float)p->format->highest_level;
    line best = {range / top, -low};
    double gain = 0;
    /* How far the least and the greatest value lie outside the levels. */
    for (int below = -1; range > 0 && below <= 2; below++) {
        for (int above = -1; above <= 2; above++) {
            float scale = range / (top + 0.25F * (float)(below + above));
            refit(p, (line){scale, -low - 0.25F * (float)below * scale}, &best, &gain);
        }
    }
    if (range > 0)
        refit(p, best, &best, &gain);
    return best;
}

/* Models lean on their largest weights, so an error in those counts for more. */
static part describe_part(const block_format *format, const float *values) {
    part p = {format, (const floats *)values, .vectors = format->part / LANES, .low = *values,
              .high = *values};
    float squares = 0;
    for (int i = 0; i < format->part; i++) {
        p.low = MIN(p.low, values[i]);
        p.high = MAX(p.high, values[i]);
        squares += values[i] * values[i];
    }
    float emphasis = EMPHASIS * inverse_of(squares / (float)format->part);
    for (int i = 0; i < p.vectors; i++) {
        p.weights[i] = 1 + emphasis * p.values[i] * p.values[i];
        p.weight += sum_lanes(p.weights[i]);
        p.weighted += sum_lanes(p.weights[i] * p.values[i]);
    }
    return p;
}

static void set_codes(const part *p, line fit, uint8_t *codes) {
    const block_format *format = p->format;
    for (int i = 0; i < p->vectors; i++) {
        floats q = nearest_levels(format, (p->values[i] + fit.minimum) * inverse_of(fit.scale));
        masks code = __builtin_convertvector(q, masks) - format->lowest_level;
        for (int level = 0; format->levels && level < 16; level++)
            code = level ? code - (q >= format->levels[level]) : (masks){0};
        for (int lane = 0; lane < LANES; lane++)
            *codes++ = (uint8_t)code[lane];
    }
}

static float as_half(float value) {
    return f16_to_float(float_to_f16(value));
}

static float fit_power_of_two(const part *p) {
    int exponent;
    (void)frexpf(fmaxf(-p->low, p->high), &exponent);
    line smaller = {ldexpf(1, MAX(exponent - 3, -126)), 0}, larger = {2 * smaller.scale, 0};
    return try_line(p, larger).error < try_line(p, smaller).error ? larger.scale : smaller.scale;
}

static int nearest_within(float value, int low, int high) {
    return (int)fminf(fmaxf(rintf(value), (float)low), (float)high);
}

static void round_line(const part *p, line wanted, block_fields *f, int index) {
    const block_format *format = p->format;
    int low = format->lowest_scale, high = format->highest_scale, reach = format->has_minimum;
    int scale = nearest_within(wanted.scale * inverse_of(f->unit), low, high),
        minimum = nearest_within(wanted.minimum * inverse_of(f->minimum_unit), 0, high);
    float least = INFINITY;
    line best = {0};
    for (int s = MAX(scale - 1, low); s <= MIN(scale + 1, high); s++) {
        for (int m = MAX(minimum - reach, 0); m <= MIN(minimum + reach, high); m++) {
            line tried = {f->unit * (float)s, f->minimum_unit * (float)m};
            float error = try_line(p, tried).error;
            if (error >= least)
                continue;
            least = error;
            best = tried;
            f->scales[index] = (uint8_t)(s - low);
            f->minimums[index] = (uint8_t)m;
        }
    }
    set_codes(p, best, f->codes + (size_t)index * format->part);
}

static bool fit_block(const block_format *format, const float *values, block_fields *f) {
    int count = (int)bp_block_values(format->type) / format->part;
    part parts[16];
    line lines[16], largest = {0};
    for (int i = 0; i < count; i++) {
        parts[i] = describe_part(format, values + (size_t)i * format->part);
        lines[i] = format->type == BP_TYPE_MXFP4 ? (line){fit_power_of_two(&parts[i]), 0}
                   : format->has_minimum         ? fit_with_minimum(&parts[i])
                                                 : fit_without_minimum(&parts[i]);
        largest.scale =
            fabsf(lines[i].scale) > fabsf(largest.scale) ? lines[i].scale : largest.scale;
        largest.minimum = i ? fmaxf(largest.minimum, lines[i].minimum) : lines[i].minimum;
    }
    float reach = (float)(format->lowest_scale < 0 ? format->lowest_scale : format->highest_scale);
    f->unit = format->type == BP_TYPE_MXFP4 ? largest.scale : as_half(largest.scale / reach);
    f->minimum_unit = as_half(largest.minimum / (float)format->highest_scale);
    if (!isfinite(f->unit) || !isfinite(f->minimum_unit))
        return false;
    if (count == 1)
        set_codes(parts, (line){f->unit, f->minimum_unit}, f->codes);
    for (int i = 0; count > 1 && i < count; i++)
        round_line(&parts[i], lines[i], f, i);
    return true;
}

static bool encode_halves(uint32_t type, const float *values, size_t count, uint8_t *bytes) {
    bool fits = true;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = bits_of_float(values[i]);
        uint16_t half = type == BP_TYPE_F16 ? float_to_f16(values[i])
                                            : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
        fits &= type != BP_TYPE_F16 || (half & 0x7fff) < 0x7c00;
        memcpy(bytes + 2 * i, &half, sizeof half);
    }
    return fits;
}

bool encode_values(uint32_t type, const float *values, size_t count, uint8_t *bytes) {
    const block_format *format = format_of(type);
    /* The fit squares its values. */
    float limit = format ? 1e15F : 3e38F;
    bool fits = true;
    for (size_t i = 0; i < count; i++)
        fits &= fabsf(values[i]) < limit;
    if (type == BP_TYPE_F32)
        memcpy(bytes, values, count * sizeof *values);
    else if (!format)
        return fits && encode_halves(type, values, count, bytes);
    for (size_t i = 0; format && fits && i < count; i += bp_block_values(type)) {
        block_fields fields = {0};
        fits = fit_block(format, values + i, &fields);
        pack_block(format, &fields, bytes + bp_row_bytes(type, (int64_t)i));
    }
    return fits;
}
