/* The table of types. The sizes of their blocks are in ops.h, as plugins need them too. */
#include "type_table.h"

#include "support/util.h"

static const type_row types[] = {
    [BP_TYPE_F32] = {.name = "f32", .is_float = true, .is_writable = true},
    [BP_TYPE_F16] = {.name = "f16", .is_float = true, .is_writable = true},
    [BP_TYPE_BF16] = {.name = "bf16", .is_float = true, .is_writable = true},
    [BP_TYPE_I32] = {.name = "i32"},
    [BP_TYPE_Q4_0] = {.name = "q4_0", .is_writable = true},
    [BP_TYPE_Q4_1] = {.name = "q4_1"},
    [BP_TYPE_Q5_0] = {.name = "q5_0"},
    [BP_TYPE_Q5_1] = {.name = "q5_1"},
    [BP_TYPE_Q8_0] = {.name = "q8_0", .is_writable = true},
    [BP_TYPE_Q2_K] = {.name = "q2_k"},
    [BP_TYPE_Q3_K] = {.name = "q3_k"},
    [BP_TYPE_Q4_K] = {.name = "q4_k"},
    [BP_TYPE_Q5_K] = {.name = "q5_k"},
    [BP_TYPE_Q6_K] = {.name = "q6_k"},
    [BP_TYPE_IQ4_NL] = {.name = "iq4_nl"},
    [BP_TYPE_IQ4_XS] = {.name = "iq4_xs"},
    [BP_TYPE_MXFP4] = {.name = "mxfp4"},

    /* A new type sets .abi_minor, so that older plugins are never offered it. */
    [BP_TYPE_IQ1_S] = {.name = "iq1_s", .abi_minor = 1},
    [BP_TYPE_IQ1_M] = {.name = "iq1_m", .abi_minor = 1},
    [BP_TYPE_IQ2_XXS] = {.name = "iq2_xxs", .abi_minor = 1},
    [BP_TYPE_IQ2_XS] = {.name = "iq2_xs", .abi_minor = 1},
    [BP_TYPE_IQ2_S] = {.name = "iq2_s", .abi_minor = 1},
    [BP_TYPE_IQ3_XXS] = {.name = "iq3_xxs", .abi_minor = 1},
    [BP_TYPE_IQ3_S] = {.name = "iq3_s", .abi_minor = 1},
    [BP_TYPE_TQ1_0] = {.name = "tq1_0", .abi_minor = 1},
    [BP_TYPE_TQ2_0] = {.name = "tq2_0", .abi_minor = 1},
    [BP_TYPE_Q1_0] = {.name = "q1_0", .abi_minor = 1},
    [BP_TYPE_Q2_0] = {.name = "q2_0", .abi_minor = 1},
    [BP_TYPE_NVFP4] = {.name = "nvfp4", .abi_minor = 1},
    [BP_TYPE_NVFP4_64] = {.name = "nvfp4_64", .abi_minor = 1},
    [BP_TYPE_INT4_32] = {.name = "int4_32", .abi_minor = 1},
    [BP_TYPE_INT4_128] = {.name = "int4_128", .abi_minor = 1},
    [BP_TYPE_INT8_64] = {.name = "int8_64", .abi_minor = 1},
    [BP_TYPE_FP8_64] = {.name = "fp8_64", .abi_minor = 1},

    /* GGUF's other types can't be computed with. They are here so that a refusal can name them. */
    [9] = {.name = "q8_1"},
    [15] = {.name = "q8_k"},
    [24] = {.name = "i8"},
    [25] = {.name = "i16"},
    [27] = {.name = "i64"},
    [28] = {.name = "f64"},
    [43] = {.name = "f8_e4m3"},
};

static const type_row vendor_type = {.abi_minor = 1};
static const type_row unknown_type;

const type_row *find_type(uint32_t type) {
    if (bp_is_vendor(type))
        return &vendor_type;

    return type < COUNT_OF(types) ? &types[type] : &unknown_type;
}

const char *bp_type_name(uint32_t type) {
    return find_type(type)->name;
}

bp_block type_block(uint32_t type) {
    if (bp_is_vendor(type))
        return bp_vendor_block(type);

    return bp_block_of(type);
}

int64_t type_bytes(uint32_t type, int64_t values) {
    bp_block block = type_block(type);
    return values / block.values * block.bytes;
}

type_text type_label(uint32_t type) {
    type_text label;
    const char *name = bp_type_name(type);

    if (name)
        format_into(label.text, sizeof label.text, "%s", name);
    else
        format_into(label.text, sizeof label.text, "type %u", type);
    return label;
}
