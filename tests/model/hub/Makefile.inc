check_PROGRAMS += tests/hub
tests_hub_SOURCES = tests/model/hub/test_hub.c
tests_hub_CPPFLAGS = $(test_cppflags)
tests_hub_LDADD = lib/libbackplane-model.la $(test_libs)
