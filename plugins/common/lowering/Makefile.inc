plugins_common_libgpu_la_SOURCES += \
	plugins/common/lowering/fusion.c \
	plugins/common/lowering/fusion.h \
	plugins/common/lowering/launches.c \
	plugins/common/lowering/launches.h \
	plugins/common/lowering/lower_attention.c \
	plugins/common/lowering/lower_nodes.c \
	plugins/common/lowering/lower_products.c \
	plugins/common/lowering/lowering.h \
	plugins/common/lowering/product_choice.c \
	plugins/common/lowering/product_choice.h \
	plugins/common/lowering/slices.c \
	plugins/common/lowering/split_layout.c \
	plugins/common/lowering/split_layout.h
