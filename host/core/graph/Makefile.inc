host_libcore_la_SOURCES += \
	host/core/graph/graph.c \
	host/core/graph/graph.h \
	host/core/graph/graph_ops.c \
	host/core/graph/validate.c \
	host/core/graph/validate_partition.c
