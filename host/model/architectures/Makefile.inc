# make-list gathers the architectures that these files define.
architecture_files = \
	host/model/architectures/encoders/bert.c \
	host/model/architectures/deepseek.c \
	host/model/architectures/gemma3.c \
	host/model/architectures/gemma4.c \
	host/model/architectures/gpt2.c \
	host/model/architectures/gpt_oss.c \
	host/model/architectures/llama.c \
	host/model/architectures/mistral.c \
	host/model/architectures/phi3.c \
	host/model/architectures/qwen.c \
	host/model/architectures/hybrids/granite.c \
	host/model/architectures/hybrids/lfm2.c \
	host/model/architectures/hybrids/mamba.c \
	host/model/architectures/hybrids/nemotron.c \
	host/model/architectures/hybrids/qwen35.c \
	host/model/architectures/hybrids/qwen4.c

host_libmodel_la_SOURCES += $(architecture_files) \
	host/model/architectures/architecture.h \
	host/model/architectures/architectures.h \
	host/model/architectures/choose.c \
	host/model/architectures/hybrids/hybrids.h \
	host/model/architectures/hybrids/ngrams.c \
	host/model/architectures/listing.c \
	host/model/architectures/mistral.h \
	host/model/architectures/questions.c

architecture_list = host/model/architectures/list.c
nodist_host_libmodel_la_SOURCES = $(architecture_list)
$(architecture_list): $(architecture_files) host/model/architectures/make-list Makefile
	$(AM_V_GEN)$(MKDIR_P) host/model/architectures && \
	  (cd $(srcdir) && $(SHELL) host/model/architectures/make-list $(architecture_files)) >$@.new && \
	  mv $@.new $@
EXTRA_DIST += host/model/architectures/make-list
CLEANFILES += $(architecture_list)
