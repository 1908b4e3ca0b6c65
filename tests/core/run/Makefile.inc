check_PROGRAMS += tests/executor
tests_executor_SOURCES = tests/core/run/test_executor.c
tests_executor_CPPFLAGS = $(test_cppflags)
tests_executor_LDADD = $(test_libs)

check_PROGRAMS += tests/threads
tests_threads_SOURCES = tests/core/run/test_threads.c
tests_threads_CPPFLAGS = $(test_cppflags)
tests_threads_LDADD = $(test_libs)

check_PROGRAMS += tests/later_copies
tests_later_copies_SOURCES = tests/core/run/test_later_copies.c
tests_later_copies_CPPFLAGS = $(test_cppflags)
tests_later_copies_LDADD = $(test_libs)

check_PROGRAMS += tests/losses
tests_losses_SOURCES = tests/core/run/test_losses.c
tests_losses_CPPFLAGS = $(test_cppflags)
tests_losses_LDADD = lib/libbackplane-model.la $(test_libs)

check_PROGRAMS += tests/faults
tests_faults_SOURCES = tests/core/run/test_faults.c tests/support/allocator.c tests/support/allocator.h \
	tests/support/harness.c
tests_faults_CPPFLAGS = $(test_cppflags) \
	-DTEST_PLUGINS='"$(built_tests)/mock-counted.so:$(built_tests)/cpu-counted.so"'
tests_faults_LDADD = host/libmodel.la host/libcore.la support/libsupport.la $(CMOCKA_LIBS)
tests_faults_LDFLAGS = $(AM_LDFLAGS) -export-dynamic $(counting_flags)

check_PROGRAMS += tests/sharing
tests_sharing_SOURCES = tests/core/run/test_sharing.c
tests_sharing_CPPFLAGS = $(test_cppflags)
tests_sharing_LDADD = $(test_libs)

check_PROGRAMS += tests/pools
tests_pools_SOURCES = tests/core/run/test_pools.c
tests_pools_CPPFLAGS = $(test_cppflags)
tests_pools_LDADD = $(test_libs)
