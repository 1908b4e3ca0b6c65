host_libmodel_la_SOURCES += \
	host/engine/sampling/sampler.c \
	host/engine/sampling/sampling.h
