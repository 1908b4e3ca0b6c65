noinst_LTLIBRARIES += support/libsupport.la
support_libsupport_la_SOURCES = support/half.h support/layout.c support/layout.h support/process.c support/process.h \
	support/text_file.c support/text_file.h support/threads.c support/threads.h support/util.c support/util.h
