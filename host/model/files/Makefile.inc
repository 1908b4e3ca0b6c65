host_libmodel_la_SOURCES += \
	host/model/files/file.c \
	host/model/files/files.h \
	host/model/files/folder.c \
	host/model/files/gguf.c \
	host/model/files/gguf_values.c \
	host/model/files/guard.c \
	host/model/files/json_file.c \
	host/model/files/model.c \
	host/model/files/modules.c \
	host/model/files/non_models.c \
	host/model/files/quantized/parts.c \
	host/model/files/quantized/quantized.h \
	host/model/files/quantized/reading.c \
	host/model/files/quantized/schemes.c \
	host/model/files/quantized/search.c \
	host/model/files/readers.h \
	host/model/files/safetensors.c \
	host/model/files/weight.h \
	host/model/files/weight_reader.c
