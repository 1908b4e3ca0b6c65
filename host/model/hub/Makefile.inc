host_libmodel_la_SOURCES += \
	host/model/hub/cache.c \
	host/model/hub/download.c \
	host/model/hub/environment.c \
	host/model/hub/extras.c \
	host/model/hub/fetch.c \
	host/model/hub/file_list.c \
	host/model/hub/http.c \
	host/model/hub/hub.h \
	host/model/hub/list.c \
	host/model/hub/lookup.c \
	host/model/hub/name.c \
	host/model/hub/pull.c \
	host/model/hub/pull.h \
	host/model/hub/remove.c
