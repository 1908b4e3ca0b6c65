check_PROGRAMS += tests/reference
tests_reference_SOURCES = tests/check/test_reference.c
tests_reference_CPPFLAGS = $(test_cppflags)
tests_reference_LDADD = host/libreference.la $(test_libs) $(JANSSON_LIBS)
