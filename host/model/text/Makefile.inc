host_libmodel_la_SOURCES += \
	host/model/text/pre_tokenizers.c \
	host/model/text/text_stream.c \
	host/model/text/tokenize.c \
	host/model/text/tokenizer.h \
	host/model/text/vocabulary.c \
	host/model/text/vocabulary_gguf.c \
	host/model/text/vocabulary_json.c
