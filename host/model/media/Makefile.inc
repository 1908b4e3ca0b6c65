host_libmodel_la_SOURCES += \
	host/model/media/codecs.h \
	host/model/media/formats.c \
	host/model/media/jpeg.c \
	host/model/media/media.h \
	host/model/media/orientation.c \
	host/model/media/pictures.c \
	host/model/media/png.c \
	host/model/media/resize.c \
	host/model/media/webp.c
