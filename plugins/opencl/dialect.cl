/* The dialect of plugins/common/kernels for OpenCL C 1.2 with no extension, and the faster variants
 * that programs.c turns on. It comes after the shared arguments. */

#define INT(x) ((int)(x))
#define UINT(x) ((uint)(x))
#define FLOAT(x) ((float)(x))
#define EXTENT(x) ((extent)(x))
#define DEVICE static inline __attribute__((always_inline))
#define UNROLLED(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)
#define ROLLED _Pragma("unroll 1")
#define PARTLY_UNROLLED _Pragma("unroll 4")
#define float_bits(value) as_uint(FLOAT(value))
#define bits_float(bits) as_float(UINT(bits))
#define make_float2 (float2)
#define make_float4 (float4)
#define make_uint2 (uint2)
#define make_uint4 (uint4)
#define expf exp
#define exp2f exp2
#define logf log
#define log1pf log1p
#define sqrtf sqrt
#define tanhf tanh
#define erfcf erfc
#define fabsf fabs
#define fminf fmin
#define fmaxf fmax

typedef global uchar *place;
typedef size_t extent;

/* As in plan.c. */
typedef struct {
    ulong offsets[PRODUCT_SLOTS];
    union {
        node_arguments node;
        product_arguments product;
    } arguments;
} launch_block;

typedef struct {
    place slots[PRODUCT_SLOTS];
    const launch_block *block;
    local uint *words;
    local uint4 *quads;
} kernel_context;

typedef const kernel_context *context;
#define NODE k->block->arguments.node
#define PRODUCT k->block->arguments.product
#define SHARED_WORD(i) k->words[i]
#define SHARED_QUAD(i) k->quads[i]
#define GROUP INT(get_group_id(0))
#define GROUPS INT(get_num_groups(0))
#define GROUP_BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define MATVEC_THREADS THREADS
#define TILE_THREADS THREADS
#define ATTENTION_THREADS THREADS

#define slot_start(k, slot) ((k)->slots[slot])
#define after(at, bytes) ((at) + (bytes))
#define load_byte(at) UINT(*(at))
#define load_half(at) UINT(*(global ushort *)(at))
#define load_word(at) (*(global uint *)(at))
#define load_pair(at) (*(global uint2 *)(at))
#define load_quad(at) (*(global uint4 *)(at))
#define load_weight_quad load_quad
#define load_weight_word load_word
#define CONSTANT_HALVES constant ushort
#define store_half(at, bits) (*(global ushort *)(at) = (ushort)(bits))
#define store_word(at, bits) (*(global uint *)(at) = (bits))
#define store_pair(at, bits) (*(global uint2 *)(at) = (bits))

#ifdef WITH_HALVES
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define f16_to_float(bits) FLOAT(as_half((ushort)(bits)))
#define float_to_f16(value) UINT(as_ushort(convert_half_rte(value)))
#else
DEVICE float f16_to_float(uint bits) {
    ushort low = (ushort)bits;
    return vload_half(0, (const half *)&low);
}

DEVICE uint float_to_f16(float value) {
    ushort bits;
    vstore_half_rte(value, 0, (half *)&bits);
    return bits;
}
#endif
#define pack_halves(low, high) (float_to_f16(low) | float_to_f16(high) << 16)
#define sine_cosine(angle) make_float2(sin(angle), cos(angle))

#ifdef WITH_SUBGROUPS
#define THREAD INT(get_sub_group_id() * get_max_sub_group_size() + get_sub_group_local_id())
#define HAS_SHUFFLES 1
#define lane_xor(value, mask) WITH_SUBGROUPS(value, UINT(mask))
#else
#define THREAD INT(get_local_id(0))
#endif

#ifdef WITH_DOT
#define HAS_DOT 1
#define dot_codes(a, b, sum) (dot_4x8packed_ss_int(a, b) + (sum))
#endif

/* NVIDIA's driver offers neither extension, but takes the instructions themselves. */
#ifdef WITH_PTX
#define HAS_SHUFFLES 1
#define HAS_DOT 1
/* An H100 gains by it with one token, but loses with more, with Q6_K, and through Vulkan. */
#if TILE_SCALE == 1 && TYPE != BP_TYPE_Q6_K
#define LOADS_AHEAD 1
#endif
DEVICE uint lane_xor(uint value, int mask) {
    __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(mask));
    return value;
}

#define HAS_NIBBLE_PICKS 1
DEVICE uint pick_bytes(uint low, uint high, uint nibbles) {
    __asm__("prmt.b32 %0, %1, %2, %0;" : "+r"(nibbles) : "r"(low), "r"(high));
    return nibbles;
}

DEVICE int dot_codes(uint a, uint b, int sum) {
    __asm__("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}
#endif
