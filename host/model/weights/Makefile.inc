host_libmodel_la_SOURCES += \
	host/model/weights/adapted.c \
	host/model/weights/adapted.h \
	host/model/weights/adapter_stacks.c \
	host/model/weights/leftovers.c \
	host/model/weights/names.c \
	host/model/weights/stacks.c \
	host/model/weights/table.c \
	host/model/weights/table.h \
	host/model/weights/weights.h
