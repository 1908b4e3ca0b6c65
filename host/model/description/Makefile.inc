host_libmodel_la_SOURCES += \
	host/model/description/decoder.c \
	host/model/description/description.h \
	host/model/description/embedding.c \
	host/model/description/experts.c \
	host/model/description/layer_lists.c \
	host/model/description/modules.c \
	host/model/description/readers.h \
	host/model/description/rope.c \
	host/model/description/sampling.c \
	host/model/description/sampling.h \
	host/model/description/settings.c \
	host/model/description/settings.h \
	host/model/description/tensors.h \
	host/model/description/unsupported.c \
	host/model/description/windows.c
