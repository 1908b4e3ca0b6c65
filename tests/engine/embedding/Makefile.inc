check_PROGRAMS += tests/embedder
tests_embedder_SOURCES = tests/engine/embedding/test_embedder.c tests/support/allocator.c \
	tests/support/harness.c
tests_embedder_CPPFLAGS = $(tests_faults_CPPFLAGS)
tests_embedder_LDADD = $(tests_faults_LDADD)
tests_embedder_LDFLAGS = $(tests_faults_LDFLAGS)
