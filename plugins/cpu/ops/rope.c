/* RoPE. An item is a token, whose heads all share one set of sines and cosines. The node's detail
 * is the frequency of each pair. */
#include "lowering.h"
#include "operands.h"

/* Fills an entry for each of the dims. The first of a pair gets minus the sine. */
static void find_angles(const task *work, int64_t token, float *cosines, float *signed_sines) {
    const bp_rope_params *rope = &work->node->params.rope;
    const float *frequencies = work->detail;
    const int32_t *positions = vector_input(work, 1);
    const float *factors = vector_input(work, 2);
    const uint32_t pairs = rope->dims / 2;
    const bool pairs_halves = rope->pairing == BP_ROPE_HALVES;

    for (uint32_t pair = 0; pair < pairs; pair++) {
        float angle = (float)positions[token] * (frequencies[pair] / (factors ? factors[pair] : 1));
        float cosine = cosf(angle) * rope->magnitude;
        float sine = sinf(angle) * rope->magnitude;

        uint32_t first = pairs_halves ? pair : 2 * pair;
        uint32_t second = first + (pairs_halves ? pairs : 1);
        cosines[first] = cosine;
        cosines[second] = cosine;
        signed_sines[first] = -sine;
        signed_sines[second] = sine;
    }
}

static void run_rope(const task *work) {
    operand x = input_of(work, 0), y = output_of(work);
    const bp_rope_params *rope = &work->node->params.rope;
    float *cosines = (float *)work->own;
    float *signed_sines = cosines + rope->dims;

    FOR_ITEMS (token, work) {
        find_angles(work, token, cosines, signed_sines);

        for (int64_t head = 0; head < x.shape[2]; head++) {
            const float *from = row_at(x, (row_index){0, token, head});
            float *to = row_at(y, (row_index){0, token, head});
            work->kernels->rotate(rope, cosines, signed_sines, from, to);
            for (int64_t d = rope->dims; d < x.shape[3]; d++)
                to[d] = from[d];
        }
    }
}

/* How far a pair turns for each position, before any frequency factor. */
static float frequency_of(const bp_rope_params *rope, uint32_t pair) {
    /* Under YaRN, position_scale fades in over a ramp of pairs. */
    double ramp_width = (double)rope->ramp_end - rope->ramp_start;
    double scaled_share = 1;
    if (ramp_width > 0)
        scaled_share = fmin(fmax(((double)pair - rope->ramp_start) / ramp_width, 0), 1);

    double unscaled = pow(rope->base, -2.0 * pair / rope->dims);
    return (float)(unscaled * (1 - scaled_share + scaled_share * rope->position_scale));
}

static bp_status lower_rope(lowering *state, bp_error *error) {
    const bp_rope_params *rope = &state->node->params.rope;
    const uint32_t pairs = rope->dims / 2;
    float *frequencies = new_detail(state, MAX(pairs, 1) * sizeof *frequencies);
    if (!frequencies)
        return NO_MEMORY(error);
    for (uint32_t pair = 0; pair < pairs; pair++)
        frequencies[pair] = frequency_of(rope, pair);

    /* A token's angles cost about as much as turning 16 heads. */
    const int64_t *shape = output_tensor(state)->shape;
    need_workspace(state, 0, 2 * (int64_t)sizeof(float) * rope->dims);
    return add_only_step(state, shape[1], (shape[2] + 16) * shape[3], error);
}

const cpu_op rope_ops[] = {
    {BP_OP_ROPE, lower_rope, .run = run_rope},
    {0},
};
