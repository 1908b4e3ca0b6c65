plugins_common_libgpu_la_SOURCES += \
	plugins/common/runtime/crew.c \
	plugins/common/runtime/crew.h \
	plugins/common/runtime/embed.h \
	plugins/common/runtime/library.c \
	plugins/common/runtime/library.h \
	plugins/common/runtime/link.c \
	plugins/common/runtime/link.h \
	plugins/common/runtime/probe.c \
	plugins/common/runtime/probe.h \
	plugins/common/runtime/split_layout.c \
	plugins/common/runtime/split_layout.h \
	plugins/common/runtime/staging.c \
	plugins/common/runtime/staging.h
