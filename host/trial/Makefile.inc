# These join core in libbackplane.
host_libcore_la_SOURCES += \
	host/trial/records.c \
	host/trial/records.h \
	host/trial/sample.c \
	host/trial/speed.c \
	host/trial/tasks.h \
	host/trial/trials.c \
	host/trial/trials.h \
	host/trial/verdicts.c
host_libcore_la_LIBADD += host/libcheck.la
