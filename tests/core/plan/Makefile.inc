check_PROGRAMS += tests/placing
tests_placing_SOURCES = tests/core/plan/test_placing.c
tests_placing_CPPFLAGS = $(test_cppflags)
tests_placing_LDADD = $(test_libs)

check_PROGRAMS += tests/splits
tests_splits_SOURCES = tests/core/plan/test_splits.c
tests_splits_CPPFLAGS = $(test_cppflags)
tests_splits_LDADD = $(test_libs)
