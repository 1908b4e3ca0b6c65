noinst_LTLIBRARIES += plugins/common/libcommon.la
plugins_common_libcommon_la_SOURCES = plugins/common/blocks.h plugins/common/partition.c \
	plugins/common/partition.h plugins/common/fusion.c plugins/common/fusion.h \
	plugins/common/library.c plugins/common/library.h
plugins_common_libcommon_la_LIBADD = support/libsupport.la -lm -ldl
