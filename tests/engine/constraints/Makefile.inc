check_PROGRAMS += tests/constraints
tests_constraints_SOURCES = tests/engine/constraints/test_matchers.c tests/support/allocator.c
tests_constraints_CPPFLAGS = $(test_cppflags)
tests_constraints_LDFLAGS = $(AM_LDFLAGS) $(counting_flags)
tests_constraints_LDADD = host/libmodel.la $(test_libs)

# What the Python tests here talk to.
EXTRA_PROGRAMS += tests/walker
tests_walker_SOURCES = tests/engine/constraints/walker.c
tests_walker_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS)
tests_walker_LDADD = host/libmodel.la support/libsupport.la lib/libbackplane.la
