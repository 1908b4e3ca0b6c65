check_PROGRAMS += tests/cpu
tests_cpu_SOURCES = tests/plugins/cpu/test_cpu.c plugins/cpu/pool.c plugins/cpu/system.c
tests_cpu_CPPFLAGS = $(test_cppflags)
tests_cpu_LDADD = $(test_libs)

check_PROGRAMS += tests/repeatable
tests_repeatable_SOURCES = tests/plugins/cpu/test_repeatable.c
tests_repeatable_CPPFLAGS = $(test_cppflags)
tests_repeatable_LDADD = host/libreference.la $(test_libs)
