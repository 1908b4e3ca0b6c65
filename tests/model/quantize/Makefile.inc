check_PROGRAMS += tests/encoding
tests_encoding_SOURCES = tests/model/quantize/test_encoding.c
tests_encoding_CPPFLAGS = $(test_cppflags)
tests_encoding_LDADD = $(quantize_libraries) $(test_libs)

if CPU_X86
tests_encoding_CPPFLAGS += -DWITH_X86_KERNELS
endif
