host_libmodel_la_SOURCES += \
	host/model/vision/beside.c \
	host/model/vision/choose.c \
	host/model/vision/encoder.c \
	host/model/vision/family.h \
	host/model/vision/gemma4.c \
	host/model/vision/qwen.c \
	host/model/vision/readers.c \
	host/model/vision/siglip.c \
	host/model/vision/tiling.c \
	host/model/vision/tower.c \
	host/model/vision/tower.h \
	host/model/vision/vision.h \
	host/model/vision/weights.c
