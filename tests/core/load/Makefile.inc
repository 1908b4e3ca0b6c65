check_PROGRAMS += tests/versions
tests_versions_SOURCES = tests/core/load/test_versions.c
tests_versions_CPPFLAGS = $(test_cppflags)
tests_versions_LDADD = $(test_libs)
if PLUGIN_REMOTE
tests_versions_CPPFLAGS += -DPLUGINS_WITH_REMOTE='"$(built_tests)/mock.so:$(abs_builddir)/plugins/.libs/cpu.so:$(abs_builddir)/plugins/.libs/remote.so"'
endif
