if PLUGIN_REMOTE
check_PROGRAMS += tests/server
tests_server_SOURCES = tests/plugins/remote/test_server.c tests/plugins/remote/script.c tests/plugins/remote/script.h
tests_server_CPPFLAGS = $(test_cppflags)
tests_server_LDADD = plugins/remote/libserver.la plugins/remote/libwire.la tests/libharness.la \
	lib/libbackplane.la $(CMOCKA_LIBS) -lm

check_PROGRAMS += tests/weight_cache
tests_weight_cache_SOURCES = tests/plugins/remote/test_weight_cache.c
tests_weight_cache_CPPFLAGS = $(test_cppflags)
tests_weight_cache_LDADD = $(tests_server_LDADD)
endif
