host_libcore_la_SOURCES += \
	host/core/graph/graph.c \
	host/core/graph/graph.h \
	host/core/graph/nodes.c \
	host/core/graph/op_rules.h \
	host/core/graph/op_table.c \
	host/core/graph/op_table.h \
	host/core/graph/recurrent_rules.c \
	host/core/graph/tensor.c \
	host/core/graph/tensor.h \
	host/core/graph/type_table.c \
	host/core/graph/type_table.h \
	host/core/graph/validate.c \
	host/core/graph/validate.h \
	host/core/graph/views.c
