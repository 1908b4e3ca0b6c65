host_libcore_la_SOURCES += \
	host/core/load/choice.c \
	host/core/load/devices.c \
	host/core/load/host.c \
	host/core/load/host.h \
	host/core/load/isolation.c \
	host/core/load/library_file.c \
	host/core/load/loader.c \
	host/core/load/offer.c
