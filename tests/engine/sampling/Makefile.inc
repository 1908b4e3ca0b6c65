check_PROGRAMS += tests/sampler

tests_sampler_SOURCES = tests/engine/sampling/test_sampler.c \
	tests/support/scratch.c tests/support/scratch.h
tests_sampler_CPPFLAGS = $(test_cppflags)
tests_sampler_LDADD = lib/libbackplane-model.la $(test_libs)
