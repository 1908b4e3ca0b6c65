include host/model/description/Makefile.inc

host_libmodel_la_SOURCES += \
	host/model/layers/architecture.h \
	host/model/layers/attention_layers.c \
	host/model/layers/layers.c \
	host/model/layers/rope.c \
	host/model/layers/sizes.c \
	host/model/layers/weights.c
