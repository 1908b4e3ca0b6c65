check_PROGRAMS += tests/splits
tests_splits_SOURCES = tests/core/plan/test_splits.c
tests_splits_CPPFLAGS = $(test_cppflags)
tests_splits_LDADD = $(test_libs)
