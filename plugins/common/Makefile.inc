noinst_LTLIBRARIES += plugins/common/libcommon.la
plugins_common_libcommon_la_SOURCES = plugins/common/blocks.h plugins/common/partition.c \
	plugins/common/partition.h
plugins_common_libcommon_la_LIBADD = support/libsupport.la -lm
