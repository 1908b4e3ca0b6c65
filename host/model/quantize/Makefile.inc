include host/model/quantize/encoding/Makefile.inc

host_libmodel_la_SOURCES += \
	host/model/quantize/budget.c \
	host/model/quantize/caveats.c \
	host/model/quantize/choices.c \
	host/model/quantize/conversion.h \
	host/model/quantize/header.c \
	host/model/quantize/imatrix_reader.c \
	host/model/quantize/imatrix_writer.c \
	host/model/quantize/input.c \
	host/model/quantize/losses.c \
	host/model/quantize/mixes.c \
	host/model/quantize/quantize.c \
	host/model/quantize/quantize.h \
	host/model/quantize/weights.c
