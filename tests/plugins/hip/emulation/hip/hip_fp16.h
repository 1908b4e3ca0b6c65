/* Stands in for HIP's header of that name. */
#include <cstdint>

typedef _Float16 __half;
struct __half2 {
    __half x, y;
};

#define __half2float(value) ((float)(value))
#define __float2half_rn(value) ((__half)(value))
#define __floats2half2_rn(low, high) (__half2{(__half)(low), (__half)(high)})
#define __ushort_as_half(bits) __builtin_bit_cast(__half, (uint16_t)(bits))
#define __half_as_ushort(value) __builtin_bit_cast(uint16_t, value)
