check_PROGRAMS += tests/pool
tests_pool_SOURCES = tests/plugins/cpu/test_pool.c plugins/cpu/pool.c
tests_pool_CPPFLAGS = $(test_cppflags)
tests_pool_LDADD = $(test_libs)

check_PROGRAMS += tests/system
tests_system_SOURCES = tests/plugins/cpu/test_system.c plugins/cpu/system.c
tests_system_CPPFLAGS = $(test_cppflags)
tests_system_LDADD = $(test_libs)

check_PROGRAMS += tests/repeatable
tests_repeatable_SOURCES = tests/plugins/cpu/test_repeatable.c
tests_repeatable_CPPFLAGS = $(test_cppflags)
tests_repeatable_LDADD = host/libreference.la $(test_libs)

check_PROGRAMS += tests/paged_attention
tests_paged_attention_SOURCES = tests/plugins/cpu/test_attention.c
tests_paged_attention_CPPFLAGS = $(test_cppflags)
tests_paged_attention_LDADD = $(test_libs)

EXTRA_PROGRAMS += tests/attention
tests_attention_SOURCES = tests/bench/attention.c
tests_attention_LDADD = lib/libbackplane.la support/libsupport.la

check_LTLIBRARIES += tests/cpu-amx.la
tests_cpu_amx_la_SOURCES = tests/plugins/cpu/emulated_amx.c
tests_cpu_amx_la_LIBADD = plugins/cpu/libcpu.la
tests_cpu_amx_la_LDFLAGS = $(AM_LDFLAGS) $(test_plugin_flags) -Wl,--wrap=choose_kernels
