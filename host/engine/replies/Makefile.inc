host_libmodel_la_SOURCES += \
	host/engine/replies/replies.h \
	host/engine/replies/reply.c \
	host/engine/replies/stops.c \
	host/engine/replies/stops.h
