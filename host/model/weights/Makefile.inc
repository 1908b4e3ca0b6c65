host_libmodel_la_SOURCES += \
	host/model/weights/leftovers.c \
	host/model/weights/names.c \
	host/model/weights/stacks.c \
	host/model/weights/table.c \
	host/model/weights/table.h \
	host/model/weights/weights.h
