host_libmodel_la_SOURCES += \
	host/model/description/sampling.c \
	host/model/description/sampling.h \
	host/model/description/settings.c \
	host/model/description/settings.h
