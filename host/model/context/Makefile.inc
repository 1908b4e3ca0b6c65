host_libmodel_la_SOURCES += \
	host/model/context/context.c \
	host/model/context/context.h \
	host/model/context/feeding.c \
	host/model/context/fitting.c \
	host/model/context/open.c
