host_libmodel_la_SOURCES += \
	host/engine/images/images.h \
	host/engine/images/requests.c \
	host/engine/images/store.c
