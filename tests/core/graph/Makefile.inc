check_PROGRAMS += tests/graph
tests_graph_SOURCES = tests/core/graph/test_graph.c
tests_graph_CPPFLAGS = $(test_cppflags)
tests_graph_LDADD = $(test_libs)

check_PROGRAMS += tests/tables
tests_tables_SOURCES = tests/core/graph/test_tables.c
tests_tables_CPPFLAGS = $(test_cppflags)
tests_tables_LDADD = host/libcore.la support/libsupport.la $(CMOCKA_LIBS)

include tests/core/load/Makefile.inc
