/* The dialect of plugins/common/kernels for Vulkan 1.1 with no optional feature. WITH_SUBGROUPS,
 * WITH_DOT and WITH_MATRICES each add to the one before. */
#extension GL_EXT_control_flow_attributes : require
#ifdef WITH_SUBGROUPS
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#ifdef WITH_DOT
#extension GL_EXT_spirv_intrinsics : require
#endif
#ifdef WITH_MATRICES
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_NV_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#endif

#include "plugins/common/numbers.h"

#define DEVICE
#define STRUCT(name) struct name
#define INT4(field) ivec4 field
#define UINT4(field) uvec4 field
#define INT(x) int(x)
#define UINT(x) uint(x)
#define FLOAT(x) float(x)
#define EXTENT(x) uint(x)
#define extent uint
#define float_bits floatBitsToUint
#define bits_float uintBitsToFloat
#define float2 vec2
#define float4 vec4
#define uint2 uvec2
#define uint4 uvec4
#define make_float2 vec2
#define make_float4 vec4
#define make_uint2 uvec2
#define make_uint4 uvec4
#define UNROLLED(index, count) [[unroll]] for (int index = 0; index < (count); index++)
#define ROLLED [[dont_unroll]]
#define PARTLY_UNROLLED

#include "plugins/common/kernels/arguments.h"

/* In the order of specialization, in pipelines.c. */
layout(constant_id = 0) const int THREADS = 64;
layout(constant_id = 1) const int TEAM = 16;
layout(constant_id = 2) const int TILE_SCALE = 1;
layout(constant_id = 3) const int BUILT_TYPE = 0;
layout(constant_id = 4) const int SHARED_WORDS = 1;
layout(constant_id = 5) const int SHARED_QUADS = 1;
layout(local_size_x_id = 6) in;
layout(constant_id = 12) const int HAS_FEW_REGISTERS = 0;
#define FEW_REGISTERS (HAS_FEW_REGISTERS != 0)
#define hold_back_loads() if (FEW_REGISTERS) memoryBarrierShared()
#define TYPE BUILT_TYPE
#define MATVEC_THREADS THREADS
#define TILE_THREADS THREADS
#define ATTENTION_THREADS THREADS

shared uint shared_words[SHARED_WORDS];
shared uvec4 shared_quads[SHARED_QUADS];
#define SHARED_WORD(i) shared_words[i]
#define SHARED_QUAD(i) shared_quads[i]

/* A descriptor starts on the device's alignment, and `skipped` has the bytes from there to each
 * slot's tensor. Both blocks are launch_block, in plan.c. */
layout(binding = 0) uniform node_block {
    uvec4 skipped[MOST_SLOTS / 4];
    ivec4 grid;
    node_arguments NODE;
};
layout(binding = 0) uniform product_block {
    uvec4 header[MOST_SLOTS / 4 + 1];
    product_arguments PRODUCT;
};

#define context int
#define GROUPS grid.x
/* A grid that is too long for one dimension is folded into three. */
#define GROUP int((gl_WorkGroupID.z * gl_NumWorkGroups.y + gl_WorkGroupID.y) * gl_NumWorkGroups.x + gl_WorkGroupID.x)
#define GROUP_BARRIER() barrier()

#ifdef WITH_SUBGROUPS
/* The mask shows that it isn't negative, so that dividing it is a shift. */
#define THREAD (int(gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID) & 0xffff)
#define HAS_SHUFFLES 1
#define lane_xor(value, mask) subgroupShuffleXor(value, uint(mask))
#else
#define THREAD int(gl_LocalInvocationID.x)
#endif

#ifdef WITH_DOT
/* OpSDot on packed bytes. Older compilers lack GLSL's own name for it. */
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int packed_dot(int a, int b, spirv_literal int format);
#define HAS_DOT 1
#define dot_codes(a, b, sum) (packed_dot(int(a), int(b), 0) + (sum))
#endif

/* A constant, so that long prompts run none of the code for sharing a tile. */
layout(constant_id = 11) const bool IS_SPLIT = false;
#ifdef ONLY_matrix_tiles
#define MOST_FINISHED 8
#define MAY_BE_SPLIT IS_SPLIT
#endif

#include "memory.glsl"
#include "numbers.glsl"

#include "plugins/common/kernels/all.h"
