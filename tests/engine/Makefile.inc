check_PROGRAMS += tests/batches tests/changed_files tests/context tests/engine_memory \
	tests/requests tests/scheduler tests/sequences
running_sources = tests/engine/running.c tests/engine/running.h

tests_batches_SOURCES = tests/engine/test_batches.c $(running_sources)
tests_batches_CPPFLAGS = $(test_cppflags)
tests_batches_LDADD = lib/libbackplane-model.la $(test_libs)

tests_changed_files_SOURCES = tests/engine/test_changed_files.c \
	tests/support/scratch.c tests/support/scratch.h
tests_changed_files_CPPFLAGS = $(test_cppflags)
tests_changed_files_LDADD = lib/libbackplane-model.la $(test_libs)

tests_context_SOURCES = tests/engine/test_context.c
tests_context_CPPFLAGS = $(test_cppflags)
tests_context_LDADD = lib/libbackplane-model.la $(test_libs)

tests_engine_memory_SOURCES = tests/engine/test_memory.c $(running_sources) \
	tests/support/allocator.c tests/support/harness.c
tests_engine_memory_CPPFLAGS = $(tests_faults_CPPFLAGS)
tests_engine_memory_LDADD = $(tests_faults_LDADD)
tests_engine_memory_LDFLAGS = $(tests_faults_LDFLAGS)

tests_requests_SOURCES = tests/engine/test_requests.c $(running_sources)
tests_requests_CPPFLAGS = $(test_cppflags)
tests_requests_LDADD = lib/libbackplane-model.la $(test_libs)

tests_scheduler_SOURCES = tests/engine/test_scheduler.c tests/engine/simulation.c \
	tests/engine/simulation.h
tests_scheduler_CPPFLAGS = $(test_cppflags)
tests_scheduler_LDADD = host/libmodel.la $(test_libs)

tests_sequences_SOURCES = tests/engine/test_sequences.c $(running_sources)
tests_sequences_CPPFLAGS = $(test_cppflags)
tests_sequences_LDADD = lib/libbackplane-model.la $(test_libs)

include tests/engine/constraints/Makefile.inc
include tests/engine/drafts/Makefile.inc
include tests/engine/embedding/Makefile.inc
include tests/engine/replies/Makefile.inc
include tests/engine/sampling/Makefile.inc
