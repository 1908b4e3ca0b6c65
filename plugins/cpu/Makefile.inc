cpu_sources = \
	plugins/cpu/cpu.h \
	plugins/cpu/dispatch.c \
	plugins/cpu/limits.c \
	plugins/cpu/memory.c \
	plugins/cpu/ops/attention/attention.c \
	plugins/cpu/ops/attention/schedule.c \
	plugins/cpu/ops/attention/schedule.h \
	plugins/cpu/ops/convolutions.c \
	plugins/cpu/ops/elementwise.c \
	plugins/cpu/ops/images.c \
	plugins/cpu/ops/lowering.c \
	plugins/cpu/ops/lowering.h \
	plugins/cpu/ops/movement.c \
	plugins/cpu/ops/operands.h \
	plugins/cpu/ops/ops.h \
	plugins/cpu/ops/orderings.c \
	plugins/cpu/ops/products/experts.c \
	plugins/cpu/ops/products/lower.c \
	plugins/cpu/ops/products/products.h \
	plugins/cpu/ops/products/strips.c \
	plugins/cpu/ops/rope.c \
	plugins/cpu/ops/rows.c \
	plugins/cpu/ops/recurrences.c \
	plugins/cpu/ops/table.c \
	plugins/cpu/order.c \
	plugins/cpu/packing.c \
	plugins/cpu/plan.c \
	plugins/cpu/plan.h \
	plugins/cpu/plugin.c \
	plugins/cpu/pool.c \
	plugins/cpu/pool.h \
	plugins/cpu/run.c \
	plugins/cpu/system.c \
	plugins/cpu/system.h \
	plugins/cpu/weights/convert.c \
	plugins/cpu/weights/panels.c \
	plugins/cpu/weights/weights.h

# These are compiled once for each instruction set.
cpu_kernel_sources = \
	plugins/cpu/kernels/attention/few.c \
	plugins/cpu/kernels/attention/many.c \
	plugins/cpu/kernels/attention/tiles.c \
	plugins/cpu/kernels/attention/tiles.h \
	plugins/cpu/kernels/elementwise.c \
	plugins/cpu/kernels/kernels.h \
	plugins/cpu/kernels/level.h \
	plugins/cpu/kernels/products/blocks.c \
	plugins/cpu/kernels/products/decode.h \
	plugins/cpu/kernels/products/dots.h \
	plugins/cpu/kernels/products/extra_avx2.h \
	plugins/cpu/kernels/products/extra_blocks.h \
	plugins/cpu/kernels/products/extra_groups.h \
	plugins/cpu/kernels/products/floats.c \
	plugins/cpu/kernels/products/fp8.c \
	plugins/cpu/kernels/products/groups.h \
	plugins/cpu/kernels/products/interleave.h \
	plugins/cpu/kernels/products/pack.c \
	plugins/cpu/kernels/products/round.c \
	plugins/cpu/kernels/products/staged.c \
	plugins/cpu/kernels/products/tile.h \
	plugins/cpu/kernels/rows.c \
	plugins/cpu/kernels/simd/avx2.h \
	plugins/cpu/kernels/simd/avx512.h \
	plugins/cpu/kernels/simd/neon.h \
	plugins/cpu/kernels/simd/plain.h \
	plugins/cpu/kernels/simd/simd.h \
	plugins/cpu/kernels/simd/vectors.h \
	plugins/cpu/kernels/state_space.c \
	plugins/cpu/kernels/table.c

if PLUGIN_CPU
plugin_LTLIBRARIES += plugins/cpu.la
plugins_cpu_la_SOURCES =
plugins_cpu_la_LIBADD = plugins/cpu/libcpu.la
plugins_cpu_la_LDFLAGS = $(PLUGIN_LDFLAGS)

# Instruction-set flags go only on the kernels: everything else runs before the choice is made.
noinst_LTLIBRARIES += plugins/cpu/libcpu.la plugins/cpu/libplain.la
plugins_cpu_libcpu_la_SOURCES = $(cpu_sources)
plugins_cpu_libcpu_la_CPPFLAGS = $(AM_CPPFLAGS)
plugins_cpu_libcpu_la_LIBADD = plugins/cpu/libplain.la plugins/common/libcommon.la
plugins_cpu_libplain_la_SOURCES = $(cpu_kernel_sources)
plugins_cpu_libplain_la_CFLAGS = $(AM_CFLAGS) $(KERNEL_CFLAGS)

if CPU_X86
avx512_flags = -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -DBUILD_AVX512
avx2_flags = -mavx2 -mfma -mf16c -DBUILD_AVX2
cpu_levels = plugins/cpu/libavx2.la plugins/cpu/libvnni.la plugins/cpu/libavx512.la plugins/cpu/libextensions.la
plugins_cpu_libcpu_la_CPPFLAGS += -DWITH_X86_KERNELS
plugins_cpu_libavx2_la_SOURCES = $(cpu_kernel_sources)
plugins_cpu_libavx2_la_CFLAGS = $(AM_CFLAGS) $(KERNEL_CFLAGS) $(avx2_flags)
plugins_cpu_libvnni_la_SOURCES = $(cpu_kernel_sources)
plugins_cpu_libvnni_la_CFLAGS = $(AM_CFLAGS) $(KERNEL_CFLAGS) $(avx2_flags) -DBUILD_VNNI
plugins_cpu_libavx512_la_SOURCES = $(cpu_kernel_sources)
plugins_cpu_libavx512_la_CFLAGS = $(AM_CFLAGS) $(KERNEL_CFLAGS) $(avx512_flags)
plugins_cpu_libextensions_la_SOURCES = plugins/cpu/kernels/extensions/amx.c \
	plugins/cpu/kernels/extensions/amx_tiles.h plugins/cpu/kernels/extensions/bf16.c
plugins_cpu_libextensions_la_CFLAGS = $(AM_CFLAGS) $(KERNEL_CFLAGS) $(avx512_flags) -mavx512bf16
endif

if CPU_ARM
cpu_levels = plugins/cpu/libneon.la plugins/cpu/libi8mm.la
plugins_cpu_libcpu_la_CPPFLAGS += -DWITH_ARM_KERNELS
plugins_cpu_libneon_la_SOURCES = $(cpu_kernel_sources)
plugins_cpu_libneon_la_CFLAGS = $(AM_CFLAGS) $(KERNEL_CFLAGS) -march=armv8.2-a+dotprod -DBUILD_NEON
plugins_cpu_libi8mm_la_SOURCES = plugins/cpu/kernels/extensions/i8mm.c
plugins_cpu_libi8mm_la_CFLAGS = $(AM_CFLAGS) $(KERNEL_CFLAGS) -march=armv8.2-a+dotprod+i8mm -DBUILD_NEON
endif

noinst_LTLIBRARIES += $(cpu_levels)
plugins_cpu_libcpu_la_LIBADD += $(cpu_levels)
endif
