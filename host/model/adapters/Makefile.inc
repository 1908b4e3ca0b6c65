host_libmodel_la_SOURCES += \
	host/model/adapters/adapter.c \
	host/model/adapters/adapters.h \
	host/model/adapters/gguf_adapter.c \
	host/model/adapters/pairs.c \
	host/model/adapters/peft.c \
	host/model/adapters/readers.h
