noinst_LTLIBRARIES += support/libsupport.la
support_libsupport_la_SOURCES = \
	support/notation/base64.c \
	support/notation/base64.h \
	support/cache/disk_cache.c \
	support/cache/disk_cache.h \
	support/half.h \
	support/hash.c \
	support/layout.c \
	support/layout.h \
	support/notation/decimal.c \
	support/notation/decimal.h \
	support/output_file.c \
	support/output_file.h \
	support/process.c \
	support/process.h \
	support/text_file.c \
	support/text_file.h \
	support/threads.c \
	support/threads.h \
	support/util.c \
	support/util.h
