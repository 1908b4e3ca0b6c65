host_libmodel_la_SOURCES += \
	host/engine/runner/fitting.c \
	host/engine/runner/graphs.c \
	host/engine/runner/images.c \
	host/engine/runner/inputs.c \
	host/engine/runner/inputs.h \
	host/engine/runner/layouts.c \
	host/engine/runner/loading.c \
	host/engine/runner/predictions.c \
	host/engine/runner/rings.c \
	host/engine/runner/rings.h \
	host/engine/runner/runner.c \
	host/engine/runner/runner.h \
	host/engine/runner/steps.c
