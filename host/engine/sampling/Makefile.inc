host_libmodel_la_SOURCES += \
	host/engine/sampling/adjustments.c \
	host/engine/sampling/adjustments.h \
	host/engine/sampling/candidates.c \
	host/engine/sampling/candidates.h \
	host/engine/sampling/sampler.c \
	host/engine/sampling/sampling.h \
	host/engine/sampling/shortlist.c \
	host/engine/sampling/shortlist.h
