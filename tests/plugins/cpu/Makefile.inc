check_PROGRAMS += tests/cpu
tests_cpu_SOURCES = tests/plugins/cpu/test_cpu.c plugins/cpu/pool.c plugins/cpu/system.c
tests_cpu_CPPFLAGS = $(test_cppflags)
tests_cpu_LDADD = $(test_libs)
