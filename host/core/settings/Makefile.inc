host_libcore_la_SOURCES += \
	host/core/settings/config.c \
	host/core/settings/config.h \
	host/core/settings/files.c \
	host/core/settings/files.h \
	host/core/settings/settings.c \
	host/core/settings/settings.h \
	host/core/settings/strays.c \
	host/core/settings/strays.h \
	host/core/settings/values.c \
	host/core/settings/values.h \
	support/ini/reader.c \
	support/ini/reader.h
