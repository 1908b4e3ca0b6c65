check_PROGRAMS += tests/reference
tests_reference_SOURCES = tests/check/test_reference.c
tests_reference_CPPFLAGS = $(test_cppflags)
tests_reference_LDADD = host/libreference.la $(test_libs) $(JANSSON_LIBS)

check_PROGRAMS += tests/verify
tests_verify_SOURCES = tests/check/test_verify.c
tests_verify_CPPFLAGS = $(test_cppflags)
tests_verify_LDADD = host/libcheck.la $(test_libs)

EXTRA_PROGRAMS += tests/time_ops
tests_time_ops_SOURCES = tests/bench/time_ops.c
tests_time_ops_LDADD = lib/libbackplane.la support/libsupport.la

check_PROGRAMS += tests/types
tests_types_SOURCES = tests/check/test_types.c
tests_types_CPPFLAGS = $(test_cppflags)
tests_types_LDADD = host/libreference.la $(test_libs) $(JANSSON_LIBS)
