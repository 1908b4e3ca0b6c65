plugins_common_libgpu_la_SOURCES += \
	plugins/common/lowering/fusion.c \
	plugins/common/lowering/fusion.h \
	plugins/common/lowering/kernel_table.c \
	plugins/common/lowering/launches.c \
	plugins/common/lowering/launches.h \
	plugins/common/lowering/lower_attention.c \
	plugins/common/lowering/lower_nodes.c \
	plugins/common/lowering/nodes/biases.c \
	plugins/common/lowering/nodes/heads.c \
	plugins/common/lowering/nodes/norms.c \
	plugins/common/lowering/nodes/ranking.c \
	plugins/common/lowering/nodes/recurrent.c \
	plugins/common/lowering/lowering.h \
	plugins/common/lowering/op_table.c \
	plugins/common/lowering/op_table.h \
	plugins/common/lowering/prepare.c \
	plugins/common/lowering/products/choice.c \
	plugins/common/lowering/products/describe.c \
	plugins/common/lowering/products/division.c \
	plugins/common/lowering/products/lower_products.c \
	plugins/common/lowering/products/preludes.c \
	plugins/common/lowering/products/products.h \
	plugins/common/lowering/scratch.c \
	plugins/common/lowering/slices.c
