host_libcore_la_SOURCES += \
	host/core/load/devices/budget.c \
	host/core/load/devices/budget.h \
	host/core/load/devices/choice.c \
	host/core/load/devices/choice.h \
	host/core/load/devices/device.c \
	host/core/load/devices/device.h \
	host/core/load/devices/identity.c \
	host/core/load/devices/identity.h \
	host/core/load/devices/offer.c \
	host/core/load/devices/offer.h \
	host/core/load/devices/survey.c \
	host/core/load/devices/survey.h \
	host/core/load/host.c \
	host/core/load/host.h \
	host/core/load/plugins/elf_file.c \
	host/core/load/plugins/elf_file.h \
	host/core/load/plugins/isolation.c \
	host/core/load/plugins/isolation.h \
	host/core/load/plugins/library.c \
	host/core/load/plugins/library.h \
	host/core/load/plugins/loader.c \
	host/core/load/plugins/loader.h \
	host/core/load/plugins/plugin.c \
	host/core/load/plugins/plugin.h \
	host/core/load/plugins/search.c \
	host/core/load/plugins/search.h
