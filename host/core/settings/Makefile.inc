host_libcore_la_SOURCES += \
	host/core/settings/ini.c \
	host/core/settings/settings.c \
	host/core/settings/settings.h
