host_libmodel_la_SOURCES += \
	host/model/hub/download.c \
	host/model/hub/download.h \
	host/model/hub/pull.c
