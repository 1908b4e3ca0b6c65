host_libmodel_la_SOURCES += \
	host/model/quantize/blocks.c \
	host/model/quantize/fit.c \
	host/model/quantize/header.c \
	host/model/quantize/metadata.c \
	host/model/quantize/mixes.c \
	host/model/quantize/output_file.c \
	host/model/quantize/quantize.c \
	host/model/quantize/quantize.h
