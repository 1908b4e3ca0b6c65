# These are compiled once for each instruction set, whose flags go on nothing else.
encoding_vector_sources = \
	host/model/quantize/encoding/fit.c \
	host/model/quantize/encoding/fit_entries.c \
	host/model/quantize/encoding/lanes.h \
	host/model/quantize/encoding/lines.c \
	host/model/quantize/encoding/parts.h \
	host/model/quantize/encoding/scans.c
encoding_flags = $(AM_CFLAGS) $(KERNEL_CFLAGS) -ffp-contract=off

quantize_libraries = host/libencoding.la
host_libencoding_la_SOURCES = \
	$(encoding_vector_sources) \
	host/model/quantize/encoding/blocks.h \
	host/model/quantize/encoding/codebooks.c \
	host/model/quantize/encoding/formats.c \
	host/model/quantize/encoding/formats.h \
	host/model/quantize/encoding/layouts.c
host_libencoding_la_CFLAGS = $(encoding_flags)

if CPU_X86
quantize_libraries += host/libencoding_avx2.la host/libencoding_avx512.la
host_libencoding_la_CFLAGS += -DWITH_X86_KERNELS
host_libencoding_avx2_la_SOURCES = $(encoding_vector_sources)
host_libencoding_avx2_la_CFLAGS = $(encoding_flags) -mavx2 -DBUILD_AVX2
host_libencoding_avx512_la_SOURCES = $(encoding_vector_sources)
host_libencoding_avx512_la_CFLAGS = $(encoding_flags) -mavx512bw -mavx512dq -mavx512vl -DBUILD_AVX512
endif

noinst_LTLIBRARIES += $(quantize_libraries)
