host_libmodel_la_SOURCES += \
	host/engine/replies/replies.h
