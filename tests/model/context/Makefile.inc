check_PROGRAMS += tests/changed_files tests/context

tests_changed_files_SOURCES = tests/model/context/test_changed_files.c \
	tests/support/scratch.c tests/support/scratch.h
tests_changed_files_CPPFLAGS = $(test_cppflags)
tests_changed_files_LDADD = lib/libbackplane-model.la $(test_libs)

tests_context_SOURCES = tests/model/context/test_context.c
tests_context_CPPFLAGS = $(test_cppflags)
tests_context_LDADD = lib/libbackplane-model.la $(test_libs)
