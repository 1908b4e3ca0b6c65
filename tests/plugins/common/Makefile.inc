check_PROGRAMS += tests/fusion
tests_fusion_SOURCES = tests/plugins/common/test_fusion.c plugins/common/lowering/fusion.c \
	plugins/common/lowering/op_table.c
tests_fusion_CPPFLAGS = $(test_cppflags)
tests_fusion_LDADD = $(test_libs)
