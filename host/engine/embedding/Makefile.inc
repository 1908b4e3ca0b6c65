host_libmodel_la_SOURCES += \
	host/engine/embedding/batches.c \
	host/engine/embedding/calls.c \
	host/engine/embedding/embedder.c \
	host/engine/embedding/embedding.h \
	host/engine/embedding/inputs.c \
	host/engine/embedding/queue.c \
	host/engine/embedding/texts.c
