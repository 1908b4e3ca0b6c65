/* Reads the two matrices of a pair, and checks them. */
#include <math.h>

#include "host/model/files/weight.h"
#include "readers.h"

/* Far above any rank in use. */
#define LARGEST_RANK 4096

static bp_status check_matrix(const model_tensor *tensor, bp_error *error) {
    const int64_t *dim = tensor->report.shape.dim;
    if (tensor->type != BP_TYPE_F32 && tensor->type != BP_TYPE_F16 && tensor->type != BP_TYPE_BF16)
        return FAIL(error, BP_UNSUPPORTED,
                    "the tensor %s has the type %s; an adapter must be f32, f16 or bf16",
                    tensor->report.name, tensor->report.type_name);
    if (dim[0] != 1 || dim[1] != 1 || !dim[2] || !dim[3])
        return FAIL(error, BP_UNSUPPORTED,
                    "the tensor %s is no plain matrix; experts and convolutions can't be adapted",
                    tensor->report.name);
    return BP_OK;
}

static bp_status read_matrix(const bp_model *file, const model_tensor *tensor, bool is_transposed,
                             float **values, bp_error *error) {
    weight *matrix = weight_of_tensor(file, tensor);
    if (!matrix)
        return NO_MEMORY(error);

    matrix->type = BP_TYPE_F32;
    matrix->changes.transposed = is_transposed;
    if (is_transposed)
        matrix->shape = bp_shape2(matrix->shape.dim[3], matrix->shape.dim[2]);

    uint64_t bytes = weight_bytes(matrix);
    *values = malloc(bytes);
    bp_status status = *values ? read_weight(matrix, 0, bytes, *values, error) : NO_MEMORY(error);
    free(matrix);
    return status;
}

static bp_status measure_pair(stored_pair stored, adapter_pair *pair, bp_error *error) {
    if (!stored.up)
        return refuse_lone_half(stored.down, error);
    TRY(check_matrix(stored.down, error));
    TRY(check_matrix(stored.up, error));

    const int64_t *down = stored.down->report.shape.dim, *up = stored.up->report.shape.dim;
    pair->rank = down[stored.is_down_transposed ? 3 : 2];
    pair->inputs = down[stored.is_down_transposed ? 2 : 3];
    pair->outputs = up[2];

    if (pair->rank != up[3])
        return FAIL(error, BP_INVALID, "the two halves of %s have the ranks %jd and %jd",
                    stored.name, (intmax_t)pair->rank, (intmax_t)up[3]);
    if (pair->rank > LARGEST_RANK)
        return FAIL(error, BP_INVALID, "%s has the rank %jd, which passes the limit of %d",
                    stored.name, (intmax_t)pair->rank, LARGEST_RANK);
    return BP_OK;
}

bp_status add_pair(bp_adapter *adapter, const bp_model *file, stored_pair stored,
                   adapter_pair **added, bp_error *error) {
    if (json_object_get(adapter->index, stored.name))
        return FAIL(error, BP_INVALID, "it changes %s twice", stored.name);
    if (!RESERVE(adapter->pairs, adapter->pair_capacity, adapter->pair_count + 1))
        return NO_MEMORY(error);

    json_t *place = json_integer((json_int_t)adapter->pair_count);
    adapter_pair *pair = *added = &adapter->pairs[adapter->pair_count++];
    pair->name = strdup(stored.name);
    if (json_object_set_new_nocheck(adapter->index, stored.name, place) != 0 || !pair->name)
        return NO_MEMORY(error);

    TRY(measure_pair(stored, pair, error));
    TRY(read_matrix(file, stored.down, stored.is_down_transposed, &pair->down, error));
    return read_matrix(file, stored.up, false, &pair->up, error);
}

static bool are_finite(const float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return false;
    return true;
}

bp_status scale_pair(adapter_pair *pair, double scale, bp_error *error) {
    pair->is_idle = true;
    for (int64_t i = 0; i < pair->outputs * pair->rank; i++) {
        pair->up[i] = (float)(pair->up[i] * scale);
        pair->is_idle &= pair->up[i] == 0;
    }

    if (!are_finite(pair->up, pair->outputs * pair->rank) ||
        !are_finite(pair->down, pair->rank * pair->inputs))
        return FAIL(error, BP_INVALID, "its change to %s holds NaN or infinity", pair->name);
    return BP_OK;
}

bp_status refuse_lone_half(const model_tensor *half, bp_error *error) {
    return FAIL(error, BP_INVALID, "the tensor %s lacks its other half, so the file is damaged",
                half->report.name);
}
