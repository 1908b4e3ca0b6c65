host_libcore_la_SOURCES += \
	host/core/run/executor.c \
	host/core/run/later_copies.c \
	host/core/run/memory.c \
	host/core/run/observe.c \
	host/core/run/plan_cache.c \
	host/core/run/routes.c \
	host/core/run/session.c \
	host/core/run/session.h \
	host/core/run/upload.c
