host_libmodel_la_SOURCES += \
	host/model/files/files.c \
	host/model/files/files.h \
	host/model/files/folder.c \
	host/model/files/gguf.c \
	host/model/files/weight.h \
	host/model/files/weight_reader.c
