check_PROGRAMS += tests/fusion
tests_fusion_SOURCES = tests/plugins/common/test_fusion.c plugins/common/lowering/fusion.c \
	plugins/common/lowering/op_table.c
tests_fusion_CPPFLAGS = $(test_cppflags)
tests_fusion_LDADD = $(test_libs)

check_PROGRAMS += tests/crew
tests_crew_SOURCES = tests/plugins/common/test_crew.c plugins/common/runtime/crew.c
tests_crew_CPPFLAGS = $(test_cppflags)
tests_crew_LDADD = $(test_libs)
