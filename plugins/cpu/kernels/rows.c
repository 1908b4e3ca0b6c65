/* Kernels over one contiguous row: conversions, norms, softmax and RoPE. */
#include "level.h"

void LEVEL(decode)(uint32_t type, const void *row, float *values, int64_t count) {
    if (type == BP_TYPE_F32) {
        memcpy(values, row, (size_t)count * sizeof(float));
        return;
    }

    const uint16_t *halves = row;
    int64_t done = 0;
    if (type == BP_TYPE_F16)
        for (; done + LANES <= count; done += LANES)
            store(values + done, load_f16(halves + done));

    if (done < count)
        decode_values(type, halves + done, values + done, count - done);
}

void LEVEL(encode)(uint32_t type, const float *values, void *row, int64_t count) {
    if (type == BP_TYPE_F32) {
        memcpy(row, values, (size_t)count * sizeof(float));
        return;
    }

    uint16_t *halves = row;
    int64_t done = 0;
    if (type == BP_TYPE_F16)
        for (; done + LANES <= count; done += LANES)
            store_f16(halves + done, load(values + done));

    if (done < count)
        encode_values(type, values + done, halves + done, count - done);
}

INLINE float mean_of(const float *x, int64_t count) {
    vfloat sums = splat(0);
    EACH_VECTOR_OF (count)
        sums += load_some(x + i, count - i, 0);
    return sum_lanes(sums) / (float)count;
}

INLINE float sum_of_squares(const float *x, float mean, int64_t count) {
    vfloat squares = splat(0);
    EACH_VECTOR_OF (count) {
        vfloat centred = load_some(x + i, count - i, mean) - mean;
        squares = fma_of(centred, centred, squares);
    }
    return sum_lanes(squares);
}

void LEVEL(normalize)(const norm_rule *rule, const float *x, float *y, int64_t count) {
    float mean = 0;
    if (rule->centres)
        mean = mean_of(x, count);

    float squares = sum_of_squares(x, mean, count);
    float factor;
    if (rule->averages)
        factor = 1 / sqrtf(squares / (float)count + rule->epsilon);
    else
        factor = 1 / fmaxf(sqrtf(squares), rule->epsilon);

    const float *weight = rule->weight, *bias = rule->bias;
    EACH_VECTOR_OF (count) {
        vfloat value = (load_some(x + i, count - i, 0) - mean) * factor;
        if (weight)
            value *= load_some(weight + i, count - i, 0);
        if (bias)
            value += load_some(bias + i, count - i, 0);
        store_some(y + i, value, count - i);
    }
}

void LEVEL(softmax)(const float *x, float *y, int64_t count) {
    /* The start is finite, so that a row of nothing but -infinity gives no NaN. */
    vfloat maxima = splat(-3e38F);
    EACH_VECTOR_OF (count)
        maxima = max_of(maxima, load_some(x + i, count - i, -INFINITY));
    float largest = max_lanes(maxima);

    vfloat sums = splat(0);
    double total = 0;
    EACH_VECTOR_OF (count) {
        vfloat weights = exp_of(load_some(x + i, count - i, -INFINITY) - largest);
        store_some(y + i, weights, count - i);
        sums += weights;

        /* Over a whole vocabulary, a float sum would lose the small terms. */
        if (i % 1024 == 0 || i + LANES >= count) {
            total += sum_lanes(sums);
            sums = splat(0);
        }
    }

    float factor = total == 0 ? 0 : (float)(1 / total);
    EACH_VECTOR_OF (count)
        store_some(y + i, load_some(y + i, count - i, 0) * factor, count - i);
}

float LEVEL(sum_squares)(const float *x, int64_t count) {
    return sum_of_squares(x, 0, count);
}

float LEVEL(sum_exponentials)(const float *x, float largest, float scale, int64_t count) {
    vfloat sums = splat(0);
    double total = 0;
    EACH_VECTOR_OF (count) {
        vfloat values = load_some(x + i, count - i, 0);
        vfloat terms = exp_of((values - largest) * scale);

        /* Infinity times 0 is NaN. */
        terms = fma_of(values, splat(0), terms);
        sums += load_some((const float *)&terms, count - i, 0);

        if (i % 1024 == 0 || i + LANES >= count) {
            total += sum_lanes(sums);
            sums = splat(0);
        }
    }
    return (float)total;
}

int64_t LEVEL(skip_up_to)(const float *x, float limit, int64_t count) {
    int64_t skipped = 0;
    while (skipped + LANES <= count && max_int_lanes(load(x + skipped) <= limit) < 0)
        skipped += LANES;
    return skipped;
}

void LEVEL(add_scaled)(const float *x, float factor, float *y, int64_t count) {
    EACH_VECTOR_OF (count) {
        int64_t left = count - i;
        vfloat sum = fma_of(load_some(x + i, left, 0), splat(factor), load_some(y + i, left, 0));
        store_some(y + i, sum, left);
    }
}

INLINE vfloat swap_neighbours(vfloat x) {
    return (vfloat)((vpairs)x << 32 | (vpairs)x >> 32);
}

void LEVEL(rotate)(const bp_rope_params *rope, const float *cosines, const float *signed_sines,
                   const float *x, float *y) {
    /* Each value turns with a partner: its neighbour, or the same value of the other half. */
    bool pairs_halves = rope->pairing == BP_ROPE_HALVES;
    int64_t run = pairs_halves ? rope->dims / 2 : rope->dims;

    for (int64_t start = 0; start < rope->dims; start += run) {
        EACH_VECTOR_OF (run) {
            int64_t at = start + i, left = run - i;
            vfloat own = load_some(x + at, left, 0);
            vfloat partner;
            if (pairs_halves)
                partner = load_some(x + run - start + i, left, 0);
            else
                partner = swap_neighbours(own);

            vfloat across = partner * load_some(signed_sines + at, left, 0);
            store_some(y + at, fma_of(own, load_some(cosines + at, left, 0), across), left);
        }
    }
}
