check_PROGRAMS += tests/graph
tests_graph_SOURCES = tests/core/graph/test_graph.c
tests_graph_CPPFLAGS = $(test_cppflags)
tests_graph_LDADD = $(test_libs)
