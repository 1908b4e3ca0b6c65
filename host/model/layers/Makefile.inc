include host/model/description/Makefile.inc

host_libmodel_la_SOURCES += \
	host/model/layers/attention.c \
	host/model/layers/basics.c \
	host/model/layers/builder.c \
	host/model/layers/builder.h \
	host/model/layers/feed_forward.c \
	host/model/layers/kv_cache.c \
	host/model/layers/layers.h \
	host/model/layers/network.c \
	host/model/layers/state_space.c \
	host/model/layers/weights.c \
	host/model/layers/weights.h
