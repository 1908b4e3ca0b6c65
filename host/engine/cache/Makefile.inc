host_libmodel_la_SOURCES += \
	host/engine/cache/cache.h \
	host/engine/cache/pool.c \
	host/engine/cache/pool.h \
	host/engine/cache/prefixes.c \
	host/engine/cache/step.c \
	host/engine/cache/step.h \
	host/engine/cache/texts.c
