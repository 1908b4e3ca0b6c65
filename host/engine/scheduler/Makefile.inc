host_libmodel_la_SOURCES += \
	host/engine/scheduler/scheduler.c \
	host/engine/scheduler/scheduler.h
