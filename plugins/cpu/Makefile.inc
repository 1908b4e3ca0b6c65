cpu_sources = \
	plugins/cpu/attention.c \
	plugins/cpu/convert.c \
	plugins/cpu/cpu.h \
	plugins/cpu/dispatch.c \
	plugins/cpu/elementwise.c \
	plugins/cpu/images.c \
	plugins/cpu/limits.c \
	plugins/cpu/movement.c \
	plugins/cpu/panels.c \
	plugins/cpu/plan.c \
	plugins/cpu/plugin.c \
	plugins/cpu/pool.c \
	plugins/cpu/pool.h \
	plugins/cpu/products.c \
	plugins/cpu/rows.c \
	plugins/cpu/state_space.c \
	plugins/cpu/system.c \
	plugins/cpu/system.h
cpu_kernel_sources = \
	plugins/cpu/kernels/attend.c \
	plugins/cpu/kernels/kernels.h \
	plugins/cpu/kernels/pack.c \
	plugins/cpu/kernels/product.c \
	plugins/cpu/kernels/round.c \
	plugins/cpu/kernels/simd.h \
	plugins/cpu/kernels/tile.h \
	plugins/cpu/kernels/vector.c

if PLUGIN_CPU
plugin_LTLIBRARIES += plugins/cpu.la
plugins_cpu_la_SOURCES =
plugins_cpu_la_LIBADD = plugins/cpu/libcpu.la
plugins_cpu_la_LDFLAGS = $(PLUGIN_LDFLAGS)

# Instruction-set flags go only on the kernels: everything else runs before the choice is made.
noinst_LTLIBRARIES += plugins/cpu/libcpu.la
plugins_cpu_libcpu_la_SOURCES = $(cpu_sources) $(cpu_kernel_sources)
plugins_cpu_libcpu_la_CPPFLAGS = $(AM_CPPFLAGS)
plugins_cpu_libcpu_la_LIBADD = plugins/common/libcommon.la

if CPU_X86
avx512_flags = -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -DBUILD_AVX512
cpu_levels = plugins/cpu/libavx2.la plugins/cpu/libavx512.la plugins/cpu/libbf16.la
plugins_cpu_libcpu_la_CPPFLAGS += -DWITH_X86_KERNELS
plugins_cpu_libavx2_la_SOURCES = $(cpu_kernel_sources)
plugins_cpu_libavx2_la_CFLAGS = $(AM_CFLAGS) $(KERNEL_CFLAGS) -mavx2 -mfma -mf16c -DBUILD_AVX2
plugins_cpu_libavx512_la_SOURCES = $(cpu_kernel_sources)
plugins_cpu_libavx512_la_CFLAGS = $(AM_CFLAGS) $(KERNEL_CFLAGS) $(avx512_flags)
plugins_cpu_libbf16_la_SOURCES = plugins/cpu/kernels/product_bf16.c
plugins_cpu_libbf16_la_CFLAGS = $(AM_CFLAGS) $(KERNEL_CFLAGS) $(avx512_flags) -mavx512bf16
endif

if CPU_ARM
cpu_levels = plugins/cpu/libneon.la
plugins_cpu_libcpu_la_CPPFLAGS += -DWITH_ARM_KERNELS
plugins_cpu_libneon_la_SOURCES = $(cpu_kernel_sources)
plugins_cpu_libneon_la_CFLAGS = $(AM_CFLAGS) $(KERNEL_CFLAGS) $(neon_flags)
endif

noinst_LTLIBRARIES += $(cpu_levels)
plugins_cpu_libcpu_la_LIBADD += $(cpu_levels)
endif

neon_flags = -march=armv8.2-a+dotprod -DBUILD_NEON
