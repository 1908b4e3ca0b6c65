host_libmodel_la_SOURCES += \
	host/model/architectures/gemma3.c \
	host/model/architectures/gpt2.c \
	host/model/architectures/llama.c \
	host/model/architectures/mamba.c \
	host/model/architectures/network.c \
	host/model/architectures/phi3.c \
	host/model/architectures/qwen3.c
