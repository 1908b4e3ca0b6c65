check_PROGRAMS += tests/sampler tests/shortlist

tests_sampler_SOURCES = tests/engine/sampling/test_sampler.c \
	tests/support/scratch.c tests/support/scratch.h
tests_sampler_CPPFLAGS = $(test_cppflags)
tests_sampler_LDADD = lib/libbackplane-model.la $(test_libs)

tests_shortlist_SOURCES = tests/engine/sampling/test_shortlist.c
tests_shortlist_CPPFLAGS = $(test_cppflags)
tests_shortlist_LDADD = host/libmodel.la $(test_libs)
